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

from dmsense_mpi.applications.maps.graph import RangeGraph, best_of_each
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.ranges import is_flat
from dmsense_mpi.applications.maps.trilateration import (
    TIE,
    WORTH,
    Star,
    gain,
    guesses_for,
    where_better,
)
from dmsense_mpi.arrays import Array

THIN = 0.25  # of their length: points of a smaller width lie near a line or plane
_CAREFUL = 24  # times that one node is taken on trust. After that it is the whole front.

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
        while (
            not self.is_simplex
            and (more := self._hinged(~loose, ~loose) & ~loose & ~graph.fixed).any()
        ):
            loose |= more
        return loose

    def loose(self) -> Array:
        """Fix node after node. Where that stops, see what the rest hangs on, or else trust one."""
        graph, loose, fixed, trusted = self.graph, self.dangling(), self.graph.fixed, 0
        while not self.is_simplex and (rest := ~fixed & ~loose).any():
            more = rest & ~self._hinged(rest, fixed)
            if not more.any():
                arcs, groups = self._between(rest, fixed), graph.clusters(rest, self.bars)
                counts = graph.at_nodes(np.ones(len(arcs)), arcs)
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
        graph = self.graph
        counts, centres, scatter = self._ends(np.flatnonzero(self.bars), np.arange(graph.nodes))
        squares, axes = np.linalg.eigh(scatter)
        strays, heights = (
            np.abs(squares[:, 0]) ** 0.5,
            np.vecdot(self.points - centres, axes[..., 0]),
        )
        thin = (squares[:, 0] <= THIN**2 * squares[:, -1]) & (counts > 0) & (not self.is_simplex)
        errors = 2 * np.maximum(np.abs(heights), strays) * strays / graph.typical
        return graph.agreed(np.where(thin, errors, np.inf))

    def mirrored(self, among: Array, groups: Array) -> tuple[Array, Array]:
        """The map with each group mirrored in what it hangs on, and who has no other freedom."""
        arcs = self._between(among, ~among)
        _, centres, scatter = self._ends(arcs, groups)
        squares, axes = np.linalg.eigh(scatter)
        normals = axes[groups, :, 0] * among[:, None]
        heights = np.vecdot(self.points - centres[groups], normals)
        bars = self.graph.at_nodes(np.ones(len(arcs)), arcs)
        braced = (squares[:, 1] > self.thickness**2)[groups] & ~self._few(groups, bars)
        return self.points - 2 * heights[:, None] * normals, self.graph.agreed(braced & among)

    @cached_property
    def is_simplex(self) -> bool:
        """A lone triangle, or the like, has nothing to hang on and yet has one shape."""
        graph = self.graph
        if graph.nodes > graph.space + 1 or np.count_nonzero(graph.fixed) > 1:
            return False
        joined = graph.at_nodes(np.eye(graph.nodes)[graph.head])
        return bool((joined + np.eye(graph.nodes)).all())

    def _between(self, tails: Array, heads: Array) -> Array:
        return np.flatnonzero(self.bars & tails[self.graph.tail] & heads[self.graph.head])

    def _ends(self, arcs: Array, groups: Array) -> tuple[Array, Array, Array]:
        """The number, the mean and the covariance of the points at which each group's arcs end."""
        graph, bins = self.graph, groups[self.graph.tail[arcs]]
        offsets = self.points[graph.head[arcs]] - self.points[bins]
        ends = np.column_stack([offsets, np.ones(len(bins))])
        moments = graph.sums(bins, graph.nodes, ends[:, :, None] * ends[:, None, :], arcs)
        counts = moments[:, -1, -1]
        moments = moments / counts.clip(1)[:, None, None]
        means = moments[:, :-1, -1:]
        return counts, self.points + means[..., 0], moments[:, :-1, :-1] - means * means.mT

    def _hinged(self, tails: Array, heads: Array, groups: Array | None = None) -> Array:
        """Whether a node's bars to `heads`, or all its group's, end in one line or plane."""
        graph = self.graph
        groups = np.arange(graph.nodes) if groups is None else groups
        counts, _, scatter = self._ends(self._between(tails, heads), groups)
        flat, enough = np.ones(graph.nodes, bool), counts > graph.space
        flat[enough] = np.linalg.eigvalsh(scatter[enough])[:, 0] <= self.thickness**2
        return graph.agreed(flat)[groups]

    def _few(self, groups: Array, counts: Array) -> Array:
        """A body has s (s + 1) / 2 ways to move, and as many bars leave it several places."""
        space = self.graph.space
        sizes, bars = (np.bincount(groups, each, len(groups)) for each in (None, counts))
        return ((sizes >= space) & (bars <= space * (space + 1) // 2))[groups]


class Rivals(NamedTuple):
    """Each node's best other place, with the rest held still."""

    places: Array
    nats: Array  # by which that is less likely; infinite if there is none

    @classmethod
    def of(cls, misfit: Misfit, among: Array, apart: float, rng: Generator) -> "Rivals":
        graph, points = misfit.graph, misfit.points
        places, nats = points.copy(), np.full(graph.nodes, np.inf)
        if len(nodes := np.flatnonzero(among & (graph.degree > 0) & ~graph.fixed)):
            star = Star(graph, nodes, graph.degree > 0)
            guesses, costs, _ = guesses_for(star, points, misfit, rng, points[nodes, None])
            far = np.linalg.norm(guesses - points[nodes, None], axis=2) > apart
            halfway = star.agreement((guesses + points[nodes, None]) / 2, points, misfit.noise)[2]
            ends = star.agreement(guesses, points, misfit.noise)[2]
            parted = star.sums(np.log(ends / halfway)) > 0  # a flat valley is one place
            there, here = (np.where(each, costs, np.inf) for each in (far & parted, ~far))
            places[nodes] = guesses[np.arange(len(nodes)), there.argmin(axis=1)]
            nats[nodes] = there.min(axis=1) - np.nanmin(here, axis=1)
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
    """The map mirrored in thinly spread anchors, and with all free nodes on either side."""
    if not (plane := _plane_of_anchors(misfit)):
        return []
    heights, normal = plane
    sides = -heights, np.abs(heights), -np.abs(heights)
    return [misfit.points + np.outer(each - heights, normal) for each in sides]


def mirrorable(misfit: Misfit) -> bool:
    """Whether the whole map, mirrored in thinly spread anchors, is about as likely."""
    if not (plane := _plane_of_anchors(misfit)):
        return False
    mirrored = misfit.at(misfit.points - 2 * np.outer(*plane))
    return bool(gain(misfit, mirrored, np.zeros(misfit.graph.nodes, int))[0] > -TIE)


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
