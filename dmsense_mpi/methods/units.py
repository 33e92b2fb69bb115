"""Rows in mixed units: an error is small only beside its own entry's scale, sqrt(Z[i,i] Z[j,j])."""

from copy import copy

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import TINY, Array, adjoint, gaussian
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.scales import levels_at
from dmsense_mpi.sensing.losses import Loss, Relative
from dmsense_mpi.sensing.problem import Problem

_LEAST_ROW = 1e-10  # of the largest: a smaller one is zero, as far as a descent can tell
# The arithmetic over the geometric mean of squared sizes. Normal numbers give 3.6 for rows, and so
# 13 for the entries that are their products.
_MIXED_ROWS, MIXED_TERMS = 10.0, 100.0
_UNSEEN_ROW = 1e-13  # the error of Z at which such a row is taken for zero
_PROBES, _PROBE_RANK = 8, 4  # random factors, which give a scale to within a factor of about 2
_RUNAWAY = 100.0  # a row's norm, over the size that its measurements suggest
_BALANCING_STEPS = 8  # each takes about the root of the sizes' errors
_LIKELIER = 1.0  # in the logarithm of a variance, for each measurement
_FAR_OFF, _BEYOND_NOISE = 0.1, 10.0  # an entry's error: as a share of its scale, and of its noise

RUNS_OFF = Diagnostic(
    "unbounded_row",
    "a row of the fit has grown far beyond all its measurements, where no entry holds it back, so "
    "the data do not determine it. Lower solver.rank, measure more, or set solver.ridge to a "
    "number.",
)
SMALL_ROWS = Diagnostic(
    "small_rows_ignored",
    "the rows are in very different units, and each measurement misses by a share of its own size. "
    "Least squares spend the fit on the largest, so the entries of small rows are far off. Set "
    "solver.loss: auto, or give each measurement the weight 1 / (Z[i, i] Z[j, j]).",
)


def row_sizes(factor: Array) -> Array:
    """Each row's norm, as a share of the largest. Z[i, j] is at most the product of two."""
    sizes = np.linalg.norm(factor, axis=1)
    return sizes / (sizes.max() or 1)


def in_mixed_units(factor: Array) -> bool:
    """Whether the rows differ far more in size than those of a random factor."""
    squares = row_sizes(factor).clip(_LEAST_ROW) ** 2
    return bool(squares.mean() > _MIXED_ROWS * np.exp(np.log(squares).mean()))


def accuracy_for(factor: Array, share: float) -> float:
    """The error of Z, relative to its size, that is this share of its smallest diagonal entry."""
    sizes = row_sizes(factor)
    return float(np.where(sizes > _LEAST_ROW, share * sizes**2, _UNSEEN_ROW).min())


def worst_entry(factor: Array, reference: Array) -> float:
    """The largest error of a diagonal entry of Z, or of a row's entries in the root mean square.

    Each is a share of its own scale sqrt(Z[i, i] Z[j, j]). The matrices are never formed.
    """
    sizes = np.linalg.norm(reference, axis=1, keepdims=True)
    both = np.hstack([factor, reference]) / sizes.clip(_LEAST_ROW * sizes.max() + TINY)
    signed = both * np.repeat([1, -1], [factor.shape[1], reference.shape[1]])
    rows = np.linalg.norm(signed @ adjoint(np.linalg.qr(both).R), axis=1) / len(both) ** 0.5
    return float(max(rows.max(), np.abs(np.vecdot(both, signed)).max()))


def relative_noise(own: Pooled, fit: Array, even: Pooled, even_fit: Array) -> float:
    """An entry's noise over its scale, if the `equilibrated` problem's weights suit it better.

    Weights suit it as well as the residuals are likely under normal noise of variance 1 / weight.
    A fit with many columns leaves too few residuals for that, so it is also enough that the plain
    fit misses the entries, each at its own scale, by far more.
    """

    def squares_and_surprise(pooled: Pooled, factor: Array) -> tuple[float, float]:
        terms, sums = (pooled.problem.losses, pooled.measure(factor), even.problem.losses), []
        for f, p, e in zip(*terms, strict=True):
            used = f.weights[e.weights > 0]
            sums.append((f.weights @ (p - f.observed) ** 2, np.log(used).sum(), len(used)))
        squares, logarithms, count = pooled.mean(sums)
        return squares / count, np.log(squares / count) - logarithms / count

    _, plain = squares_and_surprise(own, fit)
    variance, weighted = squares_and_surprise(even, even_fit)
    missed = squares_and_surprise(even, fit)[0] > _BEYOND_NOISE * variance
    return float(variance**0.5) if own.any(weighted < plain - _LIKELIER or missed) else 0.0


def far_apart(own: Pooled, fit: Array, even_fit: Array, noise: float) -> bool:
    """Whether some entry differs by much of its scale, and by far more than that noise."""
    apart = worst_entry(*map(own.problem.model.low_rank, (fit, even_fit)))
    return own.any(apart > max(_FAR_OFF, _BEYOND_NOISE * noise))


def equilibrated(pooled: Pooled, rng: Generator, spread: float) -> Problem | None:
    """Least squares with each residual in units of its own scale, such as sqrt(Z[i, i] Z[j, j]).

    On exact data any weights give the same fit. There is no such problem if the scales are within
    a `spread` of each other, or of what the weights suit. Nor is there under a ridge, or unless the
    measurements are of pairs of rows: one of all rows has only the scale of the largest.
    """
    problem = pooled.problem
    if problem.ridge or not problem.design.pairwise:
        return None
    probes = _probes(problem, rng)
    plain, sizes = levels_at(pooled, probes), _balanced_sizes(pooled, probes)
    levels, losses, own = levels_at(pooled, sizes * probes), [], []
    for loss, level, unit in zip(problem.losses, levels, plain, strict=True):
        used, squares = (loss.weights > 0) & (level > 0), level + _squared_values(loss)
        losses.append(Relative(loss.observed, used / np.where(used, squares, 1)))
        spreads = np.stack([squares / np.where(used, unit, 1), squares * loss.weights])[:, used]
        own.append((used.sum(), *spreads.sum(axis=1), *np.log(spreads).sum(axis=1)))
    count, *totals = pooled.mean(own)
    means, logarithms = np.reshape(totals, (2, 2)) / count
    if not (means / np.exp(logarithms)).min() > spread:
        return None
    other = copy(problem)
    other.losses, other.exact = losses, [np.zeros_like(each) for each in problem.exact]
    return other


def runs_off(pooled: Pooled, factor: Array, rng: Generator) -> bool:
    """Whether a row of a fit of entries is far larger than any of its measurements suggests."""
    problem = pooled.problem
    if problem.ridge or not (problem.design.pairwise and in_mixed_units(factor)):
        return False
    probes = _probes(problem, rng)
    sizes, rows = _balanced_sizes(pooled, probes)[:, 0], np.linalg.norm(factor, axis=1)
    far = (rows > _RUNAWAY * sizes) & (sizes > _LEAST_ROW * sizes.max())
    return pooled.any(far[: problem.model.dimension].any())


def _probes(problem: Problem, rng: Generator) -> Array:
    """Random factors with no floor, which would stand in for the size of every row."""
    probes = gaussian(rng, (_PROBES, problem.dimension, _PROBE_RANK), problem.dtype)
    probes[:, problem.model.dimension :] = 0
    return probes


def _balanced_sizes(pooled: Pooled, probes: Array) -> Array:
    """A size for each row, shape (d, 1), from the values alone, by Sinkhorn's balancing.

    Each follows its row's measurements, until those are as large as on probes with such rows.
    """
    problem, sizes = pooled.problem, np.ones((pooled.problem.dimension, 1))
    for _ in range(_BALANCING_STEPS):
        terms = list(zip(problem.losses, levels_at(pooled, sizes * probes), strict=True))
        used = [1.0 * (f.weights > 0) * (level > 0) for f, level in terms]
        ratios = [_squared_values(f) / (level + TINY) * (level > 0) for f, level in terms]
        own = np.stack([_by_row(pooled, used), _by_row(pooled, ratios)], axis=1)
        counts, sums = pooled.mean(own)
        sizes = sizes * (sums / np.where(counts > 0, counts, np.inf)) ** 0.25
        sizes = sizes.clip(_LEAST_ROW * sizes[: problem.model.dimension].max())
    return sizes


def _squared_values(loss: Loss) -> Array:
    return (loss.weights > 0) * loss.observed**2


def _by_row(pooled: Pooled, values: list[Array]) -> Array:
    """For each agent and row, about the sum of the values of its measurements of that row.

    An A_j with entries of both signs could cancel on one block, so this takes the larger of two.
    """
    problem = pooled.problem
    block = np.column_stack([np.ones(problem.dimension), 2 + np.cos(np.arange(problem.dimension))])
    sums = problem.product(values, pooled.stack(block.astype(problem.dtype)))
    return np.abs(sums).max(axis=2, keepdims=True)
