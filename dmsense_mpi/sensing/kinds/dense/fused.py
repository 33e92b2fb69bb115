"""The dense gradient in one compiled pass over memory. Importing this loads Numba."""

import numba
import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.kinds.dense.operator import Dense
from dmsense_mpi.sensing.losses import Loss, Squared


class FusedDense(Dense):
    """Reads each packed row from memory once, where two products with BLAS read it twice."""

    def __init__(self, dense: Dense, loss: Loss) -> None:
        super().__init__(dense.packed, dense.packing)
        # Compile, or load from the cache, while the data are loading and before any clock starts.
        self.loss_and_gradient(np.zeros((self.dimension, 1), self.dtype), loss)

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        if not isinstance(loss, Squared):
            return super().loss_and_gradient(factor, loss)
        packing = self.packing
        numbers = packing.outer(factor)
        value = _replace_by_adjoint_of_residuals(
            numbers, self.packed, loss.observed, loss.weights,
            packing.upper, packing.multiplicity, packing.source, packing.sign,
        )  # fmt: skip
        return value, packing.as_matrix(numbers).dot(factor)


@numba.njit(cache=True, fastmath={"reassoc", "contract"})  # sums may vectorize; NaN stays NaN
def _replace_by_adjoint_of_residuals(
    numbers: Array, packed: Array, observed: Array, weights: Array,
    upper: Array, multiplicity: Array, source: Array, sign: Array,
) -> float:  # fmt: skip
    """Overwrite Z's `numbers` with those of sum_j w_j (<A_j, Z> − y_j) A_j, and return the loss.

    Four rows at a time come from memory for their inner products, and are then added to the sum
    from the cache. They lie a quarter of the data apart: four long streams are prefetched best.
    """
    count, width = packed.shape
    gram, total = np.empty(width), np.zeros(width)
    for t in range(width):
        gram[t] = numbers[np.uint64(upper[t])] * multiplicity[t]  # unsigned: no test for < 0
    pulls, value, quarter, last = np.empty(4), 0.0, -(-count // 4), count - 1
    for first in range(quarter):
        a, b = packed[first], packed[min(first + quarter, last)]
        c, d = packed[min(first + 2 * quarter, last)], packed[min(first + 3 * quarter, last)]
        dot_a = dot_b = dot_c = dot_d = 0.0
        for t in range(width):
            dot_a += a[t] * gram[t]
            dot_b += b[t] * gram[t]
            dot_c += c[t] * gram[t]
            dot_d += d[t] * gram[t]
        pulls[:] = 0  # for a row past the end, in whose place the last was read
        for place, dot in enumerate((dot_a, dot_b, dot_c, dot_d)):
            j = first + place * quarter
            if j < count:
                pulls[place] = weights[j] * (dot - observed[j])
                value += pulls[place] * (dot - observed[j]) / 4
        pull_a, pull_b, pull_c, pull_d = pulls[0], pulls[1], pulls[2], pulls[3]
        for t in range(width):
            total[t] += pull_a * a[t] + pull_b * b[t] + pull_c * c[t] + pull_d * d[t]
    for t in range(len(numbers)):
        numbers[t] = total[np.uint64(source[t])] * sign[t]
    return value
