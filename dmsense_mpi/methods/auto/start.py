"""Where `auto` starts: one factor that all agents share, in the units of the data."""

from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, adjoint, gaussian
from dmsense_mpi.methods.auto.quasi_newton import norm
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.starts import named_start
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.models import Model

# A random start has this share of the data's size, so that its first steps are power iterations.
_SHARE = 0.5
# A zero column has no gradient and would stay zero. One of this size changes Z by only 1e-12.
_SEEDLING = 1e-6
_CONSENSUS = 1e-8  # what is left of the differences between starts that agents made on their own
_TINY = float(np.finfo(float).tiny)


def shared_start(
    method: Method[Any], given: Array | None, rows: Array | float, accuracy: float | None = None
) -> tuple[Array, Array]:
    """The first factors, and a first guess of the loss's inverse curvature in Z, shape (k,).

    By default that is M V, with M = (1/N) sum_j y_j A_j and a random V that all agents draw alike.
    It has no part that the measurements cannot see, such as a translation of measured points: no
    gradient would remove that, and it would keep a surplus column from vanishing.
    """
    objective, mix, settings = method.objective, method.mix, method.settings
    shape = (objective.dimension, settings.columns)
    draw = gaussian(stream(method.seed, "shared start"), shape, objective.dtype)
    random = np.stack([draw] * len(mix.agents))
    if given is None and settings.init != "spectral" and settings.init_scale is None:
        own = objective.product([loss.weights * loss.observed for loss in objective.losses], random)
        factor, gain = _sized(method, _of_norm_one(mix(own, accuracy=accuracy)))
        return _SHARE * factor, gain

    random, gain = _sized(method, random / rows, rows)
    factor = named_start(objective, mix, method.seed, settings) if given is None else given
    factor = mix(factor, accuracy=_CONSENSUS)
    if given is None and settings.init == "spectral":
        factor, _ = _sized(method, factor)
    return with_seedlings(rows * factor, _SEEDLING * rows * random, objective.model) / rows, gain


def _sized(method: Method[Any], factor: Array, rows: Array | float = 1.0) -> tuple[Array, Array]:
    """The multiple of U whose predictions p are as large as y, and ‖Z‖_F^2 / sum_j w_j p_j^2.

    Both may be rough, so the largest agent's sums stand for the pooled ones.
    """
    pairs = zip(method.objective.losses, method.objective.measure(factor), strict=True)
    sums = [(loss.weights @ loss.observed**2, loss.weights @ p**2) for loss, p in pairs]
    largest, factor = method.mix.agree(np.array(sums), factor)
    observed, predicted = largest[0]
    if predicted == 0:
        return np.zeros_like(factor), np.ones(len(factor))
    gain = np.square(norm(adjoint(rows * factor) @ (rows * factor))) / predicted
    return (observed / predicted) ** 0.25 * factor, gain


def _of_norm_one(factor: Array) -> Array:
    """M V has the units of A times y, and the squares of its predictions could overflow."""
    return factor / (norm(factor)[:, None, None] + _TINY)


def with_seedlings(factor: Array, seedling: Array, model: Model) -> Array:
    """The factor with no column, and no floor, much smaller than the seedling's."""
    return np.concatenate([_seeded(factor[:, s], seedling[:, s]) for s in model.blocks], axis=1)


def _seeded(factor: Array, seedling: Array) -> Array:
    """U + N t (U^H U + t I)^-1 with t = ‖N‖_F^2, which adds N only where U is smaller than it."""
    gram = adjoint(factor) @ factor
    squares, vectors = np.linalg.eigh(np.where(np.isfinite(gram), gram, 0))
    threshold = np.square(norm(seedling))[:, None] + _TINY
    weakness = threshold / (np.abs(squares) + threshold)
    return factor + seedling @ (vectors * weakness[:, None, :]) @ adjoint(vectors)
