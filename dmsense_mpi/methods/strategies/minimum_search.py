"""The search of `auto` for the best minimum: descend, test optimality, and try to do better."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.certificate import Column, rank_too_low
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.methods.strategies import PATIENCE, Descent, Search, Strategy, Verdict
from dmsense_mpi.methods.strategies.candidate import Candidate
from dmsense_mpi.methods.strategies.rank_choice import choose_rank
from dmsense_mpi.settings import Solver

# Shares of another loss.
_LOWER = 1 - 1e-6  # below this a loss is lower, and above it the difference may be rounding
_UNSEEN = 1e-10  # a trial may fail to show a smaller gain
_LEVEL = 0.999  # a descent that has kept this much since a trial failed needs no new trial
_ALIKE = 0.99  # minima that are so close fit equally well
_FAR_LOWER = 0.5  # a trial must reach this to replace a fit that is still on its way down
_BRISK = 0.1  # a descent that leaves less of its loss is not disturbed

_TRIAL = 1e-3  # the tolerance of a trial, as a share of the misfit that it sets out to beat
_FEEBLE = 1e-3  # a trial that gains less, as a share of its column's promise, could not descend
_MOST_COLUMNS = 3  # that a trial adds, while each gains more than noise would
_MOST_STARTS = 8
_AGREEING = 3  # fresh starts that must find a fit again, once there is a sign of other minima
_NEARLY = 100.0  # a misfit so close to the resolution may be only what the tolerance has left
_NEAR = 3.0  # a well-conditioned descent rests within so many tolerances of a loss of 0
_FLAT = 1e-12  # at Z = 0 the gradient has no error, so a slope beyond rounding counts

_ILL_CONDITIONED = Diagnostic(
    "ill_conditioned",
    "the loss still falls in a direction that the descent cannot follow, so this fit may be far "
    "from the best. The measurements are too much alike, as vectors with a large common offset "
    "are, or solver.loss_scale is far too small.",
)
_NEGLIGIBLE = Diagnostic(
    "negligible_fit",
    "the fit removes less than a millionth of the loss, so that fits cannot be told apart. Some "
    "values may be far off, such as codes for missing data: remove them, or give them weight 0.",
)


@dataclass
class _Evidence:
    """What trials have shown of the present fit."""

    starts: int = 0  # fresh ones
    agreed: int = 0  # those of them that came to the same loss

    # Of the last trials with more columns.
    stuck: bool = False  # whether they removed far less of the loss than a column promised
    halved: bool = False  # whether they halved the loss, for whatever reason
    gain: float = 0.0  # the share of the loss that they removed, if noise does not explain that
    widest: int = 0  # and the rank at which they did
    # Columns can fit the noise of a few dominant terms, so once a reweighted problem has given
    # these four, trials on the experiment's own problem do not change them.
    final: bool = False

    @property
    def confirmed(self) -> bool:
        """Whether enough fresh starts have found the fit again."""
        doubtful = self.widest or self.halved or self.starts > self.agreed
        return self.agreed >= (_AGREEING if doubtful else 1)


def minimum_search(search: Search, first: Descent) -> Strategy[Verdict]:
    """On gossip, where a new start costs many rounds, a plain first descent runs until rest."""
    settings, choosing = search.settings, search.settings.rank == "auto"
    plain = not (choosing or settings.ridge or settings.floor or first.warm)
    patience = None if plain and not search.method.unanimous else PATIENCE
    fit = Candidate((yield replace(first, patience=patience)))
    if choosing and not first.warm:
        fit = yield from choose_rank(fit)
    search.earlier_fit = None
    return (yield from _minimize(fit, _Evidence()))


def _minimize(fit: Candidate, evidence: _Evidence) -> Strategy[Verdict]:
    """Each turn of the loop reviews a fit, and ends in the verdict or in another descent."""
    search, tried, strict = fit.search, np.inf, False
    while True:
        # A strict descent aims below what rounding may allow, so it counts as ended either way.
        was_strict, strict, longer = strict, False, 2 * fit.patience
        ended = fit.at_rest or was_strict

        # 1. A fit that meets the data is optimal, and so is Z = 0 if no column descends from it.
        if ended and _too_loose(fit):
            search.tolerance = Solver.tolerance
            fit = yield from fit.descend(fit.factor, longer)
            continue
        if fit.at_rest and fit.interpolates:
            return Verdict(fit.factors, optimality="global")
        vanished = fit.loss >= (1 - ROUNDING) * fit.loss_at_zero
        if vanished and search.tolerance and fit.best_column(0 * fit.factor).slope < _FLAT:
            return Verdict(0 * fit.factors, optimality="global")

        # 2. If the rows are measured unevenly, scale them from now on.
        fit.scales = search.scales_at(fit.problem, fit.factor)

        # 3. If a few terms dominate the loss, first search with those scaled down.
        imbalance = fit.imbalance()
        if imbalance.weights and not (fit.reweighted or evidence.final):
            problem, reweighted = fit.problem, fit.problem.with_weights(imbalance.weights)
            fit = yield from fit.moved_to(reweighted, fit.factor, None, reweighted=True)
            verdict = yield from _minimize(fit, evidence)
            evidence.final, tried = True, np.inf
            start = fit.pooled.mean(verdict.factors)
            fit = yield from fit.moved_to(problem, start, None, reweighted=False)
            continue

        # 4. If the fit has ignored an agent with small values, descend to the limit of rounding.
        if ended and not imbalance.gradient <= max(search.tolerance, ROUNDING) ** 0.5:
            if was_strict and fit.loss > _LOWER * fit.began:
                warning = imbalance.diagnostic(search.mix.schedule.topology)
                return Verdict(fit.factors, "stalled", "local", [warning])
            fit, strict = (yield from fit.descend(fit.factor, longer, ROUNDING)), True
            continue

        # No agent is ignored, so it is enough that the pooled data are met. A fit that nearly meets
        # them gets one finer descent, and one that is still falling fast is left alone.
        if ended and fit.misfit <= fit.noiseless_misfit:
            return Verdict(fit.factors, optimality="global")
        if fit.at_rest and not was_strict and fit.misfit <= _NEARLY * fit.noiseless_misfit:
            tolerance = search.tolerance / _NEARLY
            fit, strict = (yield from fit.descend(fit.factor, longer, tolerance)), True
            continue
        if not ended and (fit.loss < _BRISK * fit.began or fit.loss > _LEVEL * tried):
            fit = yield from fit.descend(fit.factor, longer)
            continue

        # 5. The loss is convex in Z, so the fit is optimal if no further column lowers it.
        column = fit.best_column(fit.factor)
        if ended and (1 - column.gain) * fit.loss > _LOWER * fit.loss_at_zero:
            return Verdict(fit.factors, "stalled", "local", [_NEGLIGIBLE])
        if not column.helps or max(column.gain * fit.loss, column.promise) < fit.unresolved:
            if ended:
                return Verdict(fit.factors, optimality="global")
            fit = yield from fit.descend(fit.factor, longer)
            continue

        # 6 and 7. Otherwise look for a better minimum at this rank.
        trial, wide = yield from _challenge(fit, column, ended, evidence)
        if _beats(trial, fit, ended):
            if trial.loss < _ALIKE * fit.loss:  # the old fit counts as a start that went astray
                evidence.starts, evidence.agreed = 1, 0
            fit, tried = (yield from trial.descend(trial.factor, PATIENCE)), np.inf
        elif not ended:
            tried, fit = fit.loss, (yield from trial.descend(fit.pooled.mean(fit.factors), longer))
        elif evidence.widest and search.settings.rank == "auto":
            evidence.starts = evidence.agreed = evidence.widest = 0
            fit, tried = (yield from trial.descend(fit.cut(wide, fit.rank + 1), PATIENCE)), np.inf
        else:
            return _verdict(fit, evidence)


def _challenge(
    fit: Candidate, column: Column, ended: bool, evidence: _Evidence
) -> Strategy[tuple[Candidate, Array]]:
    """Trials, until one beats the fit. Gives the last, and the widest factor that was tried."""
    tolerance = fit.search.tolerance and max(fit.search.tolerance, _TRIAL * fit.misfit)
    attempt = partial(fit.descend, tolerance=tolerance, best=fit.factors)

    if not evidence.final:
        evidence.stuck, evidence.widest = ended and column.promise > 0, 0

    # Add a column, descend, cut back to the rank, and descend again. While that fails, but the
    # column has gained more than noise would, add one more.
    wide, promised = fit.factor, column.promise
    while True:
        wider = yield from attempt(column.added_to(wide))
        if not evidence.final:
            if _FEEBLE * promised < max(fit.loss - wider.loss, _UNSEEN * fit.loss):
                evidence.stuck = False
            evidence.halved = wider.loss < fit.loss / 2
            if fit.pooled.evidence(wide, wider.factor).beyond_noise:
                evidence.gain, evidence.widest = 1 - wider.loss / fit.loss, wider.rank
        wide = wider.factor
        trial = yield from attempt(fit.cut(wide, fit.rank))
        promising = ended and evidence.widest == wider.rank < fit.rank + _MOST_COLUMNS
        if _beats(trial, fit, ended) or not (promising and (column := fit.best_column(wide)).helps):
            break

    # Start afresh, with one column at a time.
    while (ended or evidence.widest) and evidence.starts < _MOST_STARTS:
        if evidence.confirmed or _beats(trial, fit, ended):
            break
        evidence.starts += 1
        trial = yield from attempt(fit.fresh_column())
        while trial.rank < fit.rank:
            trial = yield from attempt(fit.best_column(trial.factor).added_to(trial.factor))
        evidence.agreed += abs(trial.loss / fit.loss - 1) < 1 - _ALIKE
    return trial, wide


def _beats(trial: Candidate, fit: Candidate, ended: bool) -> bool:
    return trial.loss < (_LOWER if ended else _FAR_LOWER) * fit.loss


def _too_loose(fit: Candidate) -> bool:
    """Whether a tolerance above the default may pass a wrong fit for one that meets the data.

    Where the measurements have a large part in common, any fit that meets that part has a small
    misfit and takes short steps, however wrong it is in the rest. So a small misfit is trusted
    only if the gradient puts a loss of 0 within a few tolerances of the fit.
    """
    tolerance = fit.search.tolerance
    if tolerance <= Solver.tolerance or not 0 < fit.misfit <= _NEARLY * fit.resolution:
        return False
    return fit.descent.ill_conditioned or not fit.distance <= _NEAR * min(tolerance, fit.misfit)


def _verdict(fit: Candidate, evidence: _Evidence) -> Verdict:
    """On a fit that is not shown optimal, and that no trial beats."""
    if evidence.stuck:
        return Verdict(fit.factors, "stalled", "local", [_ILL_CONDITIONED])
    if not evidence.confirmed:
        wider = f", and rank {evidence.widest} fits far better" if evidence.widest else ""
        warning = Diagnostic(
            "unconfirmed_minimum",
            f"this fit may be a poor local minimum: {evidence.agreed} of {evidence.starts} fresh "
            f"starts came to the same loss{wider}. Try another seed, or a higher solver.rank.",
        )
        return Verdict(fit.factors, "stalled", "local", [warning])
    warnings = [rank_too_low(fit.rank, evidence.widest, evidence.gain)] if evidence.widest else []
    return Verdict(fit.factors, "converged", "local", warnings)
