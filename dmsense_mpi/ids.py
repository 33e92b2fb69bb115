"""The one rule for the ids of rows, nodes and agents, wherever they are read.

An id is text, so 007 is not 7. Only what programs add when they save it comes off: the .0 of a
whole number, the midnight of a date, and the quotes that keep it text in a spreadsheet.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array

INDEX = re.compile(r"0|[1-9][0-9]{0,14}")  # a whole number, written plainly
_PADDED = re.compile(r"(-?[0-9]+)\.0+|(\d{4}-\d\d-\d\d)[ T]00:00(?::00(?:\.0+)?)?")
_WRAPPED = re.compile(r"""="(.*)"|'([-+=@].*[^']|[-+=@]|\d[\d.:/-]*(?:[eE]\d+)?)|'(.*)'""")
_SCIENTIFIC = re.compile(r"[0-9](\.[0-9]+)?[eE]\+(0[0-9]|1[0-4])")  # from R or numpy.savetxt


def id_of(cell: Any) -> str:
    if (text := as_given(cell)).isalnum():
        return text
    if padded := _PADDED.fullmatch(text):
        return padded[1] or padded[2]
    whole = _SCIENTIFIC.fullmatch(text) and float(text).is_integer()
    return str(int(float(text))) if whole else text


def as_given(cell: Any) -> str:
    """The cell as text, which is empty for None and NaN."""
    if type(cell) is int or (isinstance(cell, str) and cell.isascii() and cell.isalnum()):
        return str(cell)
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else str(int(cell) if float(cell).is_integer() else cell)
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):  # those of pandas
        return ""
    text = cell.decode() if isinstance(cell, bytes) else str(cell)
    return _unwrapped(unicodedata.normalize("NFC", text).rstrip("\0"))


def _unwrapped(cell: str) -> str:
    """Without what keeps it text in a spreadsheet: ="007", '007, or a formula's quote."""
    found = _WRAPPED.fullmatch(cell.strip())
    return found[found.lastindex or 0].strip() if found else cell.strip()


@dataclass(frozen=True, eq=False)
class Ids:
    """A column of ids. All work is done once for each distinct cell."""

    cells: list[Any]  # the distinct ones
    codes: Array  # for each row, the place of its cell

    @classmethod
    def of(cls, column: Array) -> "Ids":
        whole = column.dtype.kind in "iu" and len(column)
        if whole and column.min() >= 0 and column.max() < 2 * len(column):  # these need no sort
            seen = np.zeros(2 * len(column), bool)
            seen[column] = True
            cells = np.flatnonzero(seen)
            return cls(cells.tolist(), (seen[: cells[-1] + 1].cumsum() - 1)[column])
        if column.dtype.kind in "iufM":
            cells, codes = np.unique(column, return_inverse=True)
            cells = cells.astype("M8[us]") if cells.dtype.kind == "M" else cells
            return cls(cells.tolist(), codes)
        rows = column.tolist()
        places = {cell: place for place, cell in enumerate(dict.fromkeys(rows))}
        return cls(list(places), np.fromiter(map(places.__getitem__, rows), np.intp, len(rows)))

    @cached_property
    def names(self) -> list[str]:
        """The id of each cell. Several may have the same."""
        return [*map(id_of, self.cells)]

    @cached_property
    def numbers(self) -> Array | None:
        """Those of the cells, if all ids are whole numbers that are written plainly."""
        plain = all(map(INDEX.fullmatch, self.names))
        return np.array([*map(int, self.names)], np.intp) if plain else None

    def by_row(self) -> list[str]:
        return [self.names[code] for code in self.codes]

    def as_given(self) -> Array:
        """Each row's cell as text."""
        return np.array([*map(as_given, self.cells)], object)[self.codes]

    def select(self, rows: Array) -> "Ids":
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return Ids([self.cells[place] for place in kept], codes)
