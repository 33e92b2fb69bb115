"""Topology files, told apart by their endings. YAML and the matrix W are read here."""

from fractions import Fraction
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, listed, located, reading, suggestion
from dmsense_mpi.formats.npz import read_npy
from dmsense_mpi.formats.rows import NUMBER
from dmsense_mpi.formats.table import ARCHIVES, Wanted, read_table
from dmsense_mpi.formats.text import ending, read_lines
from dmsense_mpi.formats.yaml_files import format_yaml, read_yaml
from dmsense_mpi.network.graphs import GRAPH_FILE_LIMIT, Graph, adjacency_of
from dmsense_mpi.network.sequences import adjacent_in
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.network.weights import SPEEDS, Weighted, by_rule, from_matrix, from_rows

if TYPE_CHECKING:  # networkx takes longer to import than a small run takes
    import networkx as nx

    from dmsense_mpi.network.graph_formats import GraphFormat

YAML_ENDINGS, ARRAY = (".yaml", ".yml"), ".npy"
_BOTH_WAYS = "{} holds no one-way links. Use YAML, GraphML, GML or JSON for a directed graph."
_KEYS = {key: key for key in ("neighbours", "weights", "directed", *SPEEDS)}
_KEYS["neighbors"] = "neighbours"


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
            return _from_document(document, rule, directed)
    if path.suffix.lower() == ARRAY:
        return read_matrix(path, rule, directed)
    graph_format = _graph_format(path)
    with reading(path, graph_format.name):
        if directed and not graph_format.one_way:
            raise InputError(_BOTH_WAYS.format(graph_format.name))
        GRAPH_FILE_LIMIT.require(path.stat().st_size)
        graph = graph_format.read(path)
        warnings = [f"{path}: {warning}" for warning in graph.warnings]
        graph = graph._replace(warnings=warnings, directed=graph.directed or directed)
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
    graph = Graph(topology.names, adjacent_in([topology]), directed=topology.directed)
    return graph.to_networkx(link_bytes)


def _graph_format(path: Path) -> "GraphFormat":
    from dmsense_mpi.network.graph_formats import FORMATS

    if ending(path).lower() not in FORMATS:
        known = *YAML_ENDINGS, ARRAY, *FORMATS
        endings = ", ".join(each for each in known if each.count(".") == 1)
        raise InputError(f"{path}: a topology file must end in one of {endings}")
    return FORMATS[ending(path).lower()]


def _from_document(document: Any, rule: str | None, directed: bool) -> Weighted:
    """The graph that a YAML document describes. A `rule` replaces its weights."""
    sections = _sections(document)
    return _with_weights(sections, rule, directed).with_speeds(sections)


def _with_weights(sections: dict[str, Any], rule: str | None, directed: bool) -> Weighted:
    directed |= _flag(sections.get("directed") or False)
    rows = {str(name): _row(name, row) for name, row in sections["neighbours"].items()}
    for name, row in rows.items():
        for other in row:
            if other not in rows:
                raise InputError(
                    f"agent {name} has the neighbour '{other}', which is not listed as an agent."
                )
    spelled = {name for name, row in rows.items() if isinstance(row, dict)}
    if rule or not spelled:
        rule = rule or str(sections.get("weights") or "metropolis").lower()
        return by_rule(Graph(list(rows), adjacency_of(rows), directed=directed), rule)
    if listed := [name for name, row in rows.items() if row and name not in spelled]:
        raise InputError(
            f"agent {min(spelled)} spells out its weights, but agent {listed[0]} has a plain "
            "list. Use one form for all agents."
        )
    if sections.get("weights"):
        raise InputError("the weights are spelled out and given by a rule. Remove 'weights'.")
    return from_rows({name: dict(row) for name, row in rows.items()}, directed)


def _sections(document: Any) -> dict[str, Any]:
    sections = {}
    for key, value in document.items() if isinstance(document, dict) else ():
        known = _KEYS.get(str(key).lower())
        if known is None:
            raise InputError(f"unknown key '{key}'. {suggestion(str(key), _KEYS)}")
        if known in sections:
            raise InputError(f"the key '{known}' is repeated as '{key}'")
        sections[known] = value
    if not isinstance(sections.get("neighbours"), dict):
        raise InputError("needs 'neighbours', with a line such as '0: [1, 2]' for each agent")
    return sections


def _flag(directed: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(directed)
    except ValidationError:
        raise InputError(f"directed is {directed!r}, but should be true or false") from None


def _row(name: Any, row: Any) -> Any:
    """One agent's neighbours: a list of names, or a dict of their weights."""
    if isinstance(row, dict) and row:
        return {str(other): _weight(name, other, weight) for other, weight in row.items()}
    if isinstance(row, list):
        return [str(other) for other in row]
    return [] if row in (None, {}) else [other.strip() for other in str(row).split(",")]


def _weight(name: Any, other: Any, weight: Any) -> float:
    try:
        return float(Fraction(weight))
    except (TypeError, ValueError, ArithmeticError):
        raise InputError(
            f"the weight that agent {name} gives {other} must be a number such as 0.25 or 1/3, "
            f"not {weight!r}"
        ) from None


def read_matrix(path: Path, rule: str | None, directed: bool) -> Weighted:
    """The links of the gossip matrix W in a file, with its weights or those of a `rule`."""
    kind = path.suffix.lower()
    if kind == ARRAY:
        matrix = read_npy(path, "W")
    else:
        matrix = _matrix_in_archive(path) if kind in ARCHIVES else _matrix_in_text(path)
    with located(path):
        return from_matrix(matrix, directed).with_rule(rule)


def _matrix_in_archive(path: Path) -> Array:
    table = read_table(path, Wanted(lambda cells: [], "W", names=("W",)))
    with located(path):
        if not table.key("W"):
            raise InputError(f"has no variable W. It has {listed(table.unread) or 'none'}.")
        return table["W"]


def _matrix_in_text(path: Path) -> Array:
    """W as text, below any title or names. No weight has thousands to group."""
    from dmsense_mpi.network.listings import read_listing

    with reading(path, "rows of numbers"):
        listing = read_listing(read_lines(path, GRAPH_FILE_LIMIT))
        rows = {number: [*filter(None, row)] for number, row in listing.rows.items()}
        rows = dict(dropwhile(lambda line: _mostly_words(line[1]), rows.items())) or rows
        for number, row in rows.items():
            for cell in (cell for cell in row if not NUMBER.fullmatch(cell)):
                raise InputError(f"line {number}: '{cell}' is no number. W has only those.")
        for number, row in rows.items():
            if len(row) != len(rows):
                raise InputError(
                    f"W must be square, but has {len(rows)} rows, and {len(row)} numbers on "
                    f"line {number}. Write every 0, and do not number the rows or columns."
                )
        cells = (cell.replace(",", ".").replace("−", "-") for row in rows.values() for cell in row)
        return np.fromiter(map(float, cells), float).reshape(len(rows), len(rows))


def _mostly_words(row: list[str]) -> bool:
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in row) < len(row)
