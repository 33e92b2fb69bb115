"""Edge lists and adjacency lists, read and written."""

import re
from collections.abc import Iterable

import networkx as nx

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.rows import SPREADSHEET_ERROR, inert, numbered_from_1
from dmsense_mpi.network.graphs import Graph, unlinked
from dmsense_mpi.network.lists import lookalikes
from dmsense_mpi.network.lists.header import (
    Header,
    doubts_of_comments,
    ends_in,
    find_header,
    possible_ends,
)
from dmsense_mpi.network.lists.lines import Lines, Row, cut
from dmsense_mpi.network.lists.lookalikes import NAME_THE_ENDS, FirstColumn

_WHOLE = re.compile(r"\d{1,15}\.0+|\d\.\d+e\+\d\d")  # as pandas and numpy.savetxt may write them


def has_header(top: list[str]) -> bool:
    """Whether one of these lines names the ends of a link."""
    return any(map(ends_in, cut(top).rows))


def read_edge_list(text: Iterable[str]) -> Graph:
    """A link on each line: in the columns that a header names, or else in the first two."""
    lines = cut(text)
    header = find_header(lines)
    if not (header and header.ends):
        lookalikes.refuse_a_matrix(lines.rows)
    lines = _below(header, lines) if header else lines
    columns = _columns(header, lines) if header else []
    if columns:
        lines = lines._replace(rows=[_picked(row, columns) for row in lines.rows])
    if not (certain := len(columns) == 2):
        lines = lines._replace(rows=[_filled(row) for row in lines.rows])
    for index, row in enumerate(lines.rows):
        if len(names := [cell for cell in row[:2] if _is_name(cell)]) < 2:
            raise InputError(
                f"{lines.cite(index)}: a link needs two agents, but has {names or 'none'}. "
                + ("Correct it, or leave it out." if header else lookalikes.ADJACENCY_LIST)
            )
    if not lines.rows:
        raise InputError("holds no link. A line that begins with # or % is a comment.")
    if certain:
        return _graph(lines.rows)
    lookalikes.refuse_ragged(lines)
    lookalikes.refuse_other_layouts(lines)
    return _graph([row[:2] for row in lines.rows])._replace(
        doubts=lookalikes.doubts_of_layout(lines) + ([] if header else doubts_of_comments(lines)),
        if_disconnected=f"Or was a header or an index read as agents? {NAME_THE_ENDS}",
    )


def read_adjacency_list(text: Iterable[str]) -> Graph:
    """An agent and its neighbours on each line, as networkx writes them."""
    rows = [_filled(row) for row in cut(text).rows]
    rows = [(row[0].removesuffix(":"), *row[1:]) for row in rows if row]
    lookalikes.refuse_multiline(rows)
    return _graph([*(row[:1] for row in rows), *rows])


def write_edge_list(graph: nx.Graph, separator: str) -> str:
    """Links ordered by their later agent, which keeps the agents' order where a list can."""
    number = {node: i for i, node in enumerate(graph)}
    links = sorted(graph.edges, key=lambda link: number[link[1]])
    header = [("source", "target")] * any(map(ends_in, links))
    return _text([*header, *links], separator)


def write_adjacency_list(graph: nx.Graph) -> str:
    return _text(((node, *graph[node]) for node in graph), " ")


def _below(header: Header, lines: Lines) -> Lines:
    """Without the header and its repeats, and without the names that R and pandas give to rows."""
    lines = lines.below(header.lines)
    kept = [index for index, row in enumerate(lines.rows) if row != header.cells or not header.ends]
    numbers, rows = [lines.numbers[i] for i in kept], [lines.rows[i] for i in kept]
    if _one_cell_more(header, rows):
        firsts, first = [row[0] for row in rows], lookalikes.first_column(rows)
        laid_out = lines.indexed and all(map(str.isdecimal, firsts)) and len({*firsts}) == len(rows)
        from_r = first is FirstColumn.EITHER and numbered_from_1(firsts)
        if laid_out or from_r or first is FirstColumn.INDEX:
            rows = [row[1:] for row in rows]
    return lines._replace(numbers=numbers, rows=rows)


def _columns(header: Header, lines: Lines) -> list[int]:
    """Those that can hold the ends of a link, going by the header. Empty if it does not tell."""
    cells, rows = header.cells, lines.rows
    if not header.ends:
        fitting = rows and all(len(row) == len(cells) for row in rows)
        columns = possible_ends(cells, rows) if fitting else []
        return columns if len(columns) > 1 else []
    if header.ends == (0, 1) and _one_cell_more(header, rows):
        return []
    for index, row in enumerate(rows):
        if any(row[len(cells) :]) or (lines.spaced and len(row) < len(cells)):
            raise InputError(
                f"the rows are ragged: {lines.cite(index)} has {len(row)} cells, but the header "
                f"has {len(cells)}. Name every column, and put a name that holds a delimiter in "
                "double quotes."
            )
    return sorted(header.ends)


def _one_cell_more(header: Header, rows: list[Row]) -> bool:
    return bool(header.cells) and all(len(r) == len(header.cells) + 1 and r[-1] for r in rows)


def _picked(row: Row, columns: list[int]) -> Row:
    return tuple(row[column] if column < len(row) else "" for column in columns)


def _is_name(cell: str) -> bool:
    return bool(cell) and not SPREADSHEET_ERROR.fullmatch(cell)


def _filled(row: Row) -> Row:
    """Without empty cells, and without an arrow between two names."""
    row = row if all(row) else tuple(filter(None, row))
    return (row[0], *row[2:]) if len(row) > 2 and lookalikes.ARROW.fullmatch(row[1]) else row


def _graph(rows: list[Row]) -> Graph:
    """Each row's first agent is linked to the others. Agents are numbered as they first appear."""
    names: dict[str, int] = {}
    cells = dict.fromkeys(cell for row in rows for cell in row)
    whole = all(
        cell.isdecimal() or (_WHOLE.fullmatch(cell) and float(cell) % 1 == 0) for cell in cells
    )
    whole &= not all(cell.endswith(".0") for cell in cells)  # one spelling, so the names are those
    spelled = {c: f"{float(c):.0f}" if whole and not c.isdecimal() else c for c in cells}
    number = {cell: names.setdefault(name, len(names)) for cell, name in spelled.items()}
    adjacent = unlinked(len(names))
    for first, *others in rows:
        for other in others:
            adjacent[number[first], number[other]] = True
    return Graph(list(names), adjacent | adjacent.T)


def _text(rows: Iterable[Iterable[str]], separator: str) -> str:
    def written(name: str) -> str:
        if inert(name) != name or not name.isprintable() or name != name.strip() or not name:
            raise InputError(f"a list of links cannot hold the name '{name}'. Use another format.")
        plain = re.fullmatch(r"[\w.-]+" if separator == " " else r"[\w. -]+", name)
        return name if plain else '"' + name.replace('"', '""') + '"'

    return "".join(separator.join(map(written, row)) + "\n" for row in rows)
