"""Exact measurements, by the method of multipliers of Hestenes and Powell.

Each is a term of the loss, with a heavy weight. After each descent its agent moves the term's
target by what the fit misses. Once the fit meets y, the term's slope is its multiplier, so that the
loss has the Lagrangian's gradient. No target and no multiplier leaves its agent.
"""

from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.strategies import Descent, Fit, Minimizer, Search, Strategy, Verdict
from dmsense_mpi.sensing.problem import Problem

_PROBES, _PROBE_RANK = 16, 4  # random matrices, which give each ‖A_j‖ to about a fifth
_FINEST, _COARSEST = 1e-13, 1e-7  # the violation to aim at, between which it is the tolerance
_LEEWAY = 30.0  # in those, for what a method's last descents may still move
_SMALL = 1e3  # a y below the typical value is judged by that, but by no more than so many |y|
_ROUGH, _ROUNDING = 1e-3, 1e-14  # a descent's tolerance, as a share of the violation; and its least
_PATIENCE, _MOST_PATIENCE = 200, 400

# Shares of the last violation that a descent leaves.
_BRISK = 0.25  # beyond this the weights rise
_STUCK = 0.9  # unless the step is fixed, and would have to shrink as much
_RISE, _STIFFEST = 4.0, 1e12
TELLING = 0.01  # of the worst violation: a smaller one may come from that, and its weight stays
_MOST_STUCK = 10  # descents in a row that do not help


def multipliers(search: Search, first: Descent, minimizer: Minimizer) -> Strategy[Verdict]:
    """The minimizer's verdict stands only if the measurements hold. If not, it is asked again."""
    tolerance, problem, step_size = search.settings.tolerance, first.problem, None
    observed = [loss.observed for loss in problem.losses]
    violation, stiffness, stuck, patience = np.inf, 1.0, 0, _PATIENCE

    # A search finds the valley before the multipliers do the rest. With no tolerance it never ends.
    verdict: Verdict | None
    if search.method.searches and tolerance:
        verdict, fit = yield from _with_last_fit(minimizer(search, first))
    else:
        descent = search.warm_start(problem, first.start, _ROUGH, problem)
        verdict, fit = None, (yield replace(descent, patience=patience))

    while not fit.overflowed:
        shares, worst = _violations(fit, observed)
        if verdict and worst <= tolerated(tolerance):
            return verdict
        spent = stuck >= _MOST_STUCK or stiffness > _STIFFEST
        if worst <= (tolerated(tolerance) if stuck > 1 or spent else _aim(tolerance)):
            descent, stuck = search.warm_start(problem, fit.factors, tolerance, problem), 0
            last = minimizer(search, replace(descent, step_size=step_size))
            verdict, fit = yield from _with_last_fit(last)
            continue
        if spent:
            return Verdict(fit.factors, "stalled")

        # Move the targets, and raise the weights if the violations fall too slowly.
        slow = worst > (_STUCK if fit.step_size else _BRISK) * violation
        rested = fit.at_rest or patience >= _MOST_PATIENCE
        rise = _RISE if slow and fit.at_rest else 1.0
        stuck = stuck + rested if worst > _STUCK * violation else 0
        patience *= 2 if slow and not rested else 1
        violation, stiffness = worst, stiffness * rise
        step_size = fit.step_size and fit.step_size / rise
        rises = [np.where(share > TELLING * worst, rise, 1) for share in shares]
        fitted, problem = problem, _with_moved_targets(problem, observed, fit, rises)
        # A descent judges what remains by its stiffest terms, and so too lightly.
        rough = max(_ROUGH * min(worst, 1) / stiffness**0.5, _ROUNDING)
        descent = search.warm_start(problem, fit.factors, rough, fitted)
        verdict, fit = None, (yield replace(descent, patience=patience, step_size=step_size))
    return Verdict(fit.factors, "diverged")


def with_penalties(search: Search, problem: Problem) -> Problem:
    """With each exact term about as stiff as all the others together are in a typical direction."""
    pooled, shape = search.pooled(problem), (_PROBES, problem.dimension, _PROBE_RANK)
    probes = gaussian(search.shared_stream, shape, problem.dtype)
    levels = [np.var(each, axis=0) for each in zip(*map(pooled.measure, probes), strict=True)]
    own = list(zip(problem.losses, problem.exact, levels, strict=True))
    others, whole = pooled.mean(
        [[(w @ v, np.count_nonzero(w)) for w in (~e * f.weights, f.weights)] for f, e, v in own]
    )
    stiffness, count = others if others[0] else whole
    unknowns = problem.model.unknowns(search.settings.columns, problem.dtype.kind == "c")
    each = (stiffness or 1) / min(count, unknowns / pooled.agents)
    search.choices.violation_scales = _scales(pooled, levels)
    return problem.with_weights(
        [np.where(e, each / np.where(v > 0, v, 1), f.weights) for f, e, v in own]
    )


def tolerated(tolerance: float) -> float:
    """The violation up to which a measurement holds, as a share of its scale."""
    return _LEEWAY * _aim(tolerance)


def _aim(tolerance: float) -> float:
    return min(max(tolerance, _FINEST), _COARSEST)


def _with_last_fit(strategy: Strategy[Verdict]) -> Strategy[tuple[Verdict, Fit]]:
    """The verdict, and the last fit with the verdict's factors and the problem as it was given."""
    descent = first = next(strategy)
    while True:
        fit = yield descent
        try:
            descent = strategy.send(fit)
        except StopIteration as end:
            return end.value, replace(fit, descent=first, factors=end.value.factors)


def _scales(pooled: Pooled, levels: list[Array]) -> list[Array]:
    """By which violations are judged: |y|, or a typical value for such an A_j if y is small.

    The `levels` are in proportion to ‖A_j‖^2. The typical value follows the lowest of the agents'
    medians, so that large values elsewhere hide no violation.
    """
    own, medians = list(zip(pooled.problem.losses, pooled.problem.exact, levels, strict=True)), []
    for loss, _, level in own:
        used = (loss.weights > 0) & (loss.observed != 0) & (level > 0)
        ratios = np.abs(loss.observed[used]) / np.sqrt(level[used])
        medians.append(np.quantile(ratios, 0.5, method="lower") if used.any() else np.inf)
    lowest, scales = -pooled.largest(-np.array(medians)), []
    for loss, exact, level in own:
        size, typical = np.abs(loss.observed[exact]), lowest * np.sqrt(level[exact])
        typical = np.where((typical > 0) & (typical < np.inf), typical, 1.0)
        near = np.clip(typical, size, _SMALL * size)
        scales.append(np.where(size > _ROUNDING * typical, near, typical))
    return scales


def _violations(fit: Fit, observed: list[Array]) -> tuple[list[Array], float]:
    """Each agent's violations as shares of their scales, and the worst of all agents'."""
    pooled, scales = fit.pooled, fit.search.choices.violation_scales or ()
    own = zip(pooled.measure(fit.factor), observed, pooled.problem.exact, scales, strict=True)
    shares = [np.abs(predicted - y)[exact] / scale for predicted, y, exact, scale in own]
    return shares, float(pooled.largest(np.array([share.max(initial=0) for share in shares])))


def _with_moved_targets(
    problem: Problem, observed: list[Array], fit: Fit, rises: list[Array]
) -> Problem:
    """With the targets that keep the exact terms' slopes at y, under weights that rise so much."""
    losses, predictions = [], fit.pooled.measure(fit.factor)
    own = zip(problem.losses, problem.exact, observed, predictions, rises, strict=True)
    for loss, exact, y, predicted, rise in own:
        target, weights = loss.observed.copy(), loss.weights.copy()
        target[exact] = y[exact] + (target - predicted)[exact] / rise
        weights[exact] *= rise
        losses.append(replace(loss, observed=target, weights=weights))
    return problem.with_losses(losses)
