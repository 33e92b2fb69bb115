"""The problems and graphs that an experiment file can generate, for Python."""

from typing import Any

import networkx as nx

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.validation import checked
from dmsense_mpi.network.generators import graph_of
from dmsense_mpi.sensing.kinds import kind_named
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.synthetic import generate, true_factor
from dmsense_mpi.settings import Generated, Synthetic


def synthetic(
    operator: str = "dense", *, agents: int = 1, seed: int = 0, **problem: Any
) -> tuple[list[Measurements], Array]:
    """Each agent's share of a random problem, and its true factor, as an experiment makes them.

    `problem` holds the keys of `data.synthetic`: `dimension`, `rank`, `measurements` and others.
    """
    network = checked(Generated, {"generator": "complete", "agents": agents, "seed": seed})
    kind, spec, seed = kind_named(operator), checked(Synthetic, problem), network.seed or 0
    shares = generate(kind, spec, seed, range(network.agents), network.agents)
    return [share.for_callers() for share in shares], true_factor(kind, spec, seed)


def topology(generator: str, agents: int, **options: Any) -> nx.Graph:
    """The graph that `network.topology` generates from these keys, with the nodes 0, 1, ..."""
    if "weights" in options:
        raise InputError("a graph holds no weights. Pass their rule to solve.")
    return graph_of(checked(Generated, {"generator": generator, "agents": agents, **options}))
