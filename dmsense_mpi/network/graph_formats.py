"""Graph files that other tools write: GraphML, GML, node-link JSON, Matrix Market and lists."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.rows import inert
from dmsense_mpi.formats.text import SPREADSHEET, read_lines
from dmsense_mpi.ids import id_of
from dmsense_mpi.network import edge_lists
from dmsense_mpi.network.graphs import GRAPH_FILE_LIMIT, Graph, empty_adjacency
from dmsense_mpi.network.listings import in_quotes

_MATRIX_MARKET = "%%MatrixMarket"


class GraphFormat(NamedTuple):
    name: str
    read: Callable[[Path], Graph]
    write: Callable[[nx.Graph], str] | None
    link_bytes: int = 400  # of memory, while it is written
    one_way: bool = False  # whether it can say that links are so


def _lines(path: Path) -> Iterator[str]:
    return read_lines(path, GRAPH_FILE_LIMIT, edge_lists.has_header)


def _read_graphml(path: Path) -> Graph:
    return Graph.of(nx.read_graphml(path))


def _read_gml(path: Path) -> Graph:
    # Real files hold parallel links without saying so, which networkx would refuse.
    text = re.sub(r"(?m)^\s*multigraph\s+\d", "", "".join(_lines(path)))
    text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1)
    return Graph.of(nx.parse_gml(text, label="id"))


def _read_node_link(path: Path) -> Graph:
    document = json.loads(path.read_bytes())
    if not (isinstance(document, dict) and "nodes" in document):
        raise InputError("node-link JSON needs 'nodes', and 'edges' or 'links'")
    return Graph.of(nx.node_link_graph(document, edges="edges" if "edges" in document else "links"))


def _read_text(path: Path) -> Graph:
    """An edge list, unless its first line says that it is Matrix Market's."""
    lines = _lines(path)
    first = next(lines, "")
    banner = first.lstrip("% ").lower().startswith(_MATRIX_MARKET[2:].lower())
    return (_matrix_market if banner else edge_lists.read_edge_list)(chain([first], lines))


def _matrix_market(lines: Iterator[str]) -> Graph:
    """Agent i is row i + 1. Any entry but 0 is a link, and one triangle stands for both."""
    from scipy import sparse
    from scipy.io import mminfo, mmread

    data = "".join(f"{line.strip()}\n" for line in lines if line.strip()).encode()
    rows, columns, entries, *_ = mminfo(io.BytesIO(data))
    if rows != columns or entries > rows**2:
        raise InputError(f"a {rows}×{columns} matrix of {entries} entries is no adjacency matrix.")
    adjacent, matrix = empty_adjacency(rows), sparse.coo_array(mmread(io.BytesIO(data)))
    adjacent[matrix.nonzero()] = True
    if not (np.triu(adjacent, 1).any() and np.tril(adjacent, -1).any()):
        adjacent = adjacent | adjacent.T
    return Graph([str(agent) for agent in range(rows)], adjacent)


def _write_matrix_market(graph: nx.Graph) -> str:
    row = {node: number for number, node in enumerate(graph, 1)}
    head = f"{_MATRIX_MARKET} matrix coordinate pattern symmetric\n"
    head += f"{len(graph)} {len(graph)} {len(graph.edges)}\n"
    return head + "".join(f"{row[b]} {row[a]}\n" for a, b in graph.edges)


def _write_edge_list(graph: nx.Graph, separator: str) -> str:
    """Links ordered by their later agent, which keeps the agents' order where a list can."""
    number = {node: i for i, node in enumerate(graph)}
    links = sorted(graph.edges, key=lambda link: number[link[1]])
    doubtful = any(map(edge_lists.ends_in, links)) or (separator != " " and ("0", "1") in links[:1])
    header = [("source", "target")] * doubtful
    return _list_text([*header, *links], separator)


def _write_adjacency_list(graph: nx.Graph) -> str:
    return _list_text(((node, *graph[node]) for node in graph), " ")


def _list_text(rows: Iterable[Iterable[str]], separator: str) -> str:
    def written(name: str) -> str:
        if not (name and name.isprintable() and inert(name) == name == id_of(name)):
            raise InputError(f"a list of links cannot hold the name '{name}'. Use another format.")
        plain = re.fullmatch(r"[\w.-]+" if separator == " " else r"[\w. -]+", name)
        return name if plain else in_quotes(name)

    return "".join(separator.join(map(written, row)) + "\n" for row in rows)


def _edge_list(separator: str | None) -> GraphFormat:
    write = partial(_write_edge_list, separator=separator) if separator else None
    return GraphFormat("an edge list", _read_text, write)


_TEXT = {
    ".csv": _edge_list(","),
    ".tsv": _edge_list("\t"),
    **dict.fromkeys((".edges", ".edgelist", ".txt"), _edge_list(" ")),
    ".adjlist": GraphFormat(
        "an adjacency list",
        lambda path: edge_lists.read_adjacency_list(_lines(path)),
        _write_adjacency_list,
    ),
    ".mtx": GraphFormat(
        "Matrix Market", lambda path: _matrix_market(_lines(path)), _write_matrix_market
    ),
}
FORMATS = {
    ".graphml": GraphFormat(
        "GraphML",
        _read_graphml,
        lambda g: "\n".join(nx.generate_graphml(g)),
        link_bytes=1200,
        one_way=True,
    ),
    ".gml": GraphFormat("GML", _read_gml, lambda g: "\n".join(nx.generate_gml(g)), one_way=True),
    ".json": GraphFormat(
        "node-link JSON",
        _read_node_link,
        lambda g: json.dumps(nx.node_link_data(g, edges="edges"), indent=1),
        link_bytes=900,
        one_way=True,
    ),
    **_TEXT,
    SPREADSHEET: _edge_list(None),
    **{f"{suffix}.gz": each._replace(write=None) for suffix, each in _TEXT.items()},
}
