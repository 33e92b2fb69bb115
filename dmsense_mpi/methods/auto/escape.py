"""The search at a given rank: has the fit heeded all, is it optimal, and is there a better one?

Each function takes a finished descent, and returns the next one or the conclusion:

    fit → review → wider → cut_back → back → compare → afresh → regrow → compare → …
"""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.auto.leg import PATIENCE, Leg, rows_of
from dmsense_mpi.methods.auto.quasi_newton import ROUNDING
from dmsense_mpi.methods.auto.scales import hearing, row_scales
from dmsense_mpi.methods.auto.verdicts import HIDDEN, confirmed, verdict
from dmsense_mpi.methods.method import Conclusion, Next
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
_NEARLY = 100.0  # a misfit so close to exact may be only what the tolerance has left
_NEAR = 3.0  # an easy descent rests closer to an exact fit than so many tolerances, or misfits
_FLAT = 1e-12  # at Z = 0 the gradient is exact, so a slope beyond rounding counts

_NO_EVIDENCE = {"owed": 0.0, "halved": False, "gain": 0.0, "widest": 0}


def review(leg: Leg) -> Next:
    """After a descent at the rank asked for."""
    notes, method = leg.notes, leg.method
    stopped = leg.at_rest or notes.phase == "strict"
    if stopped and _too_loose(leg):
        return _go_on(leg.noting(tolerance=Solver.tolerance), leg.factor)
    if leg.at_rest and leg.exact:
        return Conclusion(optimality="global"), leg.factors
    vanished = leg.loss >= (1 - ROUNDING) * leg.loss_at_zero
    if vanished and notes.tolerance and leg.column(0 * leg.factor).slope < _FLAT:
        return _conclude(leg, Conclusion(optimality="global"), 0 * leg.factors)

    rows = row_scales(leg.pooled, leg.factor, method.random_streams)
    leg = leg.keeping(rows=None if rows is None else leg.pooled.stack(rows))
    heard = hearing(leg.pooled, method.mix, leg.factor, rows_of(leg.stage), method.shared_stream)
    if heard.evened and not notes.evened:
        leg = leg.keeping(weight=heard.evened, rows=None).noting(evened=True)
        return _go_on(leg, leg.factor, anew=True)

    if stopped and not heard.unheeded <= max(notes.tolerance, ROUNDING) ** 0.5:
        if notes.phase == "strict" and leg.loss > _LOWER * notes.began:
            warning = heard.complaint(method.mix.schedule.topology)
            return _conclude(leg, Conclusion("stalled", "local", [warning]), leg.factors)
        return _strictly(leg, ROUNDING)
    if stopped and leg.misfit <= leg.exact_misfit:
        return _conclude(leg, Conclusion(optimality="global"), leg.factors)
    if leg.at_rest and notes.phase == "fit" and leg.misfit <= _NEARLY * leg.exact_misfit:
        return _strictly(leg, notes.tolerance / _NEARLY)
    if not stopped and (leg.loss < _BRISK * notes.began or leg.loss > _LEVEL * notes.tried):
        return _go_on(leg, leg.factor)
    return _try_a_column(leg.noting(resting=stopped))


def _too_loose(leg: Leg) -> bool:
    """Whether a tolerance above the default may pass a wrong fit for an exact one.

    Where the measurements have a large part in common, any fit that meets that part has a small
    misfit and takes short steps, however wrong it is in the rest.
    """
    tolerance = leg.notes.tolerance
    if tolerance <= Solver.tolerance or not 0 < leg.misfit <= _NEARLY * leg.resolution:
        return False
    return not (leg.easy and leg.distance <= _NEAR * min(tolerance, leg.misfit))


def _try_a_column(leg: Leg) -> Next:
    column, resting = leg.column(leg.factor), leg.notes.resting
    if resting and (1 - column.gain) * leg.loss > _LOWER * leg.loss_at_zero:
        return _conclude(leg, Conclusion("stalled", "local", [HIDDEN]), leg.factors)
    if not column.helps or max(column.gain * leg.loss, column.promise) < leg.unresolved:
        if resting:
            return _conclude(leg, Conclusion(optimality="global"), leg.factors)
        return _go_on(leg, leg.factor)
    if not leg.uneven:
        leg = leg.noting(**_NO_EVIDENCE).noting(owed=resting * _FEEBLE * column.promise)
    leg = leg.noting(tried=leg.loss, rough=_TRIAL * leg.misfit)
    leg = leg.keeping(answer=leg.factors, wide=leg.pooled.stack(leg.factor))
    return _trial(leg, "wider", column.added_to(leg.factor))


def cut_back(leg: Leg) -> Next:
    """After a descent with more columns than were asked for.

    Columns can fit the noise of a few loud terms, so only even ones give evidence.
    """
    if not leg.uneven:
        tried, owed = leg.notes.tried, leg.notes.owed
        paid = owed < max(tried - leg.loss, _UNSEEN * tried)
        leg = leg.noting(owed=0.0 if paid else owed, halved=leg.loss < tried / 2)
        if leg.pooled.evidence(leg.kept("wide"), leg.factor).beyond_noise:
            leg = leg.noting(gain=1 - leg.loss / tried, widest=leg.factor.shape[1])
    leg = leg.keeping(wide=leg.pooled.stack(leg.factor))
    return _trial(leg, "back", leg.cut(leg.factor, leg.kept("answer").shape[1]))


def regrow(leg: Leg) -> Next:
    """After a descent on the way from a fresh start, which gains a column at a time."""
    if leg.factor.shape[1] < leg.kept("answer").shape[1]:
        return _trial(leg, "afresh", leg.column(leg.factor).added_to(leg.factor))
    agrees = abs(leg.loss / leg.notes.tried - 1) < 1 - _ALIKE
    return compare(leg.noting(agreed=leg.notes.agreed + agrees))


def compare(leg: Leg) -> Next:
    """After a trial has come to the rank asked for."""
    notes, wide, answer = leg.notes, leg.kept("wide"), np.stack(leg.stage.arrays["answer"])
    rank = answer.shape[2]
    if leg.loss < (_LOWER if notes.resting else _FAR_LOWER) * notes.tried:
        if leg.loss < _ALIKE * notes.tried:  # the old fit counts as a start that went astray
            leg = leg.noting(starts=1, agreed=0)
        return _go_on(leg.noting(tried=np.inf), leg.factor, anew=True)

    widen = notes.phase == "back" and notes.widest == wide.shape[1] < rank + _MOST_COLUMNS
    if widen and notes.resting and (column := leg.column(wide)).helps:
        return _trial(leg, "wider", column.added_to(wide))
    unconfirmed = notes.starts < _MOST_STARTS and not confirmed(notes)
    if unconfirmed and (notes.widest or notes.resting):
        return _trial(leg.noting(starts=notes.starts + 1), "afresh", leg.fresh_column())

    if not notes.resting:
        starts = min(notes.starts, _MOST_STARTS - 1)  # which leaves one for the fit at rest
        return _go_on(leg.noting(starts=starts), leg.pooled.mean(answer))
    if notes.widest and notes.choosing:
        leg = leg.noting(tried=np.inf, starts=0, agreed=0, widest=0)
        return _go_on(leg, leg.cut(wide, rank + 1), anew=True)
    return _conclude(leg, verdict(notes, rank), answer)


def _trial(leg: Leg, phase: str, factor: Array) -> Next:
    tolerance = leg.notes.tolerance and max(leg.notes.tolerance, leg.notes.rough)
    return leg.descend(phase, factor, tolerance)


def _strictly(leg: Leg, tolerance: float) -> Next:
    leg = leg.noting(began=leg.loss, patience=2 * leg.notes.patience)
    return leg.descend("strict", leg.factor, tolerance)


def _go_on(leg: Leg, factor: Array, anew: bool = False) -> Next:
    patience = PATIENCE if anew else 2 * leg.notes.patience
    leg = leg.keeping(answer=None, wide=None).noting(began=leg.loss, patience=patience)
    return leg.descend("fit", factor)


def _conclude(leg: Leg, conclusion: Conclusion, factors: Array) -> Next:
    """A fit with loud terms turned down is only the start for the experiment's own loss."""
    if "weight" not in leg.stage.arrays:
        return conclusion, factors
    leg = leg.keeping(weight=None, rows=None, answer=None, wide=None)
    leg = leg.noting(began=np.inf, tried=np.inf, patience=PATIENCE)
    leg = leg.noting(**_NO_EVIDENCE) if conclusion.optimality == "global" else leg
    return leg.descend("fit", leg.pooled.mean(factors))
