"""Finding the header of a table, below any title, and the delimiter of the rows below it."""

from typing import NamedTuple

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.rows import cells_of
from dmsense_mpi.formats.table import UNNAMED, Wanted

DELIMITERS = ",;\t| "


class Header(NamedTuple):
    title: list[str]  # the lines above it
    delimiter: str
    cells: list[str]
    lead: str  # its line's first character: a space above an index of pandas, # from numpy.savetxt


def find_header(top: list[str], wanted: Wanted) -> Header:
    """The first line that, with some delimiter, names the columns needed."""
    found = headers_in(top, wanted)
    if not found:
        first = next(filter(None, (line.strip() for line in top)), "")
        raise InputError(
            f"no row names all the columns needed; the first is {first[:60]!r}. Put a header "
            f"such as {wanted.example} above the data."
        )
    # Cut at its spaces, a title such as "Lengths between i and j" names them too. So spaces come
    # last, and of such lines the one with the fewest words is the header.
    header = min(found, key=lambda each: len(each.cells) * (each.delimiter == " "))
    if not _is_comment(top[len(header.title)]):
        return header

    # A comment may only speak of the columns, and numpy.savetxt writes its header as it is given.
    below = (n for n, line in enumerate(top) if n > len(header.title) and not _is_comment(line))
    if (row := next(below, None)) is None:
        return header
    *_, last = (each for each in found if len(each.title) <= row)
    if len(last.title) == row:
        return last
    for each in last, header:
        for mark in each.delimiter, *DELIMITERS:
            if len(cells_of(top[row].strip(" \r\n"), mark)) == len(each.cells):
                return each._replace(delimiter=mark)
    return header


def headers_in(top: list[str], wanted: Wanted) -> list[Header]:
    """Each of these lines that could be the header."""
    title, found = [line.strip() for line in top], []
    for index, line in enumerate(top):
        for delimiter in DELIMITERS:
            if wanted.header(cells := cells_of(line.lstrip("# ").rstrip(" \r\n"), delimiter)):
                found.append(Header(title[:index], delimiter, cells, line[:1]))
                break
    return found


def column_names(header: Header, wanted: Wanted) -> list[str]:
    """The header's cells, with a name for each column that has none of its own."""
    names: list[str] = []
    for place, cell in enumerate(header.cells, 1):
        if cell in names and (cell in wanted.header(header.cells) or wanted.knows(cell)):
            raise InputError(
                f"row {len(header.title) + 1}: two columns are called '{cell}'. Rename one."
            )
        names.append(cell if cell and cell not in names else f"{cell} {UNNAMED} {place}".strip())
    return names


def _is_comment(line: str) -> bool:
    return line.lstrip()[:1] in ("#", "")
