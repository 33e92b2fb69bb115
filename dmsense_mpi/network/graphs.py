"""Agents and links as a file or a caller gives them, their components and their hop counts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, components
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.text import SizeLimit

if TYPE_CHECKING:
    import networkx as nx

GRAPH_FILE_LIMIT = SizeLimit(memory=32.0, most=limits.GRAPH_FILE_BYTES)  # for a file with a graph
_BYTES_PER_PAIR = 48  # of agents, at the peak for a complete graph

_DENSE = 64  # links per agent, from which products of matrices beat a search from each agent
_FEW = 512  # agents, up to which they take less time than importing SciPy


class Graph(NamedTuple):
    """Named agents and their links, before any check and without weights."""

    names: Sequence[Any]  # text, unless the graph is only to go to networkx
    adjacent: Array  # whether agent a has b as a neighbour; the diagonal does not count
    warnings: Sequence[str] = ()  # that its file could also be read in another way
    if_disconnected: str = ""  # a further remedy
    directed: bool = False  # whether an agent's neighbours are just those that it sends to

    @classmethod
    def of(cls, graph: "nx.Graph") -> "Graph":
        """With agents in the order of the nodes. It is directed if any link is one-way.

        Parallel links count once. Edge attributes are ignored: in network files they are lengths
        or capacities, not gossip weights.
        """
        adjacent = adjacency_of(graph)
        return cls(_names(graph), adjacent, directed=bool((adjacent != adjacent.T).any()))

    def links(self) -> Array:
        """As a `Round` lists them. A one-way link is refused unless the graph is directed."""
        names, adjacent = self.names, self.adjacent
        if self.directed:
            return np.ascontiguousarray(np.argwhere(adjacent & ~np.eye(len(names), dtype=bool)))
        if (one_way := adjacent & ~adjacent.T).any():
            a, b = (names[end] for end in divmod(int(one_way.argmax()), len(names)))
            raise InputError(
                f"the link {a} -> {b} is one-way: agent {a} has {b} as a neighbour, but {b} does "
                f"not have {a}. Links must go both ways, unless a topology in YAML or a matrix "
                "has `directed: true`."
            )
        return np.ascontiguousarray(np.argwhere(np.triu(adjacent, 1)))

    def to_networkx(self, link_bytes: int = limits.NETWORKX_BYTES) -> "nx.Graph":
        """With the names as its nodes, if memory has room for so many bytes a link."""
        import networkx as nx

        links = self.links()
        limits.require_memory(link_bytes * len(links), f"a graph of {len(links):,} links")
        graph = nx.empty_graph(self.names, nx.DiGraph if self.directed else nx.Graph)
        graph.add_edges_from(zip(*np.array(self.names, object)[links.T], strict=True))
        return graph

    def require_connected(self, links: Array) -> None:
        part = components_of(links, len(self.names))
        if part.any():
            order = np.argsort(np.bincount(part), kind="stable")
            stranded, reached = (self.names[int(np.argmax(part == order[end]))] for end in (0, -1))
            raise InputError(
                f"the graph is disconnected: it has {len(order)} parts, and no path leads from "
                f"agent {reached} to agent {stranded}. Add a link between the parts. "
                f"{self.if_disconnected}".strip()
            )
        part = components_of(links, len(self.names), self.directed)
        for a, b in links[part[links[:, 0]] != part[links[:, 1]]][:1]:
            raise InputError(
                f"the graph is not strongly connected: agent {self.names[a]} sends to agent "
                f"{self.names[b]}, but no path leads back. Add a link that closes the circle."
            )


def empty_adjacency(agents: int) -> Array:
    """The adjacency matrix to fill in, for a number of agents that is within the limits."""
    if not 1 <= agents <= limits.AGENTS:
        raise InputError(f"has {agents} agents, and must have 1 to {limits.AGENTS}")
    limits.require_memory(_BYTES_PER_PAIR * agents**2, f"a network of {agents:,} agents")
    return np.zeros((agents, agents), bool)


def adjacency_of(neighbours: Mapping[Any, Iterable[Any]]) -> Array:
    """Of a networkx graph, or of a dict of lists."""
    adjacent = empty_adjacency(len(neighbours))
    number = {node: i for i, node in enumerate(neighbours)}
    for node, row in zip(neighbours, adjacent, strict=True):
        row[[number[other] for other in neighbours[node]]] = True
    return adjacent


def components_of(links: Array, agents: int, directed: bool = False) -> Array:
    """The part of the graph that each agent is in, counted from 0. In a part, all reach all."""
    if not directed:
        return components(links, agents)
    from scipy.sparse import coo_array, csgraph

    ends = links.T.astype(np.int32)
    pattern = coo_array((np.ones(len(links), bool), (*ends,)), (agents, agents))
    return csgraph.connected_components(pattern, connection="strong")[1]


def _names(graph: "nx.Graph") -> list[str]:
    """The nodes' `name`s or else `label`s, if these tell all nodes apart, or else their ids."""
    for key in ("name", "label"):
        names = [str(name) for _, name in graph.nodes(data=key) if name is not None]
        if len(set(names)) == len(graph):
            return names
    return [str(node) for node in graph]


def hops(adjacent: Array) -> Array:
    """From each agent to each other, given who sends to whom, with a false diagonal."""
    agents = len(adjacent)
    by_products = agents <= _FEW or np.count_nonzero(adjacent) > _DENSE * agents
    if by_products and (adjacent == adjacent.T).all():
        return _seidel(adjacent)
    from scipy.sparse import csgraph, csr_array

    return csgraph.shortest_path(csr_array(adjacent), unweighted=True).astype(np.float32)


def _seidel(adjacent: Array) -> Array:
    """Seidel's recursion on the graph that also links neighbours' neighbours.

    A distance is twice that graph's, less one if the neighbours are nearer on average. All sums
    are whole numbers below 2^24, and so exact in single precision.
    """
    if np.count_nonzero(adjacent) == len(adjacent) * (len(adjacent) - 1):
        return adjacent.astype(np.float32)
    squared = adjacent | (adjacent.astype(np.float32) @ adjacent.astype(np.float32) > 0)
    np.fill_diagonal(squared, False)
    halved, links = _seidel(squared), adjacent.astype(np.float32)
    return 2 * halved - (halved @ links < halved * links.sum(axis=0))
