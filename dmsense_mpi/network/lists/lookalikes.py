"""Files that would pass for an edge list with attributes, but hold another graph."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import pairwise

import networkx as nx

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.rows import NUMBER
from dmsense_mpi.network.lists.lines import Lines, Row

NAME_THE_ENDS = "Put a header above the links that calls their two ends source and target."
ADJACENCY_LIST = "If a line lists an agent and all its neighbours, end the file's name in .adjlist."
ARROW = re.compile(r"<?-+>?|<?=+>?|[–—→↔:]")
_COUNTED = re.compile(r"(\D*)(\d+)")


class FirstColumn(Enum):
    AGENTS = auto()
    INDEX = auto()
    EITHER = auto()


def refuse_a_matrix(rows: list[Row]) -> None:
    """Symmetric with names along its sides, or a square of numbers below or beside them."""
    size = len(rows[-1]) if rows else 0
    square = size > 2 and all(len(row) == len(rows) for row in rows)
    of_pandas = rows[:1] == [("", "0", "1")] and "." not in rows[-1][-1]  # two links
    found = square and not of_pandas and rows == list(zip(*rows, strict=True))
    for side in size, size - 1:
        block = [row[-side:] for row in rows[-side:]] if len(rows) - side in (0, 1) else []
        if side > 2 and block and all(len(r) == side and all(map(_is_number, r)) for r in block):
            numbers = [tuple(float(cell) for cell in row) for row in block]
            binary = {number for row in numbers for number in row} <= {0, 1}
            hollow = not any(row[place] for place, row in enumerate(numbers))
            symmetric = numbers == list(zip(*numbers, strict=True))
            found |= (binary and (hollow or side == size)) or (symmetric and (hollow or side > 3))
    if found:
        raise InputError(
            "looks like an adjacency matrix. List the two agents of a link on each line, or save "
            "it in the format of Matrix Market (.mtx). If it is the gossip matrix W, write "
            "`topology: {matrix: FILE}`."
        )


def refuse_ragged(lines: Lines) -> None:
    """With no header, nothing says what the cells of a longer row are."""
    rows = lines.rows
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            longer = max(row, rows[0], key=len)
            raise InputError(
                f"the rows are ragged: {lines.cite(0)} has {len(rows[0])} cells and "
                f"{lines.cite(index)} has {len(row)}, so the third column ('{longer[2]}') may be "
                f"an attribute, an agent or part of a name. {ADJACENCY_LIST} Otherwise give all "
                "lines the same columns, and put names that hold spaces in double quotes."
            )


def refuse_other_layouts(lines: Lines) -> None:
    """Of rows that are equally long, and have no header."""
    rows, width = lines.rows, len(lines.rows[0])
    listed = {row[0]: row[1:] for row in rows} if width > 2 else {}
    arcs = {(a, b) for a in listed for b in listed[a]} if len(listed) == len(rows) else set()
    if arcs and all((b, a) in arcs for a, b in arcs) and _links(arcs) != _links(rows):
        raise InputError(
            f"the third column names neighbours, as in an adjacency list. {ADJACENCY_LIST} "
            f"If it is an attribute: {NAME_THE_ENDS}"
        )
    for place in range(2, width - 1) if lines.spaced else ():
        words = {row[place] for row in rows if not _is_number(row[place])}
        again = words & ({*listed} if 2 * place == width else set())
        again |= words if len(words) == 1 and words == {row[1] for row in rows} else set()
        if again or (words and all(ARROW.fullmatch(word) and ">" in word for word in words)):
            raise InputError(
                f"'{min(again or words)}' in column {place + 1} looks as if names held spaces. Put "
                f"those in double quotes. If it is an attribute: {NAME_THE_ENDS}"
            )
    middles = {row[1] for row in rows}
    between = len(middles) == 1 and width > 2 and not _is_number(rows[0][1])
    if between and any(row[2] in listed for row in rows):
        raise InputError(
            f"'{rows[0][1]}' stands between two names on every line, as a kind of link does. "
            f"Remove that column; or if it is an agent: {NAME_THE_ENDS}"
        )


def doubts_of_layout(lines: Lines) -> list[str]:
    """What else the first line or column may be. If it surely is that, the file is refused."""
    rows, doubts = lines.rows, []
    names, links = {cell for row in rows[1:] for cell in row[:2]}, len(rows) - 1
    if rows[0][:2] == (str(len(names)), str(links)) and links > 2:
        counts = f"{lines.cite(0)} may count the agents and the links"
        remedy = f"If so, remove it. If it is a link: {NAME_THE_ENDS}"
        if links > len(names) and str(links) not in names:
            raise InputError(f"{counts}. {remedy}")
        doubts.append(f"{counts}, but was read as a link. {remedy}")
    index = "the first column counts the rows, so it may be an index and no agent"
    if (first := first_column(rows)) is FirstColumn.INDEX:
        raise InputError(f"{index}. {NAME_THE_ENDS}")
    if first is FirstColumn.EITHER:
        doubts.append(f"{index}; it was read as one end of each link. {NAME_THE_ENDS}")
    return doubts


def first_column(rows: list[Row]) -> FirstColumn:
    """Whether it holds agents, or numbers links whose ends are the next two."""
    if len(rows) < 2 or len(rows[0]) < 3 or not counts_rows([row[0] for row in rows]):
        return FirstColumn.AGENTS
    shifted = [row[1:3] for row in rows]
    if not could_be_links(shifted) or _links(shifted) == _links(rows):
        return FirstColumn.AGENTS
    if not _is_simple(rows):
        return FirstColumn.INDEX
    names, thirds = {cell for link in shifted for cell in link}, {row[2] for row in rows}
    if not all(map(str.isdecimal, names)):
        apart = thirds.isdisjoint(row[1] for row in rows)
        return FirstColumn.EITHER if apart else FirstColumn.INDEX
    as_it_stands = _are_consecutive({cell for row in rows for cell in row[:2]})
    plausible = len(thirds) > 1 and (_are_consecutive(names) or not as_it_stands)
    return FirstColumn.EITHER if plausible else FirstColumn.AGENTS


def could_be_links(pairs: list[Row]) -> bool:
    """They make a sound graph, and are all whole numbers or all words."""
    names = {cell for pair in pairs for cell in pair}
    return (all(map(str.isdecimal, names)) or not any(map(_is_number, names))) and _is_simple(pairs)


def refuse_multiline(rows: list[Row]) -> None:
    """An adjacency list has one line for each agent. The multiline form gives degrees too."""
    lines = Counter(row[0] for row in rows)
    if again := [row[0] for row in rows if len(row) == 1 and lines[row[0]] > 1]:
        raise InputError(
            f"'{again[0]}' stands alone on a line and begins another, as in a multiline adjacency "
            "list. Give each agent one line, with its neighbours."
        )


def counts_rows(cells: Sequence[str]) -> bool:
    """As 0, 1, 2 do, or L1, L2, L5."""
    found = [_COUNTED.fullmatch(cell) for cell in cells]
    return all(a and b and a[1] == b[1] and float(a[2]) < float(b[2]) for a, b in pairwise(found))


def _are_consecutive(names: set[str]) -> bool:
    numbers = [float(name) for name in names if name.isdecimal()]
    return len(numbers) == len(names) and max(numbers) - min(numbers) == len(names) - 1


def _links(rows: Iterable[Row]) -> set[frozenset[str]]:
    return {frozenset(row[:2]) for row in rows}


def _is_simple(rows: list[Row]) -> bool:
    """Connected, with no loop, and with each link once or else once in each direction."""
    arcs, links = {row[:2] for row in rows}, _links(rows)
    once = len(arcs) == len(rows) in (len(links), 2 * len(links))
    parts = nx.utils.UnionFind()
    for a, b in arcs:
        parts.union(a, b)
    return once and min(map(len, links)) == 2 and len([*parts.to_sets()]) == 1


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and not {",", "−"} & {*cell}
