"""`rank: auto`: a column at a time, while it helps on measurements that the fit has not seen."""

import numpy as np

from dmsense_mpi.methods.auto.leg import PATIENCE, Leg
from dmsense_mpi.methods.auto.scales import hearing, row_scales
from dmsense_mpi.methods.holding import held_back, held_out_loss
from dmsense_mpi.methods.method import Next

_MISSES = 2  # columns in a row that do not help, since one alone may be a poor fit's bad luck
_FALLING = 0.5  # a descent that leaves less than this share of its loss goes on


def hold_out(leg: Leg) -> Next:
    """After a first descent with one column, which shows how the measurements compare."""
    method, objective, pooled = leg.method, leg.method.objective, leg.pooled
    heard = hearing(pooled, method.mix, leg.factor, 1.0, method.shared_stream)
    rows = None if heard.evened else row_scales(pooled, leg.factor, method.random_streams)
    weights = heard.evened or [loss.weights for loss in objective.losses]
    held = held_back(method, weights)
    fitted = [w - h for w, h in zip(weights, held, strict=True)]
    leg = leg.keeping(weight=fitted, held=held, rows=None if rows is None else pooled.stack(rows))
    return leg.descend("grow", leg.factor)


def grown(leg: Leg) -> Next:
    """After a descent with the newest column."""
    if _falling(leg):
        return leg.noting(began=leg.loss).descend("grow", leg.factor)
    held, margin = _held_out_loss(leg)
    if held * margin <= leg.notes.held:
        leg = leg.keeping(answer=leg.pooled.stack(leg.factor)).noting(held=held, misses=0)
    else:
        leg = leg.noting(misses=leg.notes.misses + 1)
    room = leg.factor.shape[1] < leg.method.objective.model.highest_rank
    wanting = not leg.exact and leg.notes.misses < _MISSES and room
    if wanting and (column := leg.column(leg.factor)).helps:
        return leg.noting(began=leg.loss).descend("grow", column.added_to(leg.factor))
    return _trim(leg)


def trimmed(leg: Leg) -> Next:
    """After a descent with a column less. A bad minimum on the way may have called for too many.

    Where too few measurements were there to hold any out, an F-test says which columns are spare.
    """
    if _falling(leg):
        return leg.noting(began=leg.loss).descend("trim", leg.factor)
    held, margin = _held_out_loss(leg)
    if held:
        spare = held < margin * leg.notes.held
    elif leg.pooled.mean([exact.any() for exact in leg.method.objective.exact]):
        spare = False  # what they cost the other measurements would pass for noise
    else:
        spare = leg.pooled.evidence(leg.factor, leg.kept("answer")).within_noise
    if leg.exact or spare:
        lowest = min(held, leg.notes.held)
        return _trim(leg.keeping(answer=leg.pooled.stack(leg.factor)).noting(held=lowest))
    return _fit_all(leg)


def _trim(leg: Leg) -> Next:
    best = leg.kept("answer")
    if best.shape[1] == 1:
        return _fit_all(leg)
    return leg.noting(began=np.inf).descend("trim", leg.cut(best, best.shape[1] - 1))


def _fit_all(leg: Leg) -> Next:
    best, leg = leg.kept("answer"), leg.keeping(weight=None, held=None, answer=None, rows=None)
    return leg.noting(began=np.inf, patience=PATIENCE).descend("fit", best)


def _falling(leg: Leg) -> bool:
    return not (leg.at_rest or leg.exact) and leg.loss < _FALLING * leg.notes.began


def _held_out_loss(leg: Leg) -> tuple[float, float]:
    return held_out_loss(leg.pooled, leg.stage.arrays["held"], leg.factor)
