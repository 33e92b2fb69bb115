"""The dense gradient in one compiled pass over memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.compiling import Kernel
from dmsense_mpi.sensing.kinds.dense.packing import Packing


class _Bound(NamedTuple):
    """The kernel, and the very arrays of a loss that it reads."""

    kernel: Kernel
    observed: Array
    weights: Array


class Pass:
    """Over these packed rows A_j, of any type, in the arithmetic of `precision`."""

    def __init__(self, rows: Array, packing: Packing, precision: DTypeLike = np.float64) -> None:
        self._rows, self._packing, self._precision = np.ascontiguousarray(rows), packing, precision
        self._bound = self._bind(zeros := np.zeros(len(rows)), zeros)
        self._room = 2 * packing.width + len(rows) + 1
        self._bound.kernel.load_for(np.empty(0), np.empty(0, precision))

    def __call__(self, numbers: Array, observed: Array, weights: Array) -> tuple[float, Array]:
        """Overwrite Z's `numbers` with those of sum_j w_j r_j A_j, for r_j = <A_j, Z> − y_j.

        Gives the loss and the r_j.
        """
        if len(numbers) != len(self._packing.source):
            raise ValueError("this factor has another number of rows than the measurements")
        bound = self._bound
        if observed is not bound.observed or weights is not bound.weights:
            bound = self._bound = self._bind(observed, weights)
        bound.kernel(numbers, room := np.empty(self._room, self._precision))
        return float(room[-1]), room[2 * self._packing.width : -1]

    def _bind(self, observed: Array, weights: Array) -> _Bound:
        packing = self._packing
        terms = [np.ascontiguousarray(each, float) for each in (observed, weights)]
        if any(each.shape != (len(self._rows),) for each in terms):
            raise ValueError("this loss has another number of terms than there are measurements")
        layout = packing.upper, packing.multiplicity, packing.source, packing.sign
        return _Bound(Kernel(_adjoint_of_residuals, self._rows, *layout, *terms), *terms)


def _adjoint_of_residuals(
    rows: Array, upper: Array, multiplicity: Array, source: Array, sign: Array, observed: Array,
    weights: Array, numbers: Array, room: Array,
) -> None:  # fmt: skip
    """`room` holds two rows, and then gets the residuals and the loss.

    Four rows at a time come from memory for their inner products, while the four before them are
    added to the sum from the cache. They lie a quarter of the data apart: four long streams are
    prefetched best.
    """
    (count, width), real = rows.shape, room.dtype.type
    gram, total, found = room[:width], room[width : 2 * width], room[2 * width :]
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
    value = 0.0
    for j in range(count):
        value += weights[j] * found[j] * found[j] / 4
    found[count] = value
