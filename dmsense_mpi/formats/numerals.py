"""Numbers in a text table: decimal commas and percentages, read only where that takes no guess."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.headings import plain, unit_of
from dmsense_mpi.formats.rows import NUMBER
from dmsense_mpi.formats.table import Table, Wanted, as_text, is_numeric

PERCENT = "%", "percent", "pct"  # as a header's unit
WORDY = "note", "comment", "remark", "memo", "description", "text", "review", "info"  # as headers
_NUMERAL = re.compile(r"[-+−]?[\d\s]*[.,]?\d*([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+\s*")
_MARKED = re.compile(r"\s*[-+−]?\d+([.,]\d+)+[\s%]*")
_SAVE_PLAINLY = (
    "Save the table with commas between cells, decimal points and no thousands separators."
)


def plainly(table: Table, delimiter: str, wanted: Wanted, ragged: bool) -> Table:
    """The table with its numbers as Python reads them. If `ragged`, some rows ended early."""
    names = wanted.header(list(table.arrays))
    values = [name for name in names if not wanted.may_hold_names(name)]
    if delimiter == ",":
        _refuse_cut_numbers(table, values, wanted, ragged)
    table = _with_decimal_points(table, names, delimiter, wanted)
    percentages = {name: _percentages(table[name], name) for name in values}
    return replace(table, arrays=table.arrays | percentages)


def where_clear(column: Array, name: str) -> Array | None:
    """A column that is never refused, with NaN for words. None if its marks may group thousands."""
    if is_numeric(column):
        return column
    cells = as_text([*map(str, column.flat)], np.arange(column.size))
    numerals = [cell for cell in cells if _MARKED.fullmatch(cell)]
    commas = [cell for cell in numerals if "," in cell]
    # Two marks in a cell, both marks in the column, or commas that all stand before three digits.
    if any(cell.count(",") + cell.count(".") > 1 for cell in numerals) or (
        commas and (commas != numerals or all(map(_THOUSANDS.fullmatch, commas)))
    ):
        return None

    def number(cell: str) -> complex:
        with suppress(ValueError):
            return complex(cell.replace(",", ".").replace("−", "-").replace("i", "j"))
        return np.nan

    return np.reshape([*map(number, _percentages(cells, name).tolist())], column.shape)


def _with_decimal_points(table: Table, names: list[str], delimiter: str, wanted: Wanted) -> Table:
    def marked_numerals(name: str) -> bool:
        """The marks in an id such as 10.0.0.7 say nothing of the numbers beside it."""
        cells = table.dictionaries.get(name) or table[name]
        return all(map(_NUMERAL.fullmatch, cells)) and any("," in c or "." in c for c in cells)

    ids = [name for name in names if wanted.may_hold_names(name)]
    plain_ids = {name for name in ids if not marked_numerals(name)}
    table = table.decoded(but=plain_ids.__contains__)
    texts = {
        name: table[name]
        for name in names
        if not (name in plain_ids or is_numeric(table[name])) and table.has_numbers(name)
    }

    def cells_with(mark: str, among: Iterable[str]) -> dict[str, Array]:
        marked = {name: np.strings.find(texts[name], mark) >= 0 for name in among if name in texts}
        return {name: found for name, found in marked.items() if found.any()}

    commas = cells_with(",", names)
    counted = [name for name in names if plain(name) in wanted.whole]
    points = cells_with(".", names if commas else {",": [], ";": names}.get(delimiter, counted))
    if commas and points:
        name, found = next(iter(points.items()))
        point = table.cite(name, int(found.argmax()))
        table.refuse(*next(iter(commas.items())), f"with a comma, but at {point}. {_SAVE_PLAINLY}")
    # One number that cannot be a grouping, such as 0,125 or 3,14, shows what the mark means.
    marked = commas or points
    if all(_THOUSANDS.fullmatch(cell) for name in marked for cell in texts[name][marked[name]]):
        for name, found in marked.items():
            table.refuse(name, found, f"which may be a fraction or thousands. {_SAVE_PLAINLY}")
    respelled = {name: np.strings.replace(texts[name], ",", ".") for name in commas}
    return replace(table, arrays=table.arrays | respelled)


def _percentages(column: Array, name: str) -> Array:
    """1.5% is 0.015, but under a header in percent it is 1.5."""
    if is_numeric(column) or not (marked := np.flatnonzero(np.strings.find(column, "%") > 0)).size:
        return column
    column, shift = column.copy(), 0 if any(p in unit_of(name).lower() for p in PERCENT) else -2
    for row in marked:
        if NUMBER.fullmatch(number := column[row].strip().removesuffix("%").strip()):
            column[row] = str(Decimal(number.replace("−", "-").replace(",", ".")).scaleb(shift))
    return column


def _refuse_cut_numbers(table: Table, values: list[str], wanted: Wanted, ragged: bool) -> None:
    """Between commas, the digits after a decimal comma fill the next column, if that is empty.

    Digits are in doubt under a header for words, or where other rows end without that cell.
    """
    for name, after in pairwise(table.arrays):
        ignored = not (after in values or wanted.knows(after))
        fractional = name in values and wanted.knows(name) and plain(name) not in wanted.whole
        named = plain(table.heading(name)) in map(plain, wanted.headings.words)
        if named or not (fractional and ignored and (ragged or plain(after) in WORDY)):
            continue
        whole = np.strings.lstrip(np.strings.strip(table[name]), "+-−")
        if (np.strings.find(whole, ".") < 0).all():
            table.refuse(
                after,
                np.strings.isdigit(whole) & np.strings.isdigit(table[after]),
                f"which may be the decimals of {table.heading(name)}. If numbers have decimal "
                "commas, separate the cells with semicolons. If not, name the value's column in "
                "data.columns.",
            )
