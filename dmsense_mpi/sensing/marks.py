"""Reading the column `exact`, whose 1 marks a measurement that the fit must meet."""

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.table import MISSING, PADDING, Table, is_numeric, plain
from dmsense_mpi.sensing.exact import Exact

EXACT = "exact"
_TRUTH = {"true": "1", "false": "0"}  # as pandas, R and spreadsheets save them
_TICKS = {*MISSING, "yes", "no", "y", "n", "x", "t", "f"}  # which are meant as marks, but are none


def marks_in(table: Table, count: int) -> Exact | None:
    """`count` is the table's number of measurements."""
    keys = [key for key in table.arrays if plain(key) == EXACT]
    if not keys:
        return None
    column, places = table.arrays[keys[0]], np.arange(count)
    if keys[1:] or column.size != count or count not in (1, *column.shape):
        return Exact(places < 0, places, table.row_name, sound=False)
    cells, codes = np.unique(_cells(column.ravel()), return_inverse=True)
    numbers = np.array([*map(_number, cells.tolist())])
    other = (numbers != 0) & (numbers != 1)
    if not other.any():
        return Exact(numbers[codes] == 1, places, table.row_name)
    odd = {str(cell) for cell in cells[other].tolist()}
    meant = odd <= _TICKS and not (other.all() and odd <= MISSING)
    doubt = f"{table.cite(keys[0], int(other[codes].argmax()))}, and not 0 or 1"
    return Exact(places < 0, places, table.row_name, sound=False, doubt=doubt * meant)


def _cells(column: Array) -> Array:
    if is_numeric(column):
        return column
    text = np.array([*map(str, column.tolist())], StringDType())
    return np.strings.lower(np.strings.strip(text, PADDING))


def _number(cell: object) -> complex:
    text = str(cell).lower().replace(",", ".")
    try:
        return complex(_TRUTH.get(text, text))
    except ValueError:
        return np.nan
