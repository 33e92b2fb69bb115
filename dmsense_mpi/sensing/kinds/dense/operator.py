"""Dense symmetric or Hermitian measurement matrices, stored as packed triangles."""

from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.kinds.dense.fused import replace_by_adjoint_of_residuals
from dmsense_mpi.sensing.losses import Loss, Squared
from dmsense_mpi.sensing.operator import Operator

_WORTH_COMPILING = 32e6  # bytes that one process reads for a gradient of all its agents
_CALL_OVERHEAD = 3e5  # bytes that could be read in the time that NumPy's calls take for one agent


class Packing:
    """Where the independent real numbers of a symmetric or Hermitian d×d matrix lie.

    A packed row holds the upper triangle's real parts and then, for complex matrices, the
    imaginary parts above the diagonal. That halves the memory, which is what bounds the gradient,
    and makes every pass over the data a real matrix-vector product.
    """

    def __init__(self, dimension: int, complex_valued: bool) -> None:
        self.dimension = dimension
        self.dtype = np.dtype(np.complex128 if complex_valued else np.float64)
        parts = 2 if complex_valued else 1
        place = np.arange(dimension * dimension * parts).reshape(dimension, dimension, parts)
        triangles = [(*np.triu_indices(dimension, part), part) for part in range(parts)]
        self.upper = np.concatenate([place[i, j, part] for i, j, part in triangles])
        lower = np.concatenate([place[j, i, part] for i, j, part in triangles])
        self.width = len(self.upper)
        self.multiplicity = np.where(self.upper == lower, 1.0, 2.0)
        self.source = np.zeros(place.size, np.intp)
        self.source[lower] = self.source[self.upper] = np.arange(self.width)
        self.sign = np.zeros(place.size)
        self.sign[lower] = np.where(lower % parts, -1.0, 1.0)
        self.sign[self.upper] = 1.0

    def pack(self, matrices: Array) -> Array:
        """The packed rows, shape (n, width), of n matrices."""
        numbers = np.ascontiguousarray(matrices, self.dtype).view(np.float64)
        return numbers.reshape(len(matrices), len(self.source)).take(self.upper, axis=1)

    def unpack(self, row: Array) -> Array:
        """The d×d matrix of one packed row."""
        numbers = row.take(self.source, mode="clip")  # "clip" only skips the bounds check
        if self.dtype.kind == "c":
            numbers *= self.sign
        return self.as_matrix(numbers)

    def gram(self, factor: Array) -> Array:
        """The vector whose dot product with a packed A is <A, U U^H>."""
        row = self.outer(factor).take(self.upper, mode="clip")
        row *= self.multiplicity
        return row

    def outer(self, factor: Array) -> Array:
        """All the real numbers of U U^H, which is what `upper` indexes."""
        # With a copy on one side BLAS takes its general product, which beats syrk at these shapes.
        matrix = factor.dot(factor.conj().T.copy())
        matrix = matrix.astype(self.dtype, copy=False) if self.dtype.kind == "c" else matrix.real
        return matrix.ravel().view(np.float64)

    def as_matrix(self, numbers: Array) -> Array:
        return numbers.view(self.dtype).reshape(self.dimension, self.dimension)


@cache
def packing_for(dimension: int, complex_valued: bool) -> Packing:
    """The one `Packing` that all agents in a process share."""
    return Packing(dimension, complex_valued)


class Dense(Operator):
    """y_j = trace(A_j Z) for matrices A_j given in full."""

    kind = "dense"

    def __init__(self, packed: Array, packing: Packing) -> None:
        self.packed = packed  # (n, packing.width)
        self.packing = packing
        self.dimension = packing.dimension
        self.count = len(packed)
        self.dtype = packing.dtype

    def measure(self, factor: Array) -> Array:
        return self.packed.dot(self.packing.gram(factor))

    def product(self, weights: Array, block: Array) -> Array:
        return self.packing.unpack(weights.dot(self.packed)).dot(block)

    def tuned(self, loss: Loss, agents: int) -> Operator:
        """The compiled gradient, where it repays the second that Numba takes to load."""
        size = self.packed.nbytes
        if not self.count or agents * (size + _CALL_OVERHEAD) < _WORTH_COMPILING:
            return self
        if size > _CALL_OVERHEAD and any(pool["num_threads"] > 2 for pool in threadpool_info()):
            return self  # two passes by many threads beat one pass by one
        return FusedDense(self, loss)

    def select(self, indices: Array) -> "Dense":
        return Dense(self.packed[indices], self.packing)


class FusedDense(Dense):
    """Reads each packed row from memory once, where two products with BLAS read it twice."""

    def __init__(self, dense: Dense, loss: Loss) -> None:
        from dmsense_mpi.sensing.compiling import compiled

        super().__init__(dense.packed, dense.packing)
        zero = np.zeros((self.dimension, 1), self.dtype)
        self._kernel = compiled(
            replace_by_adjoint_of_residuals, lambda kernel: self._fused(kernel, zero, loss)
        )

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        return self._fused(self._kernel, factor, loss)

    def _fused(self, kernel: Any, factor: Array, loss: Loss) -> tuple[float, Array]:
        if not isinstance(loss, Squared):
            return super().loss_and_gradient(factor, loss)
        packing = self.packing
        numbers = packing.outer(factor)
        value = kernel(
            numbers, self.packed, loss.observed, loss.weights,
            packing.upper, packing.multiplicity, packing.source, packing.sign,
        )  # fmt: skip
        return value, packing.as_matrix(numbers).dot(factor)
