"""Gauss-Newton steps within a trust radius, for losses whose curvature is too uneven for L-BFGS.

Where the measurements have a large part in common, the good fits lie in a narrow and curved valley.
A gradient then points across the valley, and tells nothing of how far its lowest point is. So each
step solves the linearized problem, by the bidiagonalization of Golub and Kahan, which does not
square its condition number. Corrections then lead the step back into the valley.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import TINY, Array, copies, inner
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.lbfgs import ROUNDING
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.sensing.losses import Likelihood
from dmsense_mpi.sensing.problem import Problem

_EPSILON = float(np.finfo(float).eps)
_MOST_DIRECTIONS = 200  # in one linear solve. Each takes a sum, and the memory of a factor.
_INEXACT = 0.1  # of a step's gain: a solve ends once further directions cannot add more
_MOST_CORRECTIONS = 20
_RESOLVED = 1e-8  # of a gradient
_WIDEST = 0.3  # the trust radius, as a share of ‖U‖_F
_SHRINK, _GROW = 0.25, 2.0  # the next radius, in units of a step that gained little or much
_TELLING = 1e-3  # of the loss
_DOUBT = 0.1  # the radius falls no faster, since one short step proves nothing


@dataclass(frozen=True, eq=False)
class NewtonState(State):
    radius: Array  # (k,): the same on all agents


class GaussNewton(Method[NewtonState]):
    """It is at rest once its radius has shrunk to the tolerance."""

    unanimous = directed = True

    def start(self, given: Array | None) -> NewtonState:
        assert given is not None
        return NewtonState(given, self.objective.value(given), np.full(len(given), _WIDEST))

    def step(self, state: NewtonState) -> NewtonState:
        pooled, agents = Pooled.of(self.objective, self.mix), len(state.factor)
        factor, radius = newton_step(pooled, state.factor[0], self.geometry.rows, state.radius[0])
        factors = copies(factor, agents)
        return NewtonState(factors, self.objective.value(factors), np.full(agents, radius))

    def settled(self, before: NewtonState, after: NewtonState) -> bool:
        return not after.radius[0] > max(self.settings.tolerance, ROUNDING)


def suits_newton(problem: Problem, factor: Array) -> bool:
    """Whether these steps are sure to beat those of an L-BFGS that crawls.

    For that a solve must reach most directions. The likelihood of an outcome that never occurred
    is not curved in its prediction, so the model misses it.
    """
    small = _numbers(factor).size <= _MOST_DIRECTIONS
    return small and not isinstance(problem.losses[0], Likelihood)


def newton_step(
    pooled: Pooled, factor: Array, rows: Array | float, radius: float
) -> tuple[Array, float]:
    """The next factor and the next radius. That is 0 if no step can gain more than rounding."""
    # Processors may round differently, so all take the same factor, and decide on agreed numbers.
    factor = pooled.largest(pooled.stack(_numbers(factor))).view(factor.dtype).reshape(factor.shape)
    model = _Model(pooled, factor, rows)
    if not model.sloping:
        return factor, 0.0
    solution = model.solve(radius := min(radius, _WIDEST))
    trial, loss = model.corrected(solution)
    numbers = solution.gain, np.linalg.norm(solution.step), solution.remainder
    gain, length, remainder = pooled.largest(pooled.stack(np.array(numbers))).tolist()
    gained = model.loss - loss
    if gain + remainder <= model.rounding:
        return (trial if gained > 0 else factor), 0.0
    if not gained > _SHRINK * gain:
        return (trial if gained > 0 else factor), _SHRINK * max(length, _DOUBT * radius)
    # A short step says nothing of the distance left, if it gained much or its solve was cut short.
    unsolved = remainder > gain or gained > _TELLING * loss
    return trial, min(max(_GROW * length, (1 if unsolved else _DOUBT) * radius), _WIDEST)


class _Solution(NamedTuple):
    """The least of the model within a radius, along the directions that have been found."""

    step: Array  # a number for each direction
    gain: float  # by which the model falls
    remainder: float  # the most that further directions could add to that
    damping: float  # the multiplier of the radius
    axes: Array  # the rows are the eigenvectors of the model's Hessian
    curvatures: Array  # and these its eigenvalues

    def inverse(self, gradient: Array) -> Array:
        """The step for another gradient, of which a part far below the largest is only rounding."""
        parts = self.axes @ gradient
        parts[np.abs(parts) < _RESOLVED * np.abs(parts).max()] = 0
        return self.axes.T @ (parts / (self.curvatures + self.damping))


class _Model:
    """The loss at U + S x, with its predictions taken as linear in x: g·x + ‖J x‖^2 / 2.

    S undoes the scales of the rows, and makes ‖x‖ a share of the scaled ‖U‖_F. Orthonormal
    directions V, from g on, bring J to the form J V = Q B, with B upper bidiagonal. Only the last
    column of Q is kept, of which each agent holds the part for its own measurements.
    """

    def __init__(self, pooled: Pooled, factor: Array, rows: Array | float) -> None:
        problem, self._pooled, self._factor = pooled.problem, pooled, factor
        self._unit = np.linalg.norm(rows * factor) / rows
        self._ridge = np.sqrt(2 * problem.shrinkage(np.ones(factor.shape))) * self._unit
        self._predictions = pooled.measure(factor)
        fits = list(zip(problem.losses, self._predictions, strict=True))
        self._slopes = [loss(p)[1] for loss, p in fits]
        self._curvatures = [loss.curvature(p) for loss, p in fits]
        self.loss, gradient = self._evaluate(factor)
        self.rounding = _EPSILON * self.loss + float(
            pooled.mean([loss.rounding(p) for loss, p in fits])
        )
        self._steepness = float(np.linalg.norm(gradient))
        self.sloping = self._steepness > 0 and np.isfinite(self.loss + self._steepness)
        most = min(_MOST_DIRECTIONS, _numbers(factor).size)
        self._directions = np.empty((most + 1, _numbers(factor).size))
        self._directions[0] = _numbers(gradient) / self._steepness

    def solve(self, radius: float) -> _Solution:
        """Add directions until no further one matters. A vote to end rides in the next sum."""
        roots = [np.sqrt(each) for each in self._curvatures]
        left, on_ridge = [0 * each for each in roots], 0 * self._factor
        diagonal, above, due, solved = list[float](), [0.0], 4, False
        while True:
            # alpha q' = J v − beta q, and beta' v' = J^T q' − alpha v.
            known = self._directions[: len(above)]
            direction, beta = self._block(known[-1]), above[-1]
            changes = zip(roots, self._change(direction), left, strict=True)
            left = [root * change - beta * q for root, change, q in changes]
            on_ridge = self._ridge * direction - beta * on_ridge
            own = self._pulled([root * q for root, q in zip(roots, left, strict=True)])
            back, squares, ended = self._means(own, [q @ q for q in left], [solved] * len(left))
            if ended:
                return self._within(radius, diagonal, above[1:])
            alpha = np.sqrt(squares + inner(on_ridge, on_ridge)) + TINY
            left, on_ridge = [q / alpha for q in left], on_ridge / alpha
            rest = _numbers(back / alpha + self._ridge * on_ridge)
            for _ in range(2):  # once more, for what rounding has left
                rest = rest - known @ rest @ known
            diagonal.append(float(alpha))
            above.append(float(np.linalg.norm(rest)))
            self._directions[len(known)] = rest / (above[-1] + TINY)
            solved = len(above) == len(self._directions) or not above[-1] > ROUNDING * max(diagonal)
            if len(diagonal) == due and not solved:
                found, due = self._within(radius, diagonal, above[1:]), due + max(2, due // 3)
                solved = found.remainder <= _INEXACT * max(found.gain, self.rounding)

    def corrected(self, solution: _Solution) -> tuple[Array, float]:
        """The factor after the step, and its loss.

        A step also changes the predictions by its square. While it helps, the same linear solve
        takes that off again.
        """
        step, best, lowest, misses = solution.step, self._factor, np.inf, 0
        directions = self._directions[: len(step)]
        for _ in range(_MOST_CORRECTIONS):
            trial = self._factor + self._unit * self._block(step @ directions)
            loss, gradient = self._evaluate(trial)
            gained, wanted = lowest - loss, self.loss - loss
            if gained > 0:
                best, lowest = trial, loss
            misses = 0 if gained > max(_INEXACT * wanted, 0) else misses + 1
            if misses > (lowest > self.loss):  # a step that has failed so far gets one more
                break
            step = step - solution.inverse(
                directions @ _numbers(gradient) + solution.damping * step
            )
        return best, lowest

    def _within(self, radius: float, diagonal: list[float], above: list[float]) -> _Solution:
        _, values, axes = np.linalg.svd(np.nan_to_num(np.diag(diagonal) + np.diag(above[:-1], 1)))
        curvatures, slopes = values**2 + (ROUNDING * values[0]) ** 2, self._steepness * axes[:, 0]
        damping = 0.0
        for _ in range(50):  # Newton's method for the multiplier, which rises to it from below
            step = -slopes / (curvatures + damping)
            if not (length := np.linalg.norm(step)) > 1.01 * radius:
                break
            damping += (length / radius - 1) / ((step / length) ** 2 @ (1 / (curvatures + damping)))
        gain, step = -step @ (slopes + curvatures * step / 2), axes.T @ step
        # The model is convex, so what is left of its gradient bounds what is left to gain.
        remainder = diagonal[-1] * above[-1] * abs(step[-1]) * 2 * radius
        return _Solution(
            step, gain, min(remainder, abs(self.loss - gain)), damping, axes, curvatures
        )

    def _evaluate(self, trial: Array) -> tuple[float, Array]:
        """The loss at a factor, and the model's gradient for that factor's true predictions."""
        problem, predictions = self._pooled.problem, self._pooled.measure(trial)
        terms = zip(self._slopes, self._curvatures, predictions, self._predictions, strict=True)
        own = self._pulled([slopes + c * (new - old) for slopes, c, new, old in terms])
        values = [loss(p)[0] for loss, p in zip(problem.losses, predictions, strict=True)]
        gradient, value = self._means(own, values)
        gradient = gradient + 2 * problem.shrinkage(trial) * self._unit
        return float(value + problem.penalty(trial)), gradient

    def _change(self, direction: Array) -> list[Array]:
        """The derivative of the predictions. They are quadratic, so a difference is exact."""
        ends = (self._pooled.measure(self._factor + s * self._unit * direction) for s in (1, -1))
        return [(plus - minus) / 2 for plus, minus in zip(*ends, strict=True)]

    def _pulled(self, slopes: list[Array]) -> Array:
        """Each agent's gradient in x, given that in its predictions."""
        return (
            2 * self._unit * self._pooled.problem.product(slopes, self._pooled.stack(self._factor))
        )

    def _means(self, blocks: Array, *numbers: list[float]) -> tuple[Any, ...]:
        """Those over all agents, in one sum."""
        mean = self._pooled.mean(np.column_stack([blocks.reshape(len(blocks), -1), *numbers]))
        return mean[: -len(numbers)].reshape(blocks.shape[1:]), *mean[-len(numbers) :].real

    def _block(self, numbers: Array) -> Array:
        return numbers.view(self._factor.dtype).reshape(self._factor.shape)


def _numbers(block: Array) -> Array:
    """As one row of real numbers."""
    return np.ascontiguousarray(block).ravel().view(np.float64)
