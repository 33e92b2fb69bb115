"""Exact measurements, by the method of multipliers of Hestenes and Powell.

Each is a term of the loss, with a heavy weight. After each descent its agent moves the term's
target by what the fit misses. Once the fit meets y, the term's slope is its multiplier, so that the
loss has the Lagrangian's gradient. No target and no multiplier leaves its agent.
"""

from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.methods.method import Conclusion, step_size_of
from dmsense_mpi.methods.outer.turn import Move, Turn

PHASE = "multipliers"

_PROBES, _PROBE_RANK = 16, 4  # random matrices, which give each ‖A_j‖ to about a fifth
_FINEST, _COARSEST = 1e-13, 1e-7  # the violation to aim at, between which it is the tolerance
_LEEWAY = 30.0  # in those, for what a method's last stages may still move
_SMALL = 1e3  # a y below the typical value is judged by that, but by no more than so many |y|
_ROUGH, _ROUNDING = 1e-3, 1e-14  # a descent's tolerance, as a share of the violation; and its least
_PATIENCE, _MOST_PATIENCE = 200, 400

# Shares of the last violation that a descent leaves.
_BRISK = 0.25  # beyond this the weights rise
_STUCK = 0.9  # unless the step is fixed, and would have to shrink as much
_RISE, _STIFFEST = 4.0, 1e12
TELLING = 0.01  # of the worst violation: a smaller one may come from that, and its weight stays
_MOST_STUCK = 10  # descents in a row that do not help


class Notes(NamedTuple):
    violation: float = np.inf  # the worst, as a share of its measurement's scale
    stiffness: float = 1.0  # the most by which a weight has risen
    stuck: int = 0
    patience: int = _PATIENCE


def tolerated(tolerance: float) -> float:
    """The violation up to which a measurement holds, as a share of its scale."""
    return _LEEWAY * _aim(tolerance)


def violations(predicted: Array, observed: Array, exact: Array) -> Array:
    return np.abs(predicted - observed)[exact]


def weighted(turn: Turn) -> Turn:
    """With each exact term about as stiff as all the others together are in a typical direction."""
    objective, pooled = turn.objective, turn.pooled
    shape = _PROBES, objective.dimension, _PROBE_RANK
    probes = gaussian(turn.method.shared_stream, shape, objective.dtype)
    levels = [np.var(each, axis=0) for each in zip(*map(pooled.measure, probes), strict=True)]
    own = list(zip(objective.losses, objective.exact, levels, strict=True))
    others, whole = pooled.mean(
        [[(w @ v, np.count_nonzero(w)) for w in (~e * f.weights, f.weights)] for f, e, v in own]
    )
    stiffness, count = others if others[0] else whole
    unknowns = objective.model.unknowns(turn.solver.columns, objective.dtype.kind == "c")
    each = (stiffness or 1) / min(count, unknowns / pooled.agents)
    weights = [np.where(e, each / np.where(v > 0, v, 1), f.weights) for f, e, v in own]
    return turn.keeping(weight=weights, scale=_scales(turn, levels)).noting(multipliers=Notes())


def _scales(turn: Turn, levels: list[Array]) -> list[Array]:
    """By which violations are judged: |y|, or a typical value for such an A_j if y is small.

    The `levels` are in proportion to ‖A_j‖^2. The typical value follows the lowest of the agents'
    medians, so that large values elsewhere hide no violation.
    """
    own, medians = list(zip(turn.objective.losses, turn.objective.exact, levels, strict=True)), []
    for loss, _, level in own:
        used = (loss.weights > 0) & (loss.observed != 0) & (level > 0)
        ratios = np.abs(loss.observed[used]) / np.sqrt(level[used])
        medians.append([np.quantile(ratios, 0.5, method="lower") if used.any() else np.inf])
    lowest, scales = -turn.method.mix.agree(-np.array(medians))[0][0, 0], []
    for loss, exact, level in own:
        size, typical = np.abs(loss.observed[exact]), lowest * np.sqrt(level[exact])
        typical = np.where((typical > 0) & (typical < np.inf), typical, 1.0)
        near = np.clip(typical, size, _SMALL * size)
        scales.append(np.where(size > _ROUNDING * typical, near, typical))
    return scales


def begin(turn: Turn) -> Move:
    return turn.descend(PHASE, turn.factors, _ROUGH, _PATIENCE)


def concluded(turn: Turn, conclusion: Conclusion, state: Any) -> Move:
    """After the method's own stages. Its verdict stands only if the measurements hold."""
    if _missed(turn)[1] <= tolerated(turn.solver.tolerance):
        return Move(turn.terms, conclusion, turn.factors)
    return after(turn, state)


def after(turn: Turn, state: Any) -> Move:
    """After a descent."""
    notes, tolerance = Notes(*turn.terms.notes["multipliers"]), turn.solver.tolerance
    shares, worst = _missed(turn)
    spent = notes.stuck >= _MOST_STUCK or notes.stiffness > _STIFFEST
    if worst <= (tolerated(tolerance) if notes.stuck > 1 or spent else _aim(tolerance)):
        return turn.noting(multipliers=notes._replace(stuck=0)).hand_over(turn.factors)
    if spent:
        return Move(turn.terms, Conclusion("stalled"), turn.factors)

    fixed = step_size_of(state)
    bar = (_STUCK if fixed else _BRISK) * notes.violation
    rested = turn.at_rest or notes.patience >= _MOST_PATIENCE
    rise = _RISE if worst > bar and turn.at_rest else 1.0
    if fixed:
        turn = turn.setting(step_size=fixed / rise)
    notes = Notes(
        worst,
        notes.stiffness * rise,
        notes.stuck + rested if worst > _STUCK * notes.violation else 0,
        notes.patience * (2 if worst > bar and not rested else 1),
    )
    turn = _moved(turn, [np.where(share > TELLING * worst, rise, 1) for share in shares])
    # A descent judges what remains by its stiffest terms, and so too lightly.
    rough = max(_ROUGH * min(worst, 1) / notes.stiffness**0.5, _ROUNDING)
    return turn.noting(multipliers=notes).descend(PHASE, turn.factors, rough, notes.patience)


def _moved(turn: Turn, rises: list[Array]) -> Turn:
    """With the targets that keep the exact terms' slopes at y, under weights that rise so much."""
    losses = turn.objective.losses
    targets = [y.copy() for y in turn.terms.arrays.get("y", [loss.observed for loss in losses])]
    weights = [each.copy() for each in turn.weights]
    own = losses, turn.objective.exact, turn.pooled.measure(turn.factor), rises, targets, weights
    for loss, exact, predicted, rise, target, weight in zip(*own, strict=True):
        target[exact] = loss.observed[exact] + (target - predicted)[exact] / rise
        weight[exact] *= rise
    return turn.keeping(y=targets, weight=weights)


def _missed(turn: Turn) -> tuple[list[Array], float]:
    """Each agent's violations as shares of their scales, and the worst of all agents'."""
    objective, scales = turn.objective, turn.terms.arrays["scale"]
    own = turn.pooled.measure(turn.factor), objective.losses, objective.exact, scales
    shares = [
        violations(predicted, loss.observed, exact) / scale
        for predicted, loss, exact, scale in zip(*own, strict=True)
    ]
    (worst,) = turn.method.mix.agree(np.array([[share.max(initial=0)] for share in shares]))
    return shares, float(worst[0, 0])


def _aim(tolerance: float) -> float:
    return min(max(tolerance, _FINEST), _COARSEST)
