"""`ridge: auto`: ever lower ridges, each fitted from the last fit, until held-out data say stop."""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.holding import held_back, held_out_loss
from dmsense_mpi.methods.outer.turn import Move, Turn

PHASE = "ridges"
UNFINISHED = (
    "ridge: auto had not yet chosen, so this fit has a ridge from the way, and leaves out the "
    "measurements that judge it. Raise solver.iterations, and resume."
)

_RATIO = 2.0  # between two ridges
_MOST = 40  # of them, after which the ridge is lost in rounding
_MISSES = 2  # in a row that do not lower the held-out loss
_LOWER = 1 - 1e-4  # as a share of another loss
_ROUGH = 1e-4  # the tolerance of a fit on the way, as a share of its squared misfit
_PATIENCE = 1000


def begin(turn: Turn, unit: float) -> Move:
    """Just below the ridge at which Z = 0 is best. `unit` is what a ridge of 1 adds to a loss."""
    method, weights = turn.method, turn.weights
    held = held_back(turn.pooled, weights, method.random_streams)
    fitted = [whole - part for whole, part in zip(weights, held, strict=True)]
    pulls = [-w * loss.observed / 2 for w, loss in zip(fitted, turn.objective.losses, strict=True)]
    steepest = max(-turn.pooled.lowest(pulls, method.shared_stream)[0], 0.0)
    turn = turn.keeping(weight=fitted, held=held).noting(tried=[])
    return turn.setting(ridge=steepest / unit / _RATIO).descend(
        PHASE, turn.factors, _ROUGH, _PATIENCE
    )


def after(turn: Turn) -> Move:
    """After a fit. `tried` lists each ridge with its held-out loss."""
    ridge, held, factors = turn.terms.settings["ridge"], turn.terms.arrays["held"], turn.factors
    loss, margin = _judged(turn, turn.factor)
    if not (tried := turn.terms.notes["tried"]):
        model = turn.objective.model
        nothing = model.joined(0 * model.low_rank(turn.factor), turn.factor)
        tried = [[_RATIO * ridge, _judged(turn, nothing)[0]]]
    tolerance = max(_ROUGH * min(loss / (tried[0][1] or 1), 1), turn.solver.tolerance)

    widened = len(tried) > 1 and tried[-1][0] == ridge
    if widened and margin * loss >= tried[-1][1]:
        factors = np.stack(turn.terms.arrays["last"])
    else:
        tried = [*tried[: len(tried) - widened], [ridge, loss]]
        leading = loss <= min(each for _, each in tried[1:])
        turn = turn.noting(tried=tried).keeping(
            last=factors, **{"best": factors} if leading else {}
        )
        if turn.solver.rank == "auto" and (wider := _wider(turn)) is not None:
            return turn.descend(PHASE, wider, tolerance, _PATIENCE)
    if ridge and not _has_ended([each for _, each in tried]):
        return turn.setting(ridge=ridge / _RATIO).descend(PHASE, factors, tolerance, _PATIENCE)

    best = None if turn.solver.rank == "auto" else np.stack(turn.terms.arrays["best"])
    weights = [part + rest for part, rest in zip(turn.weights, held, strict=True)]
    turn = turn.keeping(weight=weights, held=None, last=None, best=None)
    return turn.setting(ridge=_lowest(*np.transpose(tried))).hand_over(best)


def _judged(turn: Turn, factor: Array) -> tuple[float, float]:
    """The held-out loss for weights that sum to 1, and its margin of chance."""
    held = turn.terms.arrays["held"]
    loss, margin = held_out_loss(turn.pooled, held, factor)
    return loss / (float(turn.pooled.mean([each.sum() for each in held])) or 1), margin


def _wider(turn: Turn) -> Array | None:
    """Under `rank: auto` each ridge gets as many columns as lower its held-out loss."""
    column = turn.pooled.best_column(turn.factor, turn.method.shared_stream)
    room = turn.factor.shape[1] < turn.objective.model.highest_rank
    return turn.pooled.stack(column.added_to(turn.factor)) if room and column.helps else None


def _has_ended(losses: list[float]) -> bool:
    """Beside a floor, the first few fits may all be U = 0, which is no reason to stop."""
    earlier, latest = losses[:-_MISSES], losses[-_MISSES:]
    moved = min(losses) < _LOWER * max(losses)
    return len(losses) > _MOST or bool(moved and earlier and min(latest) >= _LOWER * min(earlier))


def _lowest(ridges: Array, losses: Array) -> float:
    """The vertex of the parabola through the best ridge and its neighbours, in their logarithms."""
    best = int(losses.argmin())
    if best in (0, len(ridges) - 1):
        return float(ridges[best])
    before, here, beyond = losses[best - 1 : best + 2]
    return float(ridges[best] * _RATIO ** ((beyond - before) / (before - 2 * here + beyond) / 2))
