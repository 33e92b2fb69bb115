"""The first map: landmark MDS on the shortest paths to a few nodes that lie far apart.

After de Silva and Tenenbaum, "Global versus local methods in nonlinear dimensionality reduction".
"""

import numpy as np
from numpy.random import Generator

from dmsense_mpi.applications.maps import kernels
from dmsense_mpi.applications.maps.graph import RangeGraph, best_of_each
from dmsense_mpi.arrays import Array, compiled
from dmsense_mpi.methods.starts import orthonormal
from dmsense_mpi.seeds import stream

_BATCH = 8  # landmarks whose paths are found together. There are two batches.
_JITTER = 1e-6  # of a typical length: nodes that coincide would have no direction in which to part
_FLAT = 1e-6  # of the largest eigenvalue: an axis with less is left empty


def first_map(graph: RangeGraph, seed: int, given: Array | None, slack: float = 0.0) -> Array:
    """The `given` points or else the landmarks' map, laid onto the anchors.

    An agent does not pass on a path that is shorter by less than the share `slack`.
    """
    rng = stream(seed, "landmarks")
    points = _landmark_map(graph, _Paths(graph, slack), rng) if given is None else given
    points = points + _JITTER * graph.typical * rng.standard_normal(points.shape)
    points = graph.anchors.aligned(points, graph.pieces, roughly=slack > 0)
    return graph.anchors.held(points) if graph.holding else points


class _Paths:
    """Each agent follows its own ranges, and the agents trade paths at the nodes they share."""

    def __init__(self, graph: RangeGraph, slack: float) -> None:
        self._graph, self._slack, self._shared = graph, slack, graph.shared()
        order = np.argsort(graph.owner, kind="stable")
        ends = np.searchsorted(graph.owner[order], np.arange(1, graph.stacked))
        nodes = np.arange(graph.nodes + 1)
        self._arcs = [
            (np.searchsorted(graph.tail[own], nodes), graph.head[own], graph.length[own].clip(0))
            for own in np.split(order, ends)
        ]

    def to(self, landmarks: Array) -> Array:
        """The length of the shortest path from each node to each landmark of its piece."""
        graph, shared = self._graph, self._shared
        known = np.full((landmarks.shape[1], graph.nodes), np.inf)
        known[np.arange(len(known)), landmarks] = 0
        own = np.stack([known] * graph.stacked)
        shortened = own == 0
        while True:
            for arcs, fresh, paths in zip(self._arcs, shortened, own, strict=True):
                for row in np.flatnonzero(fresh.any(axis=1)):
                    compiled(kernels.shorten)(*arcs, fresh[row], paths[row])
            shorter = np.zeros(known.shape, bool)
            bound = (1 - self._slack) * known[:, shared]
            shorter[:, shared] = graph.anywhere(own[..., shared] < bound)
            if not shorter.any():
                break
            known[shorter] = -graph.largest(-own[:, shorter])
            shortened, own = known < own, np.minimum(own, known)
        known[:, ~shared] = -graph.largest(-own[..., ~shared])
        return known.T


def _landmark_map(graph: RangeGraph, shortest: _Paths, rng: Generator) -> Array:
    """Each connected piece is mapped about the origin, from landmarks of its own."""
    pieces, draws = graph.pieces, rng.random((_BATCH, graph.nodes))
    drawn = np.column_stack([best_of_each(pieces, each) for each in draws])  # (pieces, batch)
    paths = shortest.to(drawn)
    # The second batch has the farthest node from each of the first, among those nearest to it.
    nearest, gap = paths.argmin(axis=1), paths.min(axis=1)
    outer = np.column_stack([best_of_each(pieces, gap * (nearest == k)) for k in range(_BATCH)])
    paths = np.hstack([paths, shortest.to(outer)])

    points = np.zeros((graph.nodes, graph.space))
    probe, order = rng.standard_normal((2 * _BATCH, graph.space)), np.argsort(pieces, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(pieces[order])) + 1)
    for nodes, landmarks in zip(members, np.hstack([drawn, outer]), strict=True):
        if len(nodes) > 1:
            points[nodes] = _scaled(paths[nodes] ** 2, paths[landmarks] ** 2, probe)
    return points


def _scaled(squares: Array, mutual: Array, probe: Array) -> Array:
    """Positions from the squared distances to the landmarks, and those between them."""
    centring = np.eye(len(mutual)) - 1 / len(mutual)
    values, vectors = np.linalg.eigh(-centring @ mutual @ centring / 2)
    values, vectors = values[-probe.shape[1] :], vectors[:, -probe.shape[1] :]
    roots = np.sqrt(np.where(values > _FLAT * values[-1], values, np.inf))
    points = (mutual.mean(axis=0) - squares) @ vectors / (2 * roots)
    # This turn leaves no signs or order of eigenvectors for processors to differ on.
    return (points - points.mean(axis=0)) @ orthonormal((vectors.T @ probe)[None])[0]
