"""The spanning tree along which agents relay exact sums."""

from dataclasses import dataclass

import numpy as np

from dmsense_mpi.arrays import Array


@dataclass(frozen=True, eq=False)
class Tree:
    """Its centre is one agent, its own parent, or else two neighbours, each the other's parent."""

    parents: Array  # (m,)
    depths: Array  # (m,): the links between an agent and the centre
    detour: "Tree | None" = None  # that the total takes from the centre, if links are one-way
    delay: int = 0  # the rounds that a sum waits, if links take turns

    @property
    def back(self) -> "Tree":
        """The tree along which the total returns."""
        return self.detour or self

    @property
    def rounds(self) -> int:
        """Those of a sum: to the centre, across it, and back."""
        across = (self.depths == 0).sum() - 1
        return int(self.depths.max() + across + self.back.depths.max() + self.delay)

    @property
    def degrees(self) -> Array:
        """The messages that each agent sends for a sum: to its parent, and back to its children."""
        children = np.bincount(self.back.parents[self.depths > 0], minlength=len(self.parents))
        return children + (self.parents != np.arange(len(self.parents)))

    def children(self, agent: int) -> Array:
        return np.flatnonzero((self.parents == agent) & (self.depths > 0))


def shallowest_tree(distances: Array) -> Tree:
    """The spanning tree with the fewest rounds, from the hops from each agent to each other.

    It grows by breadth from a most central agent, or from two linked ones if they save a round:
    that is when no agent is at the full radius from both.
    """
    if (distances != distances.T).any():
        centre = np.argmin(distances.max(axis=0) + distances.max(axis=1), keepdims=True)
        return Tree(*_grown(distances, centre), Tree(*_grown(distances.T, centre)))
    reach = distances.max(axis=1)
    central = np.flatnonzero(reach == reach.min())
    far = (distances[central] == reach.min()).astype(np.float32)
    pairs = np.argwhere((far @ far.T == 0) & (distances[np.ix_(central, central)] == 1))
    return Tree(*_grown(distances, central[pairs[0]] if len(pairs) else central[:1]))


def _grown(distances: Array, centre: Array) -> tuple[Array, Array]:
    """Each agent's next hop towards the centre, and its distance from there."""
    depths = distances[:, centre].min(axis=1).astype(np.intp)
    parents = ((distances == 1) & (depths == depths[:, None] - 1)).argmax(axis=1)
    parents[centre] = centre[::-1]
    return parents, depths
