"""The nodes that the ranges do not fix, and mirror images that fit almost as well.

Whatever hangs only on nodes in one line, or in space in one plane, can be mirrored in it and fits
as well. Two nodes always lie in a line, so this includes the nodes with too few ranges. The search
finds such parts. It does not prove that the rest is rigid.

On the wrong side of neighbours that lie only near one plane, as anchors on a ceiling do, a node
hardly misses its ranges. That makes no outlier, so it has to be looked for.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.applications.maps.anchors import THIN, is_flat
from dmsense_mpi.applications.maps.graph import RangeGraph, best_of_each
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.residuals import TIE
from dmsense_mpi.applications.maps.stars import Star
from dmsense_mpi.applications.maps.trilateration import WORTH, guesses_for, where_better, whole_gain
from dmsense_mpi.arrays import Array

_CAREFUL = 24  # times that one node is taken on trust. After that it is the whole front.

_LEADING = 0.1  # of the ranges
_APART = 10.0  # in units of the noise: a place that far off is another one


@dataclass(frozen=True, eq=False)
class Frame:
    """A map as a framework of bars."""

    graph: RangeGraph
    points: Array
    bars: Array  # which arcs count
    thickness: float  # nodes that are closer to a line than this lie in it

    def dangling(self) -> Array:
        """The single nodes that are loose, and those that are once these are gone."""
        graph, loose = self.graph, np.zeros(self.graph.nodes, bool)
        tested = ~graph.fixed & (not self.is_simplex)
        while (more := self._hinged(tested, ~loose)).any():
            loose |= more
            tested = graph.beside(more) & ~loose & ~graph.fixed
        return loose

    def loose(self) -> Array:
        """The nodes that the bars leave another place.

        Each wave fixes the nodes whose bars to fixed ones do not end in one line or plane. Where
        none is, a group that hangs on a line or on too few bars is loose. In any other group, the
        node with most bars is taken as fixed.
        """
        graph, loose, fixed, trusted = self.graph, self.dangling(), self.graph.fixed, 0
        more = fixed
        while not self.is_simplex and (rest := ~fixed & ~loose).any():
            tested = rest & graph.beside(more)
            more = tested & ~self._hinged(tested, fixed)
            if not more.any():
                groups, counts = graph.clusters(rest, self.bars), self._bars_between(rest, fixed)
                if not graph.agreed(np.array(is_flat(self.points[fixed], self.thickness))):
                    loose |= rest & (self._hinged(rest, fixed, groups) | self._few(groups, counts))
                rest &= ~loose
                more[best_of_each(groups, counts + graph.degree / (1 + graph.degree))] = True
                more = rest & (counts > 0) & (more | (trusted >= _CAREFUL))
                if rest.any() and not more.any():
                    more[np.argmax(rest * (1 + graph.degree))] = True
                trusted += 1
            fixed = fixed | more
        return loose

    def mirror_errors(self) -> Array:
        """By how much a node's bars would miss, were it across their ends: 2 h t / l.

        The ends stray by t from their line or plane, and the node by h, taken as at least t.
        It is infinite unless they lie near one.
        """
        graph, everyone = self.graph, np.ones(self.graph.nodes, bool)
        _, counts, centres, scatter = self._ends(everyone, everyone)
        errors, size = np.full(graph.nodes, np.inf), np.einsum("naa->n", scatter)
        # The eigenvalues of a thin scatter have a small product, which is quicker to find.
        small = np.linalg.det(scatter) <= THIN**2 * size**graph.space
        nodes = np.flatnonzero(small & (counts > 0))
        squares, axes = np.linalg.eigh(scatter[nodes])
        strays = np.abs(squares[:, 0]) ** 0.5
        heights = np.vecdot((self.points - centres)[nodes], axes[..., 0])
        thin = (squares[:, 0] <= THIN**2 * squares[:, -1]) & (not self.is_simplex)
        errors[nodes[thin]] = (2 * np.maximum(np.abs(heights), strays) * strays)[thin]
        return graph.agreed(errors / graph.typical)

    def mirrored(self, among: Array, groups: Array) -> tuple[Array, Array]:
        """The map with each group mirrored in what it hangs on, and who has no other freedom."""
        group, _, centres, scatter = self._ends(among, ~among, groups)
        squares, axes = np.linalg.eigh(scatter)
        points, normals, braced = self.points.copy(), axes[group, :, 0], among.copy()
        points[among] -= 2 * np.vecdot(points[among] - centres[group], normals)[:, None] * normals
        braced[among] = squares[group, 1] > self.thickness**2
        braced &= ~self._few(groups, self._bars_between(among, ~among))
        return points, self.graph.agreed(braced)

    @cached_property
    def is_simplex(self) -> bool:
        """A lone triangle, or the like, has nothing to hang on and yet has one shape."""
        graph = self.graph
        if graph.nodes > graph.space + 1 or np.count_nonzero(graph.fixed) > 1:
            return False
        joined = graph.at_nodes(np.eye(graph.nodes)[graph.head])
        return bool((joined + np.eye(graph.nodes)).all())

    @cached_property
    def _least_variance(self) -> Array:
        return self.graph.agreed(np.array(self.thickness**2))

    def _between(self, tails: Array, heads: Array) -> tuple[Array, Array]:
        """The bars, and the place of each one's tail among the `tails`."""
        arcs, slots = self.graph.leaving(np.flatnonzero(tails))
        kept = self.bars[arcs] & heads[self.graph.head[arcs]]
        return arcs[kept], slots[kept]

    def _bars_between(self, tails: Array, heads: Array) -> Array:
        (arcs, slots), counts = self._between(tails, heads), np.zeros(self.graph.nodes)
        counts[tails] = self.graph.sums(slots, int(tails.sum()), np.ones(len(arcs)), arcs)
        return counts

    def _ends(self, tails: Array, heads: Array, groups: Array | None = None) -> tuple[Array, ...]:
        """The number, the mean and the covariance of the points at which each group's bars end.

        Before those comes each tail's group, counted from 0. By default it is one of its own.
        """
        graph, (arcs, slots) = self.graph, self._between(tails, heads)
        firsts, group = np.flatnonzero(tails), np.arange(np.count_nonzero(tails))
        if groups is not None:
            firsts, group = np.unique(groups[tails], return_inverse=True)
        bins, origins = group[slots], self.points.take(firsts, axis=0)
        ends = np.ones((len(arcs), 1, graph.space + 1))
        ends[:, 0, :-1] = self.points.take(graph.head[arcs], axis=0) - origins.take(bins, axis=0)
        moments = graph.moments(bins, len(firsts), ends, np.ones((len(arcs), 1)), arcs)[:, 0]
        counts = moments[:, -1, -1]
        moments = moments / counts.clip(1)[:, None, None]
        means = moments[:, :-1, -1:]
        return group, counts, origins + means[..., 0], moments[:, :-1, :-1] - means * means.mT

    def _hinged(self, tails: Array, heads: Array, groups: Array | None = None) -> Array:
        """The `tails` whose bars to `heads`, or all their group's, end in one line or plane."""
        group, counts, _, scatter = self._ends(tails, heads, groups)
        space, hinged = self.graph.space, tails.copy()
        thick = _positive_definite(scatter - self._least_variance * np.eye(space))
        hinged[tails] = ~(thick & (counts > space))[group]
        return hinged

    def _few(self, groups: Array, counts: Array) -> Array:
        """The groups with no more bars than a body has ways to move, which is s (s + 1) / 2."""
        space = self.graph.space
        sizes, bars = (np.bincount(groups, each, len(groups)) for each in (None, counts))
        return ((sizes >= space) & (bars <= space * (space + 1) // 2))[groups]


def _positive_definite(matrices: Array) -> Array:
    """By elimination. Unlike LAPACK it rounds alike everywhere, so the agents need not agree."""
    found = np.ones(len(matrices), bool)
    while matrices.shape[1]:
        found &= matrices[:, 0, 0] > 0
        pivots = np.where(found, matrices[:, 0, 0], np.inf)[:, None, None]
        matrices = matrices[:, 1:, 1:] - matrices[:, 1:, :1] / pivots * matrices[:, :1, 1:]
    return found


class Rivals(NamedTuple):
    """Each node's best other place, with the rest held still."""

    places: Array
    nats: Array  # by which that is less likely; infinite if there is none

    @classmethod
    def of(cls, misfit: Misfit, among: Array, apart: float, rng: Generator) -> "Rivals":
        graph, points = misfit.graph, misfit.points
        places, nats = points.copy(), np.full(graph.nodes, np.inf)
        if len(nodes := np.flatnonzero(among & (graph.degree > 0) & ~graph.fixed)):
            star = Star(misfit, nodes, graph.degree > 0)
            guesses, costs, _ = guesses_for(star, points, misfit, rng, points[nodes, None])
            far = np.linalg.norm(guesses - points[nodes, None], axis=2) > apart
            halfway = star.surprises((guesses + points[nodes, None]) / 2, points, misfit.noise)
            ends = star.surprises(guesses, points, misfit.noise)
            parted = star.sums(halfway - ends) > 0  # a flat valley is one place
            here = np.where(far | np.isnan(costs), np.inf, costs)
            nearby = guesses[np.arange(len(nodes)), here.argmin(axis=1), None]
            far &= np.linalg.norm(guesses - nearby, axis=2) > apart / 2  # or it is the same minimum
            there = np.where(far & parted, costs, np.inf)
            places[nodes] = guesses[np.arange(len(nodes)), there.argmin(axis=1)]
            nats[nodes] = there.min(axis=1) - here.min(axis=1)
        return cls(places, graph.agreed(nats))

    @classmethod
    def across(cls, misfit: Misfit, rng: Generator) -> "Rivals":
        """Those of the nodes whose neighbours lie near one line or plane."""
        frame = Frame(misfit.graph, misfit.points, ~misfit.outlying, 0)
        return cls.of(misfit, np.isfinite(frame.mirror_errors()), _APART * misfit.noise, rng)


def flipped(misfit: Misfit, rng: Generator) -> Array:
    """The map with single nodes on their likelier side: itself, if all are."""
    places, nats = Rivals.across(misfit, rng)
    moved = nats < -WORTH
    return where_better(misfit, np.where(moved[:, None], places, misfit.points), moved)


def other_sides(misfit: Misfit) -> list[Array]:
    """The map mirrored in thinly spread anchors, and with all free nodes on either side.

    The last two are for a hall, where many of the ranges go to the anchors.
    """
    if not (plane := _plane_of_anchors(misfit)):
        return []
    heights, normal = plane
    sides, graph = [-heights], misfit.graph
    if graph.degree[graph.fixed].sum() > _LEADING * graph.ranges:
        sides += [np.abs(heights), -np.abs(heights)]
    return [misfit.points + np.outer(each - heights, normal) for each in sides]


def mirrorable(misfit: Misfit) -> bool:
    """Whether the whole map, mirrored in thinly spread anchors, is about as likely."""
    if not (plane := _plane_of_anchors(misfit)):
        return False
    mirrored = misfit.at(misfit.points - 2 * np.outer(*plane))
    return whole_gain(misfit, mirrored) > -TIE


def _plane_of_anchors(misfit: Misfit) -> tuple[Array, Array] | None:
    """The free nodes' heights over it, and its normal, if the anchors are held and lie near it."""
    graph = misfit.graph
    held = misfit.points[graph.fixed]
    if not graph.space < len(held) < np.count_nonzero(graph.degree + graph.fixed):
        return None
    _, lengths, axes = np.linalg.svd(held - held.mean(axis=0), full_matrices=False)
    if not graph.agreed(np.array(lengths[-1] < THIN * lengths[0])):
        return None
    normal = axes[-1] * np.sign(axes[-1, np.abs(axes[-1]).argmax()])
    return (misfit.points - held.mean(axis=0)) @ normal * ~graph.fixed, normal
