"""What carries the rounds of gossip and counts their bytes, and its form within one process.

Arrays travel as one row of float64 for each agent.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.schedule import Polynomial, Schedule
from dmsense_mpi.network.topology import product

_CACHED_BYTES, _CACHED_STEPS = 2**27, 8  # the matrices of mixing steps: whichever is more


def encode(arrays: Sequence[Array], agents: int) -> Array:
    """The rows, shape (agents, length). A lone array is not copied."""
    if len(arrays) == 1:
        return _as_rows(arrays[0])
    return np.concatenate([np.empty((agents, 0)), *map(_as_rows, arrays)], axis=1)


def length_of(array: Array) -> int:
    """The numbers that an array takes in a row."""
    return array.size // len(array) * (2 if array.dtype.kind == "c" else 1)


def decode(rows: Array, like: Sequence[Array]) -> list[Array]:
    """The arrays in contiguous rows, in the shapes of those that were encoded."""
    if len(like) == 1:
        return [_like(like[0], rows)]
    parts, start = [], 0
    for array in like:
        stop = start + length_of(array)
        parts.append(_like(array, np.ascontiguousarray(rows[:, start:stop])))
        start = stop
    return parts


def _as_rows(array: Array) -> Array:
    rows = array.reshape(len(array), -1)
    if array.dtype.kind == "c":
        return np.ascontiguousarray(rows, np.complex128).view(np.float64)
    return rows


def _like(array: Array, rows: Array) -> Array:
    return (rows.view(np.complex128) if array.dtype.kind == "c" else rows).reshape(array.shape)


class Transport(ABC):
    """The links of the agents in this process."""

    def __init__(self, schedule: Schedule, agents: Sequence[int], seed: int) -> None:
        self.schedule, self.agents, self.seed = schedule, agents, seed
        self.bytes_sent: Any = 0  # a number, or one for each agent; never changed in place
        self.waiting_seconds = 0.0  # for neighbours

    @abstractmethod
    def gossip(
        self, header: Array, rows: Array, polynomial: Polynomial, first: int, pulled: int
    ) -> Array:
        """p(W) applied to `rows`, shape (k, length), as new float64 rows. Merges `header`.

        `first` is the number of its first round in the run. The first `pulled` numbers of a row
        are pulled, and the others pushed.
        """

    @abstractmethod
    def exchange(self, header: Array, messages: Array, number: int, silent: Array | None) -> Array:
        """That round of the run, with a row of bytes for each link. Merges `header`.

        It takes the rows in the order of `Round.leaving`, and gives those of `Round.arriving`.
        Agents that are `silent`, shape (k,), send only the header, and their rows mean nothing.
        """

    @abstractmethod
    def relay(self, header: Array, rows: Array) -> Array:
        """The sum of all agents' `rows`, as new float64 rows, along the tree. Merges `header`.

        An agent adds its children's sums to its own row in the order of their numbers.
        """


class LocalTransport(Transport):
    """Applies all the rounds of a mixing step as one precomputed matrix, unless links fail.

    The header needs no merging, since all agents share it.
    """

    def __init__(self, schedule: Schedule, seed: int = 0) -> None:
        topology = schedule.topology
        super().__init__(schedule, range(topology.agents), seed)
        self._degrees = np.array([each.degrees for each in topology.rounds])
        kept = max(_CACHED_STEPS, _CACHED_BYTES // (8 * topology.agents**2))
        self._matrices = lru_cache(kept)(self._evaluate)
        self._messages = lru_cache(kept)(self._count)

    def gossip(
        self, header: Array, rows: Array, polynomial: Polynomial, first: int, pulled: int
    ) -> Array:
        messages = self._messages(polynomial.rounds, first % len(self._degrees))
        self.bytes_sent = self.bytes_sent + 8 * (len(header) + rows.shape[1]) * messages
        if not pulled:
            return self._mixed(rows, polynomial, first, pushing=True)
        sides = enumerate(np.hsplit(rows, [pulled]))
        return np.hstack([self._mixed(part, polynomial, first, bool(side)) for side, part in sides])

    def exchange(self, header: Array, messages: Array, number: int, silent: Array | None) -> Array:
        place = number % len(self._degrees)
        size = header.nbytes + messages.shape[1] * (1 if silent is None else ~silent)
        self.bytes_sent = self.bytes_sent + size * self._degrees[place]
        return messages[self._deliveries[place]]

    def relay(self, header: Array, rows: Array) -> Array:
        tree, sums = self.schedule.topology.tree, rows.astype(np.float64, order="C")
        self.bytes_sent = self.bytes_sent + 8 * (len(header) + rows.shape[1]) * tree.degrees
        for agent, parent in self._inwards:
            sums[parent] += sums[agent]
        sums[:] = sums[tree.depths == 0].sum(axis=0)
        return sums

    def _mixed(self, rows: Array, polynomial: Polynomial, first: int, pushing: bool) -> Array:
        if not self.schedule.link_failure:
            for matrix in self._matrices(polynomial, first % len(self._degrees), pushing):
                rows = matrix @ rows
            return rows
        rows = rows.astype(np.float64, order="C")
        for number in range(first, first + polynomial.rounds):
            rows = self.schedule.round(self.seed, number).matrix(pushing) @ rows
        return rows

    def _count(self, rounds: int, first: int) -> Array:
        """Each agent's messages in so many rounds, from this place in the sequence."""
        passes, rest = divmod(rounds, len(self._degrees))
        last = self._degrees.take(np.arange(first, first + rest), axis=0, mode="wrap")
        return passes * self._degrees.sum(axis=0) + last.sum(axis=0)

    @cached_property
    def _deliveries(self) -> list[Array]:
        """For each round, the messages that leave in the order in which they arrive."""
        rounds = self.schedule.topology.rounds
        return [np.argsort(each.leaving(self.agents).peer, kind="stable") for each in rounds]

    @cached_property
    def _inwards(self) -> list[tuple[int, int]]:
        """The agents outside the tree's centre with their parents, the deepest first."""
        tree = self.schedule.topology.tree
        order = np.argsort(-tree.depths, kind="stable")[: np.count_nonzero(tree.depths)]
        return list(zip(order.tolist(), tree.parents[order].tolist(), strict=True))

    @cached_property
    def _modes(self) -> tuple[Array, Array]:
        """W's eigenpairs but for the mean, which every polynomial is to keep exactly."""
        eigenvalues, vectors = np.linalg.eigh(self.schedule.topology.matrix())
        return eigenvalues[:-1], vectors[:, :-1] - vectors[:, :-1].mean(axis=0)

    def _evaluate(self, polynomial: Polynomial, first: int, pushing: bool) -> list[Array]:
        """The matrices of a step that begins at this place in the sequence."""
        topology, agents = self.schedule.topology, len(self.agents)
        if topology.symmetric:
            return self._by_modes(polynomial)
        rounds = [*topology.rounds[first:], *topology.rounds[:first]]
        passes, rest = divmod(polynomial.rounds, len(rounds))
        matrix = product(rounds[:rest], agents, pushing)
        if passes:
            matrix = matrix @ np.linalg.matrix_power(product(rounds, agents, pushing), passes)
        # Rounding must not add up to a drift of what the matrix keeps.
        return [matrix / matrix.sum(axis=int(not pushing), keepdims=True)]

    def _by_modes(self, polynomial: Polynomial) -> list[Array]:
        """p(W), as two thin matrices where it leaves only a few modes above rounding."""
        eigenvalues, vectors = self._modes
        gains, agents = polynomial(eigenvalues), len(vectors)
        alive = np.abs(gains) > np.finfo(float).eps
        left = np.column_stack([np.ones(agents), vectors[:, alive] * gains[alive]])
        right = np.vstack([np.full(agents, 1 / agents), vectors[:, alive].T])
        return [right, left] if 2 * len(right) < agents else [left @ right]
