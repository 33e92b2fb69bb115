"""Families of graphs. Random ones are redrawn, within a bound, until they are connected.

Stars, grids and regular graphs come from networkx. The others are adjacency matrices: the smallest
runs take rings and paths, dense graphs would take hundreds of bytes for a link, and a seed must
always give the same random graph.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from itertools import islice, pairwise
from typing import TYPE_CHECKING

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.network.graphs import Graph, adjacency_of, components_of, empty_adjacency
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.network.weights import from_graph
from dmsense_mpi.seeds import stream
from dmsense_mpi.settings import Generated

if TYPE_CHECKING:
    import networkx as nx

_REDRAWS = 100
# G(10, 0.05), which the paper uses, is connected once in some 100,000 draws. So these draws are
# made in bulk, and bounded by their total of coin flips.
_FLIPS = 3 * 10**8
_FLIPS_AT_ONCE = 10**6


def generate(spec: Generated) -> Topology:
    """The topology that `spec` describes."""
    names = [str(agent) for agent in range(spec.agents)]
    return from_graph(Graph(names, _adjacency(spec), directed=spec.directed), spec.weights)


def graph_of(spec: Generated) -> "nx.Graph":
    """The graph that `spec` describes, with the nodes 0, 1, ..."""
    return Graph(range(spec.agents), _adjacency(spec), directed=spec.directed).to_networkx()


def _adjacency(spec: Generated) -> Array:
    family = _FAMILIES[spec.generator]
    accepted = inspect.signature(family).parameters
    options = {"seed": 0} | {key: value for key, value in asdict(spec).items() if value}
    for key in options.keys() - {*accepted, "generator", "weights", "seed"}:
        raise InputError(f"a {spec.generator} graph takes no '{key}'")
    return family(**{key: value for key, value in options.items() if key in accepted})


def _circulant(agents: int, shifts: Iterable[int], directed: bool = False) -> Array:
    """Each agent is linked to those that lie so far ahead on a circle."""
    adjacent, each = empty_adjacency(agents), np.arange(agents)
    for shift in shifts:
        adjacent[each, np.roll(each, -shift)] = True
    return adjacent if directed else adjacent | adjacent.T


def _path(agents: int) -> Array:
    ahead = empty_adjacency(agents) | np.eye(agents, k=1, dtype=bool)
    return ahead | ahead.T


def _star(agents: int) -> Array:
    import networkx as nx

    return adjacency_of(nx.star_graph(agents - 1))


def _grid(agents: int, rows: int | None = None, periodic: bool = False) -> Array:
    import networkx as nx

    rows = rows or max(n for n in range(1, math.isqrt(agents) + 1) if agents % n == 0)
    if agents % rows:
        raise InputError(f"{agents} agents do not fill {rows} rows")
    return adjacency_of(nx.grid_2d_graph(rows, agents // rows, periodic))


def _barbell(agents: int) -> Array:
    """Two cliques. With an odd number, the last agent lies between them."""
    if agents < 4:
        return _path(agents)
    half, adjacent = agents // 2, empty_adjacency(agents)
    adjacent[:half, :half] = adjacent[half : 2 * half, half : 2 * half] = True
    for a, b in pairwise([half - 1, *range(2 * half, agents), half]):
        adjacent[a, b] = adjacent[b, a] = True
    return adjacent


def _exponential(agents: int, directed: bool = False) -> Array:
    return _circulant(agents, (2**k for k in range((agents - 1).bit_length())), directed)


def _random_regular(agents: int, seed: int, degree: int = 3) -> Array:
    import networkx as nx

    if degree >= agents or agents * degree % 2:
        raise InputError(
            f"no graph of {agents} agents has degree {degree} throughout: the degree must be "
            "below the number of agents, and one of the two must be even"
        )
    limits.require_memory(limits.NETWORKX_BYTES * agents * degree, f"a graph of degree {degree}")
    rng = stream(seed, "graph")
    draws = (adjacency_of(nx.random_regular_graph(degree, agents, rng)) for _ in range(_REDRAWS))
    return _first_connected(draws, "degree")


def _geometric(agents: int, seed: int, radius: float | None = None) -> Array:
    from scipy.spatial.distance import pdist

    radius = radius or math.sqrt(_likely_connected(agents) / math.pi)
    rng = stream(seed, "graph")
    draws = (_of_pairs(agents, pdist(rng.random((agents, 2))) <= radius) for _ in range(_REDRAWS))
    return _first_connected(draws, "radius")


def _erdos_renyi(
    agents: int, seed: int, probability: float | None = None, directed: bool = False
) -> Array:
    probability = probability or _likely_connected(agents)
    rng, ways = stream(seed, "graph"), 1 + directed
    batch = max(1, _FLIPS_AT_ONCE // agents**2)

    def draws_without_a_lone_agent() -> Iterator[Array]:
        for _ in range(2 * _FLIPS // (ways * batch * agents**2)):
            linked = rng.random((batch, ways * math.comb(agents, 2))) < probability
            for row in linked[linked.sum(axis=1) >= agents - 1]:
                adjacent = _of_pairs(agents, *np.split(row, ways))
                if (adjacent.any(axis=0) & adjacent.any(axis=1)).all() or agents == 1:
                    yield adjacent

    return _first_connected(islice(draws_without_a_lone_agent(), 10 * _REDRAWS), "probability")


def _of_pairs(agents: int, linked: Array, back: Array | None = None) -> Array:
    """The adjacency matrix, given for each pair i < j in order whether it is linked, and back."""
    adjacent, upper = empty_adjacency(agents), ~np.tri(agents, dtype=bool)
    adjacent[upper], adjacent.T[upper] = linked, linked if back is None else back
    return adjacent


def _likely_connected(agents: int) -> float:
    """Twice the chance of a link at which a random graph becomes connected."""
    return 2 * math.log(agents + 1) / agents


def _first_connected(draws: Iterator[Array], parameter: str) -> Array:
    for adjacent in draws:
        directed = bool((adjacent != adjacent.T).any())
        links = np.argwhere(adjacent if directed else np.triu(adjacent))
        if not components_of(links, len(adjacent), directed).any():
            return adjacent
    raise InputError(f"none of many random graphs was connected. Raise the {parameter}.")


_FAMILIES: dict[str, Callable[..., Array]] = {
    "ring": lambda agents, directed=False: _circulant(agents, [1], directed),
    "path": _path,
    "star": _star,
    "grid": _grid,
    "torus": lambda agents, rows=None: _grid(agents, rows, periodic=True),
    "complete": lambda agents: ~empty_adjacency(agents),
    "exponential": _exponential,
    "barbell": _barbell,
    "random_regular": _random_regular,
    "geometric": _geometric,
    "erdos_renyi": _erdos_renyi,
}
