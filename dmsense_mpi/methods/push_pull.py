"""Pu, Shi, Xu and Nedić, "Push-pull gradient methods for distributed optimization in networks",
IEEE Transactions on Automatic Control 66, 2021."""

from dataclasses import dataclass

from dmsense_mpi.arrays import Array, inner
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.gossip.schedule import Schedule, schedule_for_trackers
from dmsense_mpi.methods.method import Method, SteppedState
from dmsense_mpi.settings import Solver

_LEAST_GAIN = 0.1


@dataclass(frozen=True, eq=False)
class PushPullState(SteppedState):
    tracker: Array  # (k, d, r): T, whose sum is that of the gradients
    gradient: Array  # (k, d, r)


class PushPull(Method[PushPullState]):
    """U' = R (U − alpha T) and T' = C T + grad f(U') − grad f(U), both in one message.

    R's rows sum to 1, so the agents come to agree. C's columns do, so T keeps its sum.
    """

    directed = True
    fixed_step = True
    iterations = 5000
    blocks = 2
    schedule = staticmethod(schedule_for_trackers)

    @classmethod
    def doubts(cls, schedule: Schedule, settings: Solver) -> list[Diagnostic]:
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
