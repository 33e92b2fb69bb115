"""`auto` on gossip: every agent runs L-BFGS on its own estimate of the pooled gradient."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, inner
from dmsense_mpi.gossip.schedule import Schedule, schedule_for
from dmsense_mpi.methods.auto.controls import Controls, Verdict, first_accuracy, rounded
from dmsense_mpi.methods.auto.quasi_newton import Memory, norm
from dmsense_mpi.methods.auto.search import Searching
from dmsense_mpi.methods.auto.unfolding import Unfolding
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.settings import Network

_ORDINARY = 0.1  # the accuracy of the second mix, which a diameter of rounds about gives anyway


@dataclass(frozen=True, eq=False)
class TrackedState(State):
    gradient: Array  # (k, d, r): the agent's own, where it took `loss`
    tracker: Array  # (k, d, r): its estimate T of the pooled gradient
    pairs: Array  # with `gain`, its `Memory`
    gain: Array
    controls: Array  # (k, 5): the `Controls`, the same on every agent, bit for bit


class Trial(NamedTuple):
    """The four blocks that the agents mix, each of shape (k, d, r)."""

    factor: Array  # U
    tracker: Array  # T
    step: Array  # D
    change: Array  # C = grad f_i(U + D) − grad f_i(U)


class TrackedAuto(Searching[TrackedState]):
    """Every agent runs the same L-BFGS on its estimate T of the pooled gradient.

    An iteration tries the step D = −H T, within a trust radius, and mixes the `Trial` twice: once
    so that each agent can judge it, and once more while they agree on a verdict. Then either
    U' = U + D and T' = T + C, or all of them shrink the radius.
    """

    gossip = "chebyshev"
    mixes = 2
    blocks = len(Trial._fields)

    @classmethod
    def schedule(cls, topology: Topology, network: Network) -> Schedule:
        return schedule_for(topology, network, accuracy=_ORDINARY)

    @classmethod
    def on_ranges(cls) -> type[Method[Any]]:
        return TrackedOnRanges

    def start(self, given: Array | None) -> TrackedState:
        accuracy = first_accuracy(self.mix.schedule.topology.agents)
        factor, gain = self.opening(given, accuracy)
        loss, gradient = self.objective.evaluate(factor)
        largest, tracker = self.mix.agree(loss[:, None], gradient, accuracy=_ORDINARY * accuracy)
        controls = np.array([Controls(misfit, accuracy) for misfit in largest[:, 0]])
        memory = Memory.empty(factor, gain)
        return TrackedState(factor, loss, gradient, tracker, memory.pairs, memory.gain, controls)

    @np.errstate(all="ignore")  # a trial may overflow, and is then rejected
    def step(self, state: TrackedState) -> TrackedState:
        controls = Controls(*state.controls[0])
        if self._at_rest(controls):
            return replace(state, factor=self.mix(state.factor))

        memory = Memory(state.pairs, state.gain)
        whitening = self.coordinates(state.factor, controls.misfit, state.gain)
        step, length, reach = memory.proposal(state.tracker, whitening, controls.radius)
        loss, gradient = self.objective.evaluate(state.factor + step)
        correction = state.tracker - state.gradient
        tracker = state.tracker - controls.leak * correction
        own = Trial(state.factor, tracker, step, gradient - state.gradient)

        misfit, *blocks = self.mix(loss, *own, accuracy=rounded(controls.accuracy))
        rough = Trial(*blocks)
        curvature = inner(rough.step, rough.change)
        opinions = np.array([
            inner(rough.step, rough.tracker) + curvature / 2,
            curvature,
            -curvature,
            misfit,
            length,
            memory.remaining(reach, rough.tracker, whitening),
            _spread(own.step, rough.step, whitening.of_step),
            _spread(own.change, rough.change, whitening.of_gradient),
            norm(own.change),
            norm(correction),
        ]).T  # fmt: skip
        largest, *blocks = self.mix.agree(np.fmin(opinions, np.inf), *rough)
        verdict, trial = Verdict(*largest[0]), Trial(*blocks)

        following = np.array([controls.after(verdict)] * len(loss))
        shortened = verdict.length > controls.radius
        if not verdict.accepted:
            state = replace(state, factor=trial.factor, tracker=trial.tracker, controls=following)
            return self._restarted(state) if shortened else state
        if verdict.concavity < 0:
            memory = memory.with_pair(trial.step, trial.change, whitening)
        elif verdict.curvature <= 0:  # where the agents differ on its sign, the old pairs stay
            memory = memory.after_concave(shortened)
        factor, tracker = trial.factor + trial.step, trial.tracker + trial.change
        return TrackedState(factor, loss, gradient, tracker, memory.pairs, memory.gain, following)

    def settled(self, before: TrackedState, after: TrackedState) -> bool:
        return self._at_rest(Controls(*after.controls[0]))

    def _at_rest(self, controls: Controls) -> bool:
        """Whether only consensus is left to do. It also holds at a perfect fit, and after NaN."""
        return controls.trust.at_rest(self.settings.tolerance, controls.misfit)

    def _restarted(self, state: TrackedState) -> TrackedState:
        """When even a shortened step fails, suspect the pairs and a gradient that is outdated."""
        loss, gradient = self.objective.evaluate(state.factor)
        tracker = self.mix(state.tracker + (gradient - state.gradient))
        pairs = np.zeros_like(state.pairs)
        return replace(state, loss=loss, gradient=gradient, tracker=tracker, pairs=pairs)


class TrackedOnRanges(Unfolding[TrackedState], TrackedAuto):
    """The same descent, in the search among maps."""


def _spread(own: Array, mixed: Array, whitened: Callable[[Array], Array]) -> Array:
    """How far each agent's own block is from the mixed one, as a share of that, when whitened."""
    return norm(whitened(own - mixed)) / norm(whitened(mixed))
