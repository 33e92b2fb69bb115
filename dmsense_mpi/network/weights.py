"""From a graph to a `Topology`: the weight rules, and Assumption 1 of Maros and Scutari."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from scipy.sparse import coo_array, csgraph

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, suggestion
from dmsense_mpi.network.hops import hops
from dmsense_mpi.network.topology import Topology, gossip_matrix
from dmsense_mpi.network.tree import shallowest_tree

# A link's weight, from the larger of its two degrees and the graph's largest degree.
RULES: dict[str, Callable[[Array, int], Array]] = {
    "metropolis": lambda larger, largest: 1 / (1 + larger),
    "lazy_metropolis": lambda larger, largest: 0.5 / (1 + larger),
    "max_degree": lambda larger, largest: np.full(len(larger), 1 / (1 + largest)),
}
_ROUNDING = 1e-12
_BYTES_PER_PAIR = 48  # of agents, at the peak for a complete graph


class Graph(NamedTuple):
    """Agents and links as a file or a caller gives them, yet to be checked."""

    names: Sequence[str]
    adjacent: Array  # whether agent a has b as a neighbour; the diagonal does not count
    doubts: Sequence[str] = ()  # of how its file was read
    if_disconnected: str = ""  # a further remedy

    @classmethod
    def of(cls, graph: nx.Graph) -> "Graph":
        """With agents in the order of the nodes.

        Parallel links count once. Edge attributes are ignored: in network files they are lengths
        or capacities, not gossip weights.
        """
        return cls(_names(graph), adjacency_of(graph))


def from_graph(graph: nx.Graph | Graph, rule: str = "metropolis") -> Topology:
    """The topology of a graph, with this rule's weights."""
    if rule not in RULES:
        raise InputError(f"unknown weights '{rule}'. {suggestion(rule, RULES)}")
    graph = graph if isinstance(graph, Graph) else Graph.of(graph)
    links = _links(graph)
    degrees = np.bincount(links.ravel(), minlength=len(graph.names))
    return _checked(graph, links, RULES[rule](degrees[links].max(axis=1), degrees.max()), rule)


def unlinked(agents: int) -> Array:
    """The adjacency matrix to fill in, for a number of agents that is within the limits."""
    if not 1 <= agents <= limits.AGENTS:
        raise InputError(f"has {agents} agents, and must have 1 to {limits.AGENTS}")
    limits.require_memory(_BYTES_PER_PAIR * agents**2, f"a network of {agents:,} agents")
    return np.zeros((agents, agents), bool)


def adjacency_of(neighbours: Mapping[Any, Iterable[Any]]) -> Array:
    """Of a networkx graph, or of a dict of lists."""
    adjacent, number = unlinked(len(neighbours)), {node: i for i, node in enumerate(neighbours)}
    for node, row in zip(neighbours, adjacent, strict=True):
        row[[number[other] for other in neighbours[node]]] = True
    return adjacent


def from_weights(rows: Mapping[str, Mapping[str, float]]) -> Topology:
    """The topology in which `rows[a][b]` is the weight that agent a gives to its neighbour b."""
    names = list(rows)
    links = _links(graph := Graph(names, adjacency_of(rows)))
    pairs = [(names[i], names[j]) for i, j in links]
    for a, b in pairs:
        if not (rows[a][b] > 0 and rows[b][a] > 0):
            raise InputError(
                f"the link {a} - {b} has weight {min(rows[a][b], rows[b][a]):g}. "
                "Weights must be positive; leave out a link that is not used."
            )
        if not math.isclose(rows[a][b], rows[b][a], rel_tol=_ROUNDING):
            raise InputError(
                f"agent {a} gives {b} the weight {rows[a][b]}, but {b} gives {a} {rows[b][a]}. "
                "Both ends of a link must give it the same weight."
            )
    for name, row in rows.items():
        if name in row and not math.isclose(sum(row.values()), 1, rel_tol=1e-6):
            raise InputError(
                f"the weights of agent {name}, its own included, sum to {sum(row.values()):g} "
                "and not to 1. Leave its own weight out: it is what the others leave of 1."
            )
    return _checked(graph, links, np.array([rows[a][b] for a, b in pairs]))


def _names(graph: nx.Graph) -> list[str]:
    """The nodes' `name`s or else `label`s, if these tell all nodes apart, or else their ids."""
    for key in ("name", "label"):
        names = [str(name) for _, name in graph.nodes(data=key) if name is not None]
        if len(set(names)) == len(graph):
            return names
    return [str(node) for node in graph]


def _links(graph: Graph) -> Array:
    names, adjacent = graph.names, graph.adjacent
    if (one_way := adjacent & ~adjacent.T).any():
        a, b = (names[end] for end in divmod(int(one_way.argmax()), len(names)))
        raise InputError(
            f"the link {a} -> {b} is one-way: agent {a} has {b} as a neighbour, but {b} does not "
            f"have {a}. Links must go both ways."
        )
    return np.ascontiguousarray(np.argwhere(np.triu(adjacent, 1)))


def components_of(links: Array, agents: int) -> Array:
    """The part of the graph that each agent is in, counted from 0."""
    ends = links.T.astype(np.int32)
    pattern = coo_array((np.ones(len(links), bool), (*ends,)), (agents, agents))
    return csgraph.connected_components(pattern, directed=False)[1]


def _checked(graph: Graph, links: Array, weights: Array, rule: str | None = None) -> Topology:
    names = graph.names
    matrix = gossip_matrix(len(names), links, weights)
    poorest = int(matrix.diagonal().argmin())
    if matrix[poorest, poorest] <= _ROUNDING:
        raise InputError(
            f"agent {names[poorest]} has no weight left for itself: its neighbours' weights sum "
            f"to {1 - matrix[poorest, poorest]:g}, and must sum to less than 1."
        )
    part = components_of(links, len(names))
    parts = part.max() + 1
    if parts > 1:
        order = np.argsort(np.bincount(part), kind="stable")
        stranded, reached = (names[int(np.argmax(part == order[end]))] for end in (0, -1))
        raise InputError(
            f"the graph is disconnected: it has {parts} parts, and no path leads from agent "
            f"{reached} to agent {stranded}. Add a link between the parts. "
            f"{graph.if_disconnected}".strip()
        )
    eigenvalues = np.linalg.eigvalsh(matrix)[:-1]
    eigenvalues[np.abs(eigenvalues) < _ROUNDING] = 0
    if eigenvalues.max(initial=0) > 1 - _ROUNDING:
        a, b = (names[end] for end in links[weights.argmin()])
        raise InputError(f"the link {a} - {b} weighs so little that the graph is disconnected")
    np.fill_diagonal(matrix, 0)
    adjacent = matrix > 0
    del matrix
    distances = hops(adjacent)
    diameter, tree = int(distances.max()), shallowest_tree(distances)
    return Topology(tuple(names), links, weights, eigenvalues, diameter, tree, rule, graph.doubts)
