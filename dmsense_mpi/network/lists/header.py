"""The header of an edge list, and the columns in which it puts the two ends of a link."""

import re
from collections import Counter
from typing import NamedTuple

from dmsense_mpi import limits
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.rows import NUMBER
from dmsense_mpi.network.lists.lines import Lines, Row
from dmsense_mpi.network.lists.lookalikes import NAME_THE_ENDS, could_be_links

_WORDS = {
    "source": ("target", "destination", "dest"), "from": ("to",), "src": ("dst", "dest", "tgt"),
    "origin": ("destination",),
}  # fmt: skip
_SIDES = _WORDS | {
    "start": ("end",), "tail": ("head",), "i": ("j",), "u": ("v",), "a": ("b",), "1": ("2",),
    "parent": ("child",), "row": ("col", "column"),
}  # fmt: skip
_NODE = "(?:node|agent|site|vertex|host|station|endpoint|name|id){0,2}"
_FIRST_END = re.compile(f"({_NODE})({'|'.join(_SIDES)})({_NODE})")
_FIRST_OF_ANY = re.compile(f"(.*?)({'|'.join(_WORDS)})(.*)")  # as from_city
_INDEX = re.compile(r"|unnamed0|(link|edge|row)(id|no|number)?|index|no|id")
_ATTRIBUTE = re.compile(r"weight|length|distance|cost|capacity")


class Header(NamedTuple):
    lines: int  # that it takes, with any title
    cells: Row
    ends: tuple[int, int] | None  # if it names them


def find_header(lines: Lines) -> Header | None:
    """No line is a header if its words are agents, and none of its title may be a link."""
    rows = lines.rows
    counts = Counter(cell for row in rows for cell in row)
    for index, row in enumerate(rows[: limits.TITLE_ROWS + 1]):
        if (ends := ends_in(row)) and _is_no_link(row, ends, rows, counts):
            names = {cell for below in rows[index + 1 :] for cell in below}
            for place, above in enumerate(rows[:index]):
                if len(above) == len(row) and all(above[end] in names for end in ends):
                    raise InputError(
                        f"{lines.cite(place)} is a link, but stands above the header in "
                        f"{lines.cite(index)}. Move the header to the top."
                    )
            return Header(index + 1, row, ends)
    # A comment may be the header, as numpy.savetxt writes one, or only speak of the columns.
    if (commented := _commented_header(lines)) and commented.ends:
        before = [_word(cell) for cell in commented.cells[: min(commented.ends)]]
        if all(_INDEX.fullmatch(word) or _ATTRIBUTE.fullmatch(word) for word in before):
            return commented
    return _unknown_header(lines, counts)


def doubts_of_comments(lines: Lines) -> list[str]:
    """For a list with no header, if a comment such as "# time from to" might have been one."""
    header = _commented_header(lines)
    if not (header and header.ends) or header.cells[0].endswith(":"):
        return []
    doubt = (
        f"the comment '{' '.join(header.cells)}' was not read as a header, so the first two "
        "columns are the ends of each link. If it is the header, remove its #."
    )
    start = min(header.ends)
    return [doubt] * could_be_links([row[start : start + 2] for row in lines.rows])


def ends_in(row: Row) -> tuple[int, int] | None:
    """The columns that these words name as a link's ends, such as `from` and `to`."""
    words = [_word(cell) for cell in row]
    for first, word in enumerate(words):
        found = _FIRST_END.fullmatch(word) or _FIRST_OF_ANY.fullmatch(word)
        if found and word not in ("a", "1"):
            for other in _SIDES[found[2]]:
                if (second := found[1] + other + found[3]) in words:
                    return first, words.index(second)
    return None


def possible_ends(header: Row, rows: list[Row]) -> list[int]:
    """The columns of a header that names no ends, but for an index and the usual attributes."""
    columns = [place for place, cell in enumerate(header) if not _ATTRIBUTE.fullmatch(_word(cell))]
    while len(columns) > 2 and _INDEX.fullmatch(word := _word(header[columns[0]])):
        index, a, b = columns.pop(0), *columns[:2]
        if word in ("", "unnamed0"):  # from pandas
            continue
        distinct = len({row[index] for row in rows}) == len(rows)
        if not (distinct and could_be_links([(row[a], row[b]) for row in rows])):
            raise InputError(
                f"the column '{header[index]}' may be an index, or name agents. {NAME_THE_ENDS}"
            )
    return columns


def _commented_header(lines: Lines) -> Header | None:
    for row in reversed(lines.comments) if lines.rows else ():
        if (ends := ends_in(row)) and len(row) == len(lines.rows[0]) and max(ends) - min(ends) == 1:
            return Header(0, row, ends)
    return None


def _word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _is_no_link(row: Row, ends: tuple[int, int], rows: list[Row], counts: Counter[str]) -> bool:
    """`node1 node2` is a link if other agents are called so too."""
    words, repeats = [row[end] for end in ends], rows.count(row)
    if _word(words[0]) in _WORDS and row is next(r for r in rows if sum(map(bool, r)) > 1):
        return True
    if row == rows[-1] and repeats in (1, len(rows)) and not _INDEX.fullmatch(_word(row[0])):
        return False
    stem = words[0][:-1] if words[0][:-1] == words[1][:-1] else ""
    alike = stem and any(cell[:-1] == stem or cell.rstrip("0123456789") == stem
                         for cell in counts.keys() - words)  # fmt: skip
    return not alike and all(counts[word] == repeats for word in words)


def _unknown_header(lines: Lines, counts: Counter[str]) -> Header | None:
    """Words that stand once, above a column of numbers; or what pandas puts above its index."""
    rows = lines.rows

    def is_lone_word(cell: str) -> bool:
        return counts[cell] == 1 and not NUMBER.fullmatch(cell)

    if len(rows) < 2:
        return None
    if not rows[0][0] and all(row[0] for row in rows[1:]):
        return Header(1, rows[0], None)
    if lines.indexed and all(len(row) == len(rows[0]) + 1 for row in rows[1:]):
        numbered = rows[0] == tuple(map(str, range(len(rows[0]))))
        if numbered or all(map(is_lone_word, rows[0])):
            return Header(1, rows[0], None)

    def stands_alone(row: Row) -> bool:
        return all(is_lone_word(cell) for cell in row[:2] if cell)

    top = next((index for index, row in enumerate(rows) if not stands_alone(row)), 0)
    if stands_alone(rows[0]) and any(p.fullmatch(_word(rows[0][0])) for p in (_INDEX, _ATTRIBUTE)):
        return Header(1, rows[0], None)
    if top and all(NUMBER.fullmatch(row[0]) for row in rows[top:]):
        fitting = len(rows[top]) - len(rows[top - 1]) in (0, 1)
        return Header(top, rows[top - 1] if fitting else (), None)
    return None
