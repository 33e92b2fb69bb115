"""Under `solver.floor`, the measurements of Z = U U^H + s I."""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.operator import Operator


class Floored(Operator):
    """y_j = <A_j, U U^H> + trace(A_j) ‖u‖^2 / d for the factor [U; u], whose u is one row.

    So each A_j has one more entry on its diagonal, and s = ‖u‖^2 / d is never negative.
    """

    def __init__(self, plain: Operator, traces: Array) -> None:
        self.plain, self._traces, self._corners = plain, traces, traces / plain.dimension
        self.dimension, self.count, self.dtype = plain.dimension + 1, plain.count, plain.dtype

    def measure(self, factor: Array) -> Array:
        return self.plain.measure(factor[:-1]) + self._raised(factor)

    def product(self, weights: Array, block: Array) -> Array:
        last = weights.dot(self._corners) * block[-1:]
        return np.concatenate([self.plain.product(weights, block[:-1]), last])

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        """The plain operator may share work between its two passes."""
        raised, last = self._raised(factor), 2 * factor[-1:]

        def above_the_floor(predicted: Array) -> tuple[float, Array]:
            value, slopes = loss(predicted + raised)
            last[:] *= slopes.dot(self._corners)
            return value, slopes

        value, gradient = self.plain.loss_and_gradient(factor[:-1], loss.through(above_the_floor))
        return value, np.concatenate([gradient, last])

    def select(self, indices: Array) -> "Floored":
        return Floored(self.plain.select(indices), self._traces[indices])

    def _raised(self, factor: Array) -> Array:
        return self._corners * np.vdot(factor[-1], factor[-1]).real
