"""Decimal commas, and the thousands separators that look like them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.table import Table, plain

GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+\s*")
REMEDY = "Save the table with commas between cells, decimal points and no thousands separators."


def with_decimal_points(
    table: Table, names: Sequence[str], delimiter: str, whole: Collection[str]
) -> Table:
    """The table with a point for each decimal comma in these columns, unless that takes a guess."""
    commas = _cells_with(",", table, names)
    if not commas:
        counted = [name for name in names if plain(name) in whole]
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


def _cells_with(mark: str, table: Table, names: Sequence[str]) -> dict[str, Array]:
    """Which cells hold this mark, for each of these columns in which any does."""
    marked = {name: np.strings.find(table[name], mark) >= 0 for name in names}
    return {name: found for name, found in marked.items() if found.any()}


def _require_fractions(table: Table, marked: dict[str, Array]) -> None:
    """One number that cannot be a grouping, such as 0,125 or 3,14, shows what the mark means."""
    if all(GROUPED.fullmatch(cell) for name in marked for cell in table[name][marked[name]]):
        for name, found in marked.items():
            table.refuse(name, found, f"which may be a fraction or thousands. {REMEDY}")
