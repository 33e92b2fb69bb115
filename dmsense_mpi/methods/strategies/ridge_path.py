"""`ridge: auto`: ever lower ridges, each fitted from the last fit, until held-out data say stop."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.strategies import Descent, Search, Strategy
from dmsense_mpi.methods.strategies.rank_choice import held_out_loss, hold_out
from dmsense_mpi.sensing.problem import Problem

_RATIO = 2.0  # between two ridges
_LEAST = 1e-12  # as a share of the first
_MISSES = 2  # in a row that do not lower the held-out loss
_LOWER = 1 - 1e-4  # as a share of another loss
_NOISELESS = 1e-10  # a held-out loss, as a share of that at Z = 0, which asks for no ridge
_ROUGH = 1e-4  # the tolerance of a fit on the way, in units of that share
_PATIENCE = 1000

_UNFINISHED = Diagnostic(
    "ridge_unfinished",
    "ridge: auto had not yet chosen, so this fit has a ridge from the way, and leaves out the "
    "measurements that judge it. Raise solver.iterations, and resume.",
)


class DivergedError(Exception):
    """A fit on the path has overflowed, on all agents. Its argument is their factors."""


class _Point(NamedTuple):
    """A fit on the path, and how it does on the held-out measurements."""

    problem: Problem
    factors: Array | None  # (k, d, r)
    mean: Array  # (d, r)
    loss: float  # for weights of sum 1
    margin: float  # the factor by which two such losses may differ by chance
    share: float  # of the loss at Z = 0


def ridge_path(search: Search, problem: Problem, start: Array | None) -> Strategy[Descent]:
    """Gives the first descent on all the measurements, at the chosen ridge."""
    choices, growing = search.choices, search.settings.rank == "auto"
    training, held = hold_out(search, problem)

    # The path begins just below the ridge at which U = 0 is best.
    pooled = search.pooled(training)
    bare = _without_columns(pooled)
    slopes = [loss(p)[1] for loss, p in zip(training.losses, pooled.measure(bare), strict=True)]
    ridge = max(0.0, -pooled.lowest(slopes, search.shared_stream)[0]) / problem.ridge_unit
    best = kept = last = _scored(pooled, held, start, bare)
    path = choices.ridge_path = [[ridge, last.loss]]

    while True:
        ridge = choices.ridge = ridge / _RATIO
        at_this_ridge = training.with_ridge(ridge)
        kept = last = yield from _descend(search, at_this_ridge, held, kept.factors, last)

        # Under `rank: auto` each ridge gets as many columns as lower its held-out loss.
        while growing and last.share >= _NOISELESS and (wider := _wider(search, last)) is not None:
            last = yield from _descend(search, at_this_ridge, held, wider, last)
            if not last.margin * last.loss < kept.loss:
                break
            kept = last
        if last.share < _NOISELESS:
            best, ridge = last, 0.0
            break

        path.append([ridge, kept.loss])
        best = kept if kept.loss <= min(loss for _, loss in path[1:]) else best
        ridges, losses = np.transpose(path)
        missed = losses[-_MISSES:].min() >= _LOWER * losses[:-_MISSES].min(initial=np.inf)
        if missed or ridge <= _LEAST * ridges[0]:
            ridge = _lowest(ridges, losses)
            break

    choices.ridge, choices.ridge_chosen = ridge, True
    start = None if growing else best.factors  # `rank: auto` has a way of its own to its columns
    problem = problem.with_ridge(ridge)
    return search.warm_start(problem, start, search.settings.tolerance, last.problem)


def _descend(
    search: Search, problem: Problem, held: list[Array], start: Array | None, last: _Point
) -> Strategy[_Point]:
    descent = search.warm_start(problem, start, _ROUGH * max(last.share, _NOISELESS), last.problem)
    fit = yield replace(descent, patience=_PATIENCE, unfinished=[_UNFINISHED])
    if fit.overflowed:
        raise DivergedError(fit.factors)
    return _scored(fit.pooled, held, fit.factors, fit.factor)


def _scored(pooled: Pooled, held: list[Array], factors: Array | None, mean: Array) -> _Point:
    loss, margin = held_out_loss(pooled, held, mean)
    pairs = zip(held, pooled.problem.losses, strict=True)
    own = [(w.sum(), replace(f, weights=w)(0 * f.observed)[0]) for w, f in pairs]
    weight, at_zero = pooled.mean(own).tolist()
    share = min(loss / (at_zero or 1), 1)
    return _Point(pooled.problem, factors, mean, loss / (weight or 1), margin, share)


def _wider(search: Search, point: _Point) -> Array | None:
    """Its factors with one more column, if one helps."""
    pooled = search.pooled(point.problem)
    column = pooled.best_column(point.mean, search.shared_stream)
    room = point.mean.shape[1] < point.problem.model.highest_rank
    return pooled.stack(column.added_to(point.mean)) if room and column.helps else None


def _without_columns(pooled: Pooled) -> Array:
    """The best factor whose U is 0. It holds the floor, if there is one."""
    model, dtype = pooled.problem.model, pooled.problem.dtype
    unit = model.joined(np.zeros((model.dimension, 1), dtype), np.ones((model.rows, 1), dtype))
    pairs = zip(pooled.problem.losses, pooled.measure(unit), strict=True)
    along, square = pooled.mean([(f.weights * p @ f.observed, f.weights * p @ p) for f, p in pairs])
    return unit * np.sqrt(max(along, 0) / (square or 1))


def _lowest(ridges: Array, losses: Array) -> float:
    """The vertex of the parabola through the best ridge and its neighbours, in their logarithms."""
    best = int(losses.argmin())
    if best in (0, len(ridges) - 1):
        return float(ridges[best])
    before, here, beyond = losses[best - 1 : best + 2]
    return float(ridges[best] * _RATIO ** ((beyond - before) / (before - 2 * here + beyond) / 2))
