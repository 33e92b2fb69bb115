"""The rank of a fit.

`rank: auto` adds a column at a time, while it helps on measurements that the fit has not seen.
That fails on a matrix of full rank, such as a measured covariance: its further columns each mend
one diagonal entry, and so predict no entry that is held out. `_at_full_rank` is for those.

Once a fit meets the data exactly, `least_rank` looks for one of lower rank that does too.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import TINY, Array, gaussian
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.methods.strategies import PATIENCE, Search, Strategy
from dmsense_mpi.methods.strategies.candidate import Candidate
from dmsense_mpi.seeds import Shuffle, stream
from dmsense_mpi.sensing.measurements import held_out
from dmsense_mpi.sensing.models import DOMINANT, leverage
from dmsense_mpi.sensing.problem import Problem

_MISSES = 2  # columns in a row that do not help, since one alone may be a poor fit's bad luck
_HELD_OUT = 0.2  # the share of each agent's measurements
FEWEST_GROUPS = 20  # with fewer none is held out

_SMALL, _LARGEST = 100, 500  # rows, up to which a fit at full rank costs little, and is made at all
_SURE = 5.0  # standard deviations

DIAGONAL_LEFT = Diagnostic(
    "diagonal_too_low",
    "the fit is below the measured diagonal by more than its noise, as if each variable had a "
    "variance of its own. So its diagonal is too low. Set solver.floor: true if that variance is "
    "the same for all, or else leave the diagonal out and fit only what they share.",
)

_AMPLE = 3.0  # so many dense measurements for each unknown leave no second matrix
_GLANCE = 10  # iterations, after which a descent on ample data shows whether it is getting anywhere
_ROUGH = 1e-4  # the tolerance at the ranks on the way
_HOPEFUL = 0.25  # the share of its loss that a descent may leave, and be given twice as long


def choose_rank(fit: Candidate) -> Strategy[Candidate]:
    """From a first fit with one column to a first fit of all the data at the chosen rank."""
    search, problem = fit.search, fit.problem
    weighted = fit.reweighting(fit.imbalance().weights) or problem
    scales = search.scales_at(weighted, fit.factor)
    training, held = hold_out(search, weighted)
    fit = yield from fit.moved_to(training, fit.factor, scales, reweighted=True)

    # Add columns.
    best, lowest, misses = fit.factor, np.inf, 0
    while True:
        loss, margin = held_out_loss(fit.pooled, held, fit.factor)
        if loss * margin <= lowest:
            best, lowest, misses = fit.factor, loss, 0
        else:
            misses += 1
        if fit.interpolates or misses >= _MISSES or fit.rank >= problem.model.highest_rank:
            break
        if not (column := fit.best_column(fit.factor)).helps:
            break
        fit = yield from fit.descend(column.added_to(fit.factor), best=fit.pooled.stack(best))

    met = fit.interpolates and not misses

    # Drop columns, since a bad minimum on the way may have called for too many.
    while best.shape[1] > 1:
        fit = yield from fit.descend(fit.cut(best, best.shape[1] - 1), best=fit.pooled.stack(best))
        loss, margin = held_out_loss(fit.pooled, held, fit.factor)
        spare = loss < margin * lowest if loss else _within_noise(fit, best)
        if not (fit.interpolates or spare):
            break
        best, lowest = fit.factor, min(loss, lowest)

    if not met and (whole := (yield from _at_full_rank(fit, weighted, best))) is not None:
        best = whole
    return (yield from fit.moved_to(problem, best, None, reweighted=False))


def _within_noise(narrow: Candidate, wide: Array) -> bool:
    """An F-test, where there were too few measurements to hold any out.

    What exact measurements cost the others would pass for noise, so with those it is not made.
    """
    constrained = narrow.problem.constrained
    return not constrained and narrow.pooled.evidence(narrow.factor, wide).within_noise


def hold_out(search: Search, problem: Problem) -> tuple[Problem, list[Array]]:
    """The problem without some measurements, and each agent's weights for only those.

    No exact one is held out. All agents hold out the same entries, since a copy such as (j, i)
    would give (i, j) away.
    """
    pooled, weights = search.pooled(problem), [loss.weights for loss in problem.losses]
    free = [np.where(exact, 0, w) for w, exact in zip(weights, problem.exact, strict=True)]
    own = list(zip(free, problem.groups, problem.operators, search.random_streams, strict=True))
    counts = [np.count_nonzero(w[groups.starts]) for w, groups, *_ in own]
    share = _HELD_OUT if round(pooled.agents * pooled.mean(counts)) >= FEWEST_GROUPS else 0.0
    held = []
    for w, groups, operator, rng in own:
        if known := operator.identities():
            chosen = Shuffle(known[1], stream(search.seed, "held out"))(known[0]) < share * known[1]
        else:
            chosen = held_out(len(groups), share, rng)
        held.append(w * groups.spread(chosen))
    return problem.with_weights([w - h for w, h in zip(weights, held, strict=True)]), held


def held_out_loss(pooled: Pooled, held: Sequence[Array], factor: Array) -> tuple[float, float]:
    """The loss on the `held` weights, and the ratio by which two such may differ by chance."""
    triples = zip(pooled.problem.losses, held, pooled.tempered(factor), strict=True)
    own = [(replace(loss, weights=w)(p)[0], np.count_nonzero(w)) for loss, w, p in triples]
    loss, count = pooled.mean(own).tolist()
    return loss, 1 + (pooled.agents * count or 1) ** -0.5


def _at_full_rank(fit: Candidate, problem: Problem, best: Array) -> Strategy[Array | None]:
    """A fit at full rank, if the entries call for it. `best` is that of the chosen rank.

    They do if all are measured and `best` leaves a diagonal. They also do if they are enough to
    determine a small matrix and one meets them, since noise would have left none.
    """
    pooled, size = fit.search.pooled(problem), len(best)
    if problem.design.dense or problem.ridge or not _enough(pooled):
        return None
    needed = _all_measured(pooled) and leaves_a_diagonal(pooled, best)
    if not (needed or size <= _SMALL):
        return None
    spare = gaussian(fit.search.shared_stream, (size, size - best.shape[1]), best.dtype)
    spare *= np.linalg.norm(best, axis=1, keepdims=True) / size
    start, kept = np.hstack([best, spare]), pooled.stack(best)
    trial = yield from fit.moved_to(problem, start, fit.scales, reweighted=True, best=kept)
    while not trial.at_rest and trial.loss < trial.began / 2:
        trial = yield from trial.descend(trial.factor, best=kept)
    return trial.factor if needed or trial.misfit <= trial.resolution**0.5 else None


def _all_measured(pooled: Pooled) -> bool:
    """Whether every entry is measured, so that only one matrix can meet the data."""
    problem = pooled.problem
    if not (_of_plain_entries(problem) and _enough(pooled)):
        return False
    used = [1.0 * (loss.weights > 0) for loss in problem.losses]
    identity = np.eye(problem.dimension, dtype=problem.dtype)
    return bool(pooled.mean(np.abs(problem.product(used, pooled.stack(identity)))).all())


def leaves_a_diagonal(pooled: Pooled, factor: Array) -> bool:
    """Whether the residuals on the diagonal are positive, beyond the scatter of all others."""
    problem, own = pooled.problem, []
    if problem.ridge or problem.constrained or not _of_plain_entries(problem):
        return False
    fits = problem.operators, problem.losses, pooled.tempered(factor)
    for operator, loss, p in zip(*fits, strict=True):
        used, residuals = loss.weights > 0, np.sqrt(loss.weights) * (loss.observed - p)
        on, off = (residuals[used & ((operator.traces() != 0) == side)] for side in (True, False))
        own.append((len(on), on.sum(), on @ on, len(off), off @ off))
    count, excess, squares, others, other_squares = pooled.total(np.array(own, float))
    # One wrong entry is no such sign, so the scatter on the diagonal counts too.
    among = (squares - excess**2 / max(count, 1)) / max(count, _SURE**2)
    scatter = other_squares / max(others, 1) + among
    return bool(count > 1 and others and excess > _SURE * (count * scatter + TINY) ** 0.5)


def _of_plain_entries(problem: Problem) -> bool:
    """Whether the measurements are entries of a square matrix with no floor."""
    return problem.design.pairwise and problem.model.highest_rank == problem.dimension


def _enough(pooled: Pooled) -> bool:
    """Whether a square matrix that is not too large has as many measurements as unknowns."""
    model, complex_valued = pooled.problem.model, pooled.problem.dtype.kind == "c"
    if not model.highest_rank == model.dimension <= _LARGEST:
        return False
    count = pooled.agents * pooled.mean(pooled.problem.independent)
    return bool(count > model.unknowns(model.highest_rank, complex_valued) - 0.5)


def least_rank(fit: Candidate) -> Strategy[Array]:
    """The agents' factors of the least rank that meets the data, padded to the fit's columns."""
    columns = fit.rank
    # What rounding leaves in a vanished column can still be much of a very small row.
    if fit.noiseless_misfit <= ROUNDING and 0 < (rank := _rank_of(fit)) < columns:
        fit = (yield from _met(fit, fit.cut(fit.factor, rank), PATIENCE)) or fit
    unique = _all_measured(fit.pooled)
    while not (unique or (fit.problem.design.dense and fit.oversampling(fit.rank) >= _AMPLE)):
        if (rank := _rank_of(fit)) <= 1:
            break
        ample = fit.oversampling(rank) >= _AMPLE
        if ample and fit.problem.design.dense:
            break
        lower = yield from _met(fit, fit.cut(fit.factor, rank - 1), _GLANCE if ample else PATIENCE)
        if not lower and not (ample and _spread_over_rows(fit)):
            lower = yield from _grown(fit, rank - 1)
        if not lower:
            break
        fit = lower
    return _padded(fit, columns)


def with_fewer_columns(fit: Candidate) -> Strategy[Array | None]:
    """Like `least_rank` for a fit that is still descending. None unless a lower rank is exact."""
    lower = yield from _grown(fit, fit.rank - 1)
    return None if lower is None else _padded(lower, fit.rank)


def _padded(fit: Candidate, columns: int) -> Array:
    if fit.rank == columns:
        return fit.factors
    model = fit.problem.model
    padded = np.pad(model.low_rank(fit.factors), [(0, 0), (0, 0), (0, columns - fit.rank)])
    return model.joined(padded, fit.factors)


def _rank_of(fit: Candidate) -> int:
    """Its rank without the columns that have vanished."""
    model = fit.problem.model
    roots = model.roots(model.low_rank(fit.rows * fit.factor))
    squares = np.linalg.svd(roots, compute_uv=False) ** 2
    rank = np.count_nonzero(squares > max(fit.noiseless_misfit, ROUNDING) * squares[0])
    return int(fit.pooled.largest(fit.pooled.stack(np.array(rank)))) if fit.rank > 1 else 1


def _spread_over_rows(fit: Candidate) -> bool:
    """A column that no measurement sees lies on few rows."""
    return fit.pooled.any(leverage(fit.problem.model.low_rank(fit.factor))[0] <= DOMINANT)


def _met(fit: Candidate, start: Array, patience: int) -> Strategy[Candidate | None]:
    """The fit from this start, if it comes to meet the data too."""
    before = fit.pooled.mean(fit.problem.value(fit.pooled.stack(start)))
    trial = yield from fit.descend(start, patience, best=fit.factors)
    while not trial.at_rest and trial.loss < _HOPEFUL * before:
        before = trial.loss
        trial = yield from fit.descend(trial.factor, 2 * trial.patience, best=fit.factors)
    if trial.at_rest and not trial.interpolates and trial.misfit <= trial.resolution:
        trial = yield from fit.descend(trial.factor, PATIENCE, ROUNDING, fit.factors)
    return trial if trial.at_rest and trial.interpolates else None


def _grown(fit: Candidate, most: int) -> Strategy[Candidate | None]:
    """Like `_met` from a new start, a column at a time, since a cut may keep a spare column."""
    start = fit.fresh_column()
    while start.shape[1] < most:
        trial = yield from fit.descend(start, PATIENCE, _ROUGH, fit.factors)
        if trial.misfit < _ROUGH**0.5 and (met := (yield from _met(fit, trial.factor, PATIENCE))):
            return met
        start = fit.best_column(trial.factor).added_to(trial.factor)
    return (yield from _met(fit, start, PATIENCE))
