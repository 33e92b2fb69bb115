"""What every operator provides, and the forms that others build on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from dmsense_mpi.arrays import Array, number_type, slices
from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing.losses import Loss

_COLUMNS = 32  # of the identity, that are measured at once

Shape = tuple[int, int]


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

    def jacobian_bytes(self) -> int:
        """What `linearized` keeps at a rank of d/4, or 0 if it reads the data for each product."""
        return 0

    def linearized(self, factor: Array, weights: Array) -> Callable[[Array], Array]:
        """The Gauss-Newton matrix of the squared loss at U, as its product with a direction."""

        def times(direction: Array) -> Array:
            # The predictions are quadratic, so a central difference is their exact derivative.
            length = np.linalg.norm(factor) / (np.linalg.norm(direction) or 1.0) or 1.0
            plus, minus = (self.measure(factor + sign * length * direction) for sign in (1, -1))
            return self.product(weights * (plus - minus) / (2 * length), factor)

        return times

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


class Block(Operator):
    """The real parts of trace(A_j^H L R^H), for the factor U = [L; R].

    With two `parts`, each is followed by its imaginary part. The A_j have the shape of Z, and as
    measurements of U U^H they are [[0, A_j], [A_j^H, 0]] / 2. A subclass holds them.
    """

    def __init__(self, values: int, shape: Shape, parts: int, complex_valued: bool) -> None:
        self.shape, self.parts = shape, parts
        self.count, self.dimension = values * parts, sum(shape)
        self.dtype = number_type(complex_valued or parts > 1)

    def measure(self, factor: Array) -> Array:
        values = self._values(*np.split(factor, self.shape[:1]))
        return np.asarray(values, complex).view(np.float64) if self.parts > 1 else values.real

    def product(self, weights: Array, block: Array) -> Array:
        left, right = np.split(block, self.shape[:1])
        weights = weights[::2] + 1j * weights[1::2] if self.parts > 1 else weights
        total, transposed = self._sum(weights)
        return np.concatenate([total @ right, (transposed @ left.conj()).conj()]) / 2

    def select(self, indices: Array) -> "Block":
        return self._of(indices[:: self.parts] // self.parts, self.parts)

    def in_shape(self, shape: Shape) -> "Block":
        if shape != self.shape:
            raise InputError(
                f"these measurements have the shape {list(self.shape)}, but the run has "
                f"{list(shape)}. All agents must measure the same matrix."
            )
        return self

    def in_parts(self) -> "Block":
        """With the imaginary parts too."""
        return self._of(slice(None), 2)

    @abstractmethod
    def _values(self, left: Array, right: Array) -> Array:
        """All trace(A_j^H L R^H)."""

    @abstractmethod
    def _sum(self, weights: Array) -> tuple[Any, Any]:
        """sum_j w_j A_j and its transpose, which may be sparse, for real or complex weights."""

    @abstractmethod
    def _of(self, chosen: Array | slice, parts: int) -> "Block":
        """The operator of these A_j."""
