"""The loops of a sweep, for `arrays.compiled`.

The D numbers x of a row or a column have their *moments* in one array: the lower triangle of
E[x x^T], row by row, and then E[x]. The *sums* of a least-squares problem for x have the same
layout, for the Gram matrix and the right-hand side, and end in the sum of the values' squares.
Entry e of row i is `starts[i] <= e < starts[i + 1]`.
"""

import math

import numpy as np

from dmsense_mpi.arrays import Array

_LANES = 64  # systems that are solved side by side, so that the loops over them vectorize
_SINGULAR = 1e-14  # a pivot, as a share of its diagonal entry

_HOLE = 4.0  # the squared residual, in its variances, below which no entry is an outlier
_USUAL = 0.533  # the mean of log(1 + z^2) for a normal z
_LOUD = 2.0  # times the usual squared residual, from which a whole row counts as noisier
_LOUDEST = 4.0  # and the most by which that makes its outliers' squares larger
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
    """Add to each row's sums the moments of its columns."""
    packed = moments.shape[1] - size
    for i in range(len(starts) - 1):
        gram, side, e, end = sums[i, :packed], sums[i, packed:], starts[i], starts[i + 1]
        while e + 4 <= end:  # four at once, to store the sums less often
            a, b = moments[columns[e]], moments[columns[e + 1]]
            c, d = moments[columns[e + 2]], moments[columns[e + 3]]
            s, t, u, v = weights[e], weights[e + 1], weights[e + 2], weights[e + 3]
            for p in range(packed):
                gram[p] += s * a[p] + t * b[p] + u * c[p] + v * d[p]
            s, t, u, v = s * values[e], t * values[e + 1], u * values[e + 2], v * values[e + 3]
            a, b, c, d = a[packed:], b[packed:], c[packed:], d[packed:]
            for p in range(size):
                side[p] += s * a[p] + t * b[p] + u * c[p] + v * d[p]
            e += 4
        for last in range(e, end):
            a, s = moments[columns[last]], weights[last]
            for p in range(packed):
                gram[p] += s * a[p]
            a, s = a[packed:], s * values[last]
            for p in range(size):
                side[p] += s * a[p]


def scatter(
    starts: Array,
    columns: Array,
    values: Array,
    weights: Array,
    moments: Array,
    size: int,
    sums: Array,
) -> None:
    """Add each row's moments to the sums of its columns."""
    packed = moments.shape[1] - size
    for i in range(len(starts) - 1):
        second, mean = moments[i, :packed], moments[i, packed:]
        for e in range(starts[i], starts[i + 1]):
            gram, weight = sums[columns[e]], weights[e]
            for p in range(packed):
                gram[p] += weight * second[p]
            side, weight = gram[packed:], weight * values[e]
            for p in range(size):
                side[p] += weight * mean[p]
            side[size] += weight * values[e]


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
        for n in range(lanes):
            for p in range(packed + size):
                work[p, n] = sums[first + n, p]
        for k in range(size):
            for n in range(lanes):
                least[k, n] = _SINGULAR * work[k * (k + 3) // 2, n]

        for k in range(size):
            inverse = scaled[k]
            for n in range(lanes):
                pivot = work[k * (k + 3) // 2, n]
                inverse[n] = 1 / pivot if pivot > least[k, n] and k != fixed else 0.0
            for i in range(size + 1):
                if i != k:
                    cell = work[i * (i + 1) // 2 + k if i > k else k * (k + 1) // 2 + i]
                    for n in range(lanes):
                        pivots[i, n] = cell[n]
                        cell[n] = scaled[i, n] = cell[n] * inverse[n]
            for i in range(size + 1):
                for j in range(min(i + 1, size) if i != k else 0):
                    cell, left, right = work[i * (i + 1) // 2 + j], scaled[i], pivots[j]
                    if j != k and k != fixed:
                        for n in range(lanes):
                            cell[n] -= left[n] * right[n]
                    elif j != k and i == size:
                        for n in range(lanes):
                            cell[n] -= right[n]
            for n in range(lanes):
                work[k * (k + 3) // 2, n] = -inverse[n]

        if fixed >= 0:
            work[packed + fixed] = 1
        for i in range(size):
            for j in range(i + 1):
                cell, left, right = work[i * (i + 1) // 2 + j], work[packed + i], work[packed + j]
                for n in range(lanes):
                    cell[n] = left[n] * right[n] - spread * cell[n]
        for n in range(lanes):
            for p in range(packed + size):
                moments[first + n, p] = work[p, n]


def subtract(
    starts: Array, columns: Array, values: Array, rows: Array, means: Array, residuals: Array
) -> None:
    """Each entry's value, less the product of its row and its column."""
    for i in range(len(starts) - 1):
        for e in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            j, fit = np.uint64(columns[e]), 0.0  # unsigned, so that no index is checked for a sign
            for p in range(rows.shape[1]):
                fit += rows[i, p] * means[j, p]
            residuals[e] = values[e] - fit


def leave_out(
    starts: Array,
    columns: Array,
    precisions: Array,
    credence: Array,
    rows: Array,
    moments: Array,
    size: int,
    least: float,
    residuals: Array,
    variances: Array,
) -> None:
    """Turn the residuals into those of fits without each entry, and give their variances.

    An entry was fitted with its precision times its credence. To save time, a residual stays if
    its square is below `least` variances of the noise.
    """
    packed = moments.shape[1] - size
    spread, outer = np.zeros(packed), np.zeros(packed)  # doubled off the diagonal
    for i in range(len(starts) - 1):
        mean = rows[i, packed:]
        for a in range(size):
            for b in range(a + 1):
                p, times = a * (a + 1) // 2 + b, 1.0 if a == b else 2.0
                outer[p] = times * mean[a] * mean[b]
                spread[p] = times * rows[i, p] - outer[p]
        for e in range(starts[i], starts[i + 1]):
            variances[e] = 1 / precisions[e]
            if residuals[e] ** 2 * precisions[e] < least:
                continue
            column, by_row, by_column, fit = moments[columns[e]], 0.0, 0.0, 0.0
            for p in range(packed):
                by_row += spread[p] * column[p]
                by_column += outer[p] * column[p]
            for p in range(size):
                fit += mean[p] * column[packed + p]
            by_row, by_column = max(by_row, 0.0), max(by_column - fit * fit, 0.0)
            weight = precisions[e] * credence[e]
            kept = max(1 - weight * by_row, _LEAST_KEPT) * max(1 - weight * by_column, _LEAST_KEPT)
            residuals[e] /= kept
            variances[e] += min(by_row + by_column, (1 - kept) / weight) / kept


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
        first, end, worst, product, logs = starts[i], starts[i + 1], 0.0, 1.0, 0.0
        for e in range(first, end):
            worst, product = max(worst, squares[e]), product * (1 + squares[e])
            if product > 1e100:
                product, logs = 1.0, logs + math.log(product)
        logs += math.log(product / (1 + worst)) + _USUAL
        level = min(max(math.exp(logs / max(end - first, 1) - _USUAL) / _LOUD, 1.0), _LOUDEST)
        for e in range(first, end):
            square, chance = squares[e] / level, 0.0
            if square > _HOLE:
                wide = outlying * 1.5 * (1 - _HOLE / square) / square
                normal = (1 - outlying) * math.exp(-square / 2) / math.sqrt(2 * math.pi)
                chance = wide / (wide + normal)
            chances[e], credence[e] = chance, 1 - chance + chance / max(noises[e], 1.0)


def locate(columns: Array, values: Array, centres: Array, scales: Array, sums: Array) -> None:
    """For each column, sums of Cauchy's weights, of the weighted distances from its centre, and of
    the logarithms of their squares in units of its squared scale."""
    products = np.ones(len(centres))
    for e in range(len(values)):
        j = columns[e]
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


def tally(columns: Array, values: Array, counts: Array, ties: Array) -> None:
    """For the columns in which one value has a majority, found by Boyer and Moore's vote.

    `ties` gets that value's count, and the sum of the logarithms of the others' distances from it.
    """
    modes, leads = np.zeros(len(counts)), np.zeros(len(counts))
    for e in range(len(values)):
        j = columns[e]
        if leads[j] == 0:
            modes[j] = values[e]
        leads[j] += 1 if values[e] == modes[j] else -1
    for e in range(len(values)):
        ties[columns[e], 0] += values[e] == modes[columns[e]]
    for e in range(len(values)):
        j = columns[e]
        if values[e] != modes[j] and 2 * ties[j, 0] > counts[j]:
            ties[j, 1] += math.log(abs(values[e] - modes[j]))
