"""What carries the rounds of gossip and counts their bytes, and its form within one process."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.polynomials import Polynomial
from dmsense_mpi.gossip.schedule import Schedule
from dmsense_mpi.network.topology import gossip_matrix


class Transport(ABC):
    """The links of the agents in this process."""

    def __init__(self, schedule: Schedule, agents: Sequence[int], seed: int) -> None:
        self.schedule, self.agents, self.seed = schedule, agents, seed
        self.bytes_sent: Any = 0  # by each agent: a number, or one for each
        self.waiting_seconds = 0.0  # for neighbours

    @abstractmethod
    def gossip(self, header: Array, rows: Array, polynomial: Polynomial, first: int) -> Array:
        """p(W) applied to `rows`, shape (k, length), as new float64 rows. Merges `header`.

        `first` is the number of its first round in the run.
        """

    @abstractmethod
    def relay(self, header: Array, rows: Array) -> Array:
        """The sum of all agents' `rows`, as new float64 rows, along the tree. Merges `header`.

        An agent adds its children's sums to its own row in the order of their numbers.
        """


class LocalTransport(Transport):
    """Applies all the rounds of a mixing step as one precomputed matrix.

    The header needs no merging, since all agents share it.
    """

    def __init__(self, schedule: Schedule, seed: int = 0) -> None:
        super().__init__(schedule, range(schedule.topology.agents), seed)
        self._degrees = schedule.topology.degrees
        self._matrices = lru_cache(maxsize=8)(self._evaluate)

    def gossip(self, header: Array, rows: Array, polynomial: Polynomial, first: int) -> Array:
        per_link = 8 * (len(header) + rows.shape[1]) * polynomial.rounds
        self.bytes_sent = self.bytes_sent + per_link * self._degrees
        if not self.schedule.link_failure:
            for matrix in self._matrices(polynomial):
                rows = matrix @ rows
            return rows
        topology, rows = self.schedule.topology, rows.astype(np.float64, order="C")
        for round_ in range(first, first + polynomial.rounds):
            weights = self.schedule.link_weights(self.seed, round_)
            rows = gossip_matrix(topology.agents, topology.links, weights) @ rows
        return rows

    def relay(self, header: Array, rows: Array) -> Array:
        tree, sums = self.schedule.topology.tree, rows.astype(np.float64, order="C")
        self.bytes_sent = self.bytes_sent + 8 * (len(header) + rows.shape[1]) * tree.degrees
        for agent, parent in self._inwards:
            sums[parent] += sums[agent]
        sums[:] = sums[tree.depths == 0].sum(axis=0)
        return sums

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

    def _evaluate(self, polynomial: Polynomial) -> list[Array]:
        """p(W), as two thin matrices where it leaves only a few modes above rounding."""
        eigenvalues, vectors = self._modes
        gains, agents = polynomial(eigenvalues), len(vectors)
        alive = np.abs(gains) > np.finfo(float).eps
        left = np.column_stack([np.ones(agents), vectors[:, alive] * gains[alive]])
        right = np.vstack([np.full(agents, 1 / agents), vectors[:, alive].T])
        return [right, left] if 2 * len(right) < agents else [left @ right]
