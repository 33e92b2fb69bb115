"""Dense symmetric or Hermitian measurement matrices, stored as packed triangles."""

import numpy as np
from threadpoolctl import threadpool_info

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.kinds.dense.coarse import CoarseDense
from dmsense_mpi.sensing.kinds.dense.fused import Pass
from dmsense_mpi.sensing.kinds.dense.packing import Packing
from dmsense_mpi.sensing.losses import Loss, Squared
from dmsense_mpi.sensing.operator import Operator

# The bytes from which the compiled gradient repays its loading: one agent's, or a whole process's.
_WORTH_COMPILING, _WORTH_IT_TOGETHER = 4e6, 32e6
_CALL_OVERHEAD = 3e5  # bytes that could be read in the time that NumPy's calls take for one agent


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
        """The compiled gradient, where it is the faster."""
        size = self.packed.nbytes
        worth = size >= _WORTH_COMPILING or agents * (size + _CALL_OVERHEAD) >= _WORTH_IT_TOGETHER
        if not (self.count and worth and isinstance(loss, Squared)):
            return self
        if size > _CALL_OVERHEAD and any(pool["num_threads"] > 2 for pool in threadpool_info()):
            return self  # two passes by many threads beat one pass by one
        return FusedDense(self)

    def coarse_bytes(self) -> int:
        return self.packed.nbytes // 4

    def coarse_copy(self) -> CoarseDense | None:
        return CoarseDense(self.packed, self.packing) if self.count else None

    def select(self, indices: Array) -> "Dense":
        return Dense(self.packed[indices], self.packing)


class FusedDense(Dense):
    """Reads each packed row from memory once, where two products with BLAS read it twice."""

    def __init__(self, dense: Dense) -> None:
        super().__init__(dense.packed, dense.packing)
        self._pass = Pass(self.packed, self.packing)
        self._measured = np.zeros(0), np.zeros(0)

    def measure(self, factor: Array) -> Array:
        """A review and the conclusion ask several times for the same."""
        known, predicted = self._measured
        if not np.array_equal(factor, known):
            self._measured = factor.copy(), (predicted := super().measure(factor))
        return predicted.copy()

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        if not isinstance(loss, Squared):
            return super().loss_and_gradient(factor, loss)
        numbers = self.packing.outer(factor)
        value, _ = self._pass(numbers, loss.observed, loss.weights)
        return value, self.packing.as_matrix(numbers).dot(factor)
