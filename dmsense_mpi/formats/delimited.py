"""CSV tables, as spreadsheets save them and as people type them."""

import csv
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.decimals import with_decimal_points
from dmsense_mpi.formats.table import Table
from dmsense_mpi.sensing import kind as layouts
from dmsense_mpi.sensing.batches import slices

DELIMITERS = ",;\t| "
CHUNK = 2**12  # rows that are held as Python objects at once
FORMULA = re.compile(r"\s*([=@]|[-+](?![\d.,\s]*([eE][-+]?\d+)?\s*$))")  # to a spreadsheet
TABULAR = (layouts.ENTRIES, layouts.DISTANCES, layouts.COUNTS, layouts.EXPECTATIONS)

# Given the cells of a row, the names of its numeric columns, or nothing if it is not the header.
Recognizer = Callable[[list[str]], list[str]]


class _Header(NamedTuple):
    title: list[str]  # the lines above it
    delimiter: str
    cells: list[str]


def read(path: Path, everything: bool) -> Table:
    """The columns of a table of measurements, as text."""
    examples = " or ".join(",".join(layout.names) for layout in TABULAR)
    return read_columns(path, _measurement_columns, examples)


def read_columns(path: Path, recognize: Recognizer, example: str) -> Table:
    """The columns below the header that `recognize` finds, as text."""
    limits.require_memory(8.0 * path.stat().st_size, "the table")
    with path.open(encoding="utf-8-sig", newline="") as file:
        top = list(islice(file, limits.TITLE_ROWS + 1))
        header = _find_header(top, recognize, example)
        names = _column_names(header, recognize)
        parts: list[list[Array]] = [[np.zeros(0, StringDType())] for _ in names]
        lines = array("q")
        rows = _rows(chain(top[len(header.title) + 1 :], file), header, lines)
        while chunk := list(chain.from_iterable(islice(rows, CHUNK))):
            for place, column in enumerate(parts):
                column.append(np.array(chunk[place :: len(names)], StringDType()))
    columns = {name: np.concatenate(parts.pop(0)) for name in names}
    table = Table(columns, row_name=lambda index: f"row {lines[index]}", title=header.title)
    return with_decimal_points(table, recognize(header.cells), header.delimiter)


def write(path: Path, table: Table, original: Path) -> None:
    """Save the table below its title, with text kept from turning into a formula."""
    columns = list(table.arrays.values())
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerows([line] for line in _inert(table.title) if not line.startswith("sep="))
        writer.writerow(_inert(table.arrays))
        for chunk in slices(len(columns[0]), CHUNK):
            writer.writerows(zip(*(_inert(each[chunk].tolist()) for each in columns), strict=True))


def _measurement_columns(cells: list[str]) -> list[str]:
    fitting = [layout for layout in TABULAR if layout.fits(cells)]
    wanted = {layouts.plain(name) for layout in fitting for name in (*layout.names, "weight")}
    return [cell for cell in cells if layouts.plain(cell) in wanted - set(layouts.TEXT_NAMES)]


def _find_header(top: list[str], recognize: Recognizer, example: str) -> _Header:
    """The first line that, with some delimiter, names the columns needed.

    Cut at its spaces, a title such as "Distances between i and j" does so too. So spaces come last,
    and of such lines the one with the fewest words is the header.
    """
    title, spaced = [line.strip() for line in top], []
    for index, line in enumerate(top):
        for delimiter in DELIMITERS:
            reader = csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True)
            header = _Header(title[:index], delimiter, [cell.strip() for cell in next(reader, [])])
            if recognize(header.cells):
                if delimiter != " ":
                    return header
                spaced.append(header)
    if spaced:
        return min(spaced, key=lambda header: len(header.cells))
    first = next(filter(None, title), "")
    raise InputError(
        f"no row names all the columns needed; the first is {first[:60]!r}. Put a header "
        f"such as {example} above the data."
    )


def _column_names(header: _Header, recognize: Recognizer) -> list[str]:
    """The header's cells, with a name for each column that has none of its own."""
    names: list[str] = []
    for place, cell in enumerate(header.cells, 1):
        if cell in names and (cell in recognize(header.cells) or layouts.is_known(cell)):
            raise InputError(
                f"row {len(header.title) + 1}: two columns are called '{cell}'. Rename one."
            )
        names.append(cell if cell and cell not in names else f"{cell} column {place}".strip())
    return names


def _rows(file: Iterable[str], header: _Header, lines: MutableSequence[int]) -> Iterator[list[str]]:
    """Each row of data, in as many cells as the header has. Its number is added to `lines`."""
    reader = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width, above = len(header.cells), len(header.title) + 1
    line = above
    try:
        for row in reader:
            line, text = above + reader.line_num, "".join(row).strip()
            comment = text[:1] == "#" and (text == row[0].strip() or header.delimiter == " ")
            if not text or comment or row == header.cells:
                continue
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"row {line} has {len(row)} cells, but the header has {width}. If numbers "
                        "have decimal commas, separate the cells with semicolons."
                    )
                row = (row + [""] * width)[:width]
            lines.append(line)
            yield row
    except csv.Error as error:
        raise InputError(f"row {line + 1}: {error}. Check its quotation marks.") from None


def _inert(cells: Iterable[str]) -> list[str]:
    return [f"'{cell}" if FORMULA.match(cell) else cell for cell in cells]
