"""`rank: auto`: a column at a time, while it helps on measurements that the fit has not seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.strategies import Search, Strategy
from dmsense_mpi.methods.strategies.candidate import Candidate
from dmsense_mpi.methods.strategies.whole_matrix import in_full
from dmsense_mpi.seeds import Shuffle, stream
from dmsense_mpi.sensing.measurements import held_out
from dmsense_mpi.sensing.problem import Problem

_MISSES = 2  # columns in a row that do not help, since one alone may be a poor fit's bad luck
_HELD_OUT = 0.2  # the share of each agent's measurements
FEWEST_GROUPS = 20  # with fewer none is held out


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

    if not met and (whole := (yield from in_full(fit, weighted, best))) is not None:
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
    """With it, the factor by which two such losses may differ by chance."""
    triples = zip(pooled.problem.losses, held, pooled.tempered(factor), strict=True)
    own = [(replace(loss, weights=w)(p)[0], np.count_nonzero(w)) for loss, w, p in triples]
    loss, count = pooled.mean(own).tolist()
    return loss, 1 + (pooled.agents * count or 1) ** -0.5
