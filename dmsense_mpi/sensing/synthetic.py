"""Random problems with a known truth, the same however many agents share them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import located, refuse_first
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.kind import Ensemble, Kind
from dmsense_mpi.sensing.kinds import shipped
from dmsense_mpi.sensing.measurements import Measurements, single_threaded
from dmsense_mpi.settings import Synthetic

BLOCK_NUMBERS = 2**16  # about so many are drawn from one random stream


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
    truth = true_factor(kind, problem, seed)
    shares = [_share_of(agent, agent_count, problem.measurements) for agent in agents]
    with located("data.synthetic"):
        assert kind.ensemble  # or there would be no truth
        ensemble = kind.ensemble(problem, stream(seed, "order"))
        outcomes = min(ensemble.group, 8 * (problem.shots or 1))  # only those seen are kept
        numbers = sum(map(len, shares)) * (ensemble.width + 2 * outcomes)
        limits.require_memory(8.0 * numbers, "the measurements")
    blocks = _Blocks(ensemble, problem, truth, seed)
    with single_threaded():
        return [blocks.cut(share) for share in shares]


def _share_of(agent: int, agents: int, total: int) -> range:
    """One agent's consecutive part of `total` things. The first agents get any that are left."""
    size, larger = divmod(total, agents)
    start = agent * size + min(agent, larger)
    return range(start, start + size + (agent < larger))


class _Blocks:
    """An endless sequence of measurements, drawn in blocks that each have their own stream."""

    def __init__(self, ensemble: Ensemble, problem: Synthetic, truth: Array, seed: int) -> None:
        self.ensemble = ensemble
        self.problem = problem
        self.truth = truth
        self.seed = seed
        self.size = max(1, min(BLOCK_NUMBERS // (ensemble.width + ensemble.group), 4096))
        self._block = lru_cache(maxsize=1)(self._draw)  # the next agent starts where this one ends

    def cut(self, share: range) -> Measurements:
        """The measurements at these positions of the sequence."""
        first, _ = self._block(share.start // self.size)
        rows = np.empty((len(share), *first.shape[1:]), first.dtype)
        cells, values, counted = [np.zeros(0, int)], [np.zeros(0)], self.ensemble.counted
        for index in range(share.start // self.size, -(-share.stop // self.size)):
            offset = index * self.size
            start, stop = max(share.start, offset), min(share.stop, offset + self.size)
            drawn, measured = (part[start - offset : stop - offset] for part in self._block(index))
            rows[start - share.start : stop - share.start] = drawn
            if counted:
                cells.append(np.flatnonzero(measured) + (start - share.start) * self.ensemble.group)
            values.append(measured[measured > 0] if counted else measured.ravel())
        if counted:
            return counted(rows, np.concatenate(cells), np.concatenate(values))
        return Measurements(
            self.ensemble.operator(rows), np.concatenate(values), np.ones(len(rows))
        )

    def _draw(self, index: int) -> tuple[Array, Array]:
        """One block's rows, and their values or counts, of shape (size, group)."""
        rng = stream(self.seed, "measurements", index)
        rows = self.ensemble.draw(rng, np.arange(index * self.size, (index + 1) * self.size))
        values = self.ensemble.operator(rows).measure(self.truth).reshape(self.size, -1)
        if shots := self.problem.shots:
            return rows, rng.multinomial(shots, values / values.sum(axis=1, keepdims=True))
        return rows, values + self.problem.noise * rng.standard_normal(values.shape)


def _require_possible(kind: Kind, problem: Synthetic) -> None:
    size, operator = problem.dimension, f"the operator {kind.name}"
    counted = " or ".join(each.name for each in shipped().values() if "shots" in each.takes)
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
    )
