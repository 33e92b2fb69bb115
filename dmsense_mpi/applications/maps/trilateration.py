"""Placing nodes again by trilateration, in waves that spread from the nodes that are kept.

A descent cannot carry a node across the line of its neighbours. Here each node tries both sides,
and waits until its ranges tell them apart.
"""

import numpy as np
from numpy.random import Generator

from dmsense_mpi.applications.maps.graph import RangeGraph, best_of_each, lengths_of
from dmsense_mpi.applications.maps.misfit import WIDTH, Misfit, non_edges_at
from dmsense_mpi.arrays import Array

TIE = 5.0  # about the nats of one outlier. Walls make non-edges too, so those only break ties.
_SCALES = 8.0, 4.0, 2.0, 1.0, 1.0  # of the loss in successive steps, in units of the noise
_SUBSETS = 3
_RIDGE = 1e-3  # of a node's mean curvature, for the directions that its ranges leave open

_SURE = 8.0  # the support, in nats, that is enough whatever other nodes have
WORTH = 1.0  # the nats that a change must gain
_SETTLING = 3  # steps after each wave, for the nodes of as many waves
_DOUBTFUL = 0.25  # a node with a larger share of outliers is placed again


class Star:
    """Some nodes, in order, and their arcs to nodes that are placed."""

    def __init__(self, graph: RangeGraph, nodes: Array, placed: Array) -> None:
        slots = np.full(graph.nodes, -1)
        slots[nodes] = np.arange(len(nodes))
        self._arcs = np.flatnonzero((slots[graph.tail] >= 0) & placed[graph.head])
        self.graph, self.nodes, self.placed = graph, nodes, placed
        self.slots = slots[graph.tail[self._arcs]]
        self.head, self.length, self.weight = (
            each[self._arcs] for each in (graph.head, graph.length, graph.weight)
        )

    def sums(self, values: Array) -> Array:
        return self.graph.sums(self.slots, len(self.nodes), values, self._arcs)

    def agreement(self, guesses: Array, points: Array, noise: float) -> tuple[Array, Array, Array]:
        """At each of a node's guesses, shape (n, c, s): an arc's direction, residual and 0 to 1."""
        heads = points.take(self.head, axis=0)[:, None]
        directions, lengths = directions_of(guesses.take(self.slots, axis=0) - heads)
        residuals = self.length[:, None] - lengths
        squares = self.weight[:, None] * np.square(residuals / (WIDTH * noise))
        return directions, residuals, 1 / (1 + squares)

    def steps(self, guesses: Array, points: Array, noise: float) -> Array:
        """A Gauss-Newton step from each guess under the Cauchy loss, with all others held still."""
        directions, residuals, agreement = self.agreement(guesses, points, noise)
        rows = np.concatenate([directions, residuals[..., None]], axis=-1)
        sums = self.sums(outer(rows, self.weight[:, None] * agreement)[..., :-1, :])
        return _solved(sums[..., :-1], sums[..., -1])


def guesses_for(
    star: Star, points: Array, misfit: Misfit, rng: Generator, *given: Array
) -> tuple[Array, Array, Array]:
    """Places for each node, after any `given`; their costs in nats; and the ranges each meets."""
    graph, noise = star.graph, misfit.noise
    # An outlier spoils the guesses that heed it, so further ones heed a few neighbours each.
    heeded = [np.ones(len(star.head)), *(rng.random((_SUBSETS, graph.nodes))[:, star.head] ** 6)]
    guesses = np.hstack([_mirror_images(star, points, each, rng) for each in heeded])
    for scale in _SCALES:
        guesses += star.steps(guesses, points, scale * noise)
    guesses = np.hstack([*given, guesses])
    agreement = star.agreement(guesses, points, noise)[2]
    met, costs = star.sums(np.stack([agreement, -np.log(agreement)], axis=1)).swapaxes(0, 1)
    if misfit.non_edge_surprise:
        non_edges = non_edges_at(graph, points, star.placed, star.nodes, guesses)[1]
        costs = costs + np.minimum(
            misfit.non_edge_surprise * (non_edges - non_edges.min(axis=1)[:, None]), TIE
        )
    return guesses, costs, met


def trilaterated(star: Star, points: Array, misfit: Misfit, rng: Generator) -> tuple[Array, Array]:
    """Each node's best place, and by how many nats that beats any other."""
    graph, noise = star.graph, misfit.noise
    guesses, costs, met = guesses_for(star, points, misfit, rng)
    each, best = np.arange(len(costs)), np.nan_to_num(costs, nan=np.inf).argmin(axis=1)
    apart = np.linalg.norm(guesses - guesses[each, best, None], axis=2) > 2 * WIDTH * noise
    margin = np.where(apart, costs, np.inf).min(axis=1) - costs[each, best]
    # Any s ranges can be met, outliers too.
    return guesses[each, best], np.nan_to_num(
        np.minimum(margin, TIE * (met[each, best] - graph.space + 0.5))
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
    moments = star.sums(outer(rows, weights[:, 0]))
    scatter, pull = moments[:, :-2, :-2], moments[:, :-2, -2]
    # A random tilt picks the plane where neighbours leave it open, and which side comes first.
    draws = rng.standard_normal(centres.shape)
    tilt = 1e-6 * total * star.graph.typical**2
    flattest = scatter + tilt[:, None, None] * (
        np.eye(len(draws.T)) - outer(directions_of(draws)[0])
    )
    normals = np.linalg.eigh(flattest).eigenvectors[:, :, 0]
    normals *= np.copysign(1, np.vecdot(normals, draws))[:, None]
    within = _solved(scatter, pull)
    within -= normals * np.vecdot(normals, within)[:, None]
    heights = np.sqrt(np.abs(-2 * moments[:, -1, -2] / total - np.vecdot(within, within)))
    return (centres + within)[:, None] + [[1], [-1]] * (heights[:, None] * normals)[:, None]


def directions_of(spans: Array) -> tuple[Array, Array]:
    lengths = lengths_of(spans)
    return spans / np.where(lengths > 0, lengths, 1)[..., None], lengths


def outer(vectors: Array, weights: Array | float = 1.0) -> Array:
    return (np.asarray(weights)[..., None] * vectors)[..., :, None] * vectors[..., None, :]


def _solved(matrices: Array, vectors: Array) -> Array:
    return np.linalg.solve(matrices + ridge_for(matrices, _RIDGE), vectors[..., None])[..., 0]


def ridge_for(matrices: Array, share: float) -> Array:
    size = np.trace(matrices, axis1=-2, axis2=-1)[..., None, None]
    return np.where(size > 0, share * size, 1) * np.eye(matrices.shape[-1])


def gain(old: Misfit, new: Misfit, parts: Array) -> Array:
    """By how many nats each part of the map is likelier in its `new` form. Parts are labels."""
    graph, noise = old.graph, min(old.noise, new.noise)
    own = np.maximum(parts[graph.tail], parts[graph.head])
    arcs = np.flatnonzero(own >= 0)
    ranges = graph.sums(
        own[arcs], graph.nodes, (old.surprise(noise) - new.surprise(noise))[arcs], arcs
    )
    parted = np.bincount(
        parts[parts >= 0], (old.non_edges - new.non_edges)[parts >= 0], graph.nodes
    )
    non_edge_surprise = max(old.non_edge_surprise, new.non_edge_surprise)
    return graph.agreed(ranges / 2 + np.clip(non_edge_surprise * parted, -2 * TIE, 2 * TIE))


def mended(misfit: Misfit, rng: Generator) -> Array:
    """The map with its worst nodes placed again, wherever that helps: itself, if nowhere.

    What hangs on the rest only through those nodes is placed again with them.
    """
    graph, points = misfit.graph, misfit.points
    doubtful = misfit.outliers.sum(axis=1) > _DOUBTFUL * graph.degree
    doubtful |= (misfit.non_edges * misfit.non_edge_surprise > 0) | (misfit.gathered > 0)
    doubtful &= ~graph.fixed
    if not doubtful.any():
        return points
    bodies = graph.clusters(~doubtful, ~misfit.outlying)
    sizes = np.bincount(bodies, ~doubtful)[bodies]
    kept = np.isin(bodies, bodies[best_of_each(graph.pieces, sizes)]) | graph.fixed
    return where_better(misfit, _placed_again(misfit, kept, rng), ~kept)


def where_better(misfit: Misfit, trial: Array, moved: Array) -> Array:
    """The map with each connected part of the `moved` nodes as in the trial, if that helps."""
    if not moved.any():
        return misfit.points
    parts = np.where(moved, misfit.graph.clusters(moved), -1)  # no range joins two of them
    helps = moved & (gain(misfit, misfit.at(trial), parts)[parts] > WORTH)
    return np.where(helps[:, None], trial, misfit.points) if helps.any() else misfit.points


def regrown(misfit: Misfit, rng: Generator) -> Array:
    """The map grown anew from any anchors that are held, or from a sound patch in each piece."""
    graph = misfit.graph
    own = np.column_stack([graph.at_nodes(misfit.surprise(misfit.noise)), graph.degree])
    terms, ranges = graph.at_nodes(own[graph.head]).T
    scores = ranges**2 / (terms + ranges / 8 + 1) * rng.random(graph.nodes)
    seeds = graph.agreed(np.isin(np.arange(graph.nodes), best_of_each(graph.pieces, scores)))
    patches = seeds | (graph.at_nodes(seeds[graph.head]) > 0)
    # Anchors suffice where ranges lead from them, as in a hall with anchors on its walls.
    leading = graph.pieces[(graph.at_nodes(graph.fixed[graph.head]) > graph.space) & ~graph.fixed]
    kept = graph.fixed | (patches & ~np.isin(graph.pieces, leading))
    return _placed_again(misfit, kept, rng)


def _placed_again(misfit: Misfit, kept: Array, rng: Generator) -> Array:
    """The map with all nodes placed anew that are not `kept`, as far as ranges lead from those."""
    graph, noise = misfit.graph, misfit.noise
    points, placed, waves = misfit.points.copy(), kept.copy(), list[Array]()
    while True:
        arcs = np.flatnonzero(~placed[graph.tail] & placed[graph.head])
        counts = graph.at_nodes(np.ones(len(arcs)), arcs)
        if not counts.any():
            return points
        front = np.flatnonzero(counts >= min(counts.max(), graph.space + 1))
        found, support = trilaterated(Star(graph, front, placed), points, misfit, rng)
        sure = graph.agreed(support >= min(_SURE, support.max() - 1))
        points[front[sure]], placed[front[sure]] = found[sure], True
        # Each wave would magnify the errors of the last, were they not evened out.
        waves = [front[sure], *waves[: _SETTLING - 1]]
        star = Star(graph, np.sort(np.concatenate(waves)), placed)
        for _ in range(_SETTLING):
            points[star.nodes] += 0.7 * star.steps(points[star.nodes, None], points, noise)[:, 0]
