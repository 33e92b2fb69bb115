"""From the factors of any stage to a start for the method's first."""

from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.pooled import Pooled
from dmsense_mpi.methods.subspace import leading_axes

_SPARE = 1e-3  # the length of a new column, as a share of ‖U‖_F: a zero one would stay zero


def at_its_rank(method: Method[Any], factors: Array) -> Array:
    """Each agent's own factor, cut or widened alike on all if the stage has another rank."""
    objective, rank, rng = method.objective, method.settings.columns, method.shared_stream
    factors = factors if objective.dtype.kind == "c" else factors.real.copy()
    if factors.shape[2] == rank:
        return factors
    model, own = objective.model, objective.model.low_rank(factors)
    mean = Pooled.of(objective, method.mix).mean(own)
    if mean.shape[1] > rank:
        return model.joined(own @ leading_axes(mean, rank, rng), factors)
    spare = gaussian(rng, (len(mean), rank - mean.shape[1]), mean.dtype)
    spare *= _SPARE * np.linalg.norm(mean) / np.linalg.norm(spare, axis=0)
    return model.joined(np.dstack([own, np.stack([spare] * len(own))]), factors)
