"""Measurements that a fit leaves out, so that they can judge its rank or its ridge."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.pooled import Pooled
from dmsense_mpi.sensing.measurements import held_out

_SHARE = 0.2  # that each agent holds out
FEWEST_GROUPS = 20  # with fewer none is held out


def held_back(pooled: Pooled, weights: Sequence[Array], streams: list[Generator]) -> list[Array]:
    """Each agent's weights, with 0 for all but those that it holds out. No exact one is."""
    objective = pooled.objective
    free = [np.where(exact, 0, w) for w, exact in zip(weights, objective.exact, strict=True)]
    own = list(zip(free, objective.groups, streams, strict=True))
    used = pooled.agents * pooled.mean([np.count_nonzero(w[groups.starts]) for w, groups, _ in own])
    share = _SHARE if round(used) >= FEWEST_GROUPS else 0.0
    return [w * groups.spread(held_out(len(groups), share, rng)) for w, groups, rng in own]


def held_out_loss(pooled: Pooled, held: Sequence[Array], factor: Array) -> tuple[float, float]:
    """With it, the factor by which two such losses may differ by chance."""
    triples = zip(pooled.objective.losses, held, pooled.tempered(factor), strict=True)
    own = [(replace(loss, weights=w)(p)[0], np.count_nonzero(w)) for loss, w, p in triples]
    loss, count = pooled.mean(own).tolist()
    return loss, 1 + (pooled.agents * count or 1) ** -0.5
