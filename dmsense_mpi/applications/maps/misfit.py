"""The signs of a wrong place or a fold: outliers that gather, short ranges, and non-edges."""

from functools import cached_property

import numpy as np
import scipy

from dmsense_mpi.applications.maps.graph import RangeGraph
from dmsense_mpi.applications.maps.residuals import FAR, Residuals
from dmsense_mpi.arrays import Array

_NEAR = 1.2  # mean ranges. A radio's reach is 1.5 of them in a plane, and 1.33 in space.
_NEAREST = 8  # the most that are looked at
_RARE, _COMMON = 0.02, 0.4  # as shares, such as of non-edges among near pairs
_MANY_TAGS = 0.1  # of the nodes
_SURPRISING = 6.0  # nats

_CHANCE = 1e-3  # that outliers or non-edges which fall at random gather as much anywhere
_GATHERED = 0.1  # and the least share of a region's ranges, beyond twice the whole map's


def non_edges_at(
    graph: RangeGraph, points: Array, among: Array, nodes: Array, places: Array
) -> tuple[Array, Array]:
    """How many nodes `among` these are near a place, and to how many of those it has no range.

    Where near nodes almost always measure each other, such non-edges betray a fold. Two anchors
    have no reason to. `places` has the shape (n, c, s), with c for each of the `nodes`. Both counts
    are (n, c).
    """
    others, reach = np.flatnonzero(among), _NEAR * graph.typical
    known = np.nan_to_num(points.take(others, axis=0))
    tree = scipy.spatial.KDTree(known, balanced_tree=False, compact_nodes=False)
    found = tree.query(np.nan_to_num(places), _NEAREST + 1, distance_upper_bound=reach)[1]
    found = graph.agreed(np.append(others, -1)[found].reshape(len(nodes), -1))
    near = (found >= 0) & (found != nodes[:, None])
    near &= ~(graph.is_anchor[nodes, None] & graph.is_anchor[found])
    own = np.zeros((graph.stacked, *found.shape), bool)
    own[0] = graph.joins(nodes, found)
    shape = (*places.shape[:2], _NEAREST + 1)
    return tuple(each.reshape(shape).sum(axis=-1) for each in (near, near & ~graph.anywhere(own)))


def _binomial_tail(hits: Array, trials: Array, chance: Array | float) -> Array:
    """The probability of at least so many hits. Neither count need be whole."""
    return scipy.special.betainc(hits, trials - hits + 1, chance)


class Misfit(Residuals):
    """Each array has an entry for each node, and is the same on all agents."""

    @cached_property
    def outvoted(self) -> Array:
        """The nodes with enough outliers to speak for another place.

        That can share about s of the ranges that a node meets here. A range that is too short was
        not blocked, and counts twice.
        """
        graph, (long, short) = self.graph, self.outliers.T
        against, sound = long + 2 * short, graph.degree - long - short
        return (against > 0) & (against + (graph.space + 1) * graph.repeats >= sound) & ~graph.fixed

    @cached_property
    def gathered(self) -> Array:
        """For each node, 0 or the share of outliers around it, if that is beyond chance.

        Blocked paths are all too long, so ranges that are too short are counted on their own too.
        """
        graph, (long, short) = self.graph, self.outliers.T
        own = np.column_stack([long + short, short, graph.degree])
        around = graph.at_nodes(own.take(graph.head, axis=0)) / 2  # a range inside counts twice
        counts, ranges = around[:, :2], around[:, 2:].clip(1)
        usual = own[:, :2].sum(axis=0) / (2 * max(graph.ranges, 1))
        nodes, kind = np.nonzero(counts / ranges > 2 * usual + _GATHERED)
        found, beyond = counts[nodes, kind], np.zeros(graph.nodes, bool)
        chance = _binomial_tail(found, ranges[nodes, 0], usual[kind])
        beyond[nodes[chance < _CHANCE / graph.nodes]] = True
        return self._in_groups(beyond) * counts[:, 0] / ranges[:, 0]

    @cached_property
    def too_short(self) -> Array:
        """For each node, how many of its ranges are far too short, where such ranges are rare.

        A blocked path is too long, so each of them is a sign of a fold.
        """
        graph, short = self.graph, self.residuals < -FAR * self.most_noise
        if 0 < graph.overall(short)[0] < _RARE * graph.ranges:
            return graph.at_nodes(short[short], np.flatnonzero(short))
        return np.zeros(graph.nodes)

    @cached_property
    def creased(self) -> Array:
        """The nodes around which short ranges gather beyond chance. At a hinge, a few do."""
        graph, counts = self.graph, self.too_short
        nodes, found = np.flatnonzero(counts), np.zeros(graph.nodes, bool)
        beside, ranges = graph.around(nodes, np.column_stack([counts, graph.degree])).T / 2
        inside = np.minimum(beside + counts[nodes] / 2, counts.sum() / 2)
        usual = (counts.sum() / 2 - inside) / max(graph.ranges, 1)  # in the rest of the map
        # The range that has led here is no evidence for others.
        chance = scipy.special.gammainc(np.maximum(inside - 1, 1), ranges * usual)
        found[nodes] = (inside > 1) & (chance < _RARE)
        return graph.agreed(found)

    def non_edges_of(self, nodes: Array) -> tuple[Array, Array]:
        """For each of these nodes, how many are near it, and to how many it has no range."""
        ranged, places = self.graph.degree > 0, self.points[nodes, None]
        near, missing = non_edges_at(self.graph, self.points, ranged, nodes, places)
        return near[:, 0] * ranged[nodes], missing[:, 0] * ranged[nodes]

    @cached_property
    def _near_nodes(self) -> tuple[Array, Array]:
        return self.non_edges_of(np.arange(self.graph.nodes))

    @property
    def non_edges(self) -> Array:
        return self._near_nodes[1]

    @cached_property
    def non_edge_share(self) -> float:
        """Of near pairs. Tags never measure each other, so beside many of them it says nothing."""
        graph = self.graph
        if np.count_nonzero(graph.is_tag) > _MANY_TAGS * np.count_nonzero(~graph.is_anchor):
            return 1.0
        near, non_edges = self._near_nodes
        return float((non_edges.sum() + 1) / (near.sum() + 2))

    @property
    def non_edge_surprise(self) -> float:
        """The surprise at one non-edge, in nats: 0 where near nodes often have no range."""
        share = max(self.non_edge_share, _RARE)
        return -float(np.log(share)) if share < _COMMON else 0.0

    @cached_property
    def unexpected(self) -> Array:
        """Which nodes have more non-edges than all but a few would by chance."""
        (near, missing), found = self._near_nodes, np.zeros(self.graph.nodes, bool)
        nodes = np.flatnonzero(missing * self.non_edge_surprise)
        found[nodes] = _binomial_tail(missing[nodes], near[nodes], self.non_edge_share) < _RARE
        return self.graph.agreed(found)

    @cached_property
    def crowded(self) -> Array:
        """Which nodes have more non-edges around them than chance allows."""
        graph, (near, missing) = self.graph, self._near_nodes
        nodes = np.flatnonzero(graph.agreed(missing * self.non_edge_surprise > _SURPRISING))
        own = np.column_stack([missing, near]) / 2  # a pair counts at both its ends
        count, pairs = (own[nodes] + graph.around(nodes, own)).T
        # Ranges that fail at random spare few nodes, whereas a fold spares all outside it.
        spared = np.mean(missing[near > 0] == 0) if near.any() else 1.0
        usual = 1 - spared ** (np.count_nonzero(near) / max(near.sum(), 1))
        chance = _binomial_tail(count, pairs, min(usual, self.non_edge_share))
        found = np.zeros(graph.nodes, bool)
        found[nodes] = chance < _CHANCE / graph.nodes
        return self._in_groups(found)

    @property
    def folded(self) -> Array:
        """The nodes at which several ranges or non-edges speak of a fold."""
        return (self.gathered > 0) | self.crowded | self.creased

    @property
    def suspect(self) -> Array:
        """The `folded` nodes, and the ends of any single range that is far too short."""
        return self.folded | (self.too_short > 0)

    def _in_groups(self, marked: Array) -> Array:
        """Those of the marked nodes that have a range to another. One alone is no region."""
        marked = self.graph.agreed(marked)
        return marked & self.graph.beside(marked)
