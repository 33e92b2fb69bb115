"""The dense gradient in one compiled pass over memory."""

import numpy as np

from dmsense_mpi.arrays import Array


def replace_by_adjoint_of_residuals(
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
