"""Random problems with a known truth, the same however many agents share them.

Only `shares.noise` and `shares.rows` make a measurement depend on the agent that takes it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from functools import lru_cache
from itertools import accumulate, chain, pairwise

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, located, refuse_first
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.kind import Draw, Ensemble, Kind, shipped
from dmsense_mpi.sensing.measurements import Measurements, single_threaded
from dmsense_mpi.settings import Shares, Synthetic

BLOCK_NUMBERS = 2**16  # about so many are drawn from one random stream


@dataclass(frozen=True, eq=False)
class Windows:
    """Agent a of m sees `width` rows of Z from row floor(a d / m) on, around the end."""

    width: int
    starts: Array  # (m,)
    seen: Array  # (d,): the share of all measurements whose window holds each row

    def emphasis(self, agent: int) -> Array:
        """Of each row: 0 outside the agent's window, and 1 on average over all measurements."""
        inside = (np.arange(len(self.seen)) - self.starts[agent]) % len(self.seen) < self.width
        return inside / self.seen


@dataclass(frozen=True, eq=False)
class Portions:
    """Of all agents. Any process can work them out, without drawing a measurement."""

    positions: list[range]  # in the sequence of all measurements
    noise: Array  # (m,): standard deviations
    windows: Windows | None  # unless every agent sees all rows


def portions_of(problem: Synthetic, agents: int, overlap: int) -> Portions:
    """What `shares` asks for. Windows must be linked by `overlap` rows in common."""
    shares = problem.shares or Shares()
    with localcontext(Context()):  # decimals round alike on all processors, so ranks agree
        sizes = _apportioned(problem.measurements, _by_agent("size", shares.size, agents))
        factors = _by_agent("noise", shares.noise, agents)
        if shares.noise and not isinstance(shares.noise, list):
            squares = sum(size * factor**2 for size, factor in zip(sizes, factors, strict=True))
            root_mean_square = (squares / Decimal(problem.measurements)).sqrt()
            factors = [factor / root_mean_square for factor in factors]
    positions = [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
    windows = _windows(shares.rows, problem.dimension, sizes, overlap) if shares.rows else None
    return Portions(positions, problem.noise * np.array(factors, float), windows)


def _by_agent(key: str, given: float | list[float] | None, agents: int) -> list[Decimal]:
    """The list, or a geometric series from 1 to the ratio."""
    if not isinstance(given, list):
        step = Decimal(str(given or 1)) ** (Decimal(1) / max(agents - 1, 1))
        return [step**agent for agent in range(agents)]
    if len(given) != agents:
        raise InputError(
            f"shares.{key} needs one number for each agent, {agents} in all, but lists "
            f"{len(given)}. One number in place of the list is the ratio of the last to the first."
        )
    return [Decimal(str(number)) for number in given]


def _apportioned(total: int, weights: list[Decimal]) -> list[int]:
    """Whole numbers with this sum, by largest remainders. Among equals, the first get the more."""
    whole = sum(weights)
    quotas = [total * weight / whole for weight in weights]
    sizes = [int(quota) for quota in quotas]
    by_remainder = sorted(range(len(sizes)), key=lambda agent: sizes[agent] - quotas[agent])
    for agent in by_remainder[: total - sum(sizes)]:
        sizes[agent] += 1
    return sizes


def _windows(share: float, dimension: int, sizes: list[int], overlap: int) -> Windows | None:
    """Of this share of the rows, rounded up so that a share of 1/m covers them all."""
    width = math.ceil(share * dimension * (1 - 1e-12))  # 0.07 * 100 is just above 7
    if width == dimension:
        return None
    starts = np.arange(len(sizes)) * dimension // len(sizes)
    _require_linked(width, starts[np.flatnonzero(sizes)], dimension, overlap, sizes.count(0))
    changes = np.zeros(2 * dimension)  # twice around, so that no window wraps
    np.add.at(changes, starts, sizes)
    np.subtract.at(changes, starts + width, sizes)
    return Windows(width, starts, changes.cumsum().reshape(2, dimension).sum(axis=0) / sum(sizes))


def _require_linked(width: int, starts: Array, dimension: int, overlap: int, idle: int) -> None:
    """Each window must reach the next. All but one must overlap it, which makes a chain."""
    strides = np.sort(np.diff(starts, append=starts[0] + dimension))
    least = min(max(strides[-1], strides[:-1].max(initial=0) + overlap), dimension)
    if width >= least:
        return
    fault = (
        "leaves rows that nobody sees"
        if width < strides[-1]
        else f"is too few for this operator, whose successive windows need {overlap} in common"
    )
    cause = f" ({idle} of the agents have no measurements)" * bool(idle)
    raise InputError(
        f"shares.rows gives each agent {width} of the {dimension} rows, which {fault}{cause}. "
        f"Raise it to {least / dimension:.{len(str(dimension)) + 1}g} or more."
    )


def true_factor(kind: Kind, problem: Synthetic, seed: int) -> Array:
    """The (d, r*) factor X, with singular values in the ratios 1 down to 1 / condition_number."""
    with located("data.synthetic"), single_threaded():
        _require_possible(kind, problem)
        limits.require_memory(48.0 * problem.dimension * problem.rank, "the truth")
        spectrum = np.geomspace(1, 1 / problem.condition_number, problem.rank)
        return kind.truth(problem, stream(seed, "truth"), spectrum)


def generate(
    kind: Kind, problem: Synthetic, seed: int, agents: Sequence[int], agent_count: int
) -> list[Measurements]:
    """The shares of these agents, when `agent_count` agents split the problem."""
    return _drawn(kind, problem, seed, [[agent] for agent in agents], agent_count)


def pooled(kind: Kind, problem: Synthetic, seed: int, agent_count: int) -> Measurements:
    """The shares of all `agent_count` agents as one, in their order."""
    return _drawn(kind, problem, seed, [range(agent_count)], agent_count)[0]


def _drawn(
    kind: Kind, problem: Synthetic, seed: int, runs: Sequence[Sequence[int]], agent_count: int
) -> list[Measurements]:
    """The measurements of each run of consecutive agents."""
    truth = true_factor(kind, problem, seed)
    with located("data.synthetic"), single_threaded():
        assert kind.ensemble  # or there would be no truth
        ensemble = kind.ensemble(problem, stream(seed, "order"))
        portions = portions_of(problem, agent_count, ensemble.overlap)
        count = sum(len(portions.positions[agent]) for run in runs for agent in run)
        outcomes = min(ensemble.group, 8 * (problem.shots or 1))  # only those seen are kept
        limits.require_memory(8.0 * count * (ensemble.width + 2 * outcomes), "the measurements")
        blocks = _Blocks(ensemble, problem, portions, truth, seed)
        return [blocks.cut(run) for run in runs]


@dataclass(eq=False)
class _Blocks:
    """An endless sequence of measurements, drawn in blocks that each have their own stream."""

    ensemble: Ensemble
    problem: Synthetic
    portions: Portions
    truth: Array
    seed: int

    def __post_init__(self) -> None:
        self.size = max(1, min(BLOCK_NUMBERS // (self.ensemble.width + self.ensemble.group), 4096))
        self._block = lru_cache(maxsize=1)(self._draw)  # the next agent starts where this one ends
        self._draw_for = lru_cache(maxsize=1)(self._own_draw)

    def cut(self, agents: Sequence[int]) -> Measurements:
        """The measurements of these consecutive agents."""
        positions, counted = self.portions.positions, self.ensemble.counted
        count, filled = sum(len(positions[agent]) for agent in agents), 0
        first, *_ = self._block(self._draw_for(agents[0]), positions[agents[0]].start // self.size)
        rows = np.empty((count, *first.shape[1:]), first.dtype)
        cells, values = [np.zeros(0, int)], [np.zeros(0)]
        for drawn, measured in chain.from_iterable(map(self._pieces, agents)):
            rows[filled : filled + len(drawn)] = drawn
            if counted:
                cells.append(np.flatnonzero(measured) + filled * self.ensemble.group)
            values.append(measured[measured > 0] if counted else measured.ravel())
            filled += len(drawn)
        if counted:
            return counted(rows, np.concatenate(cells), np.concatenate(values))
        return Measurements(
            self.ensemble.operator(rows), np.concatenate(values), np.ones(len(rows))
        )

    def _pieces(self, agent: int) -> Iterator[tuple[Array, Array]]:
        """An agent's rows and their values or counts, block by block."""
        share, noise = self.portions.positions[agent], self.portions.noise[agent]
        for index in range(share.start // self.size, -(-share.stop // self.size)):
            offset = index * self.size
            own = slice(max(share.start - offset, 0), share.stop - offset)
            rows, values, errors = self._block(self._draw_for(agent), index)
            yield rows[own], values[own] if errors is None else values[own] + noise * errors[own]

    def _draw(self, draw: Draw, index: int) -> tuple[Array, Array, Array | None]:
        """One block's rows, and of shape (size, group) their counts, or values and unit noise."""
        rng = stream(self.seed, "measurements", index)
        rows = draw(rng, np.arange(index * self.size, (index + 1) * self.size))
        values = self.ensemble.operator(rows).measure(self.truth).reshape(self.size, -1)
        if shots := self.problem.shots:
            return rows, rng.multinomial(shots, values / values.sum(axis=1, keepdims=True)), None
        return rows, values, rng.standard_normal(values.shape)

    def _own_draw(self, agent: int) -> Draw:
        if not (windows := self.portions.windows):
            return self.ensemble.draw
        assert self.ensemble.within  # since its kind takes `rows`
        return self.ensemble.within(windows.emphasis(agent), stream(self.seed, "window", agent))


def _require_possible(kind: Kind, problem: Synthetic) -> None:
    size, operator = problem.dimension, f"the operator {kind.name}"
    counted = " or ".join(each.name for each in shipped().values() if "shots" in each.takes)
    shares = problem.shares or Shares()
    refuse_first(
        (not kind.ensemble, f"{operator} has no synthetic problem. Give it data.files."),
        (
            problem.rank > size,
            f"rank is {problem.rank}, but dimension {size} allows at most {size}.",
        ),
        (problem.complex and "complex" not in kind.takes, f"{operator} is real. Remove `complex`."),
        (problem.shots and "shots" not in kind.takes, f"`shots` needs the operator {counted}."),
        (
            problem.shots and problem.noise,
            "counts carry the noise of their shots. Remove `noise` or `shots`.",
        ),
        (
            problem.shots and shares.noise is not None,
            "counts carry the noise of their shots. Remove shares.noise or `shots`.",
        ),
        (
            shares.noise is not None and not problem.noise,
            "shares.noise holds factors on `noise`, which is 0. Set that, or remove shares.noise.",
        ),
        (
            (shares.rows or 1) < 1 and "rows" not in kind.takes,
            f"{operator} cannot keep to some of the rows. Remove shares.rows.",
        ),
    )
