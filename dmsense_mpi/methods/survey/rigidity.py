"""The nodes that the ranges do not fix.

Whatever hangs only on nodes in one line, or in space in one plane, can be mirrored in it and fits
as well. Two nodes always lie in a line, so this includes the nodes with too few ranges. The search
finds such parts. It does not prove that the rest is rigid.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.survey.mesh import Mesh, best_of_each
from dmsense_mpi.sensing.anchors import is_flat

THIN = 0.25  # of their length: points of a smaller width lie near a line or plane
_CAREFUL = 24  # times that one node is taken on trust. After that it is the whole front.


@dataclass(frozen=True, eq=False)
class Frame:
    """A map as a framework of bars."""

    mesh: Mesh
    points: Array
    bars: Array  # which arcs count
    thickness: float  # nodes that are closer to a line than this lie in it

    def dangling(self) -> Array:
        """The single nodes that are loose, and those that are once these are gone."""
        mesh, loose = self.mesh, np.zeros(self.mesh.nodes, bool)
        while (
            not self.is_simplex
            and (more := self._hinged(~loose, ~loose) & ~loose & ~mesh.fixed).any()
        ):
            loose |= more
        return loose

    def loose(self) -> Array:
        """Fix node after node. Where that stops, see what the rest hangs on, or else trust one."""
        mesh, loose, fixed, trusted = self.mesh, self.dangling(), self.mesh.fixed, 0
        while not self.is_simplex and (rest := ~fixed & ~loose).any():
            more = rest & ~self._hinged(rest, fixed)
            if not more.any():
                arcs, groups = self._between(rest, fixed), mesh.clusters(rest, self.bars)
                counts = mesh.at_nodes(np.ones(len(arcs)), arcs)
                if not mesh.agreed(np.array(is_flat(self.points[fixed], self.thickness))):
                    loose |= rest & (self._hinged(rest, fixed, groups) | self._few(groups, counts))
                rest &= ~loose
                more[best_of_each(groups, counts + mesh.degree / (1 + mesh.degree))] = True
                more = rest & (counts > 0) & (more | (trusted >= _CAREFUL))
                if rest.any() and not more.any():
                    more[np.argmax(rest * (1 + mesh.degree))] = True
                trusted += 1
            fixed = fixed | more
        return loose

    def mirror_errors(self) -> Array:
        """By how much a node's bars would miss, were it across their ends: 2 h t / l.

        The ends stray by t from their line or plane, and the node by h, taken as at least t.
        It is infinite unless they lie near one.
        """
        mesh = self.mesh
        counts, centres, scatter = self._ends(np.flatnonzero(self.bars), np.arange(mesh.nodes))
        squares, axes = np.linalg.eigh(scatter)
        strays, heights = (
            np.abs(squares[:, 0]) ** 0.5,
            np.vecdot(self.points - centres, axes[..., 0]),
        )
        thin = (squares[:, 0] <= THIN**2 * squares[:, -1]) & (counts > 0) & (not self.is_simplex)
        errors = 2 * np.maximum(np.abs(heights), strays) * strays / mesh.typical
        return mesh.agreed(np.where(thin, errors, np.inf))

    def mirrored(self, among: Array, groups: Array) -> tuple[Array, Array]:
        """The map with each group mirrored in what it hangs on, and who has no other freedom."""
        arcs = self._between(among, ~among)
        _, centres, scatter = self._ends(arcs, groups)
        squares, axes = np.linalg.eigh(scatter)
        normals = axes[groups, :, 0] * among[:, None]
        heights = np.vecdot(self.points - centres[groups], normals)
        bars = self.mesh.at_nodes(np.ones(len(arcs)), arcs)
        braced = (squares[:, 1] > self.thickness**2)[groups] & ~self._few(groups, bars)
        return self.points - 2 * heights[:, None] * normals, self.mesh.agreed(braced & among)

    @cached_property
    def is_simplex(self) -> bool:
        """A lone triangle, or the like, has nothing to hang on and yet has one shape."""
        mesh = self.mesh
        if mesh.nodes > mesh.space + 1 or np.count_nonzero(mesh.fixed) > 1:
            return False
        joined = mesh.at_nodes(np.eye(mesh.nodes)[mesh.head])
        return bool((joined + np.eye(mesh.nodes)).all())

    def _between(self, tails: Array, heads: Array) -> Array:
        return np.flatnonzero(self.bars & tails[self.mesh.tail] & heads[self.mesh.head])

    def _ends(self, arcs: Array, groups: Array) -> tuple[Array, Array, Array]:
        """The number, the mean and the covariance of the points at which each group's arcs end."""
        mesh, bins = self.mesh, groups[self.mesh.tail[arcs]]
        offsets = self.points[mesh.head[arcs]] - self.points[bins]
        ends = np.column_stack([offsets, np.ones(len(bins))])
        moments = mesh.sums(bins, mesh.nodes, ends[:, :, None] * ends[:, None, :], arcs)
        counts = moments[:, -1, -1]
        moments = moments / counts.clip(1)[:, None, None]
        means = moments[:, :-1, -1:]
        return counts, self.points + means[..., 0], moments[:, :-1, :-1] - means * means.mT

    def _hinged(self, tails: Array, heads: Array, groups: Array | None = None) -> Array:
        """Whether a node's bars to `heads`, or all its group's, end in one line or plane."""
        mesh = self.mesh
        groups = np.arange(mesh.nodes) if groups is None else groups
        counts, _, scatter = self._ends(self._between(tails, heads), groups)
        flat, enough = np.ones(mesh.nodes, bool), counts > mesh.space
        flat[enough] = np.linalg.eigvalsh(scatter[enough])[:, 0] <= self.thickness**2
        return mesh.agreed(flat)[groups]

    def _few(self, groups: Array, counts: Array) -> Array:
        """A body has s (s + 1) / 2 ways to move, and as many bars leave it several places."""
        space = self.mesh.space
        sizes, bars = (np.bincount(groups, each, len(groups)) for each in (None, counts))
        return ((sizes >= space) & (bars <= space * (space + 1) // 2))[groups]
