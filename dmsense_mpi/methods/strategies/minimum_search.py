"""The search of `auto` for the best minimum: descend, test optimality, and try to do better."""

from dataclasses import dataclass, field, replace

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods import units
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.methods.strategies import PATIENCE, Descent, Search, Strategy, Verdict
from dmsense_mpi.methods.strategies.accuracy import (
    LOST_DIGITS,
    NEARLY,
    refined,
    too_loose,
    undetermined,
)
from dmsense_mpi.methods.strategies.candidate import Candidate
from dmsense_mpi.methods.strategies.challenge import (
    AGREEING,
    ALIKE,
    LOWER,
    Evidence,
    beats,
    challenge,
    verdict_on,
)
from dmsense_mpi.methods.strategies.rank_choice import (
    DIAGONAL_LEFT,
    choose_rank,
    least_rank,
    leaves_a_diagonal,
    with_fewer_columns,
)
from dmsense_mpi.sensing.losses import Relative
from dmsense_mpi.sensing.problem import Problem
from dmsense_mpi.settings import Solver

# Shares of another loss.
_LEVEL = 0.999  # a descent that has kept this much since a trial failed needs no new trial
_BRISK = 0.1  # a descent that leaves less of its loss is not disturbed

_GOSSIP_PATIENCE = 10 * PATIENCE
_MOST_REWEIGHTINGS = 2
_RESCALED = 3.0  # the spread of the terms' scales that is worth it, where the data are nearly met
_NEARLY_MET = 1e-2  # a misfit, at which a descent that crawls may have only spare columns left
_FLAT = 1e-12  # at Z = 0 the gradient has no error, so a slope beyond rounding counts

_NEGLIGIBLE = Diagnostic(
    "negligible_fit",
    "the fit removes less than a millionth of the loss, so that fits cannot be told apart. Some "
    "values may be far off, such as codes for missing data: remove them, or give them weight 0.",
)


@dataclass
class _Progress:
    """What the search has done so far, under whatever weights."""

    evidence: Evidence = field(default_factory=Evidence)
    narrowed: bool = False  # whether it has tried fewer columns
    reweightings: int = 0
    equilibrated: tuple[Pooled, Verdict] | None = None  # such a problem, and its fit
    met: bool = False  # whether a fit meets the data, and so is optimal under any weights

    def meeting(self, factors: Array) -> Verdict:
        self.met = True
        return Verdict(factors, optimality="global")


def minimum_search(search: Search, first: Descent) -> Strategy[Verdict]:
    """On gossip, where a new start costs many rounds, a plain first descent gets longer."""
    settings, problem, choosing = search.settings, first.problem, search.settings.rank == "auto"
    plain = not (choosing or settings.ridge or settings.floor or first.warm)
    slow = plain and not (search.method.unanimous or problem.design.common_part)
    fit = Candidate((yield replace(first, patience=_GOSSIP_PATIENCE if slow else PATIENCE)))
    if choosing and not first.warm:
        fit = yield from choose_rank(fit)
    search.earlier_fit = None
    verdict = yield from _minimize(fit, progress := _Progress())
    hidden = problem.design.common_part and verdict.optimality == "global" and not problem.ridge
    if hidden and (yield from undetermined(fit, verdict.factors)):
        return Verdict(verdict.factors, "stalled", "local", [LOST_DIGITS])
    if problem.design.pairwise:
        return _judged_by_entry(search, problem, verdict, progress)
    return verdict


def _judged_by_entry(
    search: Search, problem: Problem, verdict: Verdict, progress: _Progress
) -> Verdict:
    """The least squares of entries can be far from any matrix that explains them."""
    settings, own = search.settings, search.pooled(problem)
    judge, factor = own, own.mean(verdict.factors)
    if progress.equilibrated and not (progress.met or problem.constrained):
        even, its_verdict = progress.equilibrated
        even_fit = even.mean(its_verdict.factors)
        if noise := units.relative_noise(own, factor, even, even_fit):
            judge = even
            if settings.loss == "auto":
                verdict, factor = its_verdict, even_fit
            elif settings.loss == "squared" and units.far_apart(own, factor, even_fit, noise):
                return Verdict(verdict.factors, "stalled", "local", [units.SMALL_ROWS])
    if units.runs_off(own, factor, search.shared_stream):
        return Verdict(verdict.factors, "stalled", "local", [units.RUNS_OFF])
    chosen = settings.rank == "auto" and factor.shape[1] < len(factor) and not progress.met
    if chosen and leaves_a_diagonal(judge, factor):
        return verdict._replace(warnings=[*verdict.warnings, DIAGONAL_LEFT])
    return verdict


def _minimize(fit: Candidate, progress: _Progress) -> Strategy[Verdict]:
    """Each turn of the loop reviews a fit, and ends in the verdict or in another descent."""
    search, evidence, tried = fit.search, progress.evidence, np.inf
    while True:
        longer = 2 * fit.patience

        # 1. A fit that meets the data is optimal, and so is Z = 0 if no column descends from it.
        if fit.ended and too_loose(fit):
            search.tolerance = Solver.tolerance
            fit = yield from fit.descend(fit.factor, longer)
            continue
        if fit.at_rest and fit.interpolates:
            return progress.meeting((yield from least_rank(fit)))
        vanished = fit.loss >= (1 - ROUNDING) * fit.loss_at_zero
        if vanished and search.tolerance and fit.best_column(0 * fit.factor).slope < _FLAT:
            return Verdict(0 * fit.factors, optimality="global")

        # 2. If the rows are measured unevenly, scale them from now on.
        fit.scales = search.scales_at(fit.problem, fit.factor)

        # 3. If a few terms dominate the loss, first search with those scaled down.
        imbalance = fit.imbalance()
        if reweighted := _reweighted(fit, imbalance.weights, progress):
            verdict = yield from _minimize_under(reweighted, fit, progress)
            if progress.met:
                return verdict
            start, tried = fit.pooled.mean(verdict.factors), np.inf
            scales = search.scales_at(fit.problem, start)
            fit = yield from fit.moved_to(fit.problem, start, scales, fit.reweighted)
            continue

        # Spare columns that few measurements see make a descent crawl. Perhaps fewer meet the data.
        if not (fit.ended or progress.narrowed or fit.problem.design.dense or fit.problem.ridge):
            progress.narrowed = fit.rank > 1 and fit.misfit < _NEARLY_MET
            if progress.narrowed and (factors := (yield from with_fewer_columns(fit))) is not None:
                return progress.meeting(factors)

        # 4. If the descent may have left a small part of the problem unfitted, descend more finely.
        if isinstance(finer := (yield from refined(fit, imbalance)), Verdict):
            return finer
        if finer:
            fit = finer
            continue

        # No agent is ignored, so it is enough that the pooled data are met. A fit that nearly meets
        # them gets one finer descent, and one that is still falling fast is left alone.
        if fit.ended and fit.meets:
            return progress.meeting((yield from least_rank(fit)))
        if fit.at_rest and not fit.strict and fit.misfit <= NEARLY * fit.noiseless_misfit:
            fit = yield from fit.strictly(search.tolerance / NEARLY)
            continue
        if not fit.ended and (fit.loss < _BRISK * fit.began or fit.loss > _LEVEL * tried):
            fit = yield from fit.descend(fit.factor, longer)
            continue

        # 5. The loss is convex in Z, so the fit is optimal if no further column lowers it.
        column = fit.best_column(fit.factor)
        if fit.ended and (1 - column.gain) * fit.loss > LOWER * fit.loss_at_zero:
            return Verdict(fit.factors, "stalled", "local", [_NEGLIGIBLE])
        if not column.helps or max(column.gain * fit.loss, column.promise) < fit.unresolved:
            if fit.ended:
                return Verdict(fit.factors, optimality="global")
            fit = yield from fit.descend(fit.factor, longer)
            continue

        # 6. Otherwise look for a better minimum at this rank.
        trial, wide = yield from challenge(fit, column, evidence)
        if beats(trial, fit):
            if trial.loss < ALIKE * fit.loss:  # the old fit counts as a start that went astray
                evidence.starts, evidence.agreed = 1, 0
            fit, tried = (yield from trial.descend(trial.factor, PATIENCE)), np.inf
        elif not fit.ended:
            tried, fit = fit.loss, (yield from trial.descend(fit.pooled.mean(fit.factors), longer))
        elif evidence.widest and search.settings.rank == "auto":
            evidence.starts = evidence.agreed = evidence.widest = 0
            fit, tried = (yield from trial.descend(fit.cut(wide, fit.rank + 1), PATIENCE)), np.inf
        else:
            return verdict_on(fit, evidence)


def _reweighted(fit: Candidate, weights: list[Array] | None, progress: _Progress) -> Problem | None:
    """The problem to search first, if any. `weights` scale down the terms with the largest A_j."""
    again = fit.inaccurate and progress.reweightings < _MOST_REWEIGHTINGS
    if again and (problem := units.equilibrated(fit.pooled, fit.search.shared_stream, _RESCALED)):
        return problem
    return None if fit.reweighted or progress.evidence.final else fit.reweighting(weights)


def _minimize_under(problem: Problem, fit: Candidate, progress: _Progress) -> Strategy[Verdict]:
    """The search on a reweighted problem, and what it leaves for that on the experiment's own."""
    progress.reweightings, evidence = progress.reweightings + 1, progress.evidence
    scales = fit.search.scales_at(problem, fit.factor)
    first = yield from fit.moved_to(problem, fit.factor, scales, reweighted=True)
    verdict = yield from _minimize(first, progress)
    # Other weights may favour another minimum.
    evidence.final, evidence.owed = True, AGREEING * evidence.doubtful
    if isinstance(problem.losses[0], Relative):
        progress.equilibrated = first.pooled, verdict
    return verdict
