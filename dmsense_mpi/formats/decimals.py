"""Decimal commas in a table, and marks that may group thousands."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.table import Table, Wanted, plain

GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+\s*")
_NUMERAL = re.compile(r"[-+−]?[\d\s]*[.,]?\d*([eE][-+]?\d+)?\s*")
REMEDY = "Save the table with commas between cells, decimal points and no thousands separators."


def with_decimal_points(table: Table, delimiter: str, wanted: Wanted) -> Table:
    """The table with a point for each decimal comma in a number, unless that takes a guess."""
    names = list(filter(table.has_numbers, wanted.header(list(table.arrays))))
    names = [name for name in names if not _holds_names(table, name, wanted)]
    commas = _cells_with(",", table, names)
    if not commas:
        counted = [name for name in names if plain(name) in wanted.whole]
        in_doubt = {",": [], ";": names}.get(delimiter, counted)
        _require_fractions(table, _cells_with(".", table, in_doubt))
        return table
    if points := _cells_with(".", table, names):
        name, found = next(iter(points.items()))
        point = table.cite(name, int(found.argmax()))
        table.refuse(*next(iter(commas.items())), f"with a comma, but at {point}. {REMEDY}")
    _require_fractions(table, commas)
    respelled = {name: np.strings.replace(table[name], ",", ".") for name in commas}
    return replace(table, arrays=table.arrays | respelled)


def _holds_names(table: Table, name: str, wanted: Wanted) -> bool:
    """The marks in a name such as 10.0.0.7 say nothing of the numbers beside it."""
    marked = wanted.may_hold_names(name) and any(_cells_with(m, table, [name]) for m in ".,")
    return marked and not all(map(_NUMERAL.fullmatch, table[name]))


def _cells_with(mark: str, table: Table, names: Sequence[str]) -> dict[str, Array]:
    """Which cells hold this mark, for each of these columns in which any does."""
    marked = {name: np.strings.find(table[name], mark) >= 0 for name in names}
    return {name: found for name, found in marked.items() if found.any()}


def _require_fractions(table: Table, marked: dict[str, Array]) -> None:
    """One number that cannot be a grouping, such as 0,125 or 3,14, shows what the mark means."""
    if all(GROUPED.fullmatch(cell) for name in marked for cell in table[name][marked[name]]):
        for name, found in marked.items():
            table.refuse(name, found, f"which may be a fraction or thousands. {REMEDY}")
