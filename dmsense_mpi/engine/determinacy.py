"""Whether the measurements determine a fit, or leave it a direction in which to move unseen."""

from collections.abc import Callable

import numpy as np

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.methods.pooled import Pooled
from dmsense_mpi.results import measures
from dmsense_mpi.sensing.models import Rectangle

_ITERATIONS = 500
_UNSEEN = 1e-6  # what the data show of a free direction, beside what they show of a random one
_LEAST = 1e-5  # a smaller part of a random direction may be rounding; one in 10^8 is 10 times it
_STEP = 1e-2  # along a direction, to see how far it moves the answer


def undetermined(
    pooled: Pooled, axes: Array, comparable: Callable[[Array], Array], rng: np.random.Generator
) -> bool:
    """`axes` is an orthonormal basis Q of the fit. A direction D moves Z by Q D^H + D Q^H.

    Conjugate gradients take from a random D all that the measurements see of it. If what is left
    still moves Z, it is proof. Where they converge too slowly, nothing is claimed.
    """
    objective, model = pooled.objective, pooled.objective.model

    def whole(block: Array) -> Array:  # a floor stays as it is
        return np.pad(block, ((0, model.rows - len(block)), (0, 0)))

    def seen(direction: Array) -> list[Array]:
        size = np.linalg.norm(direction) or 1
        ends = (pooled.measure(whole(axes + sign * direction / size)) for sign in (1, -1))
        return [size * (plus - minus) for plus, minus in zip(*ends, strict=True)]

    def moved(direction: Array) -> float:
        plus, minus = (comparable(axes + sign * _STEP * direction) for sign in (1, -1))
        if isinstance(model, Rectangle):
            return float(measures.table_error(model.sides(plus), model.sides(minus)))
        return float(measures.relative_error(*measures.in_joint_basis(plus, minus)))

    first = gaussian(rng, axes.shape, objective.dtype)
    left = first = first / np.linalg.norm(first)
    shown = seen(left)
    # Every agent counts alike, whatever its units.
    pairs = zip(objective.losses, shown, strict=True)
    weights = [loss.weights / (loss.weights @ own**2 or 1) for loss, own in pairs]

    def dot(some: list[Array], others: list[Array]) -> float:
        return pooled.mean([w * a @ b for w, a, b in zip(weights, some, others, strict=True)])

    search, slope = np.zeros_like(left), np.inf
    for _ in range(_ITERATIONS):
        own = [w * each for w, each in zip(weights, shown, strict=True)]
        gradient = model.low_rank(pooled.mean(objective.product(own, pooled.stack(whole(axes)))))
        before, slope = slope, np.linalg.norm(gradient) ** 2
        search = gradient + slope / before * search
        along = seen(search)
        length = dot(shown, along) / (dot(along, along) or 1)
        left = left - length * search
        shown = [a - length * b for a, b in zip(shown, along, strict=True)]
        if not dot(shown, shown) ** 0.5 > _UNSEEN * _LEAST:
            break
    share, shown = moved(left) / moved(first), seen(left)
    return bool(dot(shown, shown) ** 0.5 < _UNSEEN * share and share > _LEAST)
