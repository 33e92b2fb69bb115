"""How well a map meets its ranges: their noise, their outliers, and where those gather."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dmsense_mpi.applications.maps.graph import RangeGraph
from dmsense_mpi.arrays import Array
from dmsense_mpi.settings import Solver

_NEAR = 1.2  # mean ranges. A radio's reach is 1.5 of them in a plane, and 1.33 in space.
_NEAREST = 8  # the most that are looked at

OUTLIER = 3.0  # a residual beyond so many times the noise
_EXACT = 1e-6  # of a typical length: no smaller residual means anything
_EDGES = 2.0 ** np.arange(-32, 12, 1 / 16)  # of the residuals' histogram, in typical lengths
_QUARTILE = 0.6745  # the median size of a standard normal number
_MOST_SPENT = 0.6  # the share of the residuals that the unknowns are taken to absorb, at most
_LUCKY = 1e-3  # the chance that the noise is beyond `most_noise`

WIDTH = 2.0  # in units of the noise, the residual at which a range gets half its weight
_RAREST, _COMMON = 0.02, 0.4  # shares of non-edges among near pairs
_SURPRISING = 6.0  # nats

_CHANCE = 1e-3  # that outliers which fall at random gather as much anywhere on the map
_GATHERED = 0.1  # and the least share of a region's ranges, beyond twice the whole map's


def non_edges_at(
    graph: RangeGraph, points: Array, among: Array, nodes: Array, places: Array
) -> tuple[Array, Array]:
    """How many nodes `among` these are near a place, and to how many of those it has no range.

    Where near nodes almost always measure each other, such non-edges betray a fold.
    `places` has the shape (n, c, s), with c for each of the `nodes`. Both counts are (n, c).
    """
    from scipy.spatial import KDTree

    others = np.flatnonzero(among)
    gaps, found = KDTree(np.nan_to_num(points[others])).query(
        np.nan_to_num(places), _NEAREST + 1, distance_upper_bound=_NEAR * graph.typical
    )
    found = np.append(others, -1)[found]
    near = np.isfinite(gaps) & (found != nodes[:, None, None])
    keys = np.append(graph.keys, np.iinfo(np.int64).max)
    wanted = nodes[:, None, None] * graph.nodes + found
    met = near & (keys[np.searchsorted(keys, wanted)] == wanted)
    # Each count is the same on all agents, whatever their own processors make of `near`.
    marks = graph.agreed(graph.padded(near.astype(int) + met))[: len(nodes)]
    return (marks > 0).sum(axis=-1), (marks == 1).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Misfit:
    """Residuals are weighted, so that all have the noise of a range of mean weight."""

    graph: RangeGraph
    points: Array
    settings: Solver

    def at(self, points: Array) -> "Misfit":
        """That of another map."""
        return self if points is self.points else replace(self, points=points)

    @cached_property
    def residuals(self) -> Array:
        return self.graph.residuals(self.points) * np.sqrt(self.graph.weight)

    @cached_property
    def loss(self) -> float:
        """Scaled to be the sum of the squared residuals, where those are small."""
        ratios = self.graph.residuals(self.points) / self.scale
        return float(self.graph.overall(self.residuals**2 / (1 + np.hypot(1, ratios)))[0])

    @property
    def scale(self) -> float:
        """The residual at which the loss turns linear."""
        return self.graph.scale

    @cached_property
    def _histogram(self) -> Array:
        bins = np.searchsorted(_EDGES[:-1], np.abs(self.residuals) / self.graph.typical)
        return self.graph.sums(bins, len(_EDGES), np.ones(len(bins))).cumsum()

    def quantile(self, share: float) -> float:
        """The size that this share of the residuals do not exceed."""
        place = np.searchsorted(self._histogram, share * self._histogram[-1])
        return float(self.graph.typical * _EDGES[place])

    @cached_property
    def spread(self) -> float:
        """The deviation of a sound range, from the median residual that the fit left over."""
        graph = self.graph
        unknowns = graph.space * np.count_nonzero(graph.degree * ~graph.fixed)
        return (
            self.quantile((1 + min(unknowns / max(graph.ranges, 1), _MOST_SPENT)) / 2) / _QUARTILE
        )

    @property
    def rounding(self) -> float:
        return _EXACT * self.graph.typical

    @property
    def noiseless(self) -> bool:
        return self.quantile(1) <= OUTLIER * self.rounding

    @property
    def noise(self) -> float:
        """The spread, but no less than rounding, or than what outliers pull under `soft_l1`."""
        pull = self.scale / 2 if self.scale < np.inf else 0
        return max(self.spread, pull, self.rounding)

    @property
    def spare(self) -> int:
        """How many more ranges there are than unknowns."""
        graph = self.graph
        motions = 0 if graph.fixed.any() else graph.space * (graph.space + 1) // 2
        return (
            graph.ranges
            - graph.space * int(np.count_nonzero(graph.degree * ~graph.fixed))
            + motions
        )

    @cached_property
    def most_noise(self) -> float:
        """As much as the noise may be: a few spare ranges can fit far too well by luck."""
        from scipy.special import chdtri

        luck = self.spare / chdtri(self.spare, 1 - _LUCKY) if self.spare > 0 else 0
        most = self.spread * luck**0.5 if luck else self.graph.typical
        return max(self.noise, float(min(most, self.settings.stated_scale or np.inf)))

    @cached_property
    def outlying(self) -> Array:
        return np.abs(self.residuals) > OUTLIER * self.most_noise

    @cached_property
    def outliers(self) -> Array:
        """For each node, how many of its ranges are far too long, and how many too short."""
        long = self.residuals > 0
        return self.graph.at_nodes(np.column_stack([self.outlying & long, self.outlying & ~long]))

    @cached_property
    def gathered(self) -> Array:
        """For each node, 0 or the share of outliers around it, if that is beyond chance.

        Blocked paths are all too long, so ranges that are too short are counted on their own too.
        """
        from scipy.special import betainc

        graph = self.graph
        own = np.column_stack([self.outliers.sum(axis=1), self.outliers[:, 1], graph.degree])
        around = graph.at_nodes(own[graph.head]) / 2  # a range inside the region counts twice
        counts, ranges = around[:, :2], around[:, 2:].clip(1)
        usual = own[:, :2].sum(axis=0) / (2 * max(graph.ranges, 1))
        chance = betainc(counts.clip(1e-9), ranges - counts + 1, usual)
        beyond = (chance < _CHANCE / graph.nodes) & (counts / ranges > 2 * usual + _GATHERED)
        return graph.agreed(self._in_groups(beyond.any(axis=1)) * counts[:, 0] / ranges[:, 0])

    @cached_property
    def _near_nodes(self) -> tuple[Array, Array]:
        graph, everyone = self.graph, np.arange(self.graph.nodes)
        near, missing = non_edges_at(
            graph, self.points, graph.degree > 0, everyone, self.points[:, None]
        )
        return near[:, 0] * (graph.degree > 0), missing[:, 0] * (graph.degree > 0)

    @property
    def non_edges(self) -> Array:
        """For each node, to how many near ones it has no range."""
        return self._near_nodes[1]

    @cached_property
    def non_edge_surprise(self) -> float:
        """The surprise at one non-edge, in nats: 0 where near nodes often have no range."""
        near, non_edges = self._near_nodes
        share = max((non_edges.sum() + 1) / (near.sum() + 2), _RAREST)
        return -float(np.log(share)) if share < _COMMON else 0.0

    @cached_property
    def crowded(self) -> Array:
        """Which nodes have more non-edges around them than chance allows."""
        return self._in_groups(self.non_edges * self.non_edge_surprise > _SURPRISING)

    def _in_groups(self, marked: Array) -> Array:
        """Those of the marked nodes that have a range to another. One alone is no region."""
        marked = self.graph.agreed(marked)
        return marked & (self.graph.at_nodes(marked[self.graph.head]) > 0)

    def surprise(self, noise: float) -> Array:
        """At each arc's residual, in nats, under a distribution with heavy tails."""
        return surprise(self.residuals, noise)


def surprise(residuals: Array, noise: float) -> Array:
    return np.log1p(np.square(residuals / (WIDTH * noise)))
