"""The bootstrap's refits: the descent of `auto` on many resamples at once, from the estimate.

The resamples under way share each sum, and one that comes to rest gives its place to the next.
None depends on the others beside it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, inner
from dmsense_mpi.methods.auto.quasi_newton import DRIFT, Memory, Trust, checksum, descended
from dmsense_mpi.methods.auto.search import Searching
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.sensing.objective import Objective

_CLOSE = 1e-4  # a refit rests when what remains is this share of its way from the estimate


class Batch(NamedTuple):
    """The b refits under way, on the first axis. All but `apart` is alike on all agents."""

    numbers: Array
    steps: Array  # 0 before a refit has its first gradient
    factors: Array
    pooled: Array  # the loss
    gradient: Array
    pairs: Array  # with `gain`, the `Memory`
    gain: Array
    trust: Array  # (b, 2)
    apart: Array  # whether this agent's factor has drifted from the others'

    def only(self, chosen: Array) -> "Batch":
        return self if chosen.all() else Batch(*(each[chosen] for each in self))


@dataclass(frozen=True, eq=False)
class RefitState(State):
    """`factor` stays the estimate. The last fields are those of the `Batch`."""

    start: Array  # (k, d, r)
    first_gain: Array  # (k,)
    tally: Array  # (k, 2): the refits that have begun, and those that ended before they rested
    refits: Sequence[Array]  # (resamples, d, r) on agent 0, which fills it in place; else empty

    numbers: Array
    steps: Array
    factors: Array
    pooled: Array
    gradient: Array
    pairs: Array
    gain: Array
    trust: Array
    apart: Array

    @property
    def batch(self) -> Batch:
        return Batch(*(getattr(self, name)[0] for name in Batch._fields))

    @property
    def finished(self) -> int:
        return int(self.tally[0, 0]) - len(self.numbers[0])

    @property
    def unrested(self) -> int:
        return int(self.tally[0, 1])


@dataclass(frozen=True, eq=False)
class Refits(Method[RefitState]):
    """One step of each refit under way, with one sum for all."""

    fit: Searching[Any]  # whose coordinates they take
    resampled: Callable[[int], Objective]  # the agents' objectives for a resample's number
    count: int
    width: int  # the most that are under way
    gain: Array  # (k,): as the fit left it
    absorbed: float  # the share of the noise that went into the fit
    _objectives: dict[int, Objective] = field(default_factory=dict)

    unanimous = True

    def start(self, given: Array | None) -> RefitState:
        """`given` is the estimate."""
        assert given is not None
        pairs = zip(self.objective.losses, self.objective.measure(given), strict=True)
        own = [(f.weights @ (p - f.observed) ** 2, f.weights @ f.observed**2) for f, p in pairs]
        agents = self.mix.schedule.topology.agents
        sums, gain, mean = (s / agents for s in self.mix.total(np.array(own), self.gain, given))
        noise = (self.absorbed * sums[0, 0] / (sums[0, 1] or 1)) ** 0.5
        start = self.fit.loosened(mean[:1], noise)[0]
        state = RefitState(
            mean, self.objective.value(mean), self._copies(start), gain,
            self._copies(np.zeros(2, int)), [mean[:0]] * len(mean),
            *map(self._copies, _fresh(np.arange(0), start, gain[0])),
        )  # fmt: skip
        return self.with_room(state)

    def with_room(self, state: RefitState) -> RefitState:
        """For all refits, of which a resumed run may ask for more."""
        refits = [
            np.pad(held, [(0, max(self.count - len(held), 0) * (agent == 0)), (0, 0), (0, 0)])
            for agent, held in zip(self.mix.agents, state.refits, strict=True)
        ]
        return replace(state, refits=refits)

    def step(self, state: RefitState) -> RefitState:
        batch, begun = state.batch, int(state.tally[0, 0])
        numbers = np.arange(begun, min(begun + self.width - len(batch.numbers), self.count))
        if len(numbers):
            fresh = _fresh(numbers, state.start[0], state.first_gain[0])
            batch = Batch(*map(np.concatenate, zip(batch, fresh, strict=True)))
        batch, resting = self._descend(batch, state.factor[0])

        ended = resting | (batch.steps > (self.settings.iterations or 0))
        if self.mix.agents[0] == 0:
            state.refits[0][batch.numbers[ended]] = batch.factors[ended]
        for number in batch.numbers[ended].tolist():
            del self._objectives[number]
        rested = resting & ~np.isnan(batch.trust[:, 1] + batch.pooled)
        tally = state.tally + np.array([len(numbers), np.count_nonzero(ended & ~rested)])
        going: dict[str, Any] = {
            k: self._copies(v) for k, v in batch.only(~ended)._asdict().items()
        }
        return replace(state, tally=tally, **going)

    def settled(self, before: RefitState, after: RefitState) -> bool:
        return bool(after.tally[0, 0] >= self.count and not (after.numbers < self.count).any())

    def _descend(self, batch: Batch, estimate: Array) -> tuple[Batch, Array]:
        """The batch after a step of `Auto`, and which of its refits are at rest."""
        memory, radius = Memory(batch.pairs, batch.gain), batch.trust[:, 0]
        whitening = self.fit.coordinates(batch.factors, batch.pooled, batch.gain)
        step, length, reach = memory.proposal(batch.gradient, whitening, radius)
        remaining = memory.remaining(reach, batch.gradient, whitening)
        first = batch.steps == 0
        step[first] = 0
        trial, place = batch.factors + step, checksum(batch.factors)

        # What decides goes through the sum too, so that all decide alike on any processors.
        loss, own = self._evaluate(batch.numbers, trial)
        way, slope = whitening.reach(batch.factors - estimate), inner(step, batch.gradient)
        opinions = np.broadcast_arrays(
            loss, slope, inner(np.broadcast_to(step, own.shape), own),
            length, remaining, way, place, batch.apart,
        )  # fmt: skip
        means, new = self._means(np.stack(opinions, axis=2), own)
        pooled, before, after, length, remaining, way, mean_place, apart = means.T

        accepted = descended(before, after, batch.pooled, pooled)
        curved, shortened = accepted & (after > before), length > radius
        wiser = memory.with_pair(step, new - batch.gradient, whitening)
        wiser.pairs[~curved] = memory.pairs[~curved]
        wiser.pairs[~curved & (accepted | shortened)] = 0
        gain = np.where(accepted & ~shortened, memory.after_concave(False).gain, batch.gain)
        gain = np.where(curved, wiser.gain, gain)
        trusts = [
            Trust(*old) if fresh else Trust(*old).after(*verdict)
            for old, fresh, *verdict in zip(
                *(each.tolist() for each in (batch.trust, first, accepted, length, remaining)),
                strict=True,
            )
        ]

        stay = ~(accepted | first)
        trial[stay], new[stay] = batch.factors[stay], batch.gradient[stay]
        pooled, pairs = np.where(stay, batch.pooled, pooled), wiser.pairs
        if apart.any():
            trial, pairs, gain = self._means(*map(self._copies, (trial, pairs, gain)))
        tolerances = np.fmax(self.settings.tolerance, _CLOSE * way)
        resting = [
            trust.spent or trust.at_rest(*limits)
            for trust, *limits in zip(trusts, tolerances.tolist(), pooled.tolist(), strict=True)
        ]
        drifted = (np.abs(place - mean_place) > DRIFT * mean_place) & (apart == 0)
        after_step = trial, pooled, new, pairs, gain, np.array(trusts), drifted
        return Batch(batch.numbers, batch.steps + 1, *after_step), np.array(resting)

    def _evaluate(self, numbers: Array, factors: Array) -> tuple[Array, Array]:
        """Each agent's losses, shape (k, b), and gradients, on its own resamples."""
        agents = len(self.mix.agents)
        losses = np.empty((agents, len(numbers)))
        gradients = np.empty((agents, *factors.shape), factors.dtype)
        stacks = self._copies(factors)
        for b, number in enumerate(numbers.tolist()):
            if number not in self._objectives:
                self._objectives[number] = self.resampled(number)
            losses[:, b], gradients[:, b] = self._objectives[number].evaluate(stacks[:, b])
        self.objective.evaluations += len(numbers)
        return losses, gradients

    def _means(self, *own: Array) -> list[Array]:
        """Over all agents. Messages come in few lengths, since a transport keeps each's buffers."""
        size = own[0].shape[1]
        spare = min(1 << (size - 1).bit_length(), max(self.width, size)) - size
        padding = [(0, 0), (0, spare)]
        padded = [
            np.pad(each, padding + [(0, 0)] * (each.ndim - 2)) if spare else each for each in own
        ]
        return [
            each[0, :size] / self.mix.schedule.topology.agents for each in self.mix.total(*padded)
        ]

    def _copies(self, array: Array) -> Array:
        return np.broadcast_to(array, (len(self.mix.agents), *array.shape))


def _fresh(numbers: Array, start: Array, gain: float) -> Batch:
    size = len(numbers)
    factors, zeros = np.tile(start, (size, 1, 1)), np.zeros(size)
    pairs = Memory.empty(start[None], zeros).pairs.repeat(size, axis=0)
    trust = np.tile(Trust(), (size, 1))
    return Batch(
        numbers, 0 * numbers, factors, zeros, 0 * factors, pairs, zeros + gain, trust, zeros > 0
    )
