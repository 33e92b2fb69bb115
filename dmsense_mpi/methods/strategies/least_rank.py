"""Among the matrices that meet the data exactly, the one of least rank that descents can find."""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.methods.strategies import PATIENCE, Strategy
from dmsense_mpi.methods.strategies.candidate import Candidate
from dmsense_mpi.methods.strategies.whole_matrix import all_measured
from dmsense_mpi.sensing.models import DOMINANT, leverage

_AMPLE = 3.0  # so many dense measurements for each unknown leave no second matrix
_GLANCE = 10  # iterations, after which a descent on ample data shows whether it is getting anywhere
_ROUGH = 1e-4  # the tolerance at the ranks on the way
_HOPEFUL = 0.25  # the share of its loss that a descent may leave, and be given twice as long


def least_rank(fit: Candidate) -> Strategy[Array]:
    """From a fit that meets the data. Gives the agents' factors, with as many columns as it has."""
    columns = fit.rank
    # What rounding leaves in a vanished column can still be much of a very small row.
    if fit.noiseless_misfit <= ROUNDING and 0 < (rank := _rank_of(fit)) < columns:
        fit = (yield from _met(fit, fit.cut(fit.factor, rank), PATIENCE)) or fit
    unique = all_measured(fit.pooled)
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
    """The same from a fit that is still on its way, if a lower rank meets the data."""
    lower = yield from _grown(fit, fit.rank - 1)
    return None if lower is None else _padded(lower, fit.rank)


def _padded(fit: Candidate, columns: int) -> Array:
    if fit.rank == columns:
        return fit.factors
    model = fit.problem.model
    padded = np.pad(model.low_rank(fit.factors), [(0, 0), (0, 0), (0, columns - fit.rank)])
    return model.joined(padded, fit.factors)


def _rank_of(fit: Candidate) -> int:
    """Without the columns that have vanished."""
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
    """The same from a new start, with one column at a time. A cut may keep a spare column."""
    start = fit.fresh_column()
    while start.shape[1] < most:
        trial = yield from fit.descend(start, PATIENCE, _ROUGH, fit.factors)
        if trial.misfit < _ROUGH**0.5 and (met := (yield from _met(fit, trial.factor, PATIENCE))):
            return met
        start = fit.best_column(trial.factor).added_to(trial.factor)
    return (yield from _met(fit, start, PATIENCE))
