"""`auto` on exact sums: centralized L-BFGS, which every agent runs on the same numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, inner
from dmsense_mpi.methods.auto.quasi_newton import DRIFT, Memory, Trust, descended, place_of
from dmsense_mpi.methods.auto.search import Searching
from dmsense_mpi.methods.auto.tracked import TrackedAuto
from dmsense_mpi.methods.auto.unfolding import Unfolding
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.settings import GossipName


@dataclass(frozen=True, eq=False)
class AutoState(State):
    """All but `loss` is the same on every agent."""

    pooled: Array  # (k,): the pooled loss
    gradient: Array  # (k, d, r): and its gradient
    pairs: Array  # with `gain`, the `Memory`
    gain: Array
    trust: Array  # (k, 2): the `Trust`


class Auto(Searching[AutoState]):
    """U' = U − H grad f(U), within a trust radius. One gradient and one sum in each iteration."""

    gossip = "relay"
    unanimous = directed = True

    @classmethod
    def variant(cls, gossip: GossipName) -> type[Method[Any]]:
        return cls if gossip == "relay" else TrackedAuto

    @classmethod
    def on_ranges(cls) -> type[Method[Any]]:
        return AutoOnRanges

    def start(self, given: Array | None) -> AutoState:
        factor, gain = self.opening(given)
        loss, gradient = self.objective.evaluate(factor)
        pooled, gradient = self.mix(loss, gradient)
        return self._state(factor, loss, pooled, gradient, Memory.empty(factor, gain), Trust())

    def step(self, state: AutoState) -> AutoState:
        # The agents in one process share the algebra, so it is done for the first alone.
        factor, gradient = state.factor[:1], state.gradient[:1]
        memory, trust = Memory(state.pairs[:1], state.gain[:1]), Trust(*state.trust[0])
        whitening = self.coordinates(factor, state.pooled[0], memory.gain)
        step, length, reach = memory.proposal(gradient, whitening, trust.radius)
        remaining = memory.remaining(reach, gradient, whitening)

        trial = self._copies(factor + step)
        loss, own = self.objective.evaluate(trial)
        # What decides goes through the sum too, so that all decide alike on any processors.
        place = place_of(factor)
        opinions = np.fmin(np.column_stack([length, remaining, place, -place]), np.inf)
        slopes = np.column_stack([inner(self._copies(step), g) for g in (state.gradient, own)])
        largest, slopes, pooled, new = self.mix.agree(self._copies(opinions), slopes, loss, own)
        (length, remaining, high, low), (before, after) = largest[0], slopes[0]

        accepted = descended(before, after, state.pooled[0], pooled[0])
        following = trust.after(accepted, length, remaining)
        if not accepted:
            memory = memory.cleared() if length > trust.radius else memory
            trial, loss, pooled, new = state.factor, state.loss, state.pooled, state.gradient
        elif after > before:
            memory = memory.with_pair(step, new[:1] - gradient, whitening)
        else:
            memory = memory.after_concave(length > trust.radius)
        if high + low > DRIFT * high:
            trial, pairs, gain = self.mix(trial, *map(self._copies, (memory.pairs, memory.gain)))
            memory = Memory(pairs, gain)
        return self._state(trial, loss, pooled, new, memory, following)

    def settled(self, before: AutoState, after: AutoState) -> bool:
        trust = Trust(*after.trust[0])
        return trust.spent or trust.at_rest(self.settings.tolerance, after.pooled[0])

    def _state(
        self, factor: Array, loss: Array, pooled: Array, gradient: Array, memory: Memory,
        trust: Trust,
    ) -> AutoState:  # fmt: skip
        shared = map(self._copies, (memory.pairs, memory.gain, np.array([trust])))
        return AutoState(factor, loss, pooled, gradient, *shared)

    def _copies(self, stack: Array) -> Array:
        return np.broadcast_to(stack[:1], (len(self.mix.agents), *stack.shape[1:]))


class AutoOnRanges(Unfolding[AutoState], Auto):
    """The same descent, in the search among maps."""
