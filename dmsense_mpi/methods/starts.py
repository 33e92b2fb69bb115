"""From `solver.init` and `solver.step_size` to a method's first factors and its step."""

from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.small_random import small_random
from dmsense_mpi.methods.spectral import spectral
from dmsense_mpi.methods.subspace import Scale, estimate_scale
from dmsense_mpi.settings import Solver

STARTS = ("small_random", "spectral")
_STEP = 0.25  # the paper's step, for ‖X‖ = 1 and isotropic measurements
_STABLE_SIZE = 2.0  # in units of ‖X‖: beyond it, that step overshoots


def initial_factor(method: Method[Any], given: Array | None, scale: Scale | None = None) -> Array:
    """The factors that `solver.init` asks for. A `scale` fits them to the data's units."""
    if given is not None:
        return given
    objective, mix, seed, settings = method.objective, method.mix, method.seed, method.settings
    if settings.init != "spectral":
        mu = settings.init_scale or objective.dimension**-3 * (scale.size if scale else 1)
        return small_random(objective, mix, seed, settings.rank, mu)
    norm = (scale or estimate_scale(objective, mix, seed)).curvature
    factor = spectral(objective, mix, seed, settings.rank, settings.init_iterations, norm)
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


def start_and_step(method: Method[Any], given: Array | None) -> tuple[Array, Array]:
    """The first factors, and the step size in shape (k, 1, 1), for a fixed-step method."""
    scale, step = None, method.settings.step_size
    if step == "auto":
        scale = estimate_scale(method.objective, method.mix, method.seed)
        step = _STEP / scale.curvature
    factor = initial_factor(method, given, scale)
    return factor, np.full((len(factor), 1, 1), step)
