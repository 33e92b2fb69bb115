"""Families of graphs. Random ones are redrawn, within a bound, until they are connected."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import islice

import networkx as nx
import numpy as np

from dmsense_mpi.errors import InputError
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.network.weights import from_graph
from dmsense_mpi.seeds import stream
from dmsense_mpi.settings import Generated

_REDRAWS = 100
# G(10, 0.05), which the paper uses, is connected once in some 100,000 draws. So these draws are
# made in bulk, and bounded by their total of coin flips.
_FLIPS = 3 * 10**8
_FLIPS_AT_ONCE = 10**6


def generate(spec: Generated) -> Topology:
    """The topology that `spec` describes."""
    return from_graph(graph_of(spec), spec.weights)


def graph_of(spec: Generated) -> nx.Graph:
    """The graph that `spec` describes, with the nodes 0, 1, ..."""
    family = _FAMILIES[spec.generator]
    accepted = inspect.signature(family).parameters
    options = {"seed": 0} | {key: value for key, value in asdict(spec).items() if value is not None}
    for key in options.keys() - {*accepted, "generator", "weights", "seed"}:
        raise InputError(f"a {spec.generator} graph takes no '{key}'")
    graph = family(**{key: value for key, value in options.items() if key in accepted})
    return nx.convert_node_labels_to_integers(graph)


def _grid(agents: int, rows: int | None = None, periodic: bool = False) -> nx.Graph:
    rows = rows or max(n for n in range(1, math.isqrt(agents) + 1) if agents % n == 0)
    if agents % rows:
        raise InputError(f"{agents} agents do not fill {rows} rows")
    return nx.grid_2d_graph(rows, agents // rows, periodic=periodic)


def _barbell(agents: int) -> nx.Graph:
    return nx.barbell_graph(agents // 2, agents % 2) if agents >= 4 else nx.path_graph(agents)


def _exponential(agents: int) -> nx.Graph:
    return nx.circulant_graph(agents, [2**k for k in range((agents - 1).bit_length())])


def _random_regular(agents: int, seed: int, degree: int = 3) -> nx.Graph:
    if degree >= agents or agents * degree % 2:
        raise InputError(
            f"no graph of {agents} agents has degree {degree} throughout: the degree must be "
            "below the number of agents, and one of the two must be even"
        )
    rng = stream(seed, "graph")
    draws = (nx.random_regular_graph(degree, agents, rng) for _ in range(_REDRAWS))
    return _first_connected(draws, "degree")


def _geometric(agents: int, seed: int, radius: float | None = None) -> nx.Graph:
    radius = radius or math.sqrt(_likely_connected(agents) / math.pi)
    rng = stream(seed, "graph")
    draws = (nx.random_geometric_graph(agents, radius, seed=rng) for _ in range(_REDRAWS))
    return _first_connected(draws, "radius")


def _erdos_renyi(agents: int, seed: int, probability: float | None = None) -> nx.Graph:
    probability = probability or _likely_connected(agents)
    rng = stream(seed, "graph")
    pairs = np.column_stack(np.triu_indices(agents, 1))
    batch = max(1, _FLIPS_AT_ONCE // agents**2)

    def draws_without_a_lone_agent() -> Iterator[nx.Graph]:
        for _ in range(2 * _FLIPS // (batch * agents**2)):
            linked = rng.random((batch, len(pairs))) < probability
            for row in linked[linked.sum(axis=1) >= agents - 1]:
                if agents == 1 or np.bincount(pairs[row].ravel(), minlength=agents).all():
                    graph = nx.empty_graph(agents)
                    graph.add_edges_from(pairs[row].tolist())
                    yield graph

    return _first_connected(islice(draws_without_a_lone_agent(), 10 * _REDRAWS), "probability")


def _likely_connected(agents: int) -> float:
    """Twice the chance of a link at which a random graph becomes connected."""
    return 2 * math.log(agents + 1) / agents


def _first_connected(draws: Iterator[nx.Graph], parameter: str) -> nx.Graph:
    for graph in draws:
        if nx.is_connected(graph):
            return graph
    raise InputError(f"none of many random graphs was connected. Raise the {parameter}.")


_FAMILIES: dict[str, Callable[..., nx.Graph]] = {
    "ring": lambda agents: nx.cycle_graph(agents),
    "path": lambda agents: nx.path_graph(agents),
    "star": lambda agents: nx.star_graph(agents - 1),
    "grid": _grid,
    "torus": lambda agents, rows=None: _grid(agents, rows, periodic=True),
    "complete": lambda agents: nx.complete_graph(agents),
    "exponential": _exponential,
    "barbell": _barbell,
    "random_regular": _random_regular,
    "geometric": _geometric,
    "erdos_renyi": _erdos_renyi,
}
