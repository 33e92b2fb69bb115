"""`ridge: auto`: ever lower ridges, each fitted from the last fit, until held-out data say stop."""

from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.holding import held_back, held_out_loss
from dmsense_mpi.methods.outer.turn import Move, Turn
from dmsense_mpi.methods.pooled import Pooled
from dmsense_mpi.sensing.losses import Loss

PHASE = "ridges"
UNFINISHED = Diagnostic(
    "ridge_unfinished",
    "ridge: auto had not yet chosen, so this fit has a ridge from the way, and leaves out the "
    "measurements that judge it. Raise solver.iterations, and resume.",
)

_RATIO = 2.0  # between two ridges
_LEAST = 1e-12  # as a share of the first
_MISSES = 2  # in a row that do not lower the held-out loss
_LOWER = 1 - 1e-4  # as a share of another loss
_NOISELESS = 1e-10  # a held-out loss, as a share of that at Z = 0, which asks for no ridge
_ROUGH = 1e-4  # the tolerance of a fit on the way, in units of that share
_PATIENCE = 1000


def begin(turn: Turn, unit: float) -> Move:
    """Just below the ridge at which U = 0 is best. `unit` is what a ridge of 1 adds to a loss."""
    method, pooled, weights = turn.method, turn.pooled, turn.weights
    held = held_back(method, weights)
    fitted = [whole - part for whole, part in zip(weights, held, strict=True)]
    losses = [replace(f, weights=w) for f, w in zip(turn.objective.losses, fitted, strict=True)]
    bare = _without_columns(pooled, losses)
    slopes = [loss(p)[1] for loss, p in zip(losses, pooled.measure(bare), strict=True)]
    highest = max(0.0, -pooled.lowest(slopes, method.shared_stream)[0]) / unit
    turn = turn.keeping(weight=fitted, held=held)
    loss, _, share = _judged(turn, bare)
    turn = turn.noting(tried=[[highest, loss]]).setting(ridge=highest / _RATIO)
    return turn.descend(PHASE, turn.factors, _ROUGH * max(share, _NOISELESS), _PATIENCE)


def after(turn: Turn) -> Move:
    """After a fit. The note `tried` lists each ridge with its held-out loss."""
    ridge, tried = turn.terms.settings["ridge"], turn.terms.notes["tried"]
    (loss, margin, share), factors = _judged(turn, turn.factor), turn.factors
    if share < _NOISELESS:
        return _chosen(turn.keeping(best=factors), 0.0)

    tolerance, widened = _ROUGH * share, len(tried) > 1 and tried[-1][0] == ridge
    if widened and margin * loss >= tried[-1][1]:
        factors = np.stack(turn.terms.arrays["last"])
    else:
        tried = [*(tried[:-1] if widened else tried), [ridge, loss]]
        turn = turn.noting(tried=tried).keeping(last=factors)
        if loss <= min(other for _, other in tried[1:]):
            turn = turn.keeping(best=factors)
        if turn.solver.rank == "auto" and (wider := _wider(turn)) is not None:
            return turn.descend(PHASE, wider, tolerance, _PATIENCE)
    ridges, losses = np.transpose(tried)
    missed = losses[-_MISSES:].min() >= _LOWER * losses[:-_MISSES].min(initial=np.inf)
    if missed or ridge <= _LEAST * ridges[0]:
        return _chosen(turn, _lowest(ridges, losses))
    return turn.setting(ridge=ridge / _RATIO).descend(PHASE, factors, tolerance, _PATIENCE)


def _without_columns(pooled: Pooled, losses: list[Loss]) -> Array:
    """The best factor whose U is 0. It holds the floor, if there is one."""
    model, dtype = pooled.objective.model, pooled.objective.dtype
    unit = model.joined(np.zeros((model.dimension, 1), dtype), np.ones((model.rows, 1), dtype))
    pairs = zip(losses, pooled.measure(unit), strict=True)
    along, square = pooled.mean([(f.weights * p @ f.observed, f.weights * p @ p) for f, p in pairs])
    return unit * np.sqrt(max(along, 0) / (square or 1))


def _chosen(turn: Turn, ridge: float) -> Move:
    """All measurements are fitted. `rank: auto` has a way of its own to its columns."""
    best = None if turn.solver.rank == "auto" else np.stack(turn.terms.arrays["best"])
    pairs = zip(turn.weights, turn.terms.arrays["held"], strict=True)
    turn = turn.keeping(weight=[a + b for a, b in pairs], held=None, last=None, best=None)
    return turn.setting(ridge=ridge).hand_over(best)


def _judged(turn: Turn, factor: Array) -> tuple[float, float, float]:
    """The held-out loss for weights of sum 1, its margin of chance, and its share of that at 0."""
    held, pooled = turn.terms.arrays["held"], turn.pooled
    loss, margin = held_out_loss(pooled, held, factor)
    pairs = zip(held, turn.objective.losses, strict=True)
    weight, at_zero = pooled.mean([(w.sum(), w @ f.observed**2 / 4) for w, f in pairs]).tolist()
    return loss / (weight or 1), margin, min(loss / (at_zero or 1), 1)


def _wider(turn: Turn) -> Array | None:
    """Under `rank: auto` each ridge gets as many columns as lower its held-out loss."""
    column = turn.pooled.best_column(turn.factor, turn.method.shared_stream)
    room = turn.factor.shape[1] < turn.objective.model.highest_rank
    return turn.pooled.stack(column.added_to(turn.factor)) if room and column.helps else None


def _lowest(ridges: Array, losses: Array) -> float:
    """The vertex of the parabola through the best ridge and its neighbours, in their logarithms."""
    best = int(losses.argmin())
    if best in (0, len(ridges) - 1):
        return float(ridges[best])
    before, here, beyond = losses[best - 1 : best + 2]
    return float(ridges[best] * _RATIO ** ((beyond - before) / (before - 2 * here + beyond) / 2))
