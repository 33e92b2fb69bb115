"""`auto` on exact sums: centralized L-BFGS, which every agent runs on the same numbers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from dmsense_mpi.arrays import Array, copies
from dmsense_mpi.methods.geometry import Whitening
from dmsense_mpi.methods.kept_jacobian import KeptJacobians, suits_jacobians
from dmsense_mpi.methods.lbfgs import ROUNDING, Iterates, Memory, Step, Trust
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.methods.tracked import QuasiNewton, TrackedAuto
from dmsense_mpi.settings import GossipName

# A Newton step follows a step that has bent less than this. From the second on, each must be far
# straighter than the one before: where they crawl, as with spare columns, L-BFGS is better.
_STRAIGHT, _STRAIGHTER = 0.15, 0.5


@dataclass(frozen=True, eq=False)
class AutoState(State):
    """All but `loss` is the same on every agent."""

    pooled: Array  # (k,): the pooled loss
    gradient: Array  # (k, d, r): and its gradient
    pairs: Array  # with `gain`, the `Memory`
    gain: Array
    trust: Array  # (k, 2): the `Trust`
    # Under `solver.coarse`:
    bends: Array | None = None  # (k, 2): that of the last step, and its limit for a Newton step
    base: Array | None = None  # (k, d, r): the factor at which the Jacobians were formed


class Auto(QuasiNewton[AutoState]):
    """U' = U − H grad f(U), within a trust radius. One gradient and one sum in each iteration.

    Under `solver.coarse`, the steps near a minimum are Newton's, which take several sums each.
    """

    gossip = "relay"
    unanimous = directed = coarsens = True

    @classmethod
    def variant(cls, gossip: GossipName) -> type[Method[Any]]:
        return cls if gossip == "relay" else TrackedAuto

    def start(self, given: Array | None) -> AutoState:
        factor, gain = self.geometry.start_and_gain(given)
        memory = Memory.empty(factor[:1], gain[:1], self.geometry.memory)
        loss, gradient = self.objective.evaluate(factor)
        pooled, gradient = self.mix(loss, gradient)
        kept = map(self._copies, (memory.pairs, memory.gain, np.array([Trust()])))
        return AutoState(factor, loss, pooled, gradient, *kept)

    def step(self, state: AutoState) -> AutoState:
        # The agents in one process share the algebra, so it is done for the first alone.
        own = state.factor, state.pooled, state.gradient, state.pairs, state.gain, state.trust
        now = Iterates(*(each[:1] for each in own))
        coordinates = self.geometry.coordinates(now.factors, now.pooled, now.gain)
        if not (self.settings.coarse and suits_jacobians(self.objective, self.settings.columns)):
            return self._tried(state, Step(now, coordinates))

        whitening = cast(Whitening, coordinates)
        bend, limit = (np.inf, _STRAIGHT) if state.bends is None else state.bends[0]
        if bend < limit:
            limit = limit if state.base is None else _STRAIGHTER * bend
            return self._newton(state, now, whitening, limit)
        return self._bent(state, Step(now, whitening), whitening, limit)

    def settled(self, before: AutoState, after: AutoState) -> bool:
        trust = Trust(*after.trust[0])
        return trust.spent or trust.at_rest(self.settings.tolerance, after.pooled[0])

    @cached_property
    def _rest(self) -> float:
        return max(self.settings.tolerance, ROUNDING)

    @cached_property
    def _jacobians(self) -> KeptJacobians:
        return KeptJacobians(self.objective, self.mix, self._rest)

    def _newton(self, state: AutoState, now: Iterates, at: Whitening, limit: float) -> AutoState:
        found = self._jacobians.solve(now, at, None if state.base is None else state.base[:1])
        state, remaining = replace(state, base=self._copies(found.base)), found.remaining
        if not found.arrived:
            now = now._replace(pairs=found.memory.pairs, gain=found.memory.gain)
            step = Step(now, at, found.step)
            state = self._bent(state, step, at, limit)
            if not step.accepted[0]:
                return state
            remaining = max(remaining, 2 * self._rest)  # until the new gradient bears the model out
        return replace(state, trust=self._copies(np.array([Trust(state.trust[0, 0], remaining)])))

    def _bent(self, state: AutoState, step: Step, at: Whitening, limit: float) -> AutoState:
        """The step is tried, and the agents agree on its bend."""
        after = self._tried(state, step, at.bend(step.step))
        bends = np.array([[step.notes[0][0] if step.accepted[0] else np.inf, limit]])
        return replace(after, bends=self._copies(bends), base=state.base)

    def _tried(self, state: AutoState, step: Step, *notes: Array) -> AutoState:
        loss, gradient = self.objective.evaluate(self._copies(step.trial))
        after = step.take(self.mix, loss[:, None], gradient[:, None], *notes)
        factor, *others = map(self._copies, after)
        return AutoState(factor, loss if step.accepted[0] else state.loss, *others)

    def _copies(self, first: Array) -> Array:
        return copies(first[0], len(self.mix.agents))
