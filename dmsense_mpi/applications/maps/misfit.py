"""How well a map meets its ranges: their noise, their outliers, and where those gather."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy  # whose parts load on their first use

from dmsense_mpi.applications.maps.graph import Arcs, RangeGraph
from dmsense_mpi.arrays import Array
from dmsense_mpi.settings import Solver

_NEAR = 1.2  # mean ranges. A radio's reach is 1.5 of them in a plane, and 1.33 in space.
_NEAREST = 8  # the most that are looked at

OUTLIER = 3.0  # a residual beyond so many times the noise
_FAR = 2 * OUTLIER
_EXACT = 1e-6  # of a typical length: no smaller residual means anything
_NO_MAP = 0.05  # of a typical length
_LOWEST, _IN_AN_OCTAVE = -32, 16
_EDGES = 2.0 ** np.arange(_LOWEST, 12, 1 / _IN_AN_OCTAVE)  # of a histogram, in typical lengths
_QUARTILE = 0.6745  # the median size of a standard normal number
_MOST_SPENT = 0.6  # the share of the residuals that the unknowns are taken to absorb, at most
_LUCKY = 1e-3  # the chance that the noise is beyond `most_noise`

WIDTH = 2.0  # of the Cauchy loss, in units of the noise. On normal noise it is 93% efficient.
TIE = 5.0  # the nats of one far outlier. Walls make non-edges too, so those only break ties.
_RAREST, _COMMON = 0.02, 0.4  # shares of non-edges among near pairs
_MANY_TAGS = 0.1  # of the nodes
_SURPRISING = 6.0  # nats

_CHANCE = 1e-3  # that noise gives so many outliers, or that they gather as much anywhere
_GATHERED = 0.1  # and the least share of a region's ranges, beyond twice the whole map's
_TAIL = 1.1  # a robust fit leaves the largest residuals so much larger than a squared one


def non_edges_at(
    graph: RangeGraph, points: Array, among: Array, nodes: Array, places: Array
) -> tuple[Array, Array]:
    """How many nodes `among` these are near a place, and to how many of those it has no range.

    Where near nodes almost always measure each other, such non-edges betray a fold. Two anchors
    have no reason to. `places` has the shape (n, c, s), with c for each of the `nodes`. Both counts
    are (n, c).
    """
    others, reach = np.flatnonzero(among), _NEAR * graph.typical
    tree = scipy.spatial.KDTree(
        np.nan_to_num(points[others]), balanced_tree=False, compact_nodes=False
    )
    found = tree.query(np.nan_to_num(places), _NEAREST + 1, distance_upper_bound=reach)[1]
    found = graph.agreed(np.append(others, -1)[found].reshape(len(nodes), -1))
    near = (found >= 0) & (found != nodes[:, None])
    near &= ~(graph.is_anchor[nodes, None] & graph.is_anchor[found])
    own = np.zeros((graph.stacked, *found.shape), bool)
    own[0] = graph.joins(nodes, found)
    shape = (*places.shape[:2], _NEAREST + 1)
    return tuple(each.reshape(shape).sum(axis=-1) for each in (near, near & ~graph.anywhere(own)))


@dataclass(frozen=True, eq=False)
class Misfit:
    """Residuals are weighted, so that all have the noise of a range of mean weight."""

    graph: RangeGraph
    points: Array
    settings: Solver
    offset: float = 0.0  # by which all ranges read too long
    resolution: float = 0.0  # the least noise that it assumes, while a search looks no closer

    def at(self, points: Array) -> "Misfit":
        """That of another map."""
        return self if points is self.points else replace(self, points=points)

    def resolving(self, resolution: float) -> "Misfit":
        """The same residuals at another resolution, without counting them again."""
        other = replace(self, resolution=resolution)
        vars(other).update(residuals=self.residuals, _histogram=self._histogram)
        return other

    def of_factor(self, factor: Array) -> "Misfit":
        nodes = self.graph.nodes
        return replace(self, points=factor[:nodes], offset=float(factor[nodes:, 0].sum()))

    @property
    def factor(self) -> Array:
        factor = np.zeros((self.graph.problem.dimension, self.graph.space))
        factor[: self.graph.nodes], factor[self.graph.nodes :, 0] = self.points, self.offset
        return factor

    def lengths(self, arcs: Arcs) -> Array:
        """Those that the ranges of these arcs stand for."""
        return np.maximum(self.graph.length[arcs] - self.offset, 0)

    def residuals_of(self, arcs: Arcs) -> Array:
        graph = self.graph
        return (self.lengths(arcs) - graph.lengths(self.points, arcs)) * graph.root_weight[arcs]

    @cached_property
    def residuals(self) -> Array:
        """Each arc's measured length less its length on the map."""
        return self.residuals_of(slice(None))

    def loss(self, noise: float) -> float:
        """The Cauchy loss for this noise, scaled like the sum of the squared residuals."""
        return (
            float(self.graph.overall(surprise(self.residuals, noise))[0]) * (WIDTH * noise) ** 2 / 2
        )

    @cached_property
    def _histogram(self) -> Array:
        """How many arcs have a residual of at most each edge."""
        sizes = np.fmin(np.abs(self.residuals) / self.graph.typical, _EDGES[-1])
        bins = np.ceil(_IN_AN_OCTAVE * (np.log2(np.maximum(sizes, _EDGES[0])) - _LOWEST))
        bins = np.minimum(bins, len(_EDGES) - 1).astype(np.intp)
        return self.graph.sums(bins, len(_EDGES), np.ones(len(bins))).cumsum()

    def quantile(self, share: float) -> float:
        """The size that this share of the residuals do not exceed."""
        place = np.searchsorted(self._histogram, share * self._histogram[-1])
        return float(self.graph.typical * _EDGES[place])

    @cached_property
    def unknowns(self) -> int:
        graph = self.graph
        return graph.space * int(np.count_nonzero(graph.degree * ~graph.fixed)) + bool(self.offset)

    @cached_property
    def spread(self) -> float:
        """The deviation of a sound range, from the median residual that the fit left over."""
        spent = min(self.unknowns / max(self.graph.ranges, 1), _MOST_SPENT)
        return self.quantile((1 + spent) / 2) / _QUARTILE

    @property
    def rounding(self) -> float:
        return _EXACT * self.graph.typical

    @property
    def noiseless(self) -> bool:
        return self.quantile(1) <= OUTLIER * self.rounding

    @property
    def precise(self) -> bool:
        """Whether the spread is too small to be that of a tangle, or of points in space."""
        return self.spread <= _NO_MAP * self.graph.typical

    @property
    def redundant(self) -> bool:
        """Whether there are twice as many measured pairs as unknowns."""
        return self.spare_pairs >= self.unknowns

    @property
    def noise(self) -> float:
        """The spread, but no less than rounding, or than what outliers pull under `soft_l1`."""
        stated = self.settings.stated_scale if self.settings.loss == "soft_l1" else None
        return max(self.spread, (stated or 0) / 2, self.rounding, self.resolution)

    @property
    def spare(self) -> int:
        """How many more ranges there are than unknowns."""
        graph = self.graph
        motions = 0 if graph.fixed.any() else graph.space * (graph.space + 1) // 2
        return graph.ranges - self.unknowns + motions

    @property
    def spare_pairs(self) -> float:
        """The same if each pair counts once."""
        return self.spare - self.graph.ranges * (1 - 1 / self.graph.repeats)

    @cached_property
    def most_noise(self) -> float:
        """As much as the noise may be: a few spare ranges can fit far too well by luck."""
        luck = self.spare / scipy.special.chdtri(self.spare, 1 - _LUCKY) if self.spare > 0 else 0
        most = self.spread * luck**0.5 if luck else self.graph.typical
        return max(self.noise, float(min(most, self.settings.stated_scale or np.inf)))

    @cached_property
    def heavy_tailed(self) -> bool:
        """Whether more residuals lie beyond some size than normal noise would put there."""
        beyond, sizes = (self._histogram[-1] - self._histogram) / 2, self.graph.typical * _EDGES
        tested = (sizes > OUTLIER * self.noise) & (beyond > 0)
        beyond, sizes = beyond[tested], sizes[tested] / _TAIL
        # The noise is known only from the other ranges, unless the experiment states it.
        share = scipy.special.stdtr(np.maximum(self.spare - beyond, 0.1), -sizes / self.noise)
        if stated := self.settings.stated_scale:
            share = np.minimum(share, scipy.special.ndtr(-sizes / max(stated, self.noise)))
        chances = scipy.special.gammainc(beyond, 2 * self.graph.ranges * share)
        return bool(self.graph.agreed(np.array((chances < _CHANCE).any())))

    @cached_property
    def outlying(self) -> Array:
        return np.abs(self.residuals) > OUTLIER * self.most_noise

    @cached_property
    def outliers(self) -> Array:
        """For each node, how many of its ranges are far too long, and how many too short."""
        arcs = np.flatnonzero(self.outlying)
        long = self.residuals[arcs] > 0
        return self.graph.at_nodes(np.column_stack([long, ~long]), arcs)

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
        chance = scipy.special.betainc(found, ranges[nodes, 0] - found + 1, usual[kind])
        beyond[nodes[chance < _CHANCE / graph.nodes]] = True
        return self._in_groups(beyond) * counts[:, 0] / ranges[:, 0]

    @cached_property
    def too_short(self) -> Array:
        """For each node, how many of its ranges are far too short, where such ranges are rare.

        A blocked path is too long, so each of them is a sign of a fold.
        """
        graph, arcs = self.graph, np.flatnonzero(self.residuals < -_FAR * self.most_noise)
        if 0 < graph.overall(self.residuals < -_FAR * self.most_noise)[0] < _RAREST * graph.ranges:
            return graph.at_nodes(np.ones(len(arcs)), arcs)
        return np.zeros(graph.nodes)

    @cached_property
    def creased(self) -> Array:
        """The nodes around which those gather beyond chance. A few are enough, as at a hinge."""
        graph, counts = self.graph, self.too_short
        nodes, found = np.flatnonzero(counts), np.zeros(graph.nodes, bool)
        arcs, slots = graph.leaving(nodes)
        own = np.column_stack([counts, graph.degree]).take(graph.head[arcs], axis=0)
        beside, ranges = graph.sums(slots, len(nodes), own, arcs).T / 2
        inside = np.minimum(beside + counts[nodes] / 2, counts.sum() / 2)
        usual = (counts.sum() / 2 - inside) / max(graph.ranges, 1)  # in the rest of the map
        # The range that has led here is no evidence for others.
        chance = scipy.special.gammainc(np.maximum(inside - 1, 1), ranges * usual)
        found[nodes] = (inside > 1) & (chance < _RAREST)
        return graph.agreed(found)

    @cached_property
    def shortness(self) -> float:
        """The nats by which an outlier that is too short is rarer than one that is too long."""
        long, short = self.outliers.sum(axis=0)
        return float(np.log(max((long + 2) / (short + 2), 1)))

    def nats(self, residuals: Array, noise: float) -> Array:
        """The surprise at these residuals and at their signs. All far outliers are alike."""
        nats = np.minimum(surprise(residuals, noise), TIE)
        return (nats + self.shortness * (residuals < -_FAR * noise)) / self.graph.repeats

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
        share = max(self.non_edge_share, _RAREST)
        return -float(np.log(share)) if share < _COMMON else 0.0

    @cached_property
    def unexpected(self) -> Array:
        """Which nodes have more non-edges than all but a few would by chance."""
        (near, missing), found = self._near_nodes, np.zeros(self.graph.nodes, bool)
        nodes = np.flatnonzero(missing * self.non_edge_surprise)
        chance = scipy.special.betainc(
            missing[nodes], near[nodes] - missing[nodes] + 1, self.non_edge_share
        )
        found[nodes] = chance < _RAREST
        return self.graph.agreed(found)

    @cached_property
    def crowded(self) -> Array:
        """Which nodes have more non-edges around them than chance allows."""
        graph, (near, missing) = self.graph, self._near_nodes
        nodes = np.flatnonzero(graph.agreed(missing * self.non_edge_surprise > _SURPRISING))
        arcs, slots = graph.leaving(nodes)
        own = np.column_stack([missing, near]) / 2  # a pair counts at both its ends
        count, pairs = (own[nodes] + graph.sums(slots, len(nodes), own[graph.head[arcs]], arcs)).T
        # Ranges that fail at random spare few nodes, whereas a fold spares all outside it.
        spared = np.mean(missing[near > 0] == 0) if near.any() else 1.0
        usual = 1 - spared ** (np.count_nonzero(near) / max(near.sum(), 1))
        chance = scipy.special.betainc(count, pairs - count + 1, min(usual, self.non_edge_share))
        found = np.zeros(graph.nodes, bool)
        found[nodes] = chance < _CHANCE / graph.nodes
        return self._in_groups(found)

    @property
    def folded(self) -> Array:
        """The nodes at which several ranges or non-edges speak of a fold."""
        return (self.gathered > 0) | self.crowded | self.creased

    @property
    def suspect(self) -> Array:
        """Those, and the ends of single ranges that do."""
        return self.folded | (self.too_short > 0)

    def _in_groups(self, marked: Array) -> Array:
        """Those of the marked nodes that have a range to another. One alone is no region."""
        marked = self.graph.agreed(marked)
        return marked & self.graph.beside(marked)


def surprise(residuals: Array, noise: float) -> Array:
    """In nats, under a distribution with heavy tails."""
    return np.log1p(np.square(residuals / (WIDTH * noise)))
