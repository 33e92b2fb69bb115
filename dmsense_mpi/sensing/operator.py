"""What every operator provides, and two that others build on."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing.losses import Loss

_COLUMNS = 32  # of the identity, that are measured at once


class CoarseCopy(ABC):
    """An operator's data in fewer bits, for the squared loss."""

    @abstractmethod
    def loss_and_gradient(self, factor: Array, loss: Loss, base: Array) -> tuple[float, Array]:
        """Exact at the factor `base`, and elsewhere to within 1e-3 of their change from there."""


class Operator(ABC):
    """n linear measurements Z -> <A_j, Z> of a d×d matrix, each A_j symmetric or Hermitian.

    A subclass sets the three attributes and implements `measure` and `product`.
    """

    kind: ClassVar[str] = ""  # the shipped `data.operator` whose answers it gives, if any
    dimension: int  # d
    count: int  # n
    dtype: np.dtype[Any]  # of the factor: float64 or complex128

    @abstractmethod
    def measure(self, factor: Array) -> Array:
        """The n real numbers <A_j, U U^H> for a factor U of shape (d, r)."""

    @abstractmethod
    def product(self, weights: Array, block: Array) -> Array:
        """(sum_j w_j A_j) V for n real weights w and a block V of shape (d, r)."""

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        """The loss of U's measurements, and its gradient in U. Override it to fuse the passes."""
        value, slopes = loss(self.measure(factor))
        return value, self.product(2 * slopes, factor)

    def tuned(self, loss: Loss, agents: int) -> "Operator":
        """The fastest form of this operator for this loss, in a process with so many agents."""
        return self

    def coarse_bytes(self) -> int:
        """The size of a `coarse_copy`, which is a quarter of the data's, or 0 if there is none."""
        return 0

    def coarse_copy(self) -> CoarseCopy | None:
        return None

    def select(self, indices: Array) -> "Operator":
        """The operator of these measurements alone, in this order."""
        raise InputError(
            f"{type(self).__name__} cannot give up part of its measurements, as a holdout, a "
            "split or a mini-batch needs. Give it a method select(indices)."
        )

    def widened(self, dimension: int) -> "Operator":
        """The same measurements of a larger matrix, for an operator whose data cannot tell d."""
        if dimension == self.dimension:
            return self
        raise InputError(
            f"these measurements have dimension {self.dimension}, but another agent's have "
            f"dimension {dimension}. All agents must measure the same matrix."
        )

    def in_shape(self, shape: tuple[int, int]) -> "Operator":
        """The same measurements of a rectangular matrix, for an operator that can be those."""
        raise InputError(
            "data.shape needs entries or dense measurements. For the latter, give `shape` to "
            "`measurements` too."
        )

    def traces(self) -> Array:
        """The n numbers trace(A_j). Override it where they cost less than measuring I does."""
        size = self.dimension
        chunks = (range(size)[chunk] for chunk in slices(size, _COLUMNS))
        blocks = (np.eye(size, len(chunk), -chunk.start, self.dtype) for chunk in chunks)
        return sum(map(self.measure, blocks), np.zeros(self.count))

    def components(self, used: Array) -> Array | None:
        """For pairs, a label for each of the d points: equal where the `used` ones connect them."""
        return None

    def identities(self) -> tuple[Array, int] | None:
        """Where measurements may repeat: a number for each group's A_j, and a bound on those."""
        return None

    def coverage(self, used: Array) -> Array | None:
        """How many of the `used` measurements bear on each of the d rows, if that is known."""
        return None


class Unmeasured(Operator):
    """The share of an agent that measured nothing, and so cannot tell d."""

    count = 0
    dtype = np.dtype(np.float64)

    def __init__(self, dimension: int) -> None:
        self.dimension = dimension

    def measure(self, factor: Array) -> Array:
        return np.zeros(0)

    def product(self, weights: Array, block: Array) -> Array:
        return np.zeros_like(block)

    def select(self, indices: Array) -> "Unmeasured":
        return self

    def widened(self, dimension: int) -> "Unmeasured":
        return Unmeasured(dimension)

    def in_shape(self, shape: tuple[int, int]) -> "Unmeasured":
        return Unmeasured(sum(shape))

    def coverage(self, used: Array) -> Array:
        return np.zeros(self.dimension, int)


class Quadratic(Operator):
    """y_j = a_j^H Z a_j, which is ‖a_j^H U‖^2 for Z = U U^H. A subclass holds the vectors a_j."""

    def measure(self, factor: Array) -> Array:
        return _squared_norms(self._project(factor))

    def product(self, weights: Array, block: Array) -> Array:
        return self._combine(weights[:, None] * self._project(block))

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        projections = self._project(factor)
        value, slopes = loss(_squared_norms(projections))
        projections *= 2 * slopes[:, None]
        return value, self._combine(projections)

    @abstractmethod
    def _project(self, block: Array) -> Array:
        """The n rows a_j^H V."""

    @abstractmethod
    def _combine(self, rows: Array) -> Array:
        """sum_j a_j c_j for n rows c_j."""


def _squared_norms(rows: Array) -> Array:
    return np.einsum("jr,jr->j", rows.conj(), rows).real
