"""The first map, and the preconditioner for a loss of lengths.

The first map is landmark MDS on the shortest paths to a few nodes that lie far apart, after de
Silva and Tenenbaum, "Global versus local methods in nonlinear dimensionality reduction".
"""

from functools import cached_property

import numpy as np
from numpy.random import Generator

from dmsense_mpi.applications.maps.graph import RangeGraph, best_of_each
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.trilateration import directions_of, outer, ridge_for
from dmsense_mpi.arrays import Array, norm
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.geometry import Geometry
from dmsense_mpi.methods.lbfgs import Coordinates
from dmsense_mpi.methods.starts import orthonormal
from dmsense_mpi.seeds import stream

_BATCH = 8  # landmarks whose paths are found together. There are two batches.
_JITTER = 1e-6  # of a typical length: nodes that coincide would have no direction in which to part
_STIFFENING = 0.02  # of a node's mean curvature, for the directions that its ranges leave open
_FLAT = 1e-6  # of the largest eigenvalue: an axis with less is left empty


class MapGeometry(Geometry):
    """Its `scales` are each node's s×s block of the Gauss-Newton matrix."""

    def scales_at(self, factor: Array, streams: list[Generator]) -> Array:
        misfit = Misfit(
            RangeGraph(Pooled.of(self.problem, self.mix), factor.shape[1]), factor, self.settings
        )
        return curvatures(misfit, misfit.scale)

    def coordinates(self, factor: Array, misfit: Array | float, gain: Array) -> Coordinates:
        return ByNode(factor, *self._roots)

    def start_and_step(self, given: Array | None) -> tuple[Array, float]:
        factors, safe = self._first_map(given)
        return factors, safe if self.settings.step_size == "auto" else self.settings.step_size

    def start_and_gain(
        self, given: Array | None, accuracy: float | None = None
    ) -> tuple[Array, Array]:
        if given is not None and self.scales is not None:
            return given, np.ones(len(given))
        factors, step = self._first_map(given)
        return factors, np.full(len(factors), step)

    def local_curvature(self, start: Array) -> float:
        return self._steepest(start)

    def start_near(self, factor: Array, noise: float) -> Array:
        return factor

    @cached_property
    def _roots(self) -> tuple[Array, Array]:
        """The roots of the blocks, and their inverses."""
        blocks = np.eye(self.settings.columns) if self.scales is None else self.scales
        squares, vectors = np.linalg.eigh(np.nan_to_num(blocks))
        roots = np.sqrt(squares)[..., None, :]
        return (vectors * roots) @ vectors.mT, (vectors / roots) @ vectors.mT

    def _first_map(self, given: Array | None) -> tuple[Array, float]:
        """Each agent's copy of the start, laid onto the anchors, and a step that is always safe."""
        pooled = Pooled.of(self.problem, self.mix)
        graph, rng = RangeGraph(pooled, self.settings.columns), stream(self.seed, "landmarks")
        points = _landmark_map(graph, rng) if given is None else pooled.mean(given)
        points = points + _JITTER * graph.typical * rng.standard_normal(points.shape)
        points = graph.anchors.aligned(points, graph.pieces)
        points = graph.anchors.held(points) if graph.holding else points
        # The loss is curved at most like half the weighted Laplacian, and so like its diagonal.
        curvature = graph.at_nodes(graph.weight).max() / max(graph.ranges, 1)
        return pooled.stack(points), 1 / (curvature or 1)


class ByNode:
    """The `Coordinates` for a loss of lengths: each row is turned by the root of its curvature."""

    def __init__(self, factor: Array, root: Array, inverse: Array) -> None:
        self._root, self._inverse = root, inverse
        self._size = norm(factor - np.ones((1, factor.shape[1])) @ factor / factor.shape[1])

    def of_step(self, step: Array) -> Array:
        return np.einsum("...ab,...b->...a", self._root, step)

    def to_step(self, block: Array) -> Array:
        return np.einsum("...ab,...b->...a", self._inverse, block)

    def of_gradient(self, gradient: Array) -> Array:
        return self.to_step(gradient)

    def precondition(self, gradient: Array) -> Array:
        return gradient

    def length(self, step: Array) -> Array:
        """As a share of the map's size."""
        return norm(step) / self._size

    def reach(self, step: Array) -> Array:
        return self.length(step)

    def growth(self, gradient: Array) -> Array:
        return np.zeros(len(gradient))


def curvatures(misfit: Misfit, scale: float) -> Array:
    """Each node's block, with less weight on the ranges that miss by more than `scale`."""
    graph, points = misfit.graph, misfit.points
    directions, lengths = directions_of(graph.spans(points))
    weights = graph.weight / (1 + np.square((graph.length - lengths) / scale))
    blocks = graph.at_nodes(outer(directions, weights))
    return (blocks + ridge_for(blocks, _STIFFENING)) / (2 * max(graph.ranges, 1))


def _landmark_map(graph: RangeGraph, rng: Generator) -> Array:
    """Each connected piece is mapped about the origin, from landmarks of its own."""
    pieces, draws = graph.pieces, rng.random((_BATCH, graph.nodes))
    drawn = np.column_stack([best_of_each(pieces, each) for each in draws])  # (pieces, batch)
    paths = _paths_to(graph, drawn)
    # The second batch has the farthest node from each of the first, among those nearest to it.
    nearest, gap = paths.argmin(axis=1), paths.min(axis=1)
    outer = np.column_stack([best_of_each(pieces, gap * (nearest == k)) for k in range(_BATCH)])
    paths = np.hstack([paths, _paths_to(graph, outer)])

    points = np.zeros((graph.nodes, graph.space))
    probe, order = rng.standard_normal((2 * _BATCH, graph.space)), np.argsort(pieces, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(pieces[order])) + 1)
    for nodes, landmarks in zip(members, np.hstack([drawn, outer]), strict=True):
        if len(nodes) > 1:
            points[nodes] = _scaled(paths[nodes] ** 2, paths[landmarks] ** 2, probe)
    return points


def _paths_to(graph: RangeGraph, landmarks: Array) -> Array:
    """The length of the shortest path from each node to each landmark of its piece."""
    paths = np.full((graph.nodes, landmarks.shape[1]), np.inf)
    paths[landmarks, np.arange(landmarks.shape[1])] = 0
    return graph.least_onward(paths, graph.length, np.arange(len(graph.tail)))


def _scaled(squares: Array, mutual: Array, probe: Array) -> Array:
    """Positions from the squared distances to the landmarks, and those between them."""
    centring = np.eye(len(mutual)) - 1 / len(mutual)
    values, vectors = np.linalg.eigh(-centring @ mutual @ centring / 2)
    values, vectors = values[-probe.shape[1] :], vectors[:, -probe.shape[1] :]
    roots = np.sqrt(np.where(values > _FLAT * values[-1], values, np.inf))
    points = (mutual.mean(axis=0) - squares) @ vectors / (2 * roots)
    # This turn leaves no signs or order of eigenvectors for processors to differ on.
    return (points - points.mean(axis=0)) @ orthonormal((vectors.T @ probe)[None])[0]
