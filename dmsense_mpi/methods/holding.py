"""Measurements that a fit leaves out, so that they can judge its rank or its ridge."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.pooled import Pooled
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.measurements import held_out
from dmsense_mpi.sensing.shuffle import Shuffle

_SHARE = 0.2  # that each agent holds out
FEWEST_GROUPS = 20  # with fewer none is held out


def held_back(method: Method[Any], weights: Sequence[Array]) -> list[Array]:
    """Each agent's weights, with 0 for all but those that it holds out. No exact one is.

    All agents hold out the same entries, since a copy such as (j, i) would give (i, j) away.
    """
    objective, pooled = method.objective, Pooled.of(method.objective, method.mix)
    free = [np.where(exact, 0, w) for w, exact in zip(weights, objective.exact, strict=True)]
    own = list(zip(free, objective.groups, strict=True))
    used = pooled.agents * pooled.mean([np.count_nonzero(w[groups.starts]) for w, groups in own])
    share, held = _SHARE if round(used) >= FEWEST_GROUPS else 0.0, []
    for (w, groups), operator, rng in zip(
        own, objective.operators, method.random_streams, strict=True
    ):
        if known := operator.identities():
            chosen = Shuffle(known[1], stream(method.seed, "held out"))(known[0]) < share * known[1]
        else:
            chosen = held_out(len(groups), share, rng)
        held.append(w * groups.spread(chosen))
    return held


def held_out_loss(pooled: Pooled, held: Sequence[Array], factor: Array) -> tuple[float, float]:
    """With it, the factor by which two such losses may differ by chance."""
    triples = zip(pooled.objective.losses, held, pooled.tempered(factor), strict=True)
    own = [(replace(loss, weights=w)(p)[0], np.count_nonzero(w)) for loss, w, p in triples]
    loss, count = pooled.mean(own).tolist()
    return loss, 1 + (pooled.agents * count or 1) ** -0.5
