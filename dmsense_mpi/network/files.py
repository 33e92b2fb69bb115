"""Topology files, told apart by their endings."""

from pathlib import Path

import networkx as nx

from dmsense_mpi import limits
from dmsense_mpi.errors import InputError, located, reading
from dmsense_mpi.formats.text import ending
from dmsense_mpi.formats.yaml_files import format_yaml, read_yaml
from dmsense_mpi.network.graph_formats import FORMATS, ROOM, GraphFormat
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.network.weights import from_graph
from dmsense_mpi.network.yaml_format import from_document

YAML_ENDINGS = (".yaml", ".yml")


def read_topology(path: Path, rule: str | None = None) -> Topology:
    """The checked topology in a file. Graph files hold no weights, and get Metropolis's."""
    if path.suffix.lower() in YAML_ENDINGS:
        document = read_yaml(path)
        with located(path):
            return from_document(document, rule)
    graph_format = _graph_format(path)
    with reading(path, graph_format.name):
        ROOM.require(path.stat().st_size)
        graph = graph_format.read(path)
        graph = graph._replace(doubts=[f"{path}: {doubt}" for doubt in graph.doubts])
        return from_graph(graph, rule or "metropolis")


def format_topology(topology: Topology, path: Path) -> str:
    """The text of a topology file with the ending of `path`."""
    if path.suffix.lower() in YAML_ENDINGS:
        if 2 * len(topology.links) > limits.YAML_VALUES:
            raise InputError(
                f"{len(topology.links):,} links are past the limit of a YAML file. Name the "
                "generator in the experiment, or write an edge list."
            )
        return format_yaml(topology.document(), compact=True)
    graph_format = _graph_format(path)
    if not graph_format.write:
        raise InputError(f"{path}: topologies are read from {ending(path)}, but not written to it")
    return graph_format.write(as_graph(topology, graph_format.link_bytes))


def as_graph(topology: Topology, link_bytes: int = limits.NETWORKX_BYTES) -> nx.Graph:
    """The topology's graph, with the agents' names as its nodes."""
    links = len(topology.links)
    limits.require_memory(link_bytes * links, f"a graph of {links:,} links")
    graph = nx.Graph()
    graph.add_nodes_from(topology.names)
    graph.add_edges_from((topology.names[i], topology.names[j]) for i, j in topology.links)
    return graph


def _graph_format(path: Path) -> GraphFormat:
    if ending(path).lower() not in FORMATS:
        endings = ", ".join(each for each in (*YAML_ENDINGS, *FORMATS) if each.count(".") == 1)
        raise InputError(f"{path}: a topology file must end in one of {endings}")
    return FORMATS[ending(path).lower()]
