"""`ridge: auto`: ever lower ridges, each fitted from the last fit, until held-out data say stop."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.strategies import Descent, Fit, Search, Strategy, Verdict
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


class _Score(NamedTuple):
    """Of a fit, on the held-out measurements."""

    loss: float  # for weights of sum 1
    margin: float  # the factor by which two such losses may differ by chance
    share: float  # of the loss at Z = 0


def ridge_path(
    search: Search, problem: Problem, start: Array | None
) -> Strategy[Descent | Verdict]:
    """Gives the first descent on all the measurements at the chosen ridge, unless a fit diverges.

    Under `rank: auto` each ridge gets as many columns as lower its held-out loss.
    """
    choices, growing = search.choices, search.settings.rank == "auto"
    training, held = hold_out(search, problem)

    # The path begins just below the ridge at which U = 0 is best.
    pooled = search.pooled(training)
    bare = _without_columns(pooled)
    slopes = [loss(p)[1] for loss, p in zip(training.losses, pooled.measure(bare), strict=True)]
    ridge = max(0.0, -pooled.lowest(slopes, search.shared_stream)[0]) / problem.ridge_unit
    score, fitted, best = _score(pooled, held, bare), training, start
    path = choices.ridge_path = [[ridge, score.loss]]

    while True:
        ridge = choices.ridge = ridge / _RATIO
        wider, first_at_this_ridge = start, True
        while first_at_this_ridge or wider is not None:
            tolerance = _ROUGH * max(score.share, _NOISELESS)
            descent = search.warm_start(training.with_ridge(ridge), wider, tolerance, fitted)
            fit = yield replace(descent, patience=_PATIENCE, unfinished=[_UNFINISHED])
            if fit.overflowed:
                return Verdict(fit.factors, "diverged")
            score, fitted = _score(fit.pooled, held, fit.factor), descent.problem
            if score.share < _NOISELESS:
                return _on_all_data(search, problem, 0.0, fit.factors, fitted)
            if first_at_this_ridge:
                path.append([ridge, score.loss])
            elif score.margin * score.loss < path[-1][1]:
                path[-1] = [ridge, score.loss]
            else:
                break
            start, first_at_this_ridge = fit.factors, False
            if score.loss <= min(loss for _, loss in path[1:]):
                best = fit.factors
            wider = _with_a_column(fit) if growing else None

        ridges, losses = np.transpose(path)
        missed = losses[-_MISSES:].min() >= _LOWER * losses[:-_MISSES].min(initial=np.inf)
        if missed or ridge <= _LEAST * ridges[0]:
            return _on_all_data(search, problem, _lowest(ridges, losses), best, fitted)


def _on_all_data(
    search: Search, problem: Problem, ridge: float, best: Array | None, fitted: Problem
) -> Descent:
    """`rank: auto` has a way of its own to its columns."""
    search.choices.ridge, search.choices.ridge_chosen = ridge, True
    start = None if search.settings.rank == "auto" else best
    return search.warm_start(problem.with_ridge(ridge), start, search.settings.tolerance, fitted)


def _score(pooled: Pooled, held: list[Array], factor: Array) -> _Score:
    loss, margin = held_out_loss(pooled, held, factor)
    pairs = zip(held, pooled.problem.losses, strict=True)
    weight, at_zero = pooled.mean([(w.sum(), w @ f.observed**2 / 4) for w, f in pairs]).tolist()
    return _Score(loss / (weight or 1), margin, min(loss / (at_zero or 1), 1))


def _with_a_column(fit: Fit) -> Array | None:
    column = fit.pooled.best_column(fit.factor, fit.search.shared_stream)
    room = fit.factor.shape[1] < fit.descent.problem.model.highest_rank
    return fit.pooled.stack(column.added_to(fit.factor)) if room and column.helps else None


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
