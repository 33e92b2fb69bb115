"""Exact measurements, by the method of multipliers of Hestenes and Powell.

Each is a term of the loss, with a heavy weight. After each descent its agent moves the term's
target by what the fit misses. Once the fit meets y, the term's slope is its multiplier, so that the
loss has the Lagrangian's gradient. No target and no multiplier leaves its agent.
"""

from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.methods.method import Conclusion
from dmsense_mpi.methods.outer.turn import Move, Turn

PHASE = "multipliers"

_PROBES, _PROBE_RANK = 16, 4  # random matrices, which give each ‖A_j‖ to about a fifth
_FINEST, _COARSEST = 1e-13, 1e-7  # the violation to aim at, between which it is the tolerance
_LEEWAY = 30.0  # in those, for what a method's last stages may still move
_ROUGH, _ROUNDING = 1e-3, 1e-14  # a descent's tolerance, as a share of the violation; and its least
_PATIENCE = 200

# Shares of the last violation that a descent leaves.
_BRISK = 0.25  # beyond this the weights rise
_STUCK = 0.9  # unless the step is fixed, and would have to shrink as much
_RISE = 4.0
_MOST_STUCK = 10  # rises in a row that do not help


class Notes(NamedTuple):
    violation: float = np.inf  # the worst, as a share of its measurement's scale
    stuck: int = 0
    patience: int = _PATIENCE


def tolerated(tolerance: float) -> float:
    """The violation up to which a measurement holds, as a share of its scale."""
    return _LEEWAY * _aim(tolerance)


def violations(predicted: Array, observed: Array, exact: Array) -> Array:
    return np.abs(predicted - observed)[exact]


def weighted(turn: Turn) -> Turn:
    """With each exact term about as stiff as all terms together are in a typical direction.

    Its `scale` is |y|, or if that is less, the size that the data suggest for such an A_j.
    """
    objective, pooled = turn.objective, turn.pooled
    shape = _PROBES, objective.dimension, _PROBE_RANK
    probes = gaussian(turn.method.shared_stream, shape, objective.dtype)
    levels = [np.var(each, axis=0) for each in zip(*map(pooled.measure, probes), strict=True)]
    own = list(zip(objective.losses, objective.exact, levels, strict=True))
    stiffness, squares, count = pooled.mean(
        [(f.weights @ v, f.weights @ f.observed**2, np.count_nonzero(f.weights)) for f, _, v in own]
    )
    unknowns = objective.model.unknowns(turn.solver.columns, objective.dtype.kind == "c")
    each, size = stiffness / min(count, unknowns / pooled.agents), squares / (stiffness or 1)
    weights = [np.where(e & (v > 0), each / np.where(v > 0, v, 1), f.weights) for f, e, v in own]
    scales = [np.maximum(np.abs(f.observed), np.sqrt(size * v))[e] for f, e, v in own]
    scales = [np.where(scale > 0, scale, 1.0) for scale in scales]
    return turn.keeping(weight=weights, scale=scales).noting(multipliers=Notes())


def begin(turn: Turn) -> Move:
    return turn.descend(PHASE, turn.factors, _ROUGH, _PATIENCE)


def concluded(turn: Turn, conclusion: Conclusion, state: Any) -> Move:
    """After the method's own stages. Its verdict stands only if the measurements hold."""
    if _worst(turn) <= tolerated(turn.solver.tolerance):
        return Move(turn.terms, conclusion, turn.factors)
    return after(turn, state)


def after(turn: Turn, state: Any) -> Move:
    """After a descent."""
    notes, worst, aim = (
        Notes(*turn.terms.notes["multipliers"]),
        _worst(turn),
        _aim(turn.solver.tolerance),
    )
    if worst <= aim:
        return turn.noting(multipliers=notes._replace(violation=worst)).hand_over(turn.factors)
    if notes.stuck >= _MOST_STUCK:
        return Move(turn.terms, Conclusion("stalled"), turn.factors)

    fixed, share = hasattr(state, "step_size"), worst / (notes.violation or worst)
    slow = share > (_STUCK if fixed else _BRISK)
    rise = _RISE if slow and turn.at_rest else 1.0
    if fixed:
        turn = turn.setting(step_size=float(np.ravel(state.step_size)[0]) / rise)
    stuck = notes.stuck + turn.at_rest if share > _STUCK else 0
    patience = notes.patience * (2 if slow and not turn.at_rest else 1)
    turn = _moved(turn, rise).noting(multipliers=Notes(worst, stuck, patience))
    return turn.descend(PHASE, turn.factors, max(_ROUGH * min(worst, 1), _ROUNDING), patience)


def _moved(turn: Turn, rise: float) -> Turn:
    """With the targets that keep the terms' slopes at y, under weights that rise so much."""
    losses, targets, weights = turn.objective.losses, [], []
    old = turn.terms.arrays.get("y", [loss.observed for loss in losses])
    own = losses, turn.objective.exact, turn.pooled.measure(turn.factor), old, turn.weights
    for loss, exact, predicted, target, weight in zip(*own, strict=True):
        targets.append(loss.observed + exact * (target - predicted) / rise)
        weights.append(np.where(exact, rise * weight, weight))
    return turn.keeping(y=targets, weight=weights)


def _worst(turn: Turn) -> float:
    objective, scales = turn.objective, turn.terms.arrays["scale"]
    own = turn.pooled.measure(turn.factor), objective.losses, objective.exact, scales
    shares = [
        (violations(predicted, loss.observed, exact) / scale).max(initial=0)
        for predicted, loss, exact, scale in zip(*own, strict=True)
    ]
    return float(turn.method.mix.agree(np.array(shares)[:, None])[0][0, 0])


def _aim(tolerance: float) -> float:
    return min(max(tolerance, _FINEST), _COARSEST)
