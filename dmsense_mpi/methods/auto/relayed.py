"""`auto` on exact sums: centralized L-BFGS, which every agent runs on the same numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, inner
from dmsense_mpi.methods.auto.quasi_newton import (
    DRIFT,
    ROUNDING,
    Coordinates,
    Memory,
    Trust,
    checksum,
    descended,
)
from dmsense_mpi.methods.auto.search import Searching
from dmsense_mpi.methods.auto.tracked import TrackedAuto
from dmsense_mpi.methods.auto.unfolding import Unfolding
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.settings import GossipName

# A coarse gradient is off by about 3e-5 of its change since the base. The base moves up once a step
# is shorter than this share of that way, so the error stays a small part of what a step changes.
_REBASE = 3e-4


@dataclass(frozen=True, eq=False)
class AutoState(State):
    """All but `loss` is the same on every agent."""

    pooled: Array  # (k,): the pooled loss
    gradient: Array  # (k, d, r): and its gradient
    pairs: Array  # with `gain`, the `Memory`
    gain: Array
    trust: Array  # (k, 2): the `Trust`
    base: Array | None = None  # (k, d, r), under `solver.coarse`: the last exact gradient's factor


class Auto(Searching[AutoState]):
    """U' = U − H grad f(U), within a trust radius. One gradient and one sum in each iteration.

    Under `solver.coarse` it never stops on a coarse gradient. Where an exact trial loses to a
    coarse value, that may be the rounding's doing, so the value is taken again exactly.
    """

    gossip = "relay"
    unanimous = directed = coarsens = True

    @classmethod
    def variant(cls, gossip: GossipName) -> type[Method[Any]]:
        return cls if gossip == "relay" else TrackedAuto

    @classmethod
    def on_ranges(cls) -> type[Method[Any]]:
        return AutoOnRanges

    def start(self, given: Array | None) -> AutoState:
        factor, gain = self.opening(given)
        return self._exactly(factor, Memory.empty(factor, gain), Trust())

    def step(self, state: AutoState) -> AutoState:
        # The agents in one process share the algebra, so it is done for the first alone.
        factor, gradient = state.factor[:1], state.gradient[:1]
        memory, trust = Memory(state.pairs[:1], state.gain[:1]), Trust(*state.trust[0])
        whitening = self.coordinates(factor, state.pooled[0], memory.gain)
        step, length, reach = memory.proposal(gradient, whitening, trust.radius)
        remaining = memory.remaining(reach, gradient, whitening)

        trial, base = self._copies(factor + step), state.base if self._coarse else None
        rough = base is not None and not np.array_equal(base, state.factor)
        rebasing = self._coarse and self._rebasing(
            step, trial, base, whitening, rough, remaining[0]
        )
        base = trial if rebasing else base
        loss, own = self.objective.evaluate(trial, base)
        # What decides goes through the sum too, so that all decide alike on any processors.
        place, coarseness = checksum(factor), [[rough], [rough and rebasing]] * self._coarse
        opinions = np.column_stack([length, remaining, place, -place, *coarseness])
        slopes = np.column_stack([inner(self._copies(step), g) for g in (state.gradient, own)])
        largest, slopes, pooled, new = self.mix.agree(
            self._copies(np.fmin(opinions, np.inf)), slopes, loss, own
        )
        (length, remaining, high, low, *coarseness), (before, after) = largest[0], slopes[0]

        rough, unequal = coarseness or (False, False)  # whether only the trial was exact
        accepted = descended(before, after, state.pooled[0], pooled[0])
        following = trust.after(accepted, length, max(remaining, 2 * self._rest * rough))
        if not accepted:
            memory = memory.cleared() if length > trust.radius else memory
            trial, loss, pooled, new = state.factor, state.loss, state.pooled, state.gradient
            base = state.base
        elif after > before:
            memory = memory.with_pair(step, new[:1] - gradient, whitening)
        else:
            memory = memory.after_concave(length > trust.radius)
        if high + low > DRIFT * high:
            trial, pairs, gain = self.mix(trial, *map(self._copies, (memory.pairs, memory.gain)))
            memory = Memory(pairs, gain)
        if unequal and not accepted:
            return self._exactly(trial, memory, following)
        return self._state(trial, loss, pooled, new, memory, following, base)

    def settled(self, before: AutoState, after: AutoState) -> bool:
        trust = Trust(*after.trust[0])
        return trust.spent or trust.at_rest(self.settings.tolerance, after.pooled[0])

    @cached_property
    def _coarse(self) -> bool:
        return bool(self.settings.coarse) and self.easy

    @cached_property
    def _rest(self) -> float:
        return max(self.settings.tolerance, ROUNDING)

    def _rebasing(
        self, step: Array, trial: Array, base: Array | None, whitening: Coordinates, rough: bool,
        remaining: float,
    ) -> bool:  # fmt: skip
        if base is None or (rough and remaining <= self._rest):
            return True
        return bool(whitening.reach(step) < _REBASE * whitening.reach(trial[:1] - base[:1]))

    def _exactly(self, factor: Array, memory: Memory, trust: Trust) -> AutoState:
        base = factor if self._coarse else None
        loss, gradient = self.objective.evaluate(factor, base)
        pooled, gradient = self.mix(loss, gradient)
        return self._state(factor, loss, pooled, gradient, memory, trust, base)

    def _state(
        self, factor: Array, loss: Array, pooled: Array, gradient: Array, memory: Memory,
        trust: Trust, base: Array | None,
    ) -> AutoState:  # fmt: skip
        pairs, gain, trusts = map(self._copies, (memory.pairs, memory.gain, np.array([trust])))
        return AutoState(factor, loss, pooled, gradient, pairs, gain, trusts, base)

    def _copies(self, stack: Array) -> Array:
        agents = len(self.mix.agents)
        return stack[:1] if agents == 1 else np.broadcast_to(stack[0], (agents, *stack.shape[1:]))


class AutoOnRanges(Unfolding[AutoState], Auto):
    """The same descent, in the search among maps."""
