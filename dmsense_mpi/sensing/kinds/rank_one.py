"""Quadratic measurements: covariance sketches, and the intensities of phase retrieval."""

from abc import abstractmethod

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.batches import slices
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.operator import Operator

CHUNK = 2**15  # entries of the vectors in one product: BLAS copies a larger matrix first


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


class RankOne(Quadratic):
    """y_j = a_j^H Z a_j for vectors a_j given in full."""

    kind = "rank_one"

    def __init__(self, vectors: Array) -> None:
        self.vectors = vectors  # (n, d)
        self.count, self.dimension = vectors.shape
        self.dtype = vectors.dtype
        self._chunks = slices(self.count, max(16, CHUNK // self.dimension))

    def select(self, indices: Array) -> "RankOne":
        return RankOne(self.vectors[indices])

    def _project(self, block: Array) -> Array:
        rows = np.empty((self.count, block.shape[1]), np.result_type(self.dtype, block))
        conjugate = block.conj()  # spares a conjugated copy of the vectors
        for chunk in self._chunks:
            np.matmul(self.vectors[chunk], conjugate, out=rows[chunk])
        return rows.conj()

    def _combine(self, rows: Array) -> Array:
        total = np.zeros((rows.shape[1], self.dimension), rows.dtype)
        for chunk in self._chunks:
            total += rows[chunk].T @ self.vectors[chunk]
        return total.T.copy()


def _squared_norms(rows: Array) -> Array:
    return np.einsum("jr,jr->j", rows.conj(), rows).real
