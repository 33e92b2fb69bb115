"""Which part of a synthetic problem falls to each agent: how much, how noisy, and on which rows."""

import math
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from itertools import accumulate, pairwise

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.settings import Shares, Synthetic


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
