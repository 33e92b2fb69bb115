"""`rank: auto`: a column at a time, while it helps on measurements that the fit has not seen."""

from dataclasses import replace

import numpy as np

from dmsense_mpi.methods.auto.leg import PATIENCE, Leg
from dmsense_mpi.methods.auto.scales import hearing, row_scales
from dmsense_mpi.methods.method import Next
from dmsense_mpi.sensing.measurements import held_out

_SHARE = 0.2  # that each agent holds out
_FEWEST_GROUPS = 20  # with fewer none is held out, and an F-test says which columns are spare
_MISSES = 2  # columns in a row that do not help, since one alone may be a poor fit's bad luck
_FALLING = 0.5  # a descent that leaves less than this share of its loss goes on


def hold_out(leg: Leg) -> Next:
    """After a first descent with one column, which shows how the measurements compare."""
    method, objective, pooled = leg.method, leg.method.objective, leg.pooled
    heard = hearing(pooled, method.mix, leg.factor, 1.0, method.shared_stream)
    rows = None if heard.evened else row_scales(pooled, leg.factor, method.random_streams)
    weights = heard.evened or [loss.weights for loss in objective.losses]
    own = list(zip(weights, objective.groups, method.random_streams, strict=True))
    used = pooled.agents * pooled.mean([np.count_nonzero(w[groups.starts]) for w, groups, _ in own])
    share = _SHARE if used >= _FEWEST_GROUPS else 0.0
    held = [w * groups.spread(held_out(len(groups), share, rng)) for w, groups, rng in own]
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
    dimension, rank = leg.factor.shape
    wanting = not leg.exact and leg.notes.misses < _MISSES and rank < dimension
    if wanting and (column := leg.column(leg.factor)).helps:
        return leg.noting(began=leg.loss).descend("grow", column.added_to(leg.factor))
    return _trim(leg)


def trimmed(leg: Leg) -> Next:
    """After a descent with a column less. A bad minimum on the way may have called for too many."""
    if _falling(leg):
        return leg.noting(began=leg.loss).descend("trim", leg.factor)
    held, margin = _held_out_loss(leg)
    if held:
        spare = held < margin * leg.notes.held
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
    """With it, the factor by which two such losses may differ by chance."""
    held, pooled = leg.stage.arrays["held"], leg.pooled
    triples = zip(pooled.objective.losses, held, pooled.tempered(leg.factor), strict=True)
    own = [(replace(loss, weights=w)(p)[0], np.count_nonzero(w)) for loss, w, p in triples]
    loss, count = pooled.mean(own).tolist()
    return loss, 1 + (pooled.agents * count or 1) ** -0.5
