"""The problem of a map: ranges between nodes, of which the anchors have known positions."""

from copy import copy
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from dmsense_mpi.applications.maps import kernels
from dmsense_mpi.applications.maps.anchors import Anchors
from dmsense_mpi.applications.maps.kernels import axes_of, plain
from dmsense_mpi.arrays import Array, compiled, components
from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.sensing.problem import Problem


def lengths_between(pairs: Array, points: Array) -> Array:
    lengths = np.empty(len(pairs))
    compiled(kernels.measure)(axes_of(points), plain(pairs, np.intp), plain(points), lengths)
    return lengths


class Ranges(Operator):
    """y = ‖U[i] − U[j]‖, the root of what `squares` measures, and so not linear in Z.

    While it is `holding`, the anchors' rows count as their known positions, and have no gradient.
    """

    dtype = np.dtype(np.float64)
    holding = True

    def __init__(self, squares: Operator, pairs: Array, anchors: Anchors) -> None:
        self.squares, self.pairs, self.anchors = squares, plain(pairs, np.intp), anchors
        self.count, self.dimension = squares.count, squares.dimension
        self._diagonal = np.flatnonzero(np.equal(*self.pairs.T))  # no radio has measured these

    @classmethod
    def of(cls, squares: Operator, anchors: Anchors) -> "Ranges":
        if not hasattr(squares, "pairs"):
            raise InputError(
                f"data.space needs pairs of points, and {type(squares).__name__} has none."
            )
        pairs, size = np.asarray(squares.pairs), squares.dimension
        if pairs.shape != (squares.count, 2) or ((pairs < 0) | (pairs >= size)).any():
            raise InputError(
                f"{type(squares).__name__}.pairs needs a row for each measurement, with two "
                f"indices from 0 to {size - 1}."
            )
        return cls(squares, pairs, anchors)

    def points_of(self, factor: Array) -> Array:
        points = factor[: self.squares.dimension]
        return plain(self.anchors.held(points) if self.holding else points)

    def offset_of(self, factor: Array) -> float:
        return 0.0

    def measure(self, factor: Array) -> Array:
        predicted = lengths_between(self.pairs, self.points_of(factor)) + self.offset_of(factor)
        predicted[self._diagonal] = 0
        return predicted

    def product(self, weights: Array, block: Array) -> Array:
        return self.squares.product(weights, block)

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        """A range y below the offset b has the residual sqrt(l^2 + (b − y)^2) at the length l.

        With l + b − y its loss would have a cusp at l = 0, where no descent comes to rest.
        """
        points, offset = self.points_of(factor), self.offset_of(factor)
        lengths, gradient = lengths_between(self.pairs, points), np.zeros(factor.shape)
        predicted, below = lengths + offset, np.flatnonzero(loss.observed < offset)
        gaps = offset - loss.observed[below]
        misses = np.hypot(lengths[below], gaps)
        predicted[below] = loss.observed[below] + misses
        predicted[self._diagonal] = 0
        value, slopes = loss(predicted)
        if offset:
            gradient[-1, 0] = slopes.sum() + slopes[below] @ (gaps / misses - 1)
        slopes = np.array(slopes, float)
        slopes[below] *= lengths[below] / misses
        compiled(kernels.pull)(axes_of(points), self.pairs, points, lengths, slopes, gradient)
        if self.holding:
            gradient[self.anchors.rows] = 0
        return value, gradient

    def select(self, indices: Array) -> Self:
        part = type(self)(self.squares.select(indices), self.pairs[indices], self.anchors)
        return part.with_anchors(self.holding)

    def components(self, used: Array) -> Array:
        return components(self.pairs[used], self.squares.dimension)

    def with_anchors(self, held: bool) -> Self:
        other = copy(self)
        other.holding = held
        return other


class OffsetRanges(Ranges):
    """y = ‖U[i] − U[j]‖ + b, where b is the first number of one more row of the factor.

    An offset of exactly 0 has no gradient. So it is fitted only once a strategy has moved it.
    """

    def __init__(self, squares: Operator, pairs: Array, anchors: Anchors) -> None:
        super().__init__(squares, pairs, anchors)
        self.dimension += 1

    def offset_of(self, factor: Array) -> float:
        return float(factor[-1, 0])


@dataclass(frozen=True)
class Positions(Model):
    """The factor's rows are the nodes' positions, and those of the anchors are constant."""

    anchors: Anchors

    def unknowns(self, rank: int, complex_valued: bool) -> int:
        return self.anchors.unknowns(self.dimension, max(rank, self.anchors.space))


@dataclass(frozen=True)
class WithOffset(Positions):
    """The factor of `OffsetRanges`."""

    @property
    def rows(self) -> int:
        return self.dimension + 1

    def wrapped(self, operator: Operator) -> Operator:
        ranges = cast(Ranges, operator)
        return OffsetRanges(ranges.squares, ranges.pairs, ranges.anchors)

    def joined(self, low_rank: Array, factors: Array | None = None) -> Array:
        """Like a start, it has no offset."""
        return np.concatenate([low_rank, np.zeros_like(low_rank[..., :1, :])], axis=-2)

    def values(self, factor: Array) -> dict[str, Array]:
        offsets = factor[..., -1, 0]
        return {"range_offset": offsets} if offsets.any() else {}


class Lengths(Measurements):
    """Measurements whose operator is `Ranges`."""

    @classmethod
    def of(cls, squares: Measurements, anchors: Anchors) -> "Lengths":
        """A negative square stands for a negative range."""
        operator = Ranges.of(squares.operator, anchors)
        y = np.copysign(np.sqrt(np.abs(squares.y)), squares.y)
        return cls(operator, y, squares.weight, unit=squares.unit, exact=squares.exact)

    def resampled(
        self, predicted: Array, noise: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Ranges also trade their residuals.

        A node with few ranges meets those too well, and would seem the better placed for it.
        """
        noise = super().resampled(predicted, noise, rng)[0] - predicted
        used = np.flatnonzero(self.weight)
        roots = np.sqrt(self.weight[used])
        noise[used] = rng.choice(noise[used] * roots, len(used)) / roots
        return predicted + noise, self.weight

    def fingerprint(self) -> str:
        """Without the anchors, which a resume compares by themselves."""
        free = cast(Ranges, self.operator).with_anchors(held=False)
        return Measurements(free, self.y.clip(0), self.weight).fingerprint()


def holding(problem: Problem, held: bool) -> Problem:
    """The same ranges, with their anchors held or free to move."""
    other = copy(problem)
    other.operators = [cast(Ranges, each).with_anchors(held) for each in problem.operators]
    return other
