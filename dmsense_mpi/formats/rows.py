"""Lines of text as rows of cells, for tables and edge lists alike.

The library `csv` cuts every cell. It costs a rank no time to import, and it takes rows of any
length but refuses a broken quotation. No library can tell the comment `#7,b` from the name `#7`.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, compress, islice, tee
from typing import Any, NamedTuple, TextIO

from dmsense_mpi.errors import InputError

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
UNCALCULATED = "#UNCALCULATED"  # with its cell, it stands for a formula that has no saved value
SPREADSHEET_ERROR = re.compile(rf"#(N/A|[A-Z/0]+[!?])|{UNCALCULATED} [A-Z]+\d+")
NAME_OR_COMMENT = (
    "may be a name, or begin a comment. Put a name in double quotes, and a space after the mark "
    "that begins a comment."
)
_FORMULA = re.compile(r"'*([\t\r]|\s*([=@]|[-+](?![\d.,\s]*([eE][-+]?\d+)?\s*$)))")  # but no number
_BATCH = 256  # rows; with more of them alive at once, the garbage collector slows the reading


class Batch(NamedTuple):
    """Consecutive rows, none of them empty."""

    rows: list[list[str]]
    lines: list[str]  # the first of each row, as it was written
    numbers: list[int]  # of those lines


def cells_of(line: str, delimiter: str) -> list[str]:
    """One line's cells, without the spaces around them."""
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def batches_of(lines: Iterable[str], delimiter: str, start: int) -> Iterator[Batch]:
    """The rows in these lines, of which the first has the number `start`."""
    ahead, behind = tee(lines)
    fed = (_balanced(line, delimiter) if "#" in line else line for line in ahead)
    reader = csv.reader(fed, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        rows: list[list[str]] = []
        done = reader.line_num
        try:
            rows.extend(islice(reader, _BATCH))
        except csv.Error as error:
            number = start + done + sum(map(_height, rows))
            raise InputError(f"row {number}: {error}. Check its quotation marks.") from None
        if not rows:
            return
        written = list(islice(behind, reader.line_num - done))
        numbers: Sequence[int] = range(start + done, start + reader.line_num)
        if len(written) > len(rows):
            tops = list(accumulate(map(_height, rows[:-1]), initial=0))
            written, numbers = [written[top] for top in tops], [numbers[top] for top in tops]
        filled = list(map(str.strip, map("".join, rows)))
        yield Batch._make(list(compress(each, filled)) for each in (rows, written, numbers))


def _height(row: list[str]) -> int:
    """The lines that a row takes. A quoted cell may hold line breaks."""
    return 1 + len(re.findall(r"\r\n?|\n", ",".join(row)))


def _balanced(line: str, delimiter: str) -> str:
    """A stray quotation mark in a comment must not swallow the rows below it."""
    try:
        if '"' in line and line.lstrip(" ").startswith("#"):
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return line.replace('"', "")
    return line


def numbered_from_1(cells: Iterable[str]) -> bool:
    """As R numbers a table's rows."""
    return all(cell == str(number) for number, cell in enumerate(cells, 1))


def commented_out(
    cells: Iterable[str], firsts: Collection[str], others: Collection[str]
) -> Iterator[bool | None]:
    """For first cells such as #7, whether the mark begins a comment. None if that is not known.

    `firsts` are the first cells of the unmarked rows, and `others` the names in later columns.
    It is a name if it is among those, and a comment if it looks like the rest without its mark.
    """
    only_numbers = bool(firsts) and all(map(NUMBER.fullmatch, firsts))
    shapes = {_shape(cell) for cell in firsts}
    for cell in cells:
        rest = cell[1:]
        known = not NUMBER.fullmatch(rest) and (_shape(rest) in shapes or rest in others)
        if cell in others or SPREADSHEET_ERROR.fullmatch(cell):
            yield False
        else:
            yield only_numbers or known or None


def _shape(cell: str) -> str:
    """The same for m1 and m27, and for any two dates."""
    return re.sub(r"\d+", "0", cell)


def inert(text: str) -> str:
    """The text, with a quote in front if a spreadsheet would take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def restored(cell: str) -> str:
    """The text that `inert` was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_rows(file: TextIO, rows: Iterable[Sequence[Any]], delimiter: str = ",") -> None:
    """So that they read back: a cell that begins with # must not pass for a comment."""
    plain = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    quoting = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        first = row[0]
        marked = isinstance(first, str) and first.startswith("#")
        (quoting if marked else plain).writerow(row)
