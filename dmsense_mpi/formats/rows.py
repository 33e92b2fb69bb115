"""Lines cut into cells, comments told from names, and text kept from turning into a formula."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator

from dmsense_mpi.errors import InputError

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_FORMULA = re.compile(r"'*([\t\r]|\s*([=@]|[-+](?![\d.,\s]*([eE][-+]?\d+)?\s*$)))")  # but no number
_WRAPPED = re.compile(r"""="(.*)"|'([-+=@].*[^']|[-+=@]|\d[\d.:/-]*(?:[eE]\d+)?)|'(.*)'""")


def cells_of(line: str, delimiter: str) -> list[str]:
    """One line's cells."""
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def rows_of(
    lines: Iterable[str], delimiter: str, above: int = 0
) -> Iterator[tuple[int, list[str], str]]:
    """Each row that is not empty, with its number and its first line.

    `above` lines came before these. A row that begins with # may be a comment, in which quotation
    marks need not match.
    """
    number, lines = above, iter(lines)
    begun: list[str] = []

    def feed() -> Iterator[str]:
        """The line at hand, and as many more as an open quotation takes."""
        nonlocal number
        while begun or (line := next(lines, None)) is not None:
            number += not begun
            yield begun.pop() if begun else str(line)

    reader = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True)
    for line in lines:
        number += 1
        start = number
        try:
            if line.lstrip(" ")[:1] == "#":
                row = cells_of(line, delimiter)
            else:
                begun.append(line)
                row = next(reader)
        except csv.Error as error:
            raise InputError(f"row {start}: {error}. Check its quotation marks.") from None
        if "".join(row).strip():
            yield number, row, line


def numbered_from_1(cells: Iterable[str]) -> bool:
    """As R numbers a table's rows."""
    return all(cell == str(number) for number, cell in enumerate(cells, 1))


class Marks:
    """Whether a # before a row that looks like data begins a comment or a name, such as #7."""

    def __init__(self, firsts: Collection[str], others: Collection[str]) -> None:
        """From the first cells of the unmarked rows, and the later cells of all."""
        self._firsts, self._others = firsts, others
        self._numbers = bool(firsts) and all(map(NUMBER.fullmatch, firsts))
        self._shapes = {_shape(cell) for cell in firsts}

    def comment(self, cell: str) -> bool | None:
        """None if the file does not tell."""
        if cell in self._others or SPREADSHEET_ERROR.fullmatch(cell):
            return False
        rest = cell[1:]
        known = not NUMBER.fullmatch(rest) and (
            _shape(rest) in self._shapes or rest in self._others
        )
        return self._numbers or known or None


def _shape(cell: str) -> str:
    """The same for m1 and m27, and for any two dates."""
    return re.sub(r"\d+", "0", cell)


def inert(text: str) -> str:
    """The text, with a quote in front if a spreadsheet would take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def restored(cell: str) -> str:
    """The text that `inert` was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def unwrapped(cell: str) -> str:
    """A name without what keeps it text in a spreadsheet: ="007", '007, or the quote of `inert`."""
    found = _WRAPPED.fullmatch(cell.strip())
    return found[found.lastindex or 0].strip() if found else cell.strip()
