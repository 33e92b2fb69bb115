"""Placing nodes again by trilateration, in waves that spread from the nodes that are kept.

Each node tries both sides of its neighbours, and waits until its ranges tell them apart.
"""

import numpy as np
from numpy.random import Generator

from dmsense_mpi.applications.maps.graph import best_of_each
from dmsense_mpi.applications.maps.misfit import Misfit, non_edges_at
from dmsense_mpi.applications.maps.residuals import TIE, WIDTH, surprise
from dmsense_mpi.applications.maps.stars import Star, robust
from dmsense_mpi.arrays import Array

_ASTRAY = 0.1  # of a typical length: a first guess may be so far from the place that it stands for
_NARROWING = 2.5  # the most by which the scale of the loss falls from step to step
_SUBSETS = 3, 15  # of a node's neighbours to start from: at least, and at most
_STARTS = 256  # those of a few nodes take no longer than their messages, up to so many in all

_SURE = 8.0  # the support, in nats, that is enough whatever other nodes have
WORTH = 1.0  # the nats that a change must gain
_SETTLING = 3  # steps after each wave, for the nodes of as many waves


def guesses_for(
    star: Star, points: Array, misfit: Misfit, rng: Generator, *given: Array
) -> tuple[Array, Array, Array]:
    """Places for each node, after any `given`; their costs in nats; and the ranges each meets."""
    subsets = int(np.clip(_STARTS // (2 * len(star.nodes)), *_SUBSETS))
    guesses, noise = star.mirror_images(points, subsets, rng), misfit.noise
    widest = max(_ASTRAY * star.graph.typical, _NARROWING * noise)
    steps = int(star.graph.agreed(np.ceil(np.log(widest / noise) / np.log(_NARROWING))))
    for scale in *np.geomspace(widest, noise, steps + 1), noise:
        guesses += star.steps(guesses, points, robust(scale))
    guesses = np.hstack([*given, guesses])
    nats, repeats = star.surprises(guesses, points, noise), star.graph.repeats
    terms = np.stack([np.exp(-nats * repeats) / repeats, nats], axis=1)
    met, costs = star.sums(terms).swapaxes(0, 1)
    if misfit.non_edge_surprise:
        non_edges = non_edges_at(star.graph, points, star.placed, star.nodes, guesses)[1]
        extra = non_edges - non_edges.min(axis=1)[:, None]
        costs = costs + np.minimum(misfit.non_edge_surprise * extra, TIE)
    return guesses, costs, met


def _trilaterated(star: Star, points: Array, misfit: Misfit, rng: Generator) -> tuple[Array, Array]:
    """Each node's best place, and by how many nats that beats any other."""
    graph, noise = star.graph, misfit.noise
    guesses, costs, met = guesses_for(star, points, misfit, rng)
    each, best = np.arange(len(costs)), np.nan_to_num(costs, nan=np.inf).argmin(axis=1)
    apart = np.linalg.norm(guesses - guesses[each, best, None], axis=2) > 2 * WIDTH * noise
    margin = np.where(apart, costs, np.inf).min(axis=1) - costs[each, best]
    support = TIE * (met[each, best] - graph.space + 0.5)  # any s ranges can be met, outliers too
    return guesses[each, best], np.nan_to_num(np.minimum(margin, support))


def gain(old: Misfit, new: Misfit, parts: Array, noise: float) -> Array:
    """For each node, by how many nats its part of the map is likelier in the `new` form.

    Parts are labels, and -1 where nothing has moved. No range joins two of them.
    """
    graph, nodes = old.graph, np.flatnonzero(parts >= 0)
    labels, part = np.unique(parts[nodes], return_inverse=True)
    arcs, slots = graph.leaving(nodes)
    before, after = (old.nats(each.residuals_of(arcs), noise) for each in (old, new))
    halves = np.where(parts[graph.head[arcs]] < 0, 1, 0.5)  # a range inside a part is two arcs
    ranges = graph.sums(part[slots], len(labels), (before - after) * halves, arcs)
    whole = len(nodes) == graph.nodes
    if non_edge_surprise := max(old.non_edge_surprise, whole and new.non_edge_surprise):
        now = new.non_edges if whole else new.non_edges_of(nodes)[1]
        parted = np.bincount(part, old.non_edges[nodes] - now)
        ranges += np.clip(non_edge_surprise * parted, -2 * TIE, 2 * TIE)
    nats = np.zeros(graph.nodes)
    nats[nodes] = graph.agreed(ranges)[part]
    return nats


def whole_gain(old: Misfit, new: Misfit) -> float:
    return float(gain(old, new, np.zeros(old.graph.nodes, int), min(old.noise, new.noise))[0])


def doubtful(misfit: Misfit) -> Array:
    """The nodes that may have a better place."""
    return (misfit.outvoted | misfit.unexpected | misfit.suspect) & ~misfit.graph.fixed


def creases(misfit: Misfit) -> Array:
    """The nodes at which the map may be folded. One short range counts if a part hangs by it."""
    graph, ends = misfit.graph, misfit.too_short > 0
    if not (ends & ~misfit.folded).any():
        return misfit.folded
    around = ends | graph.beside(ends)
    hanging = ~_body_without(misfit, around) & ~around
    hanging &= np.bincount(parts := graph.clusters(hanging))[parts] > graph.space + 1
    return misfit.folded | (ends & graph.beside(graph.beside(hanging)))


def mended(misfit: Misfit, nodes: Array, rng: Generator) -> Array:
    """The map with these nodes placed again, wherever that helps: itself, if nowhere."""
    if not nodes.any():
        return misfit.points
    kept = _body_without(misfit, nodes) if (nodes & misfit.folded).any() else ~nodes
    return where_better(misfit, _placed_again(misfit, kept, rng), ~kept)


def _body_without(misfit: Misfit, nodes: Array) -> Array:
    """The other nodes, but for those that hang on the rest only through these."""
    graph = misfit.graph
    bodies = graph.clusters(~nodes, ~misfit.outlying)
    sizes = np.bincount(bodies, ~nodes)[bodies]
    return (np.isin(bodies, bodies[best_of_each(graph.pieces, sizes)]) & ~nodes) | graph.fixed


def where_better(misfit: Misfit, trial: Array, moved: Array) -> Array:
    """The map with each connected part of the `moved` nodes as in the trial, if that helps."""
    graph = misfit.graph
    if not moved.any():
        return misfit.points
    parts = np.where(moved, graph.clusters(moved), -1)
    far = moved & graph.agreed(np.linalg.norm(trial - misfit.points, axis=1) > WIDTH * misfit.noise)
    if not far.any():  # the rest is for a descent
        return misfit.points
    parts[~np.isin(parts, parts[far])] = -1
    helps = gain(misfit, misfit.at(trial), parts, misfit.noise) > WORTH
    return np.where(helps[:, None], trial, misfit.points) if helps.any() else misfit.points


def regrown_around(misfit: Misfit, nodes: Array, hops: int, rng: Generator) -> Array:
    """The map grown anew within so many hops of these nodes, or all of it if that is most."""
    graph = misfit.graph
    for _ in range(hops):
        nodes = nodes | graph.beside(nodes)
    kept = _body_without(misfit, nodes)
    return _placed_again(misfit, kept, rng) if 2 * kept.sum() > len(kept) else regrown(misfit, rng)


def regrown(misfit: Misfit, rng: Generator) -> Array:
    """The map grown anew from any anchors that are held, or from a sound patch in each piece."""
    graph = misfit.graph
    own = np.column_stack([graph.at_nodes(surprise(misfit.residuals, misfit.noise)), graph.degree])
    terms, ranges = graph.at_nodes(own[graph.head]).T
    scores = ranges**2 / (terms + ranges / 8 + 1) * rng.random(graph.nodes)
    seeds = graph.agreed(np.isin(np.arange(graph.nodes), best_of_each(graph.pieces, scores)))
    patches = seeds | graph.beside(seeds)
    # Anchors suffice where ranges lead from them, as in a hall with anchors on its walls.
    leading = graph.pieces[(graph.at_nodes(graph.fixed[graph.head]) > graph.space) & ~graph.fixed]
    kept = graph.fixed | (patches & ~np.isin(graph.pieces, leading))
    return _placed_again(misfit, kept, rng)


def _placed_again(misfit: Misfit, kept: Array, rng: Generator) -> Array:
    """The map with all nodes placed anew that are not `kept`, as far as ranges lead from those.

    Each connected part of them has a wave of its own, and all go on side by side.
    """
    graph, loss = misfit.graph, robust(misfit.noise)
    points, placed, waves = misfit.points.copy(), kept.copy(), list[Array]()
    waiting, parts = np.flatnonzero(~kept), graph.clusters(~kept)
    counts = graph.around(waiting, placed)
    while counts.any():
        most = _highest(parts[waiting], counts)
        front = waiting[counts >= np.clip(most, 1, graph.space + 1)]
        found, support = _trilaterated(Star(misfit, front, placed), points, misfit, rng)
        sure = graph.agreed(support >= np.minimum(_SURE, _highest(parts[front], support) - 1))
        points[front[sure]], placed[front[sure]] = found[sure], True
        left = ~placed[waiting]
        if not left.any():
            break
        waiting, counts = waiting[left], counts[left]
        reached = graph.beside(np.isin(np.arange(graph.nodes), front[sure]))[waiting]
        counts[reached] = graph.around(waiting[reached], placed)
        # Each wave would magnify the errors of the last, were they not evened out.
        waves = [front[sure], *waves[: _SETTLING - 1]]
        if len(waves) == 1:
            continue
        star = Star(misfit, np.concatenate(waves), placed)
        for _ in range(_SETTLING):
            points[star.nodes] += 0.7 * star.steps(points[star.nodes, None], points, loss)[:, 0]
    return points


def _highest(labels: Array, scores: Array) -> Array:
    """For each, the highest score under its label."""
    labels = np.unique(labels, return_inverse=True)[1]
    return scores[best_of_each(labels, scores)][labels]
