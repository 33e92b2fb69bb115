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


def in_pieces(pooled: Pooled, axes: Array, rng: np.random.Generator) -> bool:
    """Whether the fit has rows that no chain of measurements ties to its largest.

    At rank 1 only their sign is then open, which no small move shows.
    """
    objective, sizes = pooled.objective, np.linalg.norm(axes, axis=1)
    reached = np.arange(objective.dimension) == sizes.argmax()
    # Uneven weights, under which no two measurements cancel.
    weights = [loss.weights * np.cos(np.arange(len(loss.weights))) for loss in objective.losses]
    for _ in range(_ITERATIONS):
        probe = reached[:, None] * gaussian(rng, (len(reached), 1), objective.dtype)
        beside = pooled.mean(np.abs(objective.product(weights, pooled.stack(probe))))[:, 0] > 0
        if not (beside & ~reached).any():
            return bool((sizes[~reached[: len(sizes)]] > _LEAST**0.5 * sizes.max()).any())
        reached |= beside
    return False


def can_move(
    pooled: Pooled, axes: Array, comparable: Callable[[Array], Array], rng: np.random.Generator
) -> bool:
    """`axes` is an orthonormal basis Q of the fit. A direction D moves Z by Q D^H + D Q^H.

    Conjugate gradients take from a random D all that the measurements see of it. If what is left
    still moves Z, it is proof. Where they converge too slowly, nothing is claimed.
    """
    objective, model = pooled.objective, pooled.objective.model
    axes = model.joined(axes)  # so that a floor can move too

    def seen(direction: Array) -> list[Array]:
        size = np.linalg.norm(direction) or 1
        ends = (pooled.measure(axes + sign * direction / size) for sign in (1, -1))
        return [size * (plus - minus) for plus, minus in zip(*ends, strict=True)]

    def moved(direction: Array) -> float:
        ends = axes + _STEP * direction, axes - _STEP * direction
        plus, minus = (comparable(model.low_rank(end)) for end in ends)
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
        gradient = pooled.mean(objective.product(own, pooled.stack(axes)))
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
