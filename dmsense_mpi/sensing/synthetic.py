"""Random problems with a known truth, the same however many agents share them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, gaussian
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.experiment.schema import Data, Synthetic
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.ensembles import ENSEMBLES, Ensemble
from dmsense_mpi.sensing.measurements import Measurements, single_threaded

BLOCK_NUMBERS = 2**16  # about so many are drawn from one random stream


def true_factor(data: Data, seed: int) -> Array:
    """The (d, r*) factor X, with singular values from 1 down to 1 / condition_number.

    A quantum state is scaled to trace 1 instead, and points are centred.
    """
    problem = _checked_problem(data)
    shape = problem.dimension, problem.rank
    limits.require_memory(48.0 * problem.dimension * problem.rank, "data.synthetic: the truth")
    complex_valued = problem.complex or data.operator == "pauli"
    draw = gaussian(stream(seed, "truth"), shape, complex if complex_valued else float)
    if data.operator == "distances":
        draw -= draw.mean(axis=0)
    spectrum = np.geomspace(1, 1 / problem.condition_number, problem.rank)
    if data.operator == "pauli":
        spectrum /= np.linalg.norm(spectrum)
    with single_threaded():
        return np.linalg.qr(draw).Q * spectrum


def generate(data: Data, seed: int, agents: Sequence[int], agent_count: int) -> list[Measurements]:
    """The shares of these agents, when `agent_count` agents split the problem."""
    problem = _checked_problem(data)
    shares = [_share_of(agent, agent_count, problem.measurements) for agent in agents]
    with located("data.synthetic"):
        ensemble = ENSEMBLES[data.operator](problem, stream(seed, "order"))
        numbers = sum(map(len, shares)) * (ensemble.width + 2 * ensemble.group)
        limits.require_memory(8.0 * numbers, "the measurements")
    blocks = _Blocks(ensemble, problem, true_factor(data, seed), seed)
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
        rows, values = (
            np.empty((len(share), *part.shape[1:]), part.dtype)
            for part in self._block(share.start // self.size)
        )
        for index in range(share.start // self.size, -(-share.stop // self.size)):
            first = index * self.size
            start, stop = max(share.start, first), min(share.stop, first + self.size)
            for whole, part in zip((rows, values), self._block(index), strict=True):
                whole[start - share.start : stop - share.start] = part[start - first : stop - first]
        weight = np.full(values.size, float(self.problem.shots or 1))
        operator = self.ensemble.operator(rows)
        return Measurements(operator, values.ravel(), weight, self.ensemble.group)

    def _draw(self, index: int) -> tuple[Array, Array]:
        """One block's rows, and their values of shape (size, group)."""
        rng = stream(self.seed, "measurements", index)
        rows = self.ensemble.draw(rng, np.arange(index * self.size, (index + 1) * self.size))
        values = self.ensemble.operator(rows).measure(self.truth).reshape(self.size, -1)
        if shots := self.problem.shots:
            return rows, rng.multinomial(shots, values / values.sum(axis=1, keepdims=True)) / shots
        return rows, values + self.problem.noise * rng.standard_normal(values.shape)


def _checked_problem(data: Data) -> Synthetic:
    """`data.synthetic`, once its keys are known to fit each other and the operator."""
    problem, operator = data.synthetic, data.operator
    if problem is None:
        raise InputError("data: give either `synthetic` or `files`.")
    largest_rank = problem.dimension - (operator == "distances")
    faults = {
        f"rank is {problem.rank}, but dimension {problem.dimension} allows at most "
        f"{largest_rank}.": problem.rank > largest_rank,
        f"the operator {operator} is real. Remove `complex`.": problem.complex
        and operator in ("entries", "distances"),
        "`shots` needs the operator pauli.": problem.shots and operator != "pauli",
        "counts carry the noise of their shots. Remove `noise` or `shots`.": problem.shots
        and problem.noise,
    }
    for message, found in faults.items():
        if found:
            raise InputError(f"data.synthetic: {message}")
    return problem
