"""Under `solver.floor`, the measurements of Z = U U^H + s I."""

import numpy as np

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.operator import Operator

_ROUNDING = 1e-5  # of a trace, as a share of ‖A_j‖_F; the A_j may be in single precision


def shows_a_floor(operator: Operator, used: Array) -> bool:
    """Whether any of the `used` A_j has a trace. A probe's measurement is about ‖A_j‖_F."""
    probe = gaussian(stream(0, "probe"), (operator.dimension, 2), operator.dtype)
    traces, sizes = (np.abs(each[used]) for each in (operator.traces(), operator.measure(probe)))
    return bool(traces.max(initial=0) > _ROUNDING * sizes.max(initial=0))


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

    def identities(self) -> tuple[Array, int] | None:
        return self.plain.identities()

    def _raised(self, factor: Array) -> Array:
        return self._corners * np.vdot(factor[-1], factor[-1]).real
