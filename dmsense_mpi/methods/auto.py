"""`auto` on exact sums: centralized L-BFGS, which every agent runs on the same numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, copies
from dmsense_mpi.methods.lbfgs import ROUNDING, Coordinates, Iterates, Memory, Step, Trust
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.methods.tracked import QuasiNewton, TrackedAuto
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


class Auto(QuasiNewton[AutoState]):
    """U' = U − H grad f(U), within a trust radius. One gradient and one sum in each iteration.

    Under `solver.coarse` it never stops on a coarse gradient. Where an exact trial loses to a
    coarse value, that may be the rounding's doing, so the value is taken again exactly.
    """

    gossip = "relay"
    unanimous = directed = coarsens = True

    @classmethod
    def variant(cls, gossip: GossipName) -> type[Method[Any]]:
        return cls if gossip == "relay" else TrackedAuto

    def start(self, given: Array | None) -> AutoState:
        factor, gain = self.geometry.start_and_gain(given)
        memory = Memory.empty(factor[:1], gain[:1], self.geometry.memory)
        return self._exactly(factor, memory.pairs, memory.gain, np.array([Trust()]))

    def step(self, state: AutoState) -> AutoState:
        # The agents in one process share the algebra, so it is done for the first alone.
        own = state.factor, state.pooled, state.gradient, state.pairs, state.gain, state.trust
        now, coarse = Iterates(*(each[:1] for each in own)), self.settings.coarse
        coordinates = self.geometry.coordinates(now.factors, now.pooled, now.gain)
        step = Step(now, coordinates)
        trial, base, notes = self._copies(step.trial), state.base if coarse else None, []
        if coarse:
            rough = base is not None and not np.array_equal(base, state.factor)
            if base is None or self._rebasing(step, base, coordinates, rough):
                base = trial
            step.remaining = np.maximum(step.remaining, 2 * self._rest * rough)
            notes = [np.array([rough and base is trial])]  # whether only the trial is exact

        loss, gradient = self.objective.evaluate(trial, base)
        after = step.take(self.mix, loss[:, None], gradient[:, None], *notes)
        factor, pooled, gradient, pairs, gain, trust = map(self._copies, after)
        if step.accepted[0]:
            return AutoState(factor, loss, pooled, gradient, pairs, gain, trust, base)
        if np.any(step.notes):
            return self._exactly(factor, after.pairs, after.gain, after.trust)
        return AutoState(factor, state.loss, pooled, gradient, pairs, gain, trust, state.base)

    def settled(self, before: AutoState, after: AutoState) -> bool:
        trust = Trust(*after.trust[0])
        return trust.spent or trust.at_rest(self.settings.tolerance, after.pooled[0])

    @cached_property
    def _rest(self) -> float:
        return max(self.settings.tolerance, ROUNDING)

    def _rebasing(self, step: Step, base: Array, coordinates: Coordinates, rough: bool) -> bool:
        if rough and step.remaining[0] <= self._rest:
            return True
        way = coordinates.reach(step.trial - base[:1])
        return bool(coordinates.reach(step.step) < _REBASE * way)

    def _exactly(self, factor: Array, pairs: Array, gain: Array, trust: Array) -> AutoState:
        base = factor if self.settings.coarse else None
        loss, gradient = self.objective.evaluate(factor, base)
        pooled, gradient = self.mix(loss, gradient)
        pairs, gain, trust = map(self._copies, (pairs, gain, trust))
        return AutoState(factor, loss, pooled, gradient, pairs, gain, trust, base)

    def _copies(self, first: Array) -> Array:
        return copies(first[0], len(self.mix.agents))
