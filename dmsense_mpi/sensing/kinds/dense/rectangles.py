"""Dense measurement matrices of any shape, real or complex."""

import numpy as np

from dmsense_mpi.arrays import Array, adjoint
from dmsense_mpi.sensing.blocks import Block
from dmsense_mpi.sensing.kinds.dense.operator import Dense


class DenseBlock(Block):
    """y_j = trace(A_j^H Z) for matrices A_j of the shape of Z."""

    kind = Dense.kind

    def __init__(self, matrices: Array, parts: int = 1) -> None:
        count, height, width = matrices.shape
        super().__init__(count, (height, width), parts, np.iscomplexobj(matrices))
        self.matrices = np.require(matrices, self.dtype, ("C", "W"))  # never a file's pages
        self._rows = self.matrices.reshape(count, height * width)

    def coverage(self, used: Array) -> Array:
        touched = np.hstack([self.matrices.any(axis) for axis in (2, 1)])  # (n, d)
        return touched[used[:: self.parts]].sum(axis=0)

    def _values(self, left: Array, right: Array) -> Array:
        return self._rows.dot((left @ adjoint(right)).conj().ravel()).conj()

    def _sum(self, weights: Array) -> tuple[Array, Array]:
        total = weights.dot(self._rows).reshape(self.shape)
        return total, total.T

    def _of(self, chosen: Array | slice, parts: int) -> "DenseBlock":
        return DenseBlock(self.matrices[chosen], parts)
