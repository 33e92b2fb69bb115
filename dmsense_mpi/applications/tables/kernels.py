"""The loops of a sweep, for `arrays.compiled`.

The D numbers x of a row or a column have their *moments* in one array: the lower triangle of
E[x x^T], row by row, and then E[x]. The *sums* of a least-squares problem for x have the same
layout, for the Gram matrix and the right-hand side, and end in the sum of the values' squares.
Entry e of row i is `starts[i] <= e < starts[i + 1]`.

Numba checks an index for its sign unless it is `unsigned`, and a view of an array has a cost too.
So the inner loops take whole arrays where that has proved faster.
"""

import math
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array

unsigned: Any = np.uint64

_LANES = 48  # systems that are solved side by side, so that the loops over them vectorize
_SINGULAR = 1e-14  # a pivot, as a share of its diagonal entry

_INLYING = 4.0  # the squared residual, in its variances, below which no entry is an outlier
_USUAL = 0.533  # the mean of log(1 + z^2) for a normal z
_NOISY = 2.0  # times the usual squared residual, from which a whole row counts as noisier
_NOISIEST = 4.0  # and the most by which that makes its outliers' squares larger
_WORTH_LEAVING = 2.0  # the squared residual, in variances, from which `leave_out` corrects it
_LEAST_KEPT = 0.02  # of a residual by the fit of its own row, or of its column


def gather(
    starts: Array,
    columns: Array,
    values: Array,
    weights: Array,
    moments: Array,
    size: int,
    sums: Array,
) -> None:
    """Add to each row's sums the moments of its columns. After `transpose`, the reverse."""
    packed, width = unsigned(moments.shape[1] - size), unsigned(moments.shape[1])
    for i in range(len(starts) - 1):
        rest = starts[i + 1] - (starts[i + 1] - starts[i]) % 4
        for first in range(starts[i], rest, 4):  # four at once, to store the sums less often
            e, f = unsigned(first), unsigned(first + 1)
            g, h = unsigned(first + 2), unsigned(first + 3)
            a, b = unsigned(columns[e]), unsigned(columns[f])
            c, d = unsigned(columns[g]), unsigned(columns[h])
            s, t, u, v = weights[e], weights[f], weights[g], weights[h]
            for p in range(packed):
                pair = s * moments[a, p] + t * moments[b, p]
                sums[i, p] += pair + u * moments[c, p] + v * moments[d, p]
            s, t, u, v = s * values[e], t * values[f], u * values[g], v * values[h]
            for p in range(packed, width):
                pair = s * moments[a, p] + t * moments[b, p]
                sums[i, p] += pair + u * moments[c, p] + v * moments[d, p]
        for e in range(unsigned(rest), unsigned(starts[i + 1])):
            a, s, pull = unsigned(columns[e]), weights[e], weights[e] * values[e]
            for p in range(packed):
                sums[i, p] += s * moments[a, p]
            for p in range(packed, width):
                sums[i, p] += pull * moments[a, p]


def transpose(
    starts: Array,
    columns: Array,
    values: Array,
    weights: Array,
    ends: Array,
    rows: Array,
    numbers: Array,
    sums: Array,
) -> None:
    """The same entries by column, with their values and weights in `numbers`: a counting sort.

    `ends` is zeros, two more than there are columns. All but its last become their starts.
    Each column's `sums` get their last number, the sum of the values' squares.
    """
    for j in columns:
        ends[unsigned(j + 2)] += 1
    for j in range(2, len(ends)):
        ends[j] += ends[j - 1]
    for i in range(len(starts) - 1):
        for e in range(unsigned(starts[i]), unsigned(starts[i + 1])):
            j = unsigned(columns[e] + 1)
            place = unsigned(ends[j])
            rows[place], numbers[0, place], numbers[1, place] = i, values[e], weights[e]
            ends[j] += 1
    for j in range(len(sums)):
        for e in range(unsigned(ends[j]), unsigned(ends[j + 1])):
            sums[j, -1] += numbers[1, e] * numbers[0, e] ** 2


def solve(sums: Array, size: int, fixed: int, spread: float, moments: Array) -> None:
    """The moments of the normal distribution that each row of `sums` gives, by Gauss-Jordan steps.

    The coordinate `fixed` is the constant 1, unless it is −1. The covariance is multiplied by
    `spread`, so 0 gives plain least squares. A coordinate that nothing determines becomes 0.
    """
    packed = size * (size + 1) // 2
    work, scaled = np.zeros((packed + size, _LANES)), np.zeros((size + 1, _LANES))
    pivots, least = np.zeros((size + 1, _LANES)), np.zeros((size, _LANES))
    for first in range(0, len(sums), _LANES):
        lanes = min(_LANES, len(sums) - first)
        for p in range(packed + size):
            for n in range(lanes):
                work[p, n] = sums[unsigned(first + n), p]
        for k in range(size):
            for n in range(lanes):
                least[k, n] = _SINGULAR * work[k * (k + 3) // 2, n]

        for k in range(size):
            corner = unsigned(k * (k + 3) // 2)
            for n in range(lanes):  # `scaled[k]` is the pivot's inverse
                pivot = work[corner, n]
                scaled[k, n] = 1 / pivot if pivot > least[k, n] and k != fixed else 0.0
            for i in range(size + 1):
                if i != k:
                    cell = unsigned(i * (i + 1) // 2 + k if i > k else k * (k + 1) // 2 + i)
                    for n in range(lanes):
                        pivots[i, n] = work[cell, n]
                        work[cell, n] = scaled[i, n] = work[cell, n] * scaled[k, n]
            for i in range(size + 1):
                for j in range(min(i + 1, size) if i != k else 0):
                    cell = unsigned(i * (i + 1) // 2 + j)
                    if j != k and k != fixed:
                        for n in range(lanes):
                            work[cell, n] -= scaled[i, n] * pivots[j, n]
                    elif j != k and i == size:
                        for n in range(lanes):
                            work[cell, n] -= pivots[j, n]
            for n in range(lanes):
                work[corner, n] = -scaled[k, n]

        if fixed >= 0:
            work[packed + fixed] = 1
        means = work[packed:]
        for i in range(size):
            for j in range(i + 1):
                cell = unsigned(i * (i + 1) // 2 + j)
                for n in range(lanes):
                    work[cell, n] = means[i, n] * means[j, n] - spread * work[cell, n]
        for n in range(lanes):
            for p in range(packed + size):
                moments[first + n, p] = work[p, n]


def subtract(
    starts: Array, columns: Array, values: Array, rows: Array, means: Array, residuals: Array
) -> None:
    """Each entry's value, less the product of its row and its column."""
    for i in range(len(starts) - 1):
        for e in range(unsigned(starts[i]), unsigned(starts[i + 1])):
            j, fit = unsigned(columns[e]), 0.0
            for p in range(rows.shape[1]):
                fit += rows[i, p] * means[j, p]
            residuals[e] = values[e] - fit


def leave_out(
    starts: Array,
    columns: Array,
    residuals: Array,
    precisions: Array,
    credence: Array,
    rows: Array,
    moments: Array,
    size: int,
    floors: Array,
    squares: Array,
    noises: Array,
) -> None:
    """The squared residual of a fit without each entry, in the two units that `reweigh` needs.

    An entry was fitted with its precision times its credence. The variance of its residual is at
    least its column's entry of `floors`.
    """
    packed = moments.shape[1] - size
    spread, outer = np.zeros(packed), np.zeros(packed)  # doubled off the diagonal
    for i in range(len(starts) - 1):
        mean = rows[i, packed:]
        for a in range(size):
            for b in range(a + 1):
                p, times = unsigned(a * (a + 1) // 2 + b), 1.0 if a == b else 2.0
                outer[p] = times * mean[a] * mean[b]
                spread[p] = times * rows[i, p] - outer[p]
        for e in range(unsigned(starts[i]), unsigned(starts[i + 1])):
            j, square, variance = unsigned(columns[e]), residuals[e] ** 2, 1 / precisions[e]
            if square * precisions[e] >= _WORTH_LEAVING:
                by_row, by_column, fit = 0.0, 0.0, 0.0
                for p in range(packed):
                    by_row += spread[p] * moments[j, p]
                    by_column += outer[p] * moments[j, p]
                for p in range(size):
                    fit += mean[p] * moments[j, unsigned(packed + p)]
                by_row, by_column = max(by_row, 0.0), max(by_column - fit * fit, 0.0)
                weight = precisions[e] * credence[e]
                kept = max(1 - weight * by_row, _LEAST_KEPT)
                kept *= max(1 - weight * by_column, _LEAST_KEPT)
                square /= kept**2
                variance += min(by_row + by_column, (1 - kept) / weight) / kept
            squares[e], noises[e] = square / max(variance, floors[j]), square * precisions[e]


def reweigh(
    starts: Array,
    squares: Array,
    noises: Array,
    outlying: float,
    chances: Array,
    credence: Array,
) -> None:
    """Each entry's chance of being an outlier, and the share of its weight that it keeps.

    `squares` are the left-out residuals' in units of their variances, and `noises` in units of the
    noise's. A share `outlying` of all z have the density 1.5 (z^2 − 4) / z^4, and the rest the
    normal one. An outlier keeps the weight at which it adds one variance to the noise.

    An outlier bends its row, and a whole row may be unusual. So z^2 is measured against the row's
    other entries, where those are large too.
    """
    for i in range(len(starts) - 1):
        first, end = unsigned(starts[i]), unsigned(starts[i + 1])
        worst, product, logs = 0.0, 1.0, 0.0
        for e in range(first, end):
            worst, product = max(worst, squares[e]), product * (1 + squares[e])
            if product > 1e100:
                product, logs = 1.0, logs + math.log(product)
        logs += math.log(product / (1 + worst)) + _USUAL
        excess = math.exp(logs / max(starts[i + 1] - starts[i], 1) - _USUAL) / _NOISY
        level = min(max(excess, 1.0), _NOISIEST)
        for e in range(first, end):
            chances[e], credence[e] = 0.0, 1.0
            if squares[e] > _INLYING * level:
                square = squares[e] / level
                wide = outlying * 1.5 * (1 - _INLYING / square) / square
                normal = (1 - outlying) * math.exp(-square / 2) / math.sqrt(2 * math.pi)
                chance = wide / (wide + normal)
                chances[e], credence[e] = chance, 1 - chance + chance / max(noises[e], 1.0)


def cauchy_sums(columns: Array, values: Array, centres: Array, scales: Array, sums: Array) -> None:
    """For each column, sums of Cauchy's weights, of the weighted distances from its centre, and of
    the logarithms of their squares in units of its squared scale."""
    products = np.ones(len(centres))
    for e in range(len(values)):
        j = unsigned(columns[e])
        distance = values[e] - centres[j]
        square = distance * distance / scales[j]
        weight = 1 / (0.5 + square)
        sums[j, 0] += weight
        sums[j, 1] += weight * distance
        products[j] *= 0.1 + square
        if not 1e-100 < products[j] < 1e100:
            sums[j, 2], products[j] = sums[j, 2] + math.log(products[j]), 1.0
    for j in range(len(centres)):
        sums[j, 2] += math.log(products[j])


def count_modes(columns: Array, values: Array, counts: Array, ties: Array) -> None:
    """For the columns in which one value has a majority, found by Boyer and Moore's vote.

    `ties` gets that value's count, and the sum of the logarithms of the others' distances from it.
    """
    modes, leads = np.zeros(len(counts)), np.zeros(len(counts))
    for e in range(len(values)):
        j = unsigned(columns[e])
        modes[j] = modes[j] if leads[j] else values[e]
        leads[j] += 1 if values[e] == modes[j] else -1
    for e in range(len(values)):
        ties[columns[e], 0] += values[e] == modes[columns[e]]
    for e in range(len(values)):
        j = unsigned(columns[e])
        if 2 * ties[j, 0] > counts[j] and values[e] != modes[j]:
            ties[j, 1] += math.log(abs(values[e] - modes[j]))
