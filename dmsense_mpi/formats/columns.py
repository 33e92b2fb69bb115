"""Tables with a header, as spreadsheets save them and as people type them."""

import csv
import re
from array import array
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.rows import cells_of, inert, read_lines, rows_of
from dmsense_mpi.formats.table import Table, Wanted, plain

DELIMITERS = ",;\t| "
CHUNK = 2**12  # rows that are held as Python objects at once
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+\s*")
_NUMERAL = re.compile(r"[-+−]?[\d\s]*[.,]?\d*([eE][-+]?\d+)?\s*")
REMEDY = "Save the table with commas between cells, decimal points and no thousands separators."


class _Header(NamedTuple):
    title: list[str]  # the lines above it
    delimiter: str
    cells: list[str]


def read(path: Path, wanted: Wanted) -> Table:
    """The columns below the wanted header, as text."""
    limits.require_memory(8.0 * path.stat().st_size, "the table")
    lines, numbers = read_lines(path), array("q")
    top = list(islice(lines, limits.TITLE_ROWS + 1))
    header = _find_header(top, wanted)
    names = _column_names(header, wanted)
    parts: list[list[Array]] = [[np.zeros(0, StringDType())] for _ in names]
    rows = _data_rows(chain(top[len(header.title) + 1 :], lines), header, numbers)
    while chunk := list(chain.from_iterable(islice(rows, CHUNK))):
        for place, column in enumerate(parts):
            column.append(np.array(chunk[place :: len(names)], StringDType()))
    columns = {name: np.concatenate(parts.pop(0)) for name in names}
    table = Table(columns, row_name=lambda index: f"row {numbers[index]}", title=header.title)
    return _with_decimal_points(table, header, wanted)


def write(path: Path, table: Table, original: Path) -> None:
    """Save the table below its title, with text kept from turning into a formula."""
    columns = list(table.arrays.values())
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerows([line] for line in map(inert, table.title) if not line.startswith("sep="))
        writer.writerow(map(inert, table.arrays))
        for chunk in slices(len(columns[0]), CHUNK):
            writer.writerows(
                zip(*(map(inert, each[chunk].tolist()) for each in columns), strict=True)
            )


def _find_header(top: list[str], wanted: Wanted) -> _Header:
    """The first line that, with some delimiter, names the columns needed.

    Cut at its spaces, a title such as "Lengths between i and j" does so too. So spaces come last,
    and of such lines the one with the fewest words is the header.
    """
    title, spaced = [line.strip() for line in top], []
    for index, line in enumerate(top):
        for delimiter in DELIMITERS:
            header = _Header(title[:index], delimiter, cells_of(line.lstrip("# "), delimiter))
            if wanted.header(header.cells):
                if delimiter != " ":
                    return header
                spaced.append(header)
    if spaced:
        return min(spaced, key=lambda header: len(header.cells))
    first = next(filter(None, title), "")
    raise InputError(
        f"no row names all the columns needed; the first is {first[:60]!r}. Put a header "
        f"such as {wanted.example} above the data."
    )


def _column_names(header: _Header, wanted: Wanted) -> list[str]:
    """The header's cells, with a name for each column that has none of its own."""
    names: list[str] = []
    for place, cell in enumerate(header.cells, 1):
        if cell in names and (cell in wanted.header(header.cells) or wanted.knows(cell)):
            raise InputError(
                f"row {len(header.title) + 1}: two columns are called '{cell}'. Rename one."
            )
        names.append(cell if cell and cell not in names else f"{cell} column {place}".strip())
    return names


def _data_rows(
    lines: Iterable[str], header: _Header, numbers: MutableSequence[int]
) -> Iterator[list[str]]:
    """Each row of data, in as many cells as the header has. Its number is added to `numbers`."""
    width = len(header.cells)
    for number, row in rows_of(lines, header.delimiter, above=len(header.title) + 1):
        if row == header.cells:
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise InputError(
                    f"row {number} has {len(row)} cells, but the header has {width}. If numbers "
                    "have decimal commas, separate the cells with semicolons."
                )
            row = (row + [""] * width)[:width]
        numbers.append(number)
        yield row


def _with_decimal_points(table: Table, header: _Header, wanted: Wanted) -> Table:
    """The table with a point for each decimal comma in a number, unless that takes a guess."""
    names = list(filter(table.has_numbers, wanted.header(header.cells)))
    names = [name for name in names if not _holds_names(table, name, wanted)]
    commas = _cells_with(",", table, names)
    if not commas:
        counted = [name for name in names if plain(name) in wanted.whole]
        in_doubt = {",": [], ";": names}.get(header.delimiter, counted)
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
    marked = plain(name) in wanted.labels and any(_cells_with(m, table, [name]) for m in ".,")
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
