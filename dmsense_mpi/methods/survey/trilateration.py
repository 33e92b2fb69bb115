"""Where single nodes belong, given their ranges to nodes that are held still."""

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.survey.mesh import Mesh, lengths_of
from dmsense_mpi.methods.survey.misfit import WIDTH, Misfit
from dmsense_mpi.methods.survey.strangers import strangers_at

TIE = 5.0  # about the nats of one outlier. Walls make strangers too, so those only break ties.
_SCALES = 8.0, 4.0, 2.0, 1.0, 1.0  # of the loss in successive steps, in units of the noise
_SUBSETS = 3
_RIDGE = 1e-3  # of a node's mean curvature, for the directions that its ranges leave open
_STIFFENING = 0.02  # the same for a descent, in which its neighbours move too


def curvatures(misfit: Misfit, scale: float) -> Array:
    """Each node's s×s block of the Gauss-Newton matrix, with its outliers turned down."""
    mesh, points = misfit.mesh, misfit.points
    directions, lengths = _directions(mesh.spans(points))
    weights = mesh.weight / (1 + np.square((mesh.length - lengths) / scale))
    blocks = mesh.at_nodes(_outer(directions, weights))
    return (blocks + _ridge(blocks, _STIFFENING)) / (2 * max(mesh.ranges, 1))


class Star:
    """Some nodes, in order, and their arcs to nodes that are placed."""

    def __init__(self, mesh: Mesh, nodes: Array, placed: Array) -> None:
        slots = np.full(mesh.nodes, -1)
        slots[nodes] = np.arange(len(nodes))
        self._arcs = np.flatnonzero((slots[mesh.tail] >= 0) & placed[mesh.head])
        self.mesh, self.nodes, self.placed = mesh, nodes, placed
        self.slots = slots[mesh.tail[self._arcs]]
        self.head, self.length, self.weight = (
            each[self._arcs] for each in (mesh.head, mesh.length, mesh.weight)
        )

    def sums(self, values: Array) -> Array:
        return self.mesh.sums(self.slots, len(self.nodes), values, self._arcs)

    def agreement(self, guesses: Array, points: Array, noise: float) -> tuple[Array, Array, Array]:
        """At each of a node's guesses, shape (n, c, s): an arc's direction, residual and 0 to 1."""
        heads = points.take(self.head, axis=0)[:, None]
        directions, lengths = _directions(guesses.take(self.slots, axis=0) - heads)
        residuals = self.length[:, None] - lengths
        squares = self.weight[:, None] * np.square(residuals / (WIDTH * noise))
        return directions, residuals, 1 / (1 + squares)

    def steps(self, guesses: Array, points: Array, noise: float) -> Array:
        """A Gauss-Newton step from each guess under the Cauchy loss, with all others held still."""
        directions, residuals, agreement = self.agreement(guesses, points, noise)
        rows = np.concatenate([directions, residuals[..., None]], axis=-1)
        sums = self.sums(_outer(rows, self.weight[:, None] * agreement)[..., :-1, :])
        return _solved(sums[..., :-1], sums[..., -1])


def guesses_for(
    star: Star, points: Array, misfit: Misfit, rng: Generator, *given: Array
) -> tuple[Array, Array, Array]:
    """Places for each node, after any `given`; their costs in nats; and the ranges each meets."""
    mesh, noise = star.mesh, misfit.noise
    # An outlier spoils the guesses that heed it, so further ones heed a few neighbours each.
    heeded = [np.ones(len(star.head)), *(rng.random((_SUBSETS, mesh.nodes))[:, star.head] ** 6)]
    guesses = np.hstack([_mirror_images(star, points, each, rng) for each in heeded])
    for scale in _SCALES:
        guesses += star.steps(guesses, points, scale * noise)
    guesses = np.hstack([*given, guesses])
    agreement = star.agreement(guesses, points, noise)[2]
    met, costs = star.sums(np.stack([agreement, -np.log(agreement)], axis=1)).swapaxes(0, 1)
    if misfit.strangeness:
        strangers = strangers_at(mesh, points, star.placed, star.nodes, guesses)[1]
        costs = costs + np.minimum(
            misfit.strangeness * (strangers - strangers.min(axis=1)[:, None]), TIE
        )
    return guesses, costs, met


def trilaterated(star: Star, points: Array, misfit: Misfit, rng: Generator) -> tuple[Array, Array]:
    """Each node's best place, and by how many nats that beats any other."""
    mesh, noise = star.mesh, misfit.noise
    guesses, costs, met = guesses_for(star, points, misfit, rng)
    each, best = np.arange(len(costs)), np.nan_to_num(costs, nan=np.inf).argmin(axis=1)
    apart = np.linalg.norm(guesses - guesses[each, best, None], axis=2) > 2 * WIDTH * noise
    margin = np.where(apart, costs, np.inf).min(axis=1) - costs[each, best]
    # Any s ranges can be met, outliers too.
    return guesses[each, best], np.nan_to_num(
        np.minimum(margin, TIE * (met[each, best] - mesh.space + 0.5))
    )


def _mirror_images(star: Star, points: Array, heed: Array, rng: Generator) -> Array:
    """A guess on each side of the plane that fits a node's neighbours, shape (n, 2, s).

    With the neighbours p about their centre, ‖x − p‖² = y² less its mean is linear in x. That
    gives x within the plane, and the mean gives its distance from the centre.
    """
    weights, neighbours = (heed * star.weight)[:, None], points.take(star.head, axis=0)
    sums = star.sums(weights * np.column_stack([neighbours, np.ones(len(weights))]))
    centres, total = sums[:, :-1] / sums[:, -1:], sums[:, -1]
    offsets = neighbours - centres.take(star.slots, axis=0)
    excess = np.vecdot(offsets, offsets) - star.length**2
    rows = np.column_stack([offsets, excess / 2, np.ones(len(excess))])
    moments = star.sums(_outer(rows, weights[:, 0]))
    scatter, pull = moments[:, :-2, :-2], moments[:, :-2, -2]
    # A random tilt picks the plane where neighbours leave it open, and which side comes first.
    draws = rng.standard_normal(centres.shape)
    tilt = 1e-6 * total * star.mesh.typical**2
    flattest = scatter + tilt[:, None, None] * (
        np.eye(len(draws.T)) - _outer(_directions(draws)[0])
    )
    normals = np.linalg.eigh(flattest).eigenvectors[:, :, 0]
    normals *= np.copysign(1, np.vecdot(normals, draws))[:, None]
    within = _solved(scatter, pull)
    within -= normals * np.vecdot(normals, within)[:, None]
    heights = np.sqrt(np.abs(-2 * moments[:, -1, -2] / total - np.vecdot(within, within)))
    return (centres + within)[:, None] + [[1], [-1]] * (heights[:, None] * normals)[:, None]


def _directions(spans: Array) -> tuple[Array, Array]:
    lengths = lengths_of(spans)
    return spans / np.where(lengths > 0, lengths, 1)[..., None], lengths


def _outer(vectors: Array, weights: Array | float = 1.0) -> Array:
    return (np.asarray(weights)[..., None] * vectors)[..., :, None] * vectors[..., None, :]


def _solved(matrices: Array, vectors: Array) -> Array:
    return np.linalg.solve(matrices + _ridge(matrices, _RIDGE), vectors[..., None])[..., 0]


def _ridge(matrices: Array, share: float) -> Array:
    size = np.trace(matrices, axis1=-2, axis2=-1)[..., None, None]
    return np.where(size > 0, share * size, 1) * np.eye(matrices.shape[-1])
