"""The methods of the literature against which `dgd2` and new methods are compared."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, inner
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.gossip.schedule import Schedule, schedule_for_trackers
from dmsense_mpi.methods.method import Method, State, SteppedState
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.settings import Network, Solver

_LEAST_GAIN = 0.1
_STABLE = 0.8  # of the largest step at which the agents' differences die out

_ACCURACY = 1e-7  # SCS's own default, 1e-4, would blur the line between success and failure
_COPIES = 40  # of the full matrices, about what CVXPY and SCS hold at their peak


def _start_and_local_step(method: Method[Any], given: Array | None) -> tuple[Array, Array]:
    """For a method in which each agent takes its own gradient step after it has mixed.

    That is stable only for alpha L < 1 + lambda, with the largest curvature L of any one agent's
    loss, and the least eigenvalue lambda of the mixing step. With few measurements for each agent,
    L is many times the pooled curvature, by which the automatic step goes otherwise.
    """
    factor, step_size = method.start_and_step(given)
    schedule = method.mix.schedule
    if method.settings.step_size != "auto" or schedule.topology.agents == 1:
        return factor, step_size
    lowest = schedule.spectrum().min() if schedule.topology.symmetric else -schedule.left()
    stable = _STABLE * (1 + min(lowest, 0)) / method.geometry.local_curvature(factor)
    return factor, np.minimum(step_size, stable)


class Dgd(Method[SteppedState]):
    """U' = W U − alpha grad f(U). On noisy data the agents stay about alpha from the pooled fit.

    Nedić and Ozdaglar, "Distributed subgradient methods for multi-agent optimization", IEEE
    Transactions on Automatic Control 54, 2009.
    """

    fixed_step = True

    def start(self, given: Array | None) -> SteppedState:
        factor, step_size = _start_and_local_step(self, given)
        return SteppedState(factor, self.objective.value(factor), step_size)

    def step(self, state: SteppedState) -> SteppedState:
        loss, gradient = self.objective.evaluate(state.factor)
        factor = self.mix(state.factor) - state.step_size * gradient
        return SteppedState(factor, loss, state.step_size)


@dataclass(frozen=True, eq=False)
class ExtraState(SteppedState):
    correction: Array  # (k, d, r): C, whose mean is 0


class Extra(Method[ExtraState]):
    """U' = W U − alpha grad f(U) + C and C' = C + (W U − U) / 2, from C = 0.

    Shi, Ling, Wu and Yin, "EXTRA: an exact first-order algorithm for decentralized consensus
    optimization", SIAM Journal on Optimization 25, 2015. This is their recursion with its second
    matrix (I + W) / 2, summed over the iterations.
    """

    fixed_step = True
    asynchronous = False  # C would lose its mean of 0
    iterations = 5000

    def start(self, given: Array | None) -> ExtraState:
        factor, step_size = _start_and_local_step(self, given)
        return ExtraState(factor, self.objective.value(factor), step_size, 0 * factor)

    def step(self, state: ExtraState) -> ExtraState:
        mixed, (loss, gradient) = self.mix(state.factor), self.objective.evaluate(state.factor)
        factor = mixed - state.step_size * gradient + state.correction
        correction = state.correction + (mixed - state.factor) / 2
        return ExtraState(factor, loss, state.step_size, correction)


@dataclass(frozen=True, eq=False)
class TrackingState(SteppedState):
    correction: Array  # (k, d, r): the tracker less the agent's own gradient; its mean is 0
    gradient: Array  # (k, d, r)


class Tracking(Method[TrackingState]):
    """U' = W (U − alpha T) and T' = W T + grad f(U') − grad f(U), both in one message.

    The mean of the tracker T is always the mean gradient, so a fixed point is a stationary point
    of the pooled loss, whatever the noise. This is the form of Di Lorenzo and Scutari's NEXT.
    """

    fixed_step = True
    iterations = 5000
    blocks = 2
    schedule = staticmethod(schedule_for_trackers)

    def start(self, given: Array | None) -> TrackingState:
        factor, step_size = self.start_and_step(given)
        loss, gradient = self.objective.evaluate(factor)
        return TrackingState(factor, loss, step_size, 0 * gradient, gradient)

    def step(self, state: TrackingState) -> TrackingState:
        tracker = state.gradient + state.correction
        factor, tracker = self.mix(state.factor - state.step_size * tracker, push=[tracker])
        loss, gradient = self.objective.evaluate(factor)
        return TrackingState(factor, loss, state.step_size, tracker - state.gradient, gradient)


@dataclass(frozen=True, eq=False)
class PushPullState(SteppedState):
    tracker: Array  # (k, d, r): T, whose sum is that of the gradients
    gradient: Array  # (k, d, r)


class PushPull(Method[PushPullState]):
    """U' = R (U − alpha T) and T' = C T + grad f(U') − grad f(U), both in one message.

    R's rows sum to 1, so the agents come to agree. C's columns do, so T keeps its sum. Pu, Shi, Xu
    and Nedić, "Push-pull gradient methods for distributed optimization in networks", IEEE
    Transactions on Automatic Control 66, 2021.
    """

    directed = True
    fixed_step = True
    iterations = 5000
    blocks = 2
    schedule = staticmethod(schedule_for_trackers)

    @classmethod
    def diagnostics(cls, schedule: Schedule, settings: Solver) -> list[Diagnostic]:
        gain = schedule.topology.gain
        warning = Diagnostic(
            "unbalanced_links",
            f"on these one-way links a step moves the agents only {gain:.2g} times as far as it "
            "would on others, since trackers gather at agents that few listen to. Balance the "
            "links or their weights, or use solver.method: auto.",
        )
        return [warning] if gain < _LEAST_GAIN and schedule.gossip != "relay" else []

    def start(self, given: Array | None) -> PushPullState:
        factor, step_size = self.start_and_step(given)
        if self.settings.step_size == "auto":  # a hub both gathers T and is listened to
            step_size = step_size / max(self.mix.schedule.topology.gain, 1)
        loss, gradient = self.objective.evaluate(factor)
        return PushPullState(factor, loss, step_size, gradient, gradient)

    def step(self, state: PushPullState) -> PushPullState:
        moved = state.factor - state.step_size * state.tracker
        factor, pushed = self.mix(moved, push=[state.tracker])
        loss, gradient = self.objective.evaluate(factor)
        tracker = pushed + gradient - state.gradient
        return PushPullState(factor, loss, state.step_size, tracker, gradient)

    def settled(self, before: PushPullState, after: PushPullState) -> bool:
        """A pull can undo the step of an agent that few listen to, so that must be small too."""
        step, factor = after.step_size * after.tracker, after.factor
        small = inner(step, step) <= self.settings.tolerance**2 * inner(factor, factor)
        return bool(small.all()) and super().settled(before, after)


class NuclearNorm(Method[State]):
    """min ‖Z‖_* subject to <A_j, Z> = y_j, solved at the start and cut to the top r eigenpairs.

    For a Hermitian Z = P − Q with P and Q positive semidefinite, that is min trace(P + Q). This is
    the convex baseline of Stöger and Zhu's talk, through CVXPY. It is not decentralized.
    """

    mixes = 0
    iterative = False

    @classmethod
    def schedule(cls, topology: Topology, network: Network) -> Schedule:
        if topology.agents > 1:
            raise InputError(
                "nuclear_norm is the centralized baseline, and needs all data on one agent. "
                "Use network.topology: {generator: complete, agents: 1}."
            )
        if find_spec("cvxpy") is None:
            raise InputError("nuclear_norm needs the extra `convex`: pip install cvxpy")
        return super().schedule(topology, network)

    def start(self, given: Array | None) -> State:
        eigenvalues, vectors = np.linalg.eigh(self._minimize())
        rank = self.settings.columns
        factor = (vectors * np.sqrt(eigenvalues.clip(0)))[None, :, : -rank - 1 : -1]
        factor = np.pad(factor, ((0, 0), (0, 0), (0, rank - factor.shape[2])))
        return State(factor, self.objective.value(factor))

    def step(self, state: State) -> State:
        return state

    def _minimize(self) -> Array:
        import cvxpy as cp

        (operator,), (loss,) = self.objective.operators, self.objective.losses
        size, dtype = self.objective.dimension, self.objective.dtype
        limits.require_memory(_COPIES * 8.0 * operator.count * size**2, "the convex program")
        used, identity = np.flatnonzero(loss.weights), np.eye(size, dtype=dtype)
        picks = (np.eye(1, operator.count, int(j))[0] for j in used)
        rows = np.stack([operator.product(pick, identity).conj().ravel() for pick in picks])
        y = loss.observed[used]
        gain, level = np.linalg.norm(rows), np.linalg.norm(y) or 1.0  # SCS's accuracy is absolute
        rows, y = rows * (size / gain), y / level

        form = {"hermitian": True} if dtype.kind == "c" else {"symmetric": True}
        plus, minus = cp.Variable((size, size), **form), cp.Variable((size, size), **form)
        real = cp.real if dtype.kind == "c" else lambda expression: expression
        problem = cp.Problem(
            cp.Minimize(real(cp.trace(plus + minus))),
            [plus >> 0, minus >> 0, real(rows @ cp.vec(plus - minus, order="C")) == y],
        )
        problem.solve(solver=cp.SCS, eps=_ACCURACY)
        if plus.value is None or minus.value is None:
            raise InputError(
                "no matrix fits the measurements exactly, as nuclear_norm demands. With noise, "
                "use solver.method: auto."
            )
        return (plus.value - minus.value) * (level * size / gain)
