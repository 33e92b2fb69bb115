"""Measurements a_j^H Z a_j, however the vectors a_j are held."""

from abc import abstractmethod

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.operator import Operator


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
