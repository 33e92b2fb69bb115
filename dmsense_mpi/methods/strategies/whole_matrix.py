"""Entries of a matrix that is not of low rank, such as a measured covariance.

Its further columns each mend one diagonal entry, and so predict no entry that is held out.
"""

import numpy as np

from dmsense_mpi.arrays import TINY, Array, gaussian
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.strategies import Strategy
from dmsense_mpi.methods.strategies.candidate import Candidate
from dmsense_mpi.sensing.problem import Problem

_SMALL, _LARGEST = 100, 500  # rows, up to which a fit at full rank costs little, and is made at all
_SURE = 5.0  # standard deviations

DIAGONAL_LEFT = Diagnostic(
    "diagonal_too_low",
    "the fit is below the measured diagonal by more than its noise, as if each variable had a "
    "variance of its own. So its diagonal is too low. Set solver.floor: true if that variance is "
    "the same for all, or else leave the diagonal out and fit only what they share.",
)


def in_full(fit: Candidate, problem: Problem, best: Array) -> Strategy[Array | None]:
    """A fit at full rank, if the entries call for it. `best` is that of the chosen rank.

    They do if all are measured and `best` leaves a diagonal. They also do if they are enough to
    determine a small matrix and one meets them, since noise would have left none.
    """
    pooled, size = fit.search.pooled(problem), len(best)
    if problem.design.dense or problem.ridge or not _enough(pooled):
        return None
    needed = all_measured(pooled) and leaves_a_diagonal(pooled, best)
    if not (needed or size <= _SMALL):
        return None
    spare = gaussian(fit.search.shared_stream, (size, size - best.shape[1]), best.dtype)
    spare *= np.linalg.norm(best, axis=1, keepdims=True) / size
    start, kept = np.hstack([best, spare]), pooled.stack(best)
    trial = yield from fit.moved_to(problem, start, fit.scales, reweighted=True, best=kept)
    while not trial.at_rest and trial.loss < trial.began / 2:
        trial = yield from trial.descend(trial.factor, best=kept)
    return trial.factor if needed or trial.misfit <= trial.resolution**0.5 else None


def all_measured(pooled: Pooled) -> bool:
    """Whether every entry is, so that only one matrix can meet the data."""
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
    for operator, loss, p in zip(
        problem.operators, problem.losses, pooled.tempered(factor), strict=True
    ):
        used, residuals = loss.weights > 0, np.sqrt(loss.weights) * (loss.observed - p)
        on, off = (residuals[used & ((operator.traces() != 0) == side)] for side in (True, False))
        own.append((len(on), on.sum(), on @ on, len(off), off @ off))
    count, excess, squares, others, other_squares = pooled.total(np.array(own, float))
    # One wrong entry is no such sign, so the scatter on the diagonal counts too.
    among = (squares - excess**2 / max(count, 1)) / max(count, _SURE**2)
    scatter = other_squares / max(others, 1) + among
    return bool(count > 1 and others and excess > _SURE * (count * scatter + TINY) ** 0.5)


def _of_plain_entries(problem: Problem) -> bool:
    """Of a square matrix with no floor."""
    return problem.design.pairwise and problem.model.highest_rank == problem.dimension


def _enough(pooled: Pooled) -> bool:
    """Whether a square matrix that is not too large has as many measurements as unknowns."""
    model, complex_valued = pooled.problem.model, pooled.problem.dtype.kind == "c"
    if not model.highest_rank == model.dimension <= _LARGEST:
        return False
    count = pooled.agents * pooled.mean(pooled.problem.independent)
    return bool(count > model.unknowns(model.highest_rank, complex_valued) - 0.5)
