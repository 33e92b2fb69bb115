"""Gradient tracking, the field's standard baseline."""

from dataclasses import dataclass

from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.schedule import schedule_for_trackers
from dmsense_mpi.methods.method import Method, SteppedState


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
        factor, tracker = self.mix(state.factor - state.step_size * tracker, tracker)
        loss, gradient = self.objective.evaluate(factor)
        return TrackingState(factor, loss, state.step_size, tracker - state.gradient, gradient)
