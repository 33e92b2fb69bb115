"""How well a map meets its ranges: their noise, their outliers, and where those gather."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.survey.mesh import Mesh
from dmsense_mpi.methods.survey.strangers import strangers_at
from dmsense_mpi.settings import Solver

OUTLIER = 3.0  # a residual beyond so many times the noise
_EXACT = 1e-6  # of a typical length: no smaller residual means anything
_EDGES = 2.0 ** np.arange(-32, 12, 1 / 16)  # of the residuals' histogram, in typical lengths
_QUARTILE = 0.6745  # the median size of a standard normal number
_MOST_SPENT = 0.6  # the share of the residuals that the unknowns are taken to absorb, at most
_LUCKY = 1e-3  # the chance that the noise is beyond `most_noise`

WIDTH = 2.0  # in units of the noise, the residual at which a range gets half its weight
_RAREST, _COMMON = 0.02, 0.4  # shares of strangers among near nodes
_SURPRISING = 6.0  # nats

_CHANCE = 1e-3  # that outliers which fall at random gather as much anywhere on the map
_GATHERED = 0.1  # and the least share of a region's ranges, beyond twice the whole map's


@dataclass(frozen=True, eq=False)
class Misfit:
    """Residuals are weighted, so that all have the noise of a range of mean weight."""

    mesh: Mesh
    points: Array
    settings: Solver

    @cached_property
    def residuals(self) -> Array:
        return self.mesh.residuals(self.points) * np.sqrt(self.mesh.weight)

    @cached_property
    def loss(self) -> float:
        """Scaled to be the sum of the squared residuals, where those are small."""
        ratios = self.mesh.residuals(self.points) / self.scale
        return float(self.mesh.overall(self.residuals**2 / (1 + np.hypot(1, ratios)))[0])

    @property
    def scale(self) -> float:
        """The residual at which the loss turns linear."""
        return (self.settings.loss_scale or 1.0) if self.settings.loss == "soft_l1" else np.inf

    @cached_property
    def _histogram(self) -> Array:
        bins = np.searchsorted(_EDGES[:-1], np.abs(self.residuals) / self.mesh.typical)
        return self.mesh.sums(bins, len(_EDGES), np.ones(len(bins))).cumsum()

    def quantile(self, share: float) -> float:
        """The size that this share of the residuals do not exceed."""
        place = np.searchsorted(self._histogram, share * self._histogram[-1])
        return float(self.mesh.typical * _EDGES[place])

    @cached_property
    def spread(self) -> float:
        """The deviation of a sound range, from the median residual that the fit left over."""
        mesh = self.mesh
        unknowns = mesh.space * np.count_nonzero(mesh.degree * ~mesh.fixed)
        return self.quantile((1 + min(unknowns / max(mesh.ranges, 1), _MOST_SPENT)) / 2) / _QUARTILE

    @property
    def rounding(self) -> float:
        return _EXACT * self.mesh.typical

    @property
    def exact(self) -> bool:
        return self.quantile(1) <= OUTLIER * self.rounding

    @property
    def noise(self) -> float:
        """The spread, but no less than rounding, or than what outliers pull under `soft_l1`."""
        pull = (self.settings.loss_scale or 0) / 2 if self.settings.loss == "soft_l1" else 0
        return max(self.spread, pull, self.rounding)

    @property
    def spare(self) -> int:
        """How many more ranges there are than unknowns."""
        mesh = self.mesh
        motions = 0 if mesh.fixed.any() else mesh.space * (mesh.space + 1) // 2
        return mesh.ranges - mesh.space * int(np.count_nonzero(mesh.degree * ~mesh.fixed)) + motions

    @cached_property
    def most_noise(self) -> float:
        """As much as the noise may be: a few spare ranges can fit far too well by luck."""
        from scipy.special import chdtri

        luck = self.spare / chdtri(self.spare, 1 - _LUCKY) if self.spare > 0 else 0
        most = self.spread * luck**0.5 if luck else self.mesh.typical
        return max(self.noise, float(min(most, self.settings.loss_scale or np.inf)))

    @cached_property
    def outlying(self) -> Array:
        return np.abs(self.residuals) > OUTLIER * self.most_noise

    @cached_property
    def outliers(self) -> Array:
        """For each node, how many of its ranges are far too long, and how many too short."""
        long = self.residuals > 0
        return self.mesh.at_nodes(np.column_stack([self.outlying & long, self.outlying & ~long]))

    @cached_property
    def gathered(self) -> Array:
        """For each node, 0 or the share of outliers around it, if that is beyond chance.

        Blocked paths are all too long, so ranges that are too short are counted on their own too.
        """
        from scipy.special import betainc

        mesh = self.mesh
        own = np.column_stack([self.outliers.sum(axis=1), self.outliers[:, 1], mesh.degree])
        around = mesh.at_nodes(own[mesh.head]) / 2  # a range inside the region counts twice
        counts, ranges = around[:, :2], around[:, 2:].clip(1)
        usual = own[:, :2].sum(axis=0) / (2 * max(mesh.ranges, 1))
        chance = betainc(counts.clip(1e-9), ranges - counts + 1, usual)
        beyond = (chance < _CHANCE / mesh.nodes) & (counts / ranges > 2 * usual + _GATHERED)
        return mesh.agreed(self._in_groups(beyond.any(axis=1)) * counts[:, 0] / ranges[:, 0])

    @cached_property
    def _company(self) -> tuple[Array, Array]:
        mesh, everyone = self.mesh, np.arange(self.mesh.nodes)
        near, strange = strangers_at(
            mesh, self.points, mesh.degree > 0, everyone, self.points[:, None]
        )
        return near[:, 0] * (mesh.degree > 0), strange[:, 0] * (mesh.degree > 0)

    @property
    def strangers(self) -> Array:
        """How many lie near each node."""
        return self._company[1]

    @cached_property
    def strangeness(self) -> float:
        """The surprise at one stranger, in nats: 0 where near nodes are often strangers."""
        near, strangers = self._company
        share = max((strangers.sum() + 1) / (near.sum() + 2), _RAREST)
        return -float(np.log(share)) if share < _COMMON else 0.0

    @cached_property
    def crowded(self) -> Array:
        """Which nodes have more strangers around them than chance allows."""
        return self._in_groups(self.strangers * self.strangeness > _SURPRISING)

    def _in_groups(self, marked: Array) -> Array:
        """Those of the marked nodes that have a range to another. One alone is no region."""
        marked = self.mesh.agreed(marked)
        return marked & (self.mesh.at_nodes(marked[self.mesh.head]) > 0)

    def surprise(self, noise: float) -> Array:
        """At each arc's residual, in nats, under a distribution with heavy tails."""
        return surprise(self.residuals, noise)


def surprise(residuals: Array, noise: float) -> Array:
    return np.log1p(np.square(residuals / (WIDTH * noise)))
