"""The first map: landmark MDS on the shortest paths to a few nodes that lie far apart.

After de Silva and Tenenbaum, "Global versus local methods in nonlinear dimensionality reduction".
"""

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.pooled import Pooled
from dmsense_mpi.methods.subspace import orthonormal
from dmsense_mpi.methods.survey.mesh import Mesh, best_of_each
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.objective import Objective

_BATCH = 8  # landmarks whose paths are found together. There are two batches.
_JITTER = 1e-6  # of a typical length: nodes that coincide would have no direction in which to part
_FLAT = 1e-6  # of the largest eigenvalue: an axis with less is left empty


def first_map(
    objective: Objective, mix: Mix, seed: int, given: Array | None
) -> tuple[Array, float]:
    """Each agent's copy of the start, laid onto the anchors, and a step that is safe on any map."""
    mesh, rng = Mesh.over(objective, mix), stream(seed, "landmarks")
    points = _landmark_map(mesh, rng) if given is None else Pooled.of(objective, mix).mean(given)
    points = points + _JITTER * mesh.typical * rng.standard_normal(points.shape)
    points = mesh.anchors.aligned(points, mesh.pieces)
    points = mesh.anchors.held(points) if mesh.holding else points
    # The loss is curved at most like half the weighted Laplacian, and so like its diagonal.
    curvature = mesh.at_nodes(mesh.weight).max() / max(mesh.ranges, 1)
    return np.stack([points] * len(mix.agents)), 1 / (curvature or 1)


def _landmark_map(mesh: Mesh, rng: Generator) -> Array:
    """Each connected piece is mapped about the origin, from landmarks of its own."""
    pieces, draws = mesh.pieces, rng.random((_BATCH, mesh.nodes))
    drawn = np.column_stack([best_of_each(pieces, each) for each in draws])  # (pieces, batch)
    paths = _paths_to(mesh, drawn)
    # The second batch has the farthest node from each of the first, among those nearest to it.
    nearest, gap = paths.argmin(axis=1), paths.min(axis=1)
    outer = np.column_stack([best_of_each(pieces, gap * (nearest == k)) for k in range(_BATCH)])
    paths = np.hstack([paths, _paths_to(mesh, outer)])

    points = np.zeros((mesh.nodes, mesh.space))
    probe, order = rng.standard_normal((2 * _BATCH, mesh.space)), np.argsort(pieces, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(pieces[order])) + 1)
    for nodes, landmarks in zip(members, np.hstack([drawn, outer]), strict=True):
        if len(nodes) > 1:
            points[nodes] = _scaled(paths[nodes] ** 2, paths[landmarks] ** 2, probe)
    return points


def _paths_to(mesh: Mesh, landmarks: Array) -> Array:
    """The length of the shortest path from each node to each landmark of its piece."""
    paths = np.full((mesh.nodes, landmarks.shape[1]), np.inf)
    paths[landmarks, np.arange(landmarks.shape[1])] = 0
    return mesh.least_onward(paths, mesh.length, np.arange(len(mesh.tail)))


def _scaled(squares: Array, mutual: Array, probe: Array) -> Array:
    """Positions from the squared distances to the landmarks, and those between them."""
    centring = np.eye(len(mutual)) - 1 / len(mutual)
    values, vectors = np.linalg.eigh(-centring @ mutual @ centring / 2)
    values, vectors = values[-probe.shape[1] :], vectors[:, -probe.shape[1] :]
    roots = np.sqrt(np.where(values > _FLAT * values[-1], values, np.inf))
    points = (mutual.mean(axis=0) - squares) @ vectors / (2 * roots)
    # This turn leaves no signs or order of eigenvectors for processors to differ on.
    return (points - points.mean(axis=0)) @ orthonormal((vectors.T @ probe)[None])[0]
