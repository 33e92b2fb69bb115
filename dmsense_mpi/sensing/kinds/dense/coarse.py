"""A copy of the packed rows in 16 bits, which a pass reads in about half the time.

With q_j the rounded A_j, and D = Z − B for a base B at which all is exact, the residuals are
r_j(B) + <q_j, D>, and the gradient in Z is G(B) + sum_j w_j <q_j, D> q_j. The rounding bears on
D alone, so it fades as the base moves up to the solution.
"""

from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.kinds.dense.fused import Pass
from dmsense_mpi.sensing.kinds.dense.packing import Packing
from dmsense_mpi.sensing.kinds.stacks import chunks
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.operator import CoarseCopy

_STEPS = np.iinfo(np.int16).max
# The least ratio of <q_j, D> to its rounding. Gaussian data have 3e4. It is far less where a few
# large numbers set the step of a row, and D avoids those: such a gradient is taken exactly.
_CLEAR = 1e3
_TINY = float(np.finfo(float).tiny)


class _Base(NamedTuple):
    """What an exact pass has found. Matrices are given by their numbers."""

    factor: Array
    loss: Loss
    matrix: Array
    value: float
    residuals: Array
    gradient: Array  # in Z
    heaviest: float  # of the weights that go with the rounded rows,
    weights: Array  # and those as shares of it, which single precision can hold


class CoarseDense(CoarseCopy):
    """The rows are rounded at the first gradient, so that a run's `seconds` include that."""

    def __init__(self, packed: Array, packing: Packing) -> None:
        self._packed, self._packing, self._zeros = packed, packing, np.zeros(len(packed))
        self._rounded = np.empty(packed.shape, np.int16)
        self._exact, self._rough = Pass(packed, packing), Pass(self._rounded, packing, np.float32)
        self._units = np.zeros(0)  # of each rounded row
        self._base: _Base | None = None

    def loss_and_gradient(self, factor: Array, loss: Loss, base: Array) -> tuple[float, Array]:
        if not (known := self._base):
            self._units = _round(self._packed, self._rounded)
        if not (known and known.loss is loss and np.array_equal(known.factor, base)):
            known = self._base = self._based_at(base, loss)
        value, numbers = self._from(known, self._packing.outer(factor))
        return value, self._packing.as_matrix(numbers).dot(factor)

    def _from(self, base: _Base, matrix: Array) -> tuple[float, Array]:
        """The loss of a matrix, and the gradient in Z."""
        change, loss = matrix - base.matrix, base.loss
        if not (size := np.abs(change).max()):
            return base.value, base.gradient
        change /= size
        # Each number's rounding has the variance 1/12, and one off the diagonal counts twice.
        noise = base.weights.sum() * (change @ change) / 6
        signal, responses = self._rough(change, self._zeros, base.weights)
        if not 4 * signal > _CLEAR**2 * noise:
            return self._exact(matrix, loss.observed, loss.weights)[0], matrix
        residuals = base.residuals + size * self._units * responses
        return float(loss.weights @ residuals**2 / 4), base.gradient + size * base.heaviest * change

    def _based_at(self, base: Array, loss: Loss) -> _Base:
        matrix, weights = self._packing.outer(base), loss.weights * self._units**2
        value, residuals = self._exact(gradient := matrix.copy(), loss.observed, loss.weights)
        heaviest = float(weights.max() + _TINY)
        return _Base(
            base.copy(), loss, matrix, value, residuals, gradient, heaviest, weights / heaviest
        )


def _round(packed: Array, rounded: Array) -> Array:
    """Fill `rounded` with whole multiples of a unit for each row, and give those units."""
    units = np.empty(len(packed))
    for chunk in chunks(packed):
        rows = packed[chunk]
        units[chunk] = np.maximum(rows.max(axis=1), -rows.min(axis=1)) / _STEPS + _TINY
        steps = (rows * (1 / units[chunk, None])).astype(np.float32)
        rounded[chunk] = np.rint(steps, out=steps)
    return units
