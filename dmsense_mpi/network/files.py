"""Topology files, told apart by their endings."""

from pathlib import Path
from typing import TYPE_CHECKING

from dmsense_mpi import limits
from dmsense_mpi.errors import InputError, located, reading
from dmsense_mpi.formats.text import ending
from dmsense_mpi.formats.yaml_files import format_yaml, read_yaml
from dmsense_mpi.network.graphs import ROOM
from dmsense_mpi.network.matrix_files import ARRAY, read_matrix
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.network.weights import Weighted, by_rule
from dmsense_mpi.network.yaml_format import from_document

if TYPE_CHECKING:  # networkx takes longer to import than a small run takes
    import networkx as nx

    from dmsense_mpi.network.graph_formats import GraphFormat

YAML_ENDINGS = (".yaml", ".yml")
_BOTH_WAYS = "{} holds no one-way links. Use YAML, GraphML, GML or JSON for a directed graph."


def read_topology(path: Path, rule: str | None = None, directed: bool = False) -> Topology:
    """The checked topology in a file. A `rule` replaces its weights."""
    weighted = read_weighted(path, rule, directed)
    with located(path):
        return weighted.connected()


def read_weighted(path: Path, rule: str | None, directed: bool) -> Weighted:
    """Graph files hold no weights, and get Metropolis's. `directed` overrules the file."""
    if path.suffix.lower() in YAML_ENDINGS:
        document = read_yaml(path)
        with located(path):
            return from_document(document, rule, directed)
    if path.suffix.lower() == ARRAY:
        return read_matrix(path, rule, directed)
    graph_format = _graph_format(path)
    with reading(path, graph_format.name):
        if directed and not graph_format.one_way:
            raise InputError(_BOTH_WAYS.format(graph_format.name))
        ROOM.require(path.stat().st_size)
        graph = graph_format.read(path)
        doubts = [f"{path}: {doubt}" for doubt in graph.doubts]
        graph = graph._replace(doubts=doubts, directed=graph.directed or directed)
        return by_rule(graph, rule or "metropolis")


def format_topology(topology: Topology, path: Path) -> str:
    """The text of a topology file with the ending of `path`."""
    if path.suffix.lower() in YAML_ENDINGS:
        if 2 * len(topology.links) > limits.YAML_VALUES:
            raise InputError(
                f"{len(topology.links):,} links are past the limit of a YAML file. Name the "
                "generator in the experiment, or write an edge list."
            )
        return format_yaml(topology.document(topology.names), compact=True)
    graph_format = None if path.suffix.lower() == ARRAY else _graph_format(path)
    if not (graph_format and graph_format.write):
        raise InputError(f"{path}: topologies are read from {ending(path)}, but not written to it")
    if topology.directed and not graph_format.one_way:
        raise InputError(f"{path}: {_BOTH_WAYS.format(graph_format.name)}")
    return graph_format.write(as_graph(topology, graph_format.link_bytes))


def as_graph(topology: Topology, link_bytes: int = limits.NETWORKX_BYTES) -> "nx.Graph":
    """The topology's graph, with the agents' names as its nodes."""
    import networkx as nx

    links = len(topology.links)
    limits.require_memory(link_bytes * links, f"a graph of {links:,} links")
    graph = nx.DiGraph() if topology.directed else nx.Graph()
    graph.add_nodes_from(topology.names)
    graph.add_edges_from((topology.names[i], topology.names[j]) for i, j in topology.links)
    return graph


def _graph_format(path: Path) -> "GraphFormat":
    from dmsense_mpi.network.graph_formats import FORMATS

    if ending(path).lower() not in FORMATS:
        known = *YAML_ENDINGS, ARRAY, *FORMATS
        endings = ", ".join(each for each in known if each.count(".") == 1)
        raise InputError(f"{path}: a topology file must end in one of {endings}")
    return FORMATS[ending(path).lower()]
