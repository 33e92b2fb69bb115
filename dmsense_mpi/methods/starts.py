"""From `solver.init` and `solver.step_size` to a method's first factors and its step."""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.small_random import small_random
from dmsense_mpi.methods.spectral import spectral
from dmsense_mpi.methods.subspace import Scale, estimate_scale
from dmsense_mpi.sensing.objective import Objective
from dmsense_mpi.settings import Solver

STARTS = ("small_random", "spectral")
LANDMARKS = "landmarks"  # the one start under `data.space`
STEP = 0.25  # the paper's step, for ‖X‖ = 1 and isotropic measurements
_STABLE_SIZE = 2.0  # in units of ‖X‖: beyond it, that step overshoots


def named_start(
    objective: Objective, mix: Mix, seed: int, settings: Solver, scale: Scale | None = None
) -> Array:
    """The factors that `solver.init` names. A `scale` fits them to the data's units."""
    if settings.init != "spectral":
        mu = settings.init_scale or objective.dimension**-3 * (scale.size if scale else 1)
        return small_random(objective, mix, seed, settings.columns, mu)
    norm = (scale or estimate_scale(objective, mix, seed)).curvature
    factor = spectral(objective, mix, seed, settings.columns, settings.init_iterations, norm)
    # M estimates Z only in the units in which the measurements are an isometry.
    if scale and np.sqrt(norm) > _STABLE_SIZE * scale.size:
        return factor * (scale.size / np.sqrt(norm))
    return factor


def require_a_step(settings: Solver) -> None:
    """Refuse a loss for which no step size can be chosen."""
    if settings.loss == "likelihood" and settings.step_size == "auto":
        raise InputError(
            "no fixed step suits the likelihood near a small start. Use solver.method: auto, or "
            "set solver.step_size and solver.init yourself."
        )
