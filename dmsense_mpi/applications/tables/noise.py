"""The noise of a table: each column's variance, and which entries are outliers."""

from collections.abc import Sequence

import numpy as np

from dmsense_mpi.applications.tables import kernels
from dmsense_mpi.applications.tables.elimination import Columns, Elimination
from dmsense_mpi.arrays import Array, compiled
from dmsense_mpi.gossip.mix import Mix

_TAILS = 4.0  # the degrees of freedom of the prior for the logarithm of a column's variance
_NOISIER = 1.2  # the squared residuals beside outliers, over the usual ones
_CENTRINGS = 8
_GEOMETRIC = 1.76  # the variance of a normal x, over the geometric mean of x^2 + 0.1 of that
_FAR = 4.0  # scales
_UNLIKE = 100.0  # the ninth decile of the columns' variances over the first, in mixed units
_LEAST = 1e-200

_CAP = 4.0  # of a squared residual, in variances
_SURE = 4.0  # standard errors


def pooled_variances(squares: Array, counts: Array) -> Array:
    """Each column's mean square, drawn towards the common one as far as they differ by chance.

    So columns in different units each keep their own, and alike ones share one. The variance of
    their logarithms is that of DerSimonian and Laird. A column with no squares gets the common one.
    """
    seen = (counts > 0) & (squares > 0)
    if not seen.any():
        return np.ones(len(counts))
    precisions = counts[seen] / 2
    logs = np.log(squares[seen] / counts[seen]) + 1 / (2 * precisions)  # without their bias
    total = precisions.sum()
    deviations = logs - precisions @ logs / total
    excess = precisions @ deviations**2 - (len(logs) - 1)
    between = max(excess / max(total - precisions @ precisions / total, 1), 0)
    common = np.average(logs, weights=1 / (between + 1 / precisions))
    deviations = logs - common
    own = (_TAILS * between + ((deviations**2 - _TAILS**2 / precisions).clip(0))) / (_TAILS + 1)
    variances = np.full(len(counts), common)
    variances[seen] += deviations * own / (own + 1 / precisions)
    return np.exp(variances)


def steps_between_ties(problem: Elimination, mix: Mix, counts: Array) -> Array:
    """For each column that has mostly one value, how far the others typically are from it.

    Those are no outliers, as the ones of a yes-or-no column are not.
    """
    own = np.zeros((len(problem.sites), problem.dimension, 3))
    for sums, site, held in zip(own, problem.sites, problem.held, strict=True):
        compiled(kernels.count_modes)(site.columns, site.values, held, sums)
        tied = (2 * sums[:, 0] > held) & (sums[:, 0] > 1)
        sums[:, 2] = held - sums[:, 0]
        sums[~tied] = 0
    ties, logs, others = mix.total(own)[0].T
    return np.where((2 * ties > counts) & (others > 0), np.exp(logs / others.clip(1)), 0)


def has_heavy_tails(
    problem: Elimination, mix: Mix, columns: Columns, credence: Sequence[Array]
) -> bool:
    """Whether the entries that look like outliers lie in rows that are noisier throughout.

    Faults strike at random, and say nothing of their rows. The extremes of measured quantities
    come together, and a fit that set them aside would lose what tells most.
    """
    sums = np.zeros((len(problem.sites), 5))
    for block in problem.solved(mix, columns, credence):
        struck, counts = block.credence < 0.5, np.diff(block.starts)
        squares = np.minimum(block.residuals**2 * block.precisions, _CAP)
        squares[struck], rows = _CAP, np.arange(len(counts)).repeat(counts)
        totals, hits = (np.bincount(rows, each, len(counts)) for each in (squares, struck))
        hits, others = hits * (counts > 1), (counts - 1).clip(1)
        beside = hits @ ((totals - _CAP) / others)
        sums[block.site] += totals.sum(), counts.sum(), beside, hits.sum(), hits**2 @ (1 / others)
    total, count, beside, hits, spread = mix.total(sums)[0]
    expected, error = np.array([hits, (2 * spread) ** 0.5]) * total / count
    return bool(beside > max(_NOISIER * expected, expected + _SURE * error))


def first_credence(problem: Elimination, mix: Mix, counts: Array, steps: Array) -> list[Array]:
    """Each entry's credence before any fit, which is low if it is far from most of its column.

    A column's centre is Cauchy's estimate, and its scale the geometric mean of the distances from
    that. One with too few entries for a majority is judged by the others, if they are alike.
    """
    sites, many = problem.sites, counts > 2
    centres, squares = problem.about_means(mix, problem.ones(), counts.clip(1))
    scales = squares / counts.clip(1) + _LEAST  # squared
    for _ in range(_CENTRINGS):
        own = np.zeros((len(sites), len(counts), 3))
        for site, sums in zip(sites, own, strict=True):
            compiled(kernels.cauchy_sums)(site.columns, site.values, centres, scales, sums)
        weights, shifts, logs = mix.total(own)[0].T
        shifts /= weights + _LEAST
        before, scales = scales, _GEOMETRIC * np.exp(logs / counts.clip(1)) * scales + _LEAST
        centres += shifts
        if not (many & ((shifts**2 > scales) | (2 * scales < before))).any():
            break
    scales[~many] = np.inf
    low, usual, high = np.quantile(scales[many], [0.1, 0.5, 0.9]) if many.any() else (0, 0, 0)
    if high < _UNLIKE * low:
        centres[~many] = middle = np.median(centres[many])
        scales[~many] = usual + 2 * np.median((centres[many] - middle) ** 2)
    reach = _FAR**2 * np.maximum(scales, steps**2 / 4)
    far = [
        reach.take(s.columns) / ((s.values - centres.take(s.columns)) ** 2 + _LEAST) for s in sites
    ]
    return [np.where(each < 1, each / _FAR**2, 1) for each in far]
