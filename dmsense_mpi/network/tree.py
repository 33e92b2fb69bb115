"""The spanning tree along which agents relay exact sums."""

from dataclasses import dataclass

import numpy as np

from dmsense_mpi.arrays import Array


@dataclass(frozen=True, eq=False)
class Tree:
    """Its centre is one agent, its own parent, or else two neighbours, each the other's parent."""

    parents: Array  # (m,)
    depths: Array  # (m,): the links between an agent and the centre

    @property
    def rounds(self) -> int:
        """Its longest path, and so the rounds of a sum: to the centre, across it, and back."""
        return int(2 * self.depths.max() + (self.depths == 0).sum() - 1)

    @property
    def degrees(self) -> Array:
        """Each agent's links in the tree. A sum sends one message over each."""
        children = np.bincount(self.parents[self.depths > 0], minlength=len(self.parents))
        return children + (self.parents != np.arange(len(self.parents)))

    def children(self, agent: int) -> Array:
        return np.flatnonzero((self.parents == agent) & (self.depths > 0))


def shallowest_tree(distances: Array) -> Tree:
    """The spanning tree with the shortest longest path, from the hops between all agents.

    It grows by breadth from a most central agent, or from two linked ones if they save a round:
    that is when no agent is at the full radius from both.
    """
    reach = distances.max(axis=1)
    central = np.flatnonzero(reach == reach.min())
    far = (distances[central] == reach.min()).astype(np.float32)
    pairs = np.argwhere((far @ far.T == 0) & (distances[np.ix_(central, central)] == 1))
    centre = central[pairs[0]] if len(pairs) else central[:1]
    depths = distances[centre].min(axis=0).astype(np.intp)
    parents = ((distances == 1) & (depths == depths[:, None] - 1)).argmax(axis=1)
    parents[centre] = centre[::-1]
    return Tree(parents, depths)
