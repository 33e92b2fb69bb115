"""The bootstrap's refits: L-BFGS on many resamples at once, from the estimate.

Each agent resamples its own data alone. The resamples under way share each sum, and one that comes
to rest gives its place to the next. None depends on the others beside it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, copies
from dmsense_mpi.bootstrap.leverage import noise_sizes
from dmsense_mpi.experiment.application import Site
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.gauss_newton import newton_step
from dmsense_mpi.methods.lbfgs import Iterates, Memory, Step, Trust
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.methods.strategies import Descent, Search, Strategy
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.problem import Problem
from dmsense_mpi.sensing.totals import Totals

_CLOSE = 1e-4  # a refit rests when what remains is this share of its way from the estimate
_ROUGH = 1e-6  # of ‖Z‖: the least eigenvalue that the preconditioner of the leverages allows for
_WIDEST = 64  # refits under way
_AGENT_BYTES, _NETWORK_BYTES = 2**26, 2**29  # that they may take; one process may hold all agents
_ROW_BYTES = 48  # of a measurement in a resample's loss


class Refitted(NamedTuple):
    """What a bootstrap has found."""

    factors: Array  # (resamples, d, r); none in a process without agent 0
    unrested: int  # those that `solver.iterations` ended, or a NaN


def bootstrap(
    sites: Sequence[Site],
    totals: Totals,
    count: int,
    linear: bool,
    search: Search,
    problem: Problem,
    estimate: Array,
    last: State,
) -> Strategy[Refitted]:
    """`estimate` holds the factors that fit `problem`, and `last` is the last descent's state.

    Leverages are found for measurements that are `linear` in Z. Counts tell their noise themselves.
    """
    predictions, left = problem.measure(estimate), totals.noise_left(estimate[0])
    weight_scale = search.mix.schedule.topology.agents / totals.weight
    width, pooled = batch_of(totals, estimate[0].nbytes, count)[0], search.pooled(problem)
    scales = search.scales_at(problem, factor := pooled.mean(estimate))
    fits = zip(problem.losses, predictions, strict=True)
    noises = [(f.observed - p) / left**0.5 for f, p in fits]
    if linear and not (totals.counted or problem.design.common_part) and factor.any():
        away = np.array([_ROUGH * np.linalg.norm(factor * (1 if scales is None else scales)) ** 2])
        coordinates = search.geometry_of(problem, scales).coordinates(factor[None], away, away)
        signs = [stream(search.seed, "leverage", agent) for agent in search.mix.agents]
        probes = batch_of(totals, estimate[0].nbytes, _WIDEST)[0]
        sizes = noise_sizes(pooled, factor, coordinates, signs, probes)
        noises = [*map(np.copysign, sizes, noises)]

    def resampled(number: int) -> Problem:
        losses = []
        own = zip(search.mix.agents, sites, problem.losses, predictions, noises, strict=True)
        for agent, site, loss, predicted, noise in own:
            rng = stream(search.seed, f"resample {number}", agent)
            y, weight = site.fitted.resampled(predicted, noise, rng)
            losses.append(replace(loss, observed=y, weights=weight * weight_scale))
        return problem.with_losses(losses)

    kind = NewtonRefits if problem.design.common_part else Refits
    method = partial(
        kind, resampled=resampled, count=count, width=width, last=last, absorbed=1 - left
    )
    fit = yield Descent(problem, estimate, search.settings.tolerance, scales=scales, method=method)
    state = cast(RefitState, fit.state)
    return Refitted(state.refits[0], int(state.tally[0, 1]))


def batch_of(totals: Totals, block: int, resamples: int) -> tuple[int, int]:
    """How many refits of `block` bytes are under way, and the most that one takes on an agent."""
    sizes = _ROW_BYTES * np.array(totals.rows) + limits.WORKING_BLOCKS * block
    width = min(resamples, _WIDEST, _AGENT_BYTES // sizes.max(), _NETWORK_BYTES // sizes.sum())
    return max(int(width), 1), int(sizes.max())


@dataclass(frozen=True, eq=False)
class RefitState(State):
    """`factor` stays the estimate."""

    start: Array  # (k, d, r)
    first_gain: Array  # (k,)
    tally: Array  # (k, 2): the refits that have begun, and those that ended before they rested
    refits: Sequence[Array]  # (resamples, d, r) on agent 0, which fills it in place; else empty

    # The b refits under way, in shapes (k, b, ...): these two, and then their `Iterates`.
    numbers: Array
    steps: Array  # 0 before a refit has its first gradient
    factors: Array
    pooled: Array
    gradient: Array
    pairs: Array
    gain: Array
    trust: Array

    @property
    def finished(self) -> int:
        return int(self.tally[0, 0]) - len(self.numbers[0])


_BATCH = "numbers", "steps", *Iterates._fields


@dataclass(frozen=True, eq=False)
class Refits(Method[RefitState]):
    """One step of each refit under way, with one sum for all."""

    resampled: Callable[[int], Problem]  # by a resample's number
    count: int
    width: int  # the most that are under way
    last: Any  # the fit's state, whose gain is the first guess here
    absorbed: float  # the share of the noise that went into the fit
    _problems: dict[int, Problem] = field(default_factory=dict)

    unanimous = True

    def start(self, given: Array | None) -> RefitState:
        """`given` is the estimate."""
        assert given is not None
        pairs = zip(self.objective.losses, self.objective.measure(given), strict=True)
        own = [(f.weights @ (p - f.observed) ** 2, f.weights @ f.observed**2) for f, p in pairs]
        # Gauss-Newton steps leave no gain, so it is then guessed as for a first descent.
        if (gain := getattr(self.last, "gain", None)) is None:
            gain = self.geometry.start_and_gain(given)[1]
        sums, gain, mean = self.mix(np.array(own), gain, given, accuracy=0.0)
        noise = (self.absorbed * sums[0, 0] / (sums[0, 1] or 1)) ** 0.5
        start = self.geometry.start_near(mean[:1], noise)[0]
        return RefitState(
            mean,
            self.objective.value(mean),
            self._copies(start),
            gain,
            self._copies(np.zeros(2, int)),
            [mean[:0]] * len(mean),
            *map(self._copies, _fresh(np.arange(0), start, gain[0], self.geometry.memory)),
        )

    def step(self, state: RefitState) -> RefitState:
        batch, begun = [getattr(state, name)[0] for name in _BATCH], int(state.tally[0, 0])
        new = np.arange(begun, min(begun + self.width - len(batch[0]), self.count))
        if len(new):
            fresh = _fresh(new, state.start[0], state.first_gain[0], state.pairs.shape[-2])
            batch = [*map(np.concatenate, zip(batch, fresh, strict=True))]
        numbers, steps, *now = batch
        after, resting = self._descend(numbers, Iterates(*now), steps == 0, state.factor[0])

        ended, refits = resting | (steps >= (self.settings.iterations or 0)), [*state.refits]
        if self.mix.agents[0] == 0:
            if (missing := self.count - len(refits[0])) > 0:  # a resumed run may ask for more
                refits[0] = np.pad(refits[0], [(0, missing), (0, 0), (0, 0)])
            refits[0][numbers[ended]] = after.factors[ended]
        for number in numbers[ended].tolist():
            del self._problems[number]
        rested = resting & ~np.isnan(after.trust[:, 1] + after.pooled)
        tally = state.tally + np.array([len(new), np.count_nonzero(ended & ~rested)])
        going = (each[~ended] if ended.any() else each for each in (numbers, steps + 1, *after))
        fields: dict[str, Any] = dict(zip(_BATCH, map(self._copies, going), strict=True))
        return replace(state, tally=tally, refits=refits, **fields)

    def settled(self, before: RefitState, after: RefitState) -> bool:
        return bool(after.tally[0, 0] >= self.count and not (after.numbers < self.count).any())

    def _descend(
        self, numbers: Array, now: Iterates, first: Array, estimate: Array
    ) -> tuple[Iterates, Array]:
        """The refits after a step, and which are at rest. The `first` only gets a gradient."""
        coordinates = self.geometry.coordinates(now.factors, now.pooled, now.gain)
        step = Step(now, coordinates)
        step.trial[first] = now.factors[first]
        way = coordinates.reach(now.factors - estimate)
        room = min(1 << (len(numbers) - 1).bit_length(), self.width)
        after = step.take(self.mix, *self._evaluate(numbers, step.trial), way, room=room)
        after.pooled[first], after.gradient[first] = step.loss[first], step.gradient[first]
        after.trust[first] = Trust()
        tolerances = np.fmax(self.settings.tolerance, _CLOSE * step.notes[0]).tolist()
        own = zip(after.trust.tolist(), tolerances, after.pooled.tolist(), strict=True)
        resting = [Trust(*t).spent or Trust(*t).at_rest(*bounds) for t, *bounds in own]
        return after, np.array(resting)

    def _evaluate(self, numbers: Array, factors: Array) -> tuple[Array, Array]:
        """Each agent's losses, shape (k, b), and gradients, on its own resamples."""
        stacks = self._copies(factors)
        losses, gradients = np.empty(stacks.shape[:2]), np.empty(stacks.shape, factors.dtype)
        for b, number in enumerate(numbers.tolist()):
            losses[:, b], gradients[:, b] = self._problem(number).evaluate(stacks[:, b])
        return losses, gradients

    def _problem(self, number: int) -> Problem:
        if number not in self._problems:
            self._problems[number] = self.resampled(number)
        return self._problems[number]

    def _copies(self, array: Array) -> Array:
        return copies(array, len(self.mix.agents))


class NewtonRefits(Refits):
    """Beside a common part of the measurements, L-BFGS would rest before it had left the estimate.

    So each refit takes Gauss-Newton steps, with sums of its own, and `trust` holds their radius.
    """

    def _descend(
        self, numbers: Array, now: Iterates, first: Array, estimate: Array
    ) -> tuple[Iterates, Array]:
        factors, trust = now.factors.copy(), now.trust.copy()
        for b, number in enumerate(numbers.tolist()):
            pooled, rows = Pooled.of(self._problem(number), self.mix), self.geometry.rows
            factors[b], trust[b, 0] = newton_step(pooled, factors[b], rows, trust[b, 0])
        way = np.linalg.norm(factors - estimate, axis=(1, 2)) / np.linalg.norm(estimate)
        moving = trust[:, 0] > np.fmax(self.settings.tolerance, _CLOSE**0.5 * way)
        resting = self.mix.agree(self._copies(moving))[0][0] == 0
        return now._replace(factors=factors, trust=trust), resting


def _fresh(numbers: Array, start: Array, gain: float, places: int) -> list[Array]:
    """The fields of refits that have yet to begin."""
    size = len(numbers)
    factors, zeros = np.tile(start, (size, 1, 1)), np.zeros(size)
    pairs = Memory.empty(start[None], zeros, places).pairs.repeat(size, axis=0)
    trust = np.tile(Trust(), (size, 1))
    return [numbers, 0 * numbers, factors, zeros, 0 * factors, pairs, zeros + gain, trust]
