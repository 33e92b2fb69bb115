"""The first factors that `solver.init` names, and the scale of the data that sets a step."""

from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, adjoint, gaussian, inner, norm
from dmsense_mpi.errors import InputError
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.problem import Problem
from dmsense_mpi.settings import Solver

_SCALE_ITERATIONS, _SCALE_TOLERANCE = 20, 1e-2  # a scale needs no more digits

_TOLERANCE = 1e-10
# Any shift above ‖M‖/2 lifts every positive eigenvalue above every negative one in magnitude.
# A larger one is slower; this leaves room for an estimate of ‖M‖ that is a third too low.
_SHIFT = 0.75

STARTS = ("small_random", "spectral")
STEP = 0.25  # the paper's step, for ‖X‖ = 1 and isotropic measurements
_STABLE_SIZE = 2.0  # in units of ‖X‖: beyond it, that step overshoots


def dominant_subspace(
    objective: Problem,
    mix: Mix,
    seed: int,
    columns: int,
    *,
    shift: float = 0.0,
    iterations: int,
    tolerance: float,
) -> tuple[Array, Array]:
    """An orthonormal basis V for the largest magnitudes of M + shift I, and the product M V.

    Each iteration is one relayed sum of the agents' own M_i V. It stops once V spans M V to
    `tolerance`. Both results are stacks of shape (k, d, columns), the same on all agents.
    """
    weights = [loss.weights * loss.observed for loss in objective.losses]
    start = gaussian(stream(seed, "subspace"), (objective.dimension, columns), objective.dtype)
    basis = orthonormal(np.stack([start] * len(mix.agents)))
    image = mix(objective.product(weights, basis), accuracy=0.0)
    for _ in range(iterations):
        outside = image - basis @ (adjoint(basis) @ image)
        moving = inner(outside, outside) > tolerance**2 * inner(image, image)
        basis = orthonormal(image + shift * basis)
        # Processors round differently, so even this decision is one that all agree on.
        anyone_moving, image = mix.agree(
            moving[:, None], objective.product(weights, basis), accuracy=0.0
        )
        if not anyone_moving.any():
            break
    return basis, image


def leading_axes(factor: Array, rank: int, rng: np.random.Generator) -> Array:
    """The V for which U V is the best of this rank, with no signs or order to differ on."""
    axes = np.linalg.eigh(adjoint(factor) @ factor).eigenvectors[:, -rank:]
    draw = gaussian(rng, axes.shape, factor.dtype)
    return orthonormal((axes @ adjoint(axes) @ draw)[None])[0]


def orthonormal(blocks: Array) -> Array:
    """Q of the QR whose R has a positive diagonal: the one that keeps the agents aligned."""
    q, r = np.linalg.qr(blocks)
    diagonal = np.diagonal(r, axis1=-2, axis2=-1).real
    return q * np.where(diagonal < 0, -1, 1)[:, None, :]


class Scale(NamedTuple):
    """Two numbers that are the same on every agent."""

    curvature: float  # ‖M‖, which is about the curvature of the loss near the solution
    size: float  # an estimate of ‖X‖


def estimate_scale(objective: Problem, mix: Mix, seed: int) -> Scale:
    """Both come from the dominant eigenpair (lambda, v) of M = (1/N) sum_j y_j A_j.

    The multiple t v v^H that fits y best has t = lambda / ((1/N) sum_j <A_j, v v^H>^2), and
    sqrt(t) stands for ‖X‖ in whatever units A and y are.
    """
    vector, image = dominant_subspace(
        objective, mix, seed, 1, iterations=_SCALE_ITERATIONS, tolerance=_SCALE_TOLERANCE
    )
    pairs = zip(objective.losses, objective.measure(vector), strict=True)
    gains = np.array([loss.weights @ p**2 for loss, p in pairs])
    curvatures, gains = mix.agree(norm(image)[:, None], gains, accuracy=0.0)
    curvature, gain = curvatures[0, 0], gains[0]
    if not (curvature > 0 and gain > 0):  # all of y is zero, and any scale will do
        return Scale(1.0, 1.0)
    return Scale(float(curvature), float(np.sqrt(curvature / gain)))


def small_random(objective: Problem, mix: Mix, seed: int, rank: int, mu: float) -> Array:
    """mu times normal entries of standard deviation sqrt(m/r), independent for each agent."""
    shape = (objective.dimension, rank)
    draws = [gaussian(stream(seed, "start", agent), shape, objective.dtype) for agent in mix.agents]
    return mu * np.sqrt(mix.schedule.topology.agents / rank) * np.stack(draws)


def spectral(
    objective: Problem, mix: Mix, seed: int, rank: int, iterations: int, curvature: float
) -> Array:
    """U with U U^H the r largest eigenpairs of M = (1/N) sum_j y_j A_j, clipped at zero.

    `curvature` estimates ‖M‖. The factor is V (V^H M V)^(1/2) with the Hermitian square root,
    which has no signs or order of eigenvectors for the agents to disagree on.
    """
    columns = min(rank, objective.dimension)
    basis, image = dominant_subspace(
        objective,
        mix,
        seed,
        columns,
        shift=_SHIFT * curvature,
        iterations=iterations,
        tolerance=_TOLERANCE,
    )
    eigenvalues, vectors = np.linalg.eigh(adjoint(basis) @ image)
    root = (vectors * np.sqrt(eigenvalues.clip(0))[:, None, :]) @ adjoint(vectors)
    return np.pad(basis @ root, ((0, 0), (0, 0), (0, rank - columns)))


def named_start(
    objective: Problem, mix: Mix, seed: int, settings: Solver, scale: Scale | None = None
) -> Array:
    """The factors that `solver.init` names. A `scale` fits them to the data's units."""
    if settings.init != "spectral":
        mu = settings.init_scale or objective.dimension**-3 * (scale.size if scale else 1)
        return small_random(objective, mix, seed, settings.columns, mu)
    curvature = (scale or estimate_scale(objective, mix, seed)).curvature
    factor = spectral(objective, mix, seed, settings.columns, settings.init_iterations, curvature)
    # M estimates Z only in the units in which the measurements are an isometry.
    if scale and np.sqrt(curvature) > _STABLE_SIZE * scale.size:
        return factor * (scale.size / np.sqrt(curvature))
    return factor


def require_a_step(settings: Solver) -> None:
    """Refuse a loss for which no step size can be chosen."""
    if settings.loss == "likelihood" and settings.step_size == "auto":
        raise InputError(
            "no fixed step suits the likelihood near a small start. Use solver.method: auto, or "
            "set solver.step_size and solver.init yourself."
        )
