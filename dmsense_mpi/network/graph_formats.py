"""Graph files that other tools write: GraphML, GML, node-link JSON and edge lists."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import networkx as nx

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.rows import inert, read_lines, rows_of

_HEADERS = [
    ("source", "target"), ("from", "to"), ("src", "dst"), ("node1", "node2"), ("agent1", "agent2")
]  # fmt: skip
_LETTER_HEADERS = [("i", "j"), ("u", "v")]
_REMARK = re.compile(r"(^|\s)[#%{].*")  # a comment, or the attributes that networkx writes


class GraphFormat(NamedTuple):
    name: str
    read: Callable[[Path], nx.Graph]
    write: Callable[[nx.Graph], str]


def _read_gml(path: Path) -> nx.Graph:
    # Real files hold parallel links without saying so, which networkx would refuse.
    text = re.sub(r"(?m)^\s*multigraph\s+\d", "", path.read_text("utf-8-sig"))
    return nx.parse_gml(re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1), label="id")


def _read_node_link(path: Path) -> nx.Graph:
    document = json.loads(path.read_bytes())
    if not (isinstance(document, dict) and "nodes" in document):
        raise InputError("node-link JSON needs 'nodes', and 'edges' or 'links'")
    return nx.node_link_graph(document, edges="edges" if "edges" in document else "links")


def _read_edge_list(path: Path) -> nx.Graph:
    """A link on each line: in the columns that a header names, or else in the first two."""
    lines = (_REMARK.sub("", unicodedata.normalize("NFC", line)) for line in read_lines(path))
    rows = dict(rows_of(line.strip(" \r\n") for line in lines))
    if _is_adjacency_matrix(list(rows.values())):
        raise InputError(
            "looks like an adjacency matrix. List the two agents of a link on each line."
        )
    header, columns = _header(rows)
    graph = nx.Graph()
    for number, cells in rows.items():
        if number > header:
            names = [cell for i, cell in enumerate(cells) if cell and (not header or i in columns)]
            if len(names) < 2:
                raise InputError(
                    f"line {number}: a link needs two agents, but has {names or 'none'}"
                )
            graph.add_edge(*names[:2])
    return graph


def _is_adjacency_matrix(rows: list[list[str]]) -> bool:
    """Square and symmetric, with or without names along its sides."""
    square = len(rows) > 2 and all(len(row) == len(rows) for row in rows)
    return square and rows == [list(column) for column in zip(*rows, strict=True)]


def _header(rows: dict[int, list[str]]) -> tuple[int, list[int]]:
    """The header's line and the columns of a link's two ends, or line 0 if there is no header."""
    counts = Counter(cell.lower() for cells in rows.values() for cell in cells)
    # Single letters could be two agents, but those would have a link to the others.
    letters = [
        pair for pair in _LETTER_HEADERS if len(rows) > 1 and sum(counts[x] for x in pair) == 2
    ]
    for number, cells in rows.items():
        names = [re.sub("[ _]", "", cell.lower()) for cell in cells]
        for pair in (*_HEADERS, *letters):
            if set(pair) <= set(names):
                return number, [names.index(name) for name in pair]
    return 0, []


def _write_edge_list(graph: nx.Graph, separator: str) -> str:
    """Links ordered by their later agent, which keeps the agents' order where a list can."""
    number = {node: i for i, node in enumerate(graph)}
    for name in graph:
        if inert(name) != name or _REMARK.search(name) or re.search(r"[\t\n;,]", name):
            raise InputError(f"an edge list cannot hold the name '{name}'. Use another format.")
    text = io.StringIO()
    links = sorted(graph.edges, key=lambda link: number[link[1]])
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(links)
    return text.getvalue()


def _edge_list(separator: str) -> GraphFormat:
    return GraphFormat("an edge list", _read_edge_list, lambda g: _write_edge_list(g, separator))


FORMATS = {
    ".graphml": GraphFormat(
        "GraphML", nx.read_graphml, lambda g: "\n".join(nx.generate_graphml(g))
    ),
    ".gml": GraphFormat("GML", _read_gml, lambda g: "\n".join(nx.generate_gml(g))),
    ".json": GraphFormat(
        "node-link JSON",
        _read_node_link,
        lambda g: json.dumps(nx.node_link_data(g, edges="edges"), indent=1),
    ),
    ".csv": _edge_list(","),
    ".tsv": _edge_list("\t"),
    **dict.fromkeys((".edges", ".edgelist", ".txt"), _edge_list(" ")),
}
