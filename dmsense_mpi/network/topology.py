"""A network as the agents know it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.network.rounds import Round
from dmsense_mpi.network.tree import Tree


@dataclass(frozen=True, eq=False, kw_only=True)
class Topology(Round):
    """A connected graph with gossip weights that have been checked.

    It is its own round, unless a `sequence` of rounds takes turns on its links. The fields from
    `rho` on then describe the sequence, from its first round.
    """

    names: Sequence[str]
    numbers: Sequence[int] = ()  # that the agents had at first, once some have been lost
    doubts: Sequence[str] = ()  # of how its file was read
    sequence: Sequence[Round] = ()
    rho: float  # what one round leaves of the agents' disagreement: ‖W − 1 1^T / m‖ for a fixed W
    eigenvalues: Array  # those of a fixed symmetric W but for its 1, ascending; otherwise none
    diameter: int  # the rounds after which every agent has heard of every other
    tree: Tree
    gain: float = 1.0  # the multiple of the mean that is left after pushing, and then pulling

    @property
    def rounds(self) -> Sequence[Round]:
        """Those that take turns."""
        return self.sequence or (self,)

    @property
    def symmetric(self) -> bool:
        """Whether every round applies one symmetric W."""
        return not (self.directed or self.sequence)

    def neighbours(self, agent: int) -> Array:
        """The agents that one sends to or hears from, in ascending order."""
        peers = [*self.leaving([agent]).peer, *self.arriving([agent]).peer]
        return np.flatnonzero(np.bincount(peers))  # np.unique would have each rank import numpy.ma

    def number(self, agent: int) -> int:
        """That of an agent's files. It keeps it when others are lost."""
        return self.numbers[agent] if self.numbers else agent

    def label(self, agent: int) -> str:
        """How messages refer to an agent."""
        name, number = self.names[agent], self.number(agent)
        return f"agent {number}" if name == str(number) else f"agent {number} ({name})"
