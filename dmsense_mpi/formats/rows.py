"""Text cut into rows and cells: the one reader under columns, edge lists and sweeps' tables."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dmsense_mpi.errors import InputError

_FORMULA = re.compile(r"[\t\r]|\s*([=@]|[-+](?![\d.,\s]*([eE][-+]?\d+)?\s*$))")  # but no number
_WRAPPED = re.compile(r"""="(.*)"|'([-+=@\d].*[^']|[-+=@\d])|'(.*)'""")


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a text file, with their endings."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from file


def cells_of(line: str, delimiter: str | None = None) -> list[str]:
    """One line's cells. With no delimiter, it is cut at tabs, semicolons, commas or else spaces."""
    delimiter = delimiter or next((mark for mark in "\t;," if mark in line), " ")
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def rows_of(
    lines: Iterable[str], delimiter: str | None = None, above: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is neither empty nor a comment, after the number of its line.

    `above` lines came before these. With no delimiter, each line is cut at its own.
    """
    reader = csv.reader(lines, delimiter=delimiter or ",", skipinitialspace=True, strict=True)
    rows = ((reader.line_num, row) for row in reader)
    number = 0
    try:
        for number, row in rows if delimiter else enumerate(map(cells_of, lines), 1):
            text = "".join(row).strip()
            comment = text[:1] == "#" and (text == row[0].strip() or delimiter == " ")
            if text and not comment:
                yield above + number, row
    except csv.Error as error:
        raise InputError(f"row {above + number + 1}: {error}. Check its quotation marks.") from None


def inert(text: str) -> str:
    """The text, with a quote in front if a spreadsheet would take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unwrapped(cell: str) -> str:
    """A name without what keeps it text in a spreadsheet: ="007", '007, or the quote of `inert`."""
    found = _WRAPPED.fullmatch(cell.strip())
    return found[found.lastindex or 0].strip() if found else cell.strip()
