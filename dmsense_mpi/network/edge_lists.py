"""Edge lists and adjacency lists. A list is read as one graph for certain, or else refused."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import networkx as nx
import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.formats.rows import NUMBER, SPREADSHEET_ERROR, numbered_from_1
from dmsense_mpi.ids import id_of
from dmsense_mpi.network.graphs import Graph, empty_adjacency
from dmsense_mpi.network.listings import Listing, Row, Rows, read_listing

Ends = tuple[int, int]  # the columns of a link's two agents

_NAME_THE_ENDS = "Put a header above the links that calls their two ends source and target."
_ADJACENCY_LIST = (
    "If a line lists an agent and all its neighbours, end the file's name in .adjlist."
)

_ARROW = re.compile(r"<?-+>?|<?=+>?|[–—→↔:]")

# A header's words for the first end of a link, and for the second. The sure ones name no agent.
_SURE_ENDS = {
    "source": ("target", "destination", "dest"),
    "from": ("to",),
    "src": ("dst", "dest", "tgt"),
    "origin": ("destination",),
}
_ENDS = _SURE_ENDS | {"i": ("j",), "u": ("v",), "a": ("b",), "1": ("2",), "row": ("col", "column")}
_ENDS |= {"start": ("end",), "tail": ("head",), "parent": ("child",)}
_NODE = "(?:node|agent|site|vertex|host|station|endpoint|name|id){0,2}"
_FIRST_END = re.compile(f"({_NODE})({'|'.join(_ENDS)})({_NODE})")
_FIRST_OF_ANY = re.compile(f"(.*?)({'|'.join(_SURE_ENDS)})(.*)")  # as from_city
_NO_END = re.compile(  # the usual words for an index or an attribute
    r"|unnamed0|(link|edge|row)(id|no|number)?|index|no|id|weight|length|distance|cost|capacity"
)


def read_edge_list(text: Iterable[str]) -> Graph:
    """A link on each line: in the columns that a header names, or else in the first two."""
    listing = read_listing(text)
    header, ends, rows = _split_header(listing)
    if not ends:
        _refuse_a_matrix([*listing.rows.values()])
    if not rows:
        raise InputError("holds no link. A line that begins with # or % is a comment.")
    if header and all(len(row) == len(header) + 1 for row in rows.values()):
        if _have_row_names([*rows.values()], listing.indexed):
            rows = {number: row[1:] for number, row in rows.items()}
        elif ends in (None, (0, 1)):  # the last column has no name
            header, ends = (), None
    if header and not ends:
        with located(f"line {next(n for n, row in listing.rows.items() if row == header)}"):
            ends, rows = _after_any_index(header, rows)
    if ends:
        return _graph(_links_in(_in_columns(rows, len(header), ends, listing.spaced)))

    rows = {number: _filled(row) for number, row in rows.items()}
    graph = _graph(_links_in(rows))
    _refuse_other_layouts(rows)
    return graph._replace(
        warnings=_layout_warnings(rows, [] if header else listing.above)
        + ([] if header or listing.spaced or listing.above else _pandas_header(rows)),
        if_disconnected=f"Or was a header or an index read as agents? {_NAME_THE_ENDS}",
    )


def read_adjacency_list(text: Iterable[str]) -> Graph:
    """An agent and its neighbours on each line, as networkx writes them."""
    filled = filter(None, map(_filled, read_listing(text).rows.values()))
    rows = [(row[0].removesuffix(":"), *row[1:]) for row in filled]
    lines = Counter(row[0] for row in rows)
    if again := [row[0] for row in rows if len(row) == 1 and lines[row[0]] > 1]:
        raise InputError(
            f"'{again[0]}' stands alone on a line and begins another, as in a multiline adjacency "
            "list. Give each agent one line, with its neighbours."
        )
    return _graph([*(row[:1] for row in rows), *rows])


def has_header(top: list[str]) -> bool:
    """Whether one of these lines names the ends of a link."""
    return any(map(ends_in, read_listing(top).rows.values()))


def _split_header(listing: Listing) -> tuple[Row, Ends | None, Rows]:
    """The header, which may be empty, the ends that it names, and the rows below it."""
    numbers, rows = [*listing.rows], [*listing.rows.values()]
    counts = Counter(cell for row in rows for cell in row)

    def below(count: int, repeated: Row = ()) -> Rows:
        return {n: listing.rows[n] for n in numbers[count:] if listing.rows[n] != repeated}

    for index, row in enumerate(rows[: limits.TITLE_ROWS + 1]):
        if (ends := ends_in(row)) and _is_header(row, ends, rows, counts):
            names = {cell for later in rows[index + 1 :] for cell in later}
            for number, title in zip(numbers, rows[:index], strict=False):
                if max(ends) < len(title) <= len(row) and all(title[end] in names for end in ends):
                    raise InputError(
                        f"line {number} is a link, but stands above the header in line "
                        f"{numbers[index]}. Move the header to the top."
                    )
            return row, ends, below(index + 1, repeated=row)
    # A comment may be the header, as numpy.savetxt writes one, or only speak of the columns.
    comment, start = _commented_header(listing.above, rows)
    if comment and all(map(_names_no_end, comment[:start])):
        return comment, (start, start + 1), below(0)
    if len(rows) < 2:
        return (), None, below(0)

    def are_lone_words(cells: Row) -> bool:
        return all(counts[cell] == 1 and not NUMBER.fullmatch(cell) for cell in cells if cell)

    # A header in other words stands above an index, or above agents that are numbers.
    first, later = rows[0], rows[1:]
    unnamed = are_lone_words(first) or first == tuple(map(str, range(len(first))))
    row_names = listing.indexed and unnamed and all(len(row) == len(first) + 1 for row in later)
    of_pandas = len(first) > 2 and not first[0] and all(row[0] for row in later)
    if (
        row_names
        or of_pandas
        or (first[0] and _names_no_end(first[0]) and are_lone_words(first[:2]))
    ):
        return first, None, below(1)
    top = next((index for index, row in enumerate(rows) if not are_lone_words(row[:2])), 0)
    if not (top and all(NUMBER.fullmatch(row[0]) for row in rows[top:])):
        return (), None, below(0)
    return rows[top - 1] if len(rows[top]) - len(rows[top - 1]) in (0, 1) else (), None, below(top)


def _after_any_index(header: Row, rows: Rows) -> tuple[Ends | None, Rows]:
    """The ends and the rows under a header that names no ends.

    The ends are the first two columns after any index, if no later column could hold one.
    """
    start = 0
    while len(header) - start > 2 and _word(header[start]) in ("", "unnamed0"):  # from pandas
        start += 1
    for cell in filter(_names_no_end, header[start : start + 2] if header[start + 2 :] else ()):
        raise InputError(
            f"the column '{cell}' may be an index or an attribute, or name agents. {_NAME_THE_ENDS}"
        )
    fitting = all(len(row) <= len(header) for row in rows.values())
    if fitting and header[1:] and all(cell and _names_no_end(cell) for cell in header[start + 2 :]):
        return (start, start + 1), rows
    return None, {number: row[start:] for number, row in rows.items()}


def ends_in(row: Row) -> Ends | None:
    """The columns that these words name as a link's ends, such as `from` and `to`."""
    words = [_word(cell) for cell in row]
    for first, word in enumerate(words):
        found = _FIRST_END.fullmatch(word) or _FIRST_OF_ANY.fullmatch(word)
        if found and word not in ("a", "1"):
            for other in _ENDS[found[2]]:
                if (second := found[1] + other + found[3]) in words:
                    return first, words.index(second)
    return None


def _word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _names_no_end(cell: str) -> bool:
    return bool(_NO_END.fullmatch(_word(cell)))


def _is_header(row: Row, ends: Ends, rows: list[Row], counts: Counter[str]) -> bool:
    """Whether a row that names the ends is a header: `node1 node2` is none beside `node3`."""
    words, repeats = [row[end] for end in ends], rows.count(row)
    if _word(words[0]) in _SURE_ENDS and row is next(r for r in rows if sum(map(bool, r)) > 1):
        return True
    if row == rows[-1] and repeats in (1, len(rows)) and not _names_no_end(row[0]):
        return False
    stem = words[0][:-1] if words[0][:-1] == words[1][:-1] else ""
    alike = (stem in (cell[:-1], cell.rstrip("0123456789")) for cell in counts.keys() - words)
    return not (stem and any(alike)) and all(counts[word] == repeats for word in words)


def _commented_header(comments: list[Row], rows: list[Row]) -> tuple[Row, int]:
    """The last comment that could be the rows' header, and the column of its first end."""
    for row in reversed(comments) if rows else ():
        if (ends := ends_in(row)) and len(row) == len(rows[0]) and max(ends) - min(ends) == 1:
            return row, min(ends)
    return (), 0


def _have_row_names(rows: list[Row], indexed: bool) -> bool:
    """For rows with one cell more than their header: whether R or pandas put a name first."""
    firsts, index = [row[0] for row in rows], _is_index(rows)
    laid_out = indexed and all(map(str.isdecimal, firsts)) and len({*firsts}) == len(rows)
    return laid_out or (numbered_from_1(firsts) if index is None else index)


def _in_columns(rows: Rows, width: int, ends: Ends, spaced: bool) -> Rows:
    for number, row in rows.items():
        if any(row[width:]) or (spaced and len(row) < width):
            raise InputError(
                f"the rows are ragged: line {number} has {len(row)} cells, but the header has "
                f"{width}. Name every column, and put a name that holds a delimiter in double "
                "quotes."
            )
    return {n: tuple(row[end] for end in sorted(ends) if row[end:]) for n, row in rows.items()}


def _filled(row: Row) -> Row:
    """Without empty cells, and without an arrow between two names."""
    row = row if all(row) else tuple(filter(None, row))
    return (row[0], *row[2:]) if len(row) > 2 and _ARROW.fullmatch(row[1]) else row


def _links_in(rows: Rows) -> list[Row]:
    """The first two cells of each row, which must both be names."""
    for number, row in rows.items():
        names = [cell for cell in row[:2] if cell and not SPREADSHEET_ERROR.fullmatch(cell)]
        if len(names) < 2:
            raise InputError(
                f"line {number}: a link needs two agents, but has {names or 'none'}. Correct it, "
                f"or leave it out. {_ADJACENCY_LIST}"
            )
    return [row[:2] for row in rows.values()]


def _refuse_a_matrix(rows: list[Row]) -> None:
    """An adjacency matrix is a symmetric table, or a square of numbers below or beside names."""
    size = len(rows[-1]) if rows else 0
    square = size > 2 and all(len(row) == len(rows) for row in rows)
    of_pandas = rows[:1] == [("", "0", "1")] and "." not in rows[-1][-1]  # two links
    found = square and not of_pandas and rows == list(zip(*rows, strict=True))
    for side in size, size - 1:
        block = [row[-side:] for row in rows[-side:]] if len(rows) - side in (0, 1) else []
        if side > 2 and block and all(len(r) == side and all(map(_is_number, r)) for r in block):
            matrix = np.array(block, float)
            binary, hollow = np.isin(matrix, (0, 1)).all(), not matrix.diagonal().any()
            symmetric = np.array_equal(matrix, matrix.T)
            found |= bool(binary and (hollow or side == size)) or (
                symmetric and (hollow or side > 3)
            )
    if found:
        raise InputError(
            "looks like an adjacency matrix. List the two agents of a link on each line, or save "
            "it in the format of Matrix Market (.mtx). If it is the gossip matrix W, write "
            "`topology: {matrix: FILE}`."
        )


def _refuse_other_layouts(numbered: Rows) -> None:
    """With no header to name the ends, further cells may be something else than attributes."""
    top, rows = next(iter(numbered)), [*numbered.values()]
    width, listed = len(rows[0]), {row[0]: row[1:] for row in rows}
    for number, row in numbered.items():
        if len(row) != width:
            raise InputError(
                f"the rows are ragged: line {top} has {width} cells and line {number} has "
                f"{len(row)}, so the third column ('{max(row, rows[0], key=len)[2]}') may be an "
                f"attribute, an agent or part of a name. {_ADJACENCY_LIST} Otherwise give all "
                "lines the same columns, and put names that hold spaces in double quotes."
            )
    if width == 2:
        return
    arcs = {(a, b) for a in listed for b in listed[a]} if len(listed) == len(rows) else set()
    if arcs and all((b, a) in arcs for a, b in arcs) and _link_set(arcs) != _link_set(rows):
        raise InputError(
            f"line {top}: the third column names neighbours, as in an adjacency list. "
            f"{_ADJACENCY_LIST} If it is an attribute: {_NAME_THE_ENDS}"
        )
    words = {cell for cell in {*listed, *(row[1] for row in rows)} if not _is_number(cell)}
    for number, row in numbered.items():
        for word in words.intersection(row[2:]):
            raise InputError(
                f"line {number}: '{word}' is an agent, but stands after the link's two ends. Put "
                "names that hold spaces in double quotes, and remove any index or kind of link "
                f"before the ends. {_ADJACENCY_LIST} If it is an attribute: {_NAME_THE_ENDS}"
            )


def _layout_warnings(numbered: Rows, comments: list[Row]) -> list[str]:
    """What else the first line or column may be. If it surely is that, the file is refused."""
    rows, warnings = [*numbered.values()], []
    names, links = {cell for row in rows[1:] for cell in row[:2]}, len(rows) - 1
    if rows[0][:2] == (str(len(names)), str(links)) and links > 2:
        counts = f"line {next(iter(numbered))} may count the agents and the links"
        remedy = f"If so, remove it. If it is a link: {_NAME_THE_ENDS}"
        if links > len(names) and str(links) not in names:
            raise InputError(f"{counts}. {remedy}")
        warnings.append(f"{counts}, but was read as a link. {remedy}")
    counting = "the first column counts the rows, so it may be an index and no agent"
    if index := _is_index(rows):
        raise InputError(f"{counting}. {_NAME_THE_ENDS}")
    if index is None:
        warnings.append(f"{counting}; it was read as one end of each link. {_NAME_THE_ENDS}")
    comment, start = _commented_header(comments, rows)
    if start and comment[0][-1:] != ":" and _could_be_links([r[start : start + 2] for r in rows]):
        warnings.append(
            f"the comment '{' '.join(comment)}' was not read as a header, so the first two "
            "columns are the ends of each link. If it is the header, remove its #."
        )
    return warnings


def _pandas_header(numbered: Rows) -> list[str]:
    """pandas calls unnamed columns 0 and 1. That matters if the others make a graph without it."""
    (number, first), *later = numbered.items()
    links = [(id_of(row[0]), id_of(row[1])) for _, row in later]
    numbers = first == tuple(map(str, range(len(first))))
    if not (numbers and links) or frozenset("01") in _link_set(links):
        return []
    doubt = (
        f"line {number} was read as a link between the agents 0 and 1, but may be the header that "
        f"pandas gives unnamed columns. If so, remove it. If it is a link: {_NAME_THE_ENDS}"
    )
    return [doubt] if nx.is_connected(nx.Graph(links)) else []


def _is_index(rows: list[Row]) -> bool | None:
    """Whether the first column numbers links whose ends are the next two. None if it may."""
    if len(rows) < 2 or len(rows[0]) < 3 or not _counts_rows([row[0] for row in rows]):
        return False
    shifted = [row[1:3] for row in rows]
    if not _could_be_links(shifted) or _link_set(shifted) == _link_set(rows):
        return False
    if not _is_simple(rows):
        return True
    names, thirds = {cell for link in shifted for cell in link}, {row[2] for row in rows}
    if not all(map(str.isdecimal, names)):
        return None if thirds.isdisjoint(row[1] for row in rows) else True
    as_it_stands = _are_consecutive({cell for row in rows for cell in row[:2]})
    return None if len(thirds) > 1 and (_are_consecutive(names) or not as_it_stands) else False


def _counts_rows(cells: Sequence[str]) -> bool:
    """Whether the cells count upwards, as 0, 1, 2 do, or L1, L2, L5."""
    found = (re.fullmatch(r"(\D*)(\d+)", cell) for cell in cells)
    return all(a and b and a[1] == b[1] and float(a[2]) < float(b[2]) for a, b in pairwise(found))


def _are_consecutive(names: set[str]) -> bool:
    numbers = [float(name) for name in names if name.isdecimal()]
    return len(numbers) == len(names) and max(numbers) - min(numbers) == len(names) - 1


def _could_be_links(pairs: list[Row]) -> bool:
    """Whether the pairs make a simple graph, and are all whole numbers or all words."""
    names = {cell for pair in pairs for cell in pair}
    return (all(map(str.isdecimal, names)) or not any(map(_is_number, names))) and _is_simple(pairs)


def _is_simple(rows: list[Row]) -> bool:
    """Connected, with no loop, and with each link once or else once in each direction."""
    arcs = {row[:2] for row in rows}
    graph = nx.Graph(arcs)
    once = len(arcs) == len(rows) in (len(graph.edges), 2 * len(graph.edges))
    return once and not nx.number_of_selfloops(graph) and nx.is_connected(graph)


def _link_set(rows: Iterable[Row]) -> set[frozenset[str]]:
    return {frozenset(row[:2]) for row in rows}


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and not {",", "−"} & {*cell}


def _graph(rows: list[Row]) -> Graph:
    """Each row's first agent is linked to the others. Agents are numbered as they first appear."""
    names: dict[str, int] = {}
    cells = dict.fromkeys(cell for row in rows for cell in row)
    number = {cell: names.setdefault(id_of(cell), len(names)) for cell in cells}
    adjacent = empty_adjacency(len(names))
    for first, *others in rows:
        for other in others:
            adjacent[number[first], number[other]] = True
    return Graph(list(names), adjacent | adjacent.T)
