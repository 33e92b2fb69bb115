"""The search at a given rank: has the fit heeded all, is it optimal, and is there a better one?"""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.auto.leg import PATIENCE, Leg, rows_of
from dmsense_mpi.methods.auto.quasi_newton import ROUNDING
from dmsense_mpi.methods.auto.scales import Hearing, hearing, row_scales
from dmsense_mpi.methods.method import Conclusion, Next
from dmsense_mpi.methods.pooled import OPTIMAL, rank_too_low

_LOWER = 1 - 1e-6  # a loss below this share of another is lower
_CLEARLY = 0.5
_MOST_STARTS, _AGREEING = 8, 3
_UNCONFIRMED = "unconfirmed"
_BRISK = 0.1  # a descent that leaves this share of its loss is not disturbed
_LEVEL = 0.999  # nor one that has kept this share since a trial failed
_TRIAL = 1e-3  # the tolerance of a trial, as a share of the misfit that it sets out to beat
_MOST_COLUMNS = 3  # that a trial adds, while each gains more than noise would


def review(leg: Leg) -> Next:
    """After a descent at the rank asked for."""
    notes, method = leg.notes, leg.method
    if leg.at_rest and leg.exact:
        return Conclusion(optimality="global"), leg.factors
    if leg.vanished and notes.tolerance:
        return _try_a_column(leg.noting(resting=True), 0 * leg.factor)

    rows = row_scales(leg.pooled, leg.factor, method.random_streams)
    leg = leg.keeping(rows=None if rows is None else leg.pooled.stack(rows))
    heard = hearing(leg.pooled, method.mix, leg.factor, rows_of(leg.stage), method.shared_stream)
    heeded = heard.unheeded <= max(notes.tolerance, ROUNDING) ** 0.5
    resting = heeded and (leg.at_rest or notes.phase == "strict")
    if heard.evened and not notes.evened:
        leg = leg.keeping(weight=heard.evened, rows=None).noting(evened=True)
        return _go_on(leg, leg.factor, anew=True)
    if not heeded and (leg.at_rest or notes.phase == "strict"):
        if notes.phase == "strict" and leg.loss > _LOWER * notes.began:
            return _conclude(
                leg, Conclusion("stalled", "local", [_unheard(leg, heard)]), leg.factors
            )
        return leg.noting(began=leg.loss, patience=2 * notes.patience).descend(
            "strict", leg.factor, ROUNDING
        )
    if resting and leg.misfit <= leg.exact_misfit:
        return _conclude(leg, Conclusion(optimality="global"), leg.factors)
    if not resting and (leg.loss < _BRISK * notes.began or leg.loss > _LEVEL * notes.tried):
        return _go_on(leg, leg.factor)
    return _try_a_column(leg.noting(resting=resting), leg.factor)


def _try_a_column(leg: Leg, factor: Array) -> Next:
    answer = leg.factors if factor is leg.factor else leg.pooled.stack(factor)
    column = leg.column(factor)
    if column.gain <= OPTIMAL:
        if leg.notes.resting:
            return _conclude(leg, Conclusion(optimality="global"), answer)
        return _go_on(leg, factor)
    leg = leg.noting(tried=leg.loss, rough=_TRIAL * leg.misfit, gain=0.0, widest=0)
    leg = leg.keeping(answer=answer, wide=leg.pooled.stack(factor))
    return _trial(leg, "wider", column.added_to(factor))


def cut_back(leg: Leg) -> Next:
    """After a descent with more columns than were asked for."""
    if leg.pooled.beyond_noise(leg.kept("wide"), leg.factor):
        leg = leg.noting(gain=1 - leg.loss / leg.notes.tried, widest=leg.factor.shape[1])
    leg = leg.keeping(wide=leg.pooled.stack(leg.factor))
    return _trial(leg, "back", leg.cut(leg.factor, leg.kept("answer").shape[1]))


def regrow(leg: Leg) -> Next:
    """After a descent on the way from a fresh start, which gains a column at a time."""
    if leg.factor.shape[1] < leg.kept("answer").shape[1]:
        return _trial(leg, "afresh", leg.column(leg.factor).added_to(leg.factor))
    agrees = abs(leg.loss / leg.notes.tried - 1) < 1 - _LEVEL
    return compare(leg.noting(agreed=leg.notes.agreed + agrees))


def compare(leg: Leg) -> Next:
    """After a trial has come to the rank asked for."""
    notes, wide, answer = leg.notes, leg.kept("wide"), np.stack(leg.stage.arrays["answer"])
    rank = answer.shape[2]
    if leg.loss < (_LOWER if notes.resting else _CLEARLY) * notes.tried:
        if leg.loss < _LEVEL * notes.tried:
            leg = leg.noting(starts=1, agreed=0)
        return _go_on(leg.noting(tried=np.inf), leg.factor, anew=True)
    widen = notes.phase == "back" and notes.widest == wide.shape[1] < rank + _MOST_COLUMNS
    if widen and notes.resting and (column := leg.column(wide)).gain > OPTIMAL:
        return _trial(leg, "wider", column.added_to(wide))
    wanted = _AGREEING if notes.widest or notes.starts > notes.agreed else 1
    if (notes.widest or notes.resting) and notes.starts < _MOST_STARTS and notes.agreed < wanted:
        return _trial(leg.noting(starts=notes.starts + 1), "afresh", leg.fresh_column())
    if not notes.resting:
        return _go_on(leg.noting(starts=_MOST_STARTS - 1), leg.pooled.mean(answer))
    if not notes.widest:
        return _conclude(leg, Conclusion("converged", "local"), answer)
    if notes.choosing:
        return _go_on(
            leg.noting(tried=np.inf, starts=0, agreed=0), leg.cut(wide, rank + 1), anew=True
        )
    warnings = [rank_too_low(rank, notes.widest, notes.gain)]
    if notes.agreed:
        return _conclude(leg, Conclusion("converged", "local", warnings), answer)
    return _conclude(leg, Conclusion("stalled", "local", [_UNCONFIRMED, *warnings]), answer)


def _trial(leg: Leg, phase: str, factor: Array) -> Next:
    return leg.descend(
        phase, factor, leg.notes.tolerance and max(leg.notes.tolerance, leg.notes.rough)
    )


def _go_on(leg: Leg, factor: Array, anew: bool = False) -> Next:
    patience = PATIENCE if anew else 2 * leg.notes.patience
    leg = leg.keeping(answer=None, wide=None).noting(began=leg.loss, patience=patience)
    return leg.descend("fit", factor)


def _conclude(leg: Leg, conclusion: Conclusion, factors: Array) -> Next:
    """A fit with loud terms turned down is only the start for the experiment's own loss."""
    if "weight" not in leg.stage.arrays:
        return conclusion, factors
    leg = leg.keeping(weight=None, rows=None, answer=None, wide=None)
    return leg.noting(began=np.inf, tried=np.inf, patience=PATIENCE).descend(
        "fit", leg.pooled.mean(factors)
    )


def _unheard(leg: Leg, heard: Hearing) -> str:
    label = leg.method.mix.schedule.topology.label
    if heard.evened and heard.faintest != heard.loudest:
        return (
            f"the fit came to rest before the data of {label(heard.faintest)} had their say: those "
            f"of {label(heard.loudest)} swamp them. If the sites use different units, set "
            "data.balance: true."
        )
    return (
        "the fit came to rest where the gradient is not zero. The measurements may differ too "
        "much in size for double precision: give them weights that make up for it."
    )
