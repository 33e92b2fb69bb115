"""A table at a given ridge: L-BFGS on the columns R, with the rows L solved exactly.

The objective is sum w (l·r − y)^2 + ridge (‖L‖^2 + ‖R‖^2). Its preconditioner is each column's
Gram matrix, so that the first step is one of alternating least squares.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmsense_mpi.applications.tables.elimination import Columns, Elimination, diagonal, solve
from dmsense_mpi.arrays import TINY, Array, copies
from dmsense_mpi.methods.lbfgs import ROUNDING, Memory, Trust
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.results.posterior import means_in, moments_of, unpacked, width_of

_PAIRS = 6  # the preconditioner is so good that more save little
_SHRINK, _GROW, _SHORTEST = 0.4, 2.0, 0.05  # of the share of a step that is taken
_DOUBT = 0.1  # the distance that remains falls no faster, since one short step proves nothing
_SLACK = 1 + 1e-13  # by which rounding may make a lower objective seem higher
_LEAST_RIDGE = 1e-3  # in the preconditioner, as a share of a Gram matrix's usual diagonal


class Point(NamedTuple):
    """What one sweep finds at some R."""

    objective: Array
    squares: Array  # its part that is no ridge
    gradient: Array  # half of it
    systems: Array  # each column's, with the ridge, as `kernels` has them
    gram: Array  # L^T L


@dataclass(frozen=True, eq=False)
class RidgeState(State):
    """`factor` is R."""

    objective: Array  # these five are the `Point`
    squares: Array
    gradient: Array
    systems: Array
    gram: Array
    pairs: Array  # with `gain`, the `Memory`
    gain: Array
    trust: Array  # (k, 2): the `Trust`. Its radius is the share of a full step, or 0 for ALS's.

    @property
    def point(self) -> Point:
        return Point(*(getattr(self, name)[0] for name in Point._fields))


def columns_of(factor: Array, ridge: float) -> Columns:
    return Columns(moments_of(factor), factor.shape[1], np.full(factor.shape[1], float(ridge)))


@dataclass(frozen=True, eq=False)
class LeastSquares(Method[RidgeState]):
    objective: Elimination

    unanimous = searches = True

    def start(self, given: Array | None) -> RidgeState:
        assert given is not None
        return self._state(given[0], *self._swept(given[0]), _forgotten(given[0]), Trust(radius=0))

    def step(self, state: RidgeState) -> RidgeState:
        """A step that fails is shortened. The last resort is one of ALS, which cannot fail."""
        factor, old, memory = state.factor[0], state.point, Memory(state.pairs[:1], state.gain[:1])
        coordinates, (share, remaining) = _Blocks(factor, old, self.objective.ridge), state.trust[0]
        if share:
            trial = factor + share * memory.step(old.gradient[None], coordinates)[0]
        else:
            trial = balanced(means_in(solve(old.systems, len(old.gram)), len(old.gram)), old.gram)
        losses, new = self._swept(trial)
        step, change = (trial - factor)[None], (new.gradient - old.gradient)[None]
        if np.vdot(step, change) > 0 and new.objective < 2 * old.objective:
            memory = memory.with_pair(step, change, coordinates)
        if new.objective <= _SLACK * old.objective:
            remaining = max(float(coordinates.reach(step)[0]) / (share or 1), _DOUBT * remaining)
            return self._state(
                trial, losses, new, memory, Trust(min(_GROW * share, 1) or 1, remaining)
            )
        if _SHRINK * share > _SHORTEST:
            return self._state(factor, state.loss, old, memory, Trust(_SHRINK * share, remaining))
        return self._state(
            factor, state.loss, old, _forgotten(factor), Trust(0, remaining * bool(share))
        )

    def settled(self, before: RidgeState, after: RidgeState) -> bool:
        return not Trust(*after.trust[0]).remaining > max(self.settings.tolerance, ROUNDING)

    def _swept(self, factor: Array) -> tuple[Array, Point]:
        problem, (width, rank), ridge = self.objective, factor.shape, self.objective.ridge
        agents = len(problem.sites)
        sums = np.zeros((agents, width, width_of(rank) + 1))
        rows, squares = np.zeros((agents, width_of(rank))), np.zeros(agents)
        for block in problem.solved(self.mix, columns_of(factor, ridge)):
            k = block.site
            block.scatter(block.weights, sums[k])
            squares[k] += block.weights @ block.residuals**2
            rows[k] += block.portions @ block.moments
        shared = np.vdot(factor, factor) / self.mix.schedule.topology.agents
        losses = problem.loss_unit * (squares + ridge * (rows[:, diagonal(rank)].sum(1) + shared))
        systems, rows, total = (each[0] for each in self.mix.total(sums, rows, squares))
        systems[:, diagonal(rank)] += ridge
        gram, sides = unpacked(rows, rank), means_in(systems, rank)
        gradient = np.einsum("jab,jb->ja", unpacked(systems, rank), factor) - sides
        objective = total + ridge * (np.trace(gram) + np.vdot(factor, factor))
        return losses, Point(objective, total, gradient, systems, gram)

    def _state(
        self, factor: Array, losses: Array, point: Point, memory: Memory, trust: Trust
    ) -> RidgeState:
        common = factor, *point, memory.pairs[0], memory.gain[0], trust
        factor, *rest = (copies(np.asarray(each, float), len(losses)) for each in common)
        return RidgeState(factor, losses, *rest)


def _forgotten(factor: Array) -> Memory:
    return Memory(np.zeros((1, 2, _PAIRS, factor.size)), np.ones(1))


def balanced(factor: Array, gram: Array) -> Array:
    """R M for the symmetric M that gives it the Gram matrix of L M^-1, where L^T L is `gram`."""
    own, axes = np.linalg.eigh(factor.T @ factor)
    roots = np.sqrt(own.clip(0))
    values, turn = np.linalg.eigh(roots[:, None] * (axes.T @ gram @ axes) * roots)
    inverse = np.where(own > ROUNDING * own[-1], 1 / (roots + TINY), 0)
    square = inverse[:, None] * (turn * values.clip(0) ** 0.5 @ turn.T) * inverse
    values, turn = np.linalg.eigh(square)
    return factor @ (axes @ (turn * values.clip(0) ** 0.5 @ turn.T) @ axes.T)


@dataclass(frozen=True, eq=False)
class _Blocks:
    """The `Coordinates` at R. Only the preconditioner differs from the plain ones."""

    factor: Array
    point: Point
    ridge: float

    def of_step(self, step: Array) -> Array:
        return step

    to_step = of_gradient = of_step

    def precondition(self, gradient: Array) -> Array:
        """Only the ridge curves the directions R S, so they have a small system of their own."""
        factor, systems, rank = self.factor, self.point.systems.copy(), self.factor.shape[1]
        means_in(systems, rank)[:] = gradient[0]
        step = means_in(solve(systems, rank), rank)
        if not self.ridge:
            return step[None].copy()
        ridge = max(self.ridge, _LEAST_RIDGE * systems[:, 0].mean())
        values, axes = np.linalg.eigh(factor.T @ factor + 3 * self.point.gram)
        slopes, values = axes.T @ (factor.T @ gradient[0]) @ axes, values.clip(0) + TINY
        turn = (slopes + slopes.T) / (ridge * (values[:, None] + values + ROUNDING * values[-1]))
        return (step + factor @ (axes @ turn @ axes.T))[None]

    def reach(self, step: Array) -> Array:
        """The step's change of Z, relative to Z, or to the residuals if the ridge leaves no Z."""
        gram, factor = self.point.gram, self.factor
        size = np.vdot(factor @ gram, factor) + 1e-6 * self.point.squares + TINY
        return np.sqrt(np.abs([np.vdot(step[0] @ gram, step[0])]) / size)

    length = growth = reach
