"""Placing nodes again by trilateration, in waves that spread from the nodes that are kept.

A descent cannot carry a node across the line of its neighbours. Here each node tries both sides,
and waits until its ranges tell them apart.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.survey.mesh import best_of_each
from dmsense_mpi.methods.survey.misfit import Misfit
from dmsense_mpi.methods.survey.trilateration import TIE, Star, trilaterated

_SURE = 8.0  # the support, in nats, that is enough whatever other nodes have
WORTH = 1.0  # the nats that a change must gain
_SETTLING = 3  # steps after each wave, for the nodes of as many waves
_DOUBTFUL = 0.25  # a node with a larger share of outliers is placed again


def gain(old: Misfit, new: Misfit, parts: Array) -> Array:
    """By how many nats each part of the map is likelier in its `new` form. Parts are labels."""
    mesh, noise = old.mesh, min(old.noise, new.noise)
    own = np.maximum(parts[mesh.tail], parts[mesh.head])
    arcs = np.flatnonzero(own >= 0)
    ranges = mesh.sums(
        own[arcs], mesh.nodes, (old.surprise(noise) - new.surprise(noise))[arcs], arcs
    )
    parted = np.bincount(parts[parts >= 0], (old.strangers - new.strangers)[parts >= 0], mesh.nodes)
    strangeness = max(old.strangeness, new.strangeness)
    return mesh.agreed(ranges / 2 + np.clip(strangeness * parted, -2 * TIE, 2 * TIE))


def mended(misfit: Misfit, rng: Generator) -> Array:
    """The map with its worst nodes placed again, wherever that helps: itself, if nowhere.

    What hangs on the rest only through those nodes is placed again with them.
    """
    mesh, points = misfit.mesh, misfit.points
    doubtful = misfit.outliers.sum(axis=1) > _DOUBTFUL * mesh.degree
    doubtful |= (misfit.strangers * misfit.strangeness > 0) | (misfit.gathered > 0)
    doubtful &= ~mesh.fixed
    if not doubtful.any():
        return points
    bodies = mesh.clusters(~doubtful, ~misfit.outlying)
    sizes = np.bincount(bodies, ~doubtful)[bodies]
    kept = np.isin(bodies, bodies[best_of_each(mesh.pieces, sizes)]) | mesh.fixed
    return where_better(misfit, _placed_again(misfit, kept, rng), ~kept)


def where_better(misfit: Misfit, trial: Array, moved: Array) -> Array:
    """The map with each connected part of the `moved` nodes as in the trial, if that helps."""
    if not moved.any():
        return misfit.points
    parts = np.where(moved, misfit.mesh.clusters(moved), -1)  # no range joins two of them
    helps = moved & (gain(misfit, replace(misfit, points=trial), parts)[parts] > WORTH)
    return np.where(helps[:, None], trial, misfit.points) if helps.any() else misfit.points


def regrown(misfit: Misfit, rng: Generator) -> Array:
    """The map grown anew from any anchors that are held, or from a sound patch in each piece."""
    mesh = misfit.mesh
    own = np.column_stack([mesh.at_nodes(misfit.surprise(misfit.noise)), mesh.degree])
    terms, ranges = mesh.at_nodes(own[mesh.head]).T
    scores = ranges**2 / (terms + ranges / 8 + 1) * rng.random(mesh.nodes)
    seeds = mesh.agreed(np.isin(np.arange(mesh.nodes), best_of_each(mesh.pieces, scores)))
    patches = seeds | (mesh.at_nodes(seeds[mesh.head]) > 0)
    # Anchors suffice where ranges lead from them, as in a hall with anchors on its walls.
    leading = mesh.pieces[(mesh.at_nodes(mesh.fixed[mesh.head]) > mesh.space) & ~mesh.fixed]
    kept = mesh.fixed | (patches & ~np.isin(mesh.pieces, leading))
    return _placed_again(misfit, kept, rng)


def _placed_again(misfit: Misfit, kept: Array, rng: Generator) -> Array:
    """The map with all nodes placed anew that are not `kept`, as far as ranges lead from those."""
    mesh, noise = misfit.mesh, misfit.noise
    points, placed, waves = misfit.points.copy(), kept.copy(), list[Array]()
    while True:
        arcs = np.flatnonzero(~placed[mesh.tail] & placed[mesh.head])
        counts = mesh.at_nodes(np.ones(len(arcs)), arcs)
        if not counts.any():
            return points
        front = np.flatnonzero(counts >= min(counts.max(), mesh.space + 1))
        found, support = trilaterated(Star(mesh, front, placed), points, misfit, rng)
        sure = mesh.agreed(support >= min(_SURE, support.max() - 1))
        points[front[sure]], placed[front[sure]] = found[sure], True
        # Each wave would magnify the errors of the last, were they not evened out.
        waves = [front[sure], *waves[: _SETTLING - 1]]
        star = Star(mesh, np.sort(np.concatenate(waves)), placed)
        for _ in range(_SETTLING):
            points[star.nodes] += 0.7 * star.steps(points[star.nodes, None], points, noise)[:, 0]
