"""The column `exact`, whose 1 marks a measurement that the fit must meet."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.table import MISSING, PADDING, Table, plain

NAME = "exact"
_TRUTH = {"true": "1", "false": "0"}  # as pandas, R and spreadsheets save 1 and 0
_TICKS = {*MISSING, "yes", "no", "y", "n", "x", "t", "f"}  # which are meant as marks, but are none


@dataclass(frozen=True, eq=False)
class Exact:
    """One agent's marks. A column of that name with other values, at any agent, marks nothing."""

    marked: Array  # (n,), bool
    places: Array  # (n,): where each measurement stands in the file or the arrays
    row_name: Callable[[int], str] | None  # that of a text file
    sound: bool = True  # whether all its values are 0 or 1
    doubt: str = ""  # why it is ignored, if it seems to be meant as marks

    @classmethod
    def read(cls, table: Table, count: int) -> "Exact | None":
        """`count` is the table's number of measurements."""
        keys = [key for key in table.arrays if plain(key) == NAME]
        if not keys:
            return None
        column, places = table.arrays[keys[0]], np.arange(count)
        if keys[1:] or column.size != count or count not in (1, *column.shape):
            return cls(places < 0, places, table.row_name, sound=False)
        cells, codes = np.unique(_cells(column.ravel()), return_inverse=True)
        numbers = np.array([*map(_number, cells.tolist())])
        other = (numbers != 0) & (numbers != 1)
        if not other.any():
            return cls(numbers[codes] == 1, places, table.row_name)
        odd = {str(cell) for cell in cells[other].tolist()}
        meant = odd <= _TICKS and not (other.all() and odd <= MISSING)
        doubt = f"{table.cite(keys[0], int(other[codes].argmax()))}, and not 0 or 1"
        return cls(places < 0, places, table.row_name, sound=False, doubt=doubt * meant)

    def select(self, indices: Array) -> "Exact":
        return replace(self, marked=self.marked[indices], places=self.places[indices])

    def ignored(self) -> "Exact":
        """Once any agent's column has proved not to be marks."""
        elsewhere = "it holds marks, but another agent's has other values" * bool(self.marked.any())
        return replace(self, marked=self.places < 0, doubt=self.doubt or elsewhere)

    def where(self, index: int) -> str:
        place = int(self.places[index])
        return self.row_name(place) if self.row_name else f"measurement {place} (counting from 0)"


def _cells(column: Array) -> Array:
    if column.dtype.kind in "biufc":
        return column
    text = np.array([*map(str, column.tolist())], StringDType())
    return np.strings.lower(np.strings.strip(text, PADDING))


def _number(cell: object) -> complex:
    text = str(cell).lower().replace(",", ".")
    try:
        return complex(_TRUTH.get(text, text))
    except ValueError:
        return np.nan
