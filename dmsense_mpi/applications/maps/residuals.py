"""How well a map meets its ranges: their noise, and their outliers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy  # whose parts load on their first use

from dmsense_mpi.applications.maps.graph import Arcs, RangeGraph
from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.strategies.robust_scale import quantile, robust_deviation
from dmsense_mpi.settings import Solver

OUTLIER = 3.0  # a residual beyond so many times the noise
FAR = 2 * OUTLIER  # and one that noise never gives
WIDTH = 2.0  # of the Cauchy loss, in units of the noise. On normal noise it is 93% efficient.
TIE = 5.0  # the nats of one far outlier. Walls make non-edges too, so those only break ties.

_EXACT = 1e-6  # of a typical length: no smaller residual means anything
_NO_MAP = 0.05  # of a typical length: a spread beyond it is not `precise`
_LOWEST, _IN_AN_OCTAVE = -32, 16
_EDGES = 2.0 ** np.arange(_LOWEST, 12, 1 / _IN_AN_OCTAVE)  # of a histogram, in typical lengths
_LUCKY = 1e-3  # the chance that the noise is beyond `most_noise`, or gives so many outliers
_TAIL = 1.1  # a robust fit leaves the largest residuals so much larger than a squared one


@dataclass(frozen=True, eq=False)
class Residuals:
    """Of a map. They are weighted, so that all have the noise of a range of mean weight."""

    graph: RangeGraph
    points: Array
    settings: Solver
    offset: float = 0.0  # by which all ranges read too long
    resolution: float = 0.0  # the least noise that it assumes, while a search looks no closer

    def at(self, points: Array) -> Self:
        """That of another map."""
        return self if points is self.points else replace(self, points=points)

    def resolving(self, resolution: float) -> Self:
        """The same residuals at another resolution, without counting them again."""
        other = replace(self, resolution=resolution)
        vars(other).update(residuals=self.residuals, _histogram=self._histogram)
        return other

    def of_factor(self, factor: Array) -> Self:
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
        nats = float(self.graph.overall(surprise(self.residuals, noise))[0])
        return nats * (WIDTH * noise) ** 2 / 2

    @cached_property
    def _histogram(self) -> Array:
        """How many arcs have a residual of at most each edge."""
        sizes = np.fmin(np.abs(self.residuals) / self.graph.typical, _EDGES[-1])
        bins = np.ceil(_IN_AN_OCTAVE * (np.log2(np.maximum(sizes, _EDGES[0])) - _LOWEST))
        bins = np.minimum(bins, len(_EDGES) - 1).astype(np.intp)
        return self.graph.sums(bins, len(_EDGES), np.ones(len(bins))).cumsum()

    @property
    def _edges(self) -> Array:
        return self.graph.typical * _EDGES

    @cached_property
    def unknowns(self) -> int:
        graph = self.graph
        return graph.space * int(np.count_nonzero(graph.degree * ~graph.fixed)) + bool(self.offset)

    @cached_property
    def spread(self) -> float:
        """The deviation of a sound range, from the median residual that the fit left over."""
        absorbed = self.unknowns / max(self.graph.ranges, 1)
        return robust_deviation(self._edges, self._histogram, absorbed)

    @property
    def rounding(self) -> float:
        return _EXACT * self.graph.typical

    @property
    def noiseless(self) -> bool:
        return quantile(self._edges, self._histogram, 1) <= OUTLIER * self.rounding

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
        beyond, sizes = (self._histogram[-1] - self._histogram) / 2, self._edges
        tested = (sizes > OUTLIER * self.noise) & (beyond > 0)
        beyond, sizes = beyond[tested], sizes[tested] / _TAIL
        # The noise is known only from the other ranges, unless the experiment states it.
        share = scipy.special.stdtr(np.maximum(self.spare - beyond, 0.1), -sizes / self.noise)
        if stated := self.settings.stated_scale:
            share = np.minimum(share, scipy.special.ndtr(-sizes / max(stated, self.noise)))
        chances = scipy.special.gammainc(beyond, 2 * self.graph.ranges * share)
        return bool(self.graph.agreed(np.array((chances < _LUCKY).any())))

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
    def shortness(self) -> float:
        """The nats by which an outlier that is too short is rarer than one that is too long."""
        long, short = self.outliers.sum(axis=0)
        return float(np.log(max((long + 2) / (short + 2), 1)))

    def nats(self, residuals: Array, noise: float) -> Array:
        """The surprise at these residuals and at their signs. All far outliers are alike."""
        nats = np.minimum(surprise(residuals, noise), TIE)
        return (nats + self.shortness * (residuals < -FAR * noise)) / self.graph.repeats


def surprise(residuals: Array, noise: float) -> Array:
    """In nats, under a distribution with heavy tails."""
    return np.log1p(np.square(residuals / (WIDTH * noise)))
