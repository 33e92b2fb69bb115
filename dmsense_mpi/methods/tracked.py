"""`auto` on gossip: every agent runs L-BFGS on its own estimate of the pooled gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, inner, norm
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.gossip.schedule import Schedule, schedule_for
from dmsense_mpi.methods.lbfgs import Memory, Trust
from dmsense_mpi.methods.method import Method, State, StateT
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.settings import Network, Solver

_COARSEST = 0.5  # a weaker mix cannot show how far the agents are apart
_FINEST = 1e-6  # a spread that survives such a mix comes from rounding
_TIGHTEN, _RELAX = 0.25, 1.25  # the most that the accuracy changes in one iteration
_STEP_SPREAD = 0.1  # the share by which the agents' steps may differ

_LEAK = 0.5  # the disagreement that forgetting may add to the tracker, in units of a step's own

_ORDINARY = 0.1  # the accuracy of the second mix, which a diameter of rounds about gives anyway


class Opinion(NamedTuple):
    """What the agents make of a trial step: each number is the largest that any of them found."""

    rise: float  # of the pooled loss
    curvature: float  # <D, C>, for the step D and the change C of the pooled gradient
    concavity: float  # −<D, C>
    misfit: float  # the pooled loss after the step
    length: float  # of the full quasi-Newton step, as a share of ‖U‖_F
    remaining: float  # the distance to the solution that it suggests, as a share of ‖Z‖
    step_spread: float  # how far an agent's own step is from the mean, as a share of the mean
    change_spread: float  # the same for the change of its gradient
    change: float  # the norm of that change
    correction: float  # the norm of its tracker less its own gradient

    @property
    def accepted(self) -> bool:
        return self.rise < 0 and self.misfit < math.inf


class Controls(NamedTuple):
    """The numbers that steer an iteration."""

    misfit: float  # the pooled loss, roughly
    accuracy: float  # of the first mix
    radius: float = Trust().radius
    leak: float = 0.0  # the share of its correction that the tracker forgets
    remaining: float = Trust().remaining

    @property
    def trust(self) -> Trust:
        return Trust(self.radius, self.remaining)

    def after(self, opinion: Opinion) -> "Controls":
        """The controls for the next iteration."""
        accuracy = self._accuracy_after(opinion)
        radius, remaining = self.trust.after(opinion.accepted, opinion.length, opinion.remaining)
        if not opinion.accepted:
            return Controls(self.misfit, accuracy, radius, 0.0, remaining)
        leak = min(_LEAK * opinion.change / opinion.correction, 1.0) if opinion.correction else 0.0
        return Controls(opinion.misfit, accuracy, radius, leak, remaining)

    def _accuracy_after(self, opinion: Opinion) -> float:
        """Fine enough that the error left in C is below C, and that the agents' steps agree."""
        wanted = min(1 / opinion.change_spread, self.accuracy * _STEP_SPREAD / opinion.step_spread)
        finest = max(_TIGHTEN * self.accuracy, _FINEST)
        return min(max(wanted, finest), _RELAX * self.accuracy, _COARSEST)


def first_accuracy(agents: int) -> float:
    """Until the spread is measured, assume that of independent shares: sqrt(m) times their mean."""
    return min(agents**-0.5, _COARSEST)


def rounded(accuracy: float) -> float:
    """The nearest power of two, so that a run uses only a few different mixing steps."""
    return 2.0 ** round(math.log2(accuracy))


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


class QuasiNewton(Method[StateT]):
    """What both forms of `auto` have in common."""

    iterations = 20_000
    searches = True
    compressible = False  # its steps have nothing in common from one iteration to the next

    @classmethod
    def diagnostics(cls, schedule: Schedule, settings: Solver) -> list[Diagnostic]:
        ignored = "auto chooses its own steps, so solver.step_size has no effect."
        return [] if settings.step_size == "auto" else [Diagnostic("step_size_ignored", ignored)]


class TrackedAuto(QuasiNewton[TrackedState]):
    """Every agent runs the same L-BFGS on its estimate T of the pooled gradient.

    An iteration tries the step D = −H T, within a trust radius, and mixes the `Trial` twice: once
    so that each agent can judge it, and once more while they agree on their `Opinion`. Then either
    U' = U + D and T' = T + C, or all of them shrink the radius.
    """

    gossip = "chebyshev"
    mixes = 2
    blocks = len(Trial._fields)

    @classmethod
    def schedule(cls, topology: Topology, network: Network) -> Schedule:
        return schedule_for(topology, network, accuracy=_ORDINARY)

    def start(self, given: Array | None) -> TrackedState:
        accuracy = first_accuracy(self.mix.schedule.topology.agents)
        factor, gain = self.geometry.start_and_gain(given, accuracy)
        loss, gradient = self.objective.evaluate(factor)
        largest, tracker = self.mix.agree(loss[:, None], gradient, accuracy=_ORDINARY * accuracy)
        controls = np.array([Controls(misfit, accuracy) for misfit in largest[:, 0]])
        memory = Memory.empty(factor, gain, self.geometry.memory)
        return TrackedState(factor, loss, gradient, tracker, memory.pairs, memory.gain, controls)

    @np.errstate(all="ignore")  # a trial may overflow, and is then rejected
    def step(self, state: TrackedState) -> TrackedState:
        controls = Controls(*state.controls[0])
        if self._at_rest(controls):
            return replace(state, factor=self.mix(state.factor))

        memory = Memory(state.pairs, state.gain)
        whitening = self.geometry.coordinates(state.factor, controls.misfit, state.gain)
        step, length, reach = memory.proposal(state.tracker, whitening, controls.radius)
        loss, gradient = self.objective.evaluate(state.factor + step)
        correction = state.tracker - state.gradient
        tracker = state.tracker - controls.leak * correction
        own = Trial(state.factor, tracker, step, gradient - state.gradient)

        misfit, *blocks = self.mix(loss, *own, accuracy=rounded(controls.accuracy))
        rough = Trial(*blocks)
        curvature = inner(rough.step, rough.change)
        opinions = np.array(
            [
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
            ]
        ).T
        largest, *blocks = self.mix.agree(np.fmin(opinions, np.inf), *rough)
        opinion, trial = Opinion(*largest[0]), Trial(*blocks)

        following = np.array([controls.after(opinion)] * len(loss))
        shortened = opinion.length > controls.radius
        if not opinion.accepted:
            state = replace(state, factor=trial.factor, tracker=trial.tracker, controls=following)
            return self._restarted(state) if shortened else state
        if opinion.concavity < 0:
            memory = memory.with_pair(trial.step, trial.change, whitening)
        elif opinion.curvature <= 0:  # where the agents differ on its sign, the old pairs stay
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


def _spread(own: Array, mixed: Array, whitened: Callable[[Array], Array]) -> Array:
    """How far each agent's own block is from the mixed one, as a share of that, when whitened."""
    return norm(whitened(own - mixed)) / norm(whitened(mixed))
