"""The dense gradient in one compiled pass over memory."""

import numpy as np
from numpy.typing import DTypeLike

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.compiling import Kernel
from dmsense_mpi.sensing.kinds.dense.packing import Packing


class Pass:
    """Over these packed rows A_j, of any type, in the arithmetic of `precision`."""

    def __init__(self, rows: Array, packing: Packing, precision: DTypeLike = np.float64) -> None:
        self._found = np.empty(len(rows) + 1)
        self.residuals = self._found[:-1]  # those of the last call
        layout = packing.upper, packing.multiplicity, packing.source, packing.sign
        self._fixed = np.ascontiguousarray(rows), *layout, self._found
        self._size, self._room = len(packing.source), ((2, packing.width), precision)
        self._bind(zeros := np.zeros(len(rows)), zeros)
        self._kernel(np.empty(0), np.empty(*self._room))  # which loads it before any clock starts

    def __call__(self, numbers: Array, observed: Array, weights: Array) -> float:
        """Overwrite Z's `numbers` with those of sum_j w_j (<A_j, Z> − y_j) A_j. Gives the loss."""
        if len(numbers) != self._size:
            raise ValueError("this factor has another number of rows than the measurements")
        if observed is not self._observed or weights is not self._weights:
            self._bind(observed, weights)
        self._kernel(numbers, np.empty(*self._room))
        return float(self._found[-1])

    def _bind(self, observed: Array, weights: Array) -> None:
        if not np.shape(observed) == np.shape(weights) == self.residuals.shape:
            raise ValueError("this loss has another number of terms than there are measurements")
        self._observed, self._weights = observed, weights
        terms = (np.ascontiguousarray(each, float) for each in (observed, weights))
        self._kernel = Kernel(_adjoint_of_residuals, *self._fixed, *terms)


def _adjoint_of_residuals(
    rows: Array, upper: Array, multiplicity: Array, source: Array, sign: Array, found: Array,
    observed: Array, weights: Array, numbers: Array, room: Array,
) -> None:  # fmt: skip
    """`found` gets the residuals, and after them the loss. With no `numbers` it does nothing.

    Four rows at a time come from memory for their inner products, while the four before them are
    added to the sum from the cache. They lie a quarter of the data apart: four long streams are
    prefetched best.
    """
    if not len(numbers):
        return
    (count, width), gram, total, real = rows.shape, room[0], room[1], room.dtype.type
    for t in range(width):
        gram[t] = numbers[np.uint64(upper[t])] * multiplicity[t]  # unsigned: no test for < 0
        total[t] = 0
    quarter, last = -(-count // 4), count - 1

    def four(first: int) -> tuple[Array, Array, Array, Array]:
        """The last row stands in for any past the end."""
        j, k, m = first + quarter, first + 2 * quarter, first + 3 * quarter
        return rows[min(first, last)], rows[min(j, last)], rows[min(k, last)], rows[min(m, last)]

    def pull(j: int, dot: float) -> float:
        if j > last:
            return real(0)
        found[j] = dot - observed[j]
        return real(weights[j] * found[j])

    e, f, g, h = four(0)
    p = q = r = s = real(0)
    for first in range(quarter):
        a, b, c, d = four(first)
        dot_a = dot_b = dot_c = dot_d = real(0)
        for t in range(width):
            dot_a += real(a[t]) * gram[t]
            dot_b += real(b[t]) * gram[t]
            dot_c += real(c[t]) * gram[t]
            dot_d += real(d[t]) * gram[t]
            total[t] += p * real(e[t]) + q * real(f[t]) + r * real(g[t]) + s * real(h[t])
        p, q = pull(first, dot_a), pull(first + quarter, dot_b)
        r, s = pull(first + 2 * quarter, dot_c), pull(first + 3 * quarter, dot_d)
        e, f, g, h = a, b, c, d
    for t in range(width):
        total[t] += p * real(e[t]) + q * real(f[t]) + r * real(g[t]) + s * real(h[t])
    for t in range(len(numbers)):
        numbers[t] = total[np.uint64(source[t])] * sign[t]
    found[count] = 0
    for j in range(count):
        found[count] += weights[j] * found[j] * found[j] / 4
