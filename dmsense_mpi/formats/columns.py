"""Tables with a header, as spreadsheets and R save them and as people type them."""

import csv
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.formats import text
from dmsense_mpi.formats.body import Body
from dmsense_mpi.formats.decimals import with_decimal_points
from dmsense_mpi.formats.header import column_names, find_header, headers_in
from dmsense_mpi.formats.rows import inert
from dmsense_mpi.formats.table import Table, Wanted

CHUNK = 2**12  # rows that are held as Python objects at once


def read(path: Path, wanted: Wanted) -> Table:
    """The columns below the wanted header, as text."""
    lines = text.read_lines(path, fits=lambda top: bool(headers_in(top, wanted)))
    top = list(islice(lines, limits.TITLE_ROWS + 1))
    body = Body(find_header(top, wanted), wanted)
    rows = body.rows(chain(top[len(body.header.title) + 1 :], lines))
    first = list(islice(rows, 1))  # which shows whether the rows have names
    names = column_names(body.header, wanted)
    parts: list[list[Array]] = [[np.zeros(0, StringDType())] for _ in names]
    rows = chain(first, rows)
    while chunk := list(chain.from_iterable(islice(rows, CHUNK))):
        for place, column in enumerate(parts):
            column.append(np.array(chunk[place :: len(names)], StringDType()))
    columns, numbers = body.settled([np.concatenate(parts.pop(0)) for _ in names])
    arrays, title = dict(zip(names, columns, strict=True)), body.header.title
    table = Table(arrays, row_name=lambda index: f"row {numbers[index]}", title=title)
    return with_decimal_points(wanted.reshaped(table), body.header.delimiter, wanted)


def write(path: Path, table: Table, original: Path) -> None:
    """Save the table below its title, with text kept from turning into a formula."""
    columns = list(table.arrays.values())
    rows: Iterable[Sequence[str]] = chain(
        ([line] for line in table.title if not line.startswith("sep=")),
        [list(table.arrays)],
        chain.from_iterable(
            zip(*(each[chunk].tolist() for each in columns), strict=True)
            for chunk in slices(len(columns[0]), CHUNK)
        ),
    )
    if path.suffix.lower() == text.SPREADSHEET:
        from dmsense_mpi.formats import spreadsheets

        spreadsheets.write(path, rows)
        return
    with text.open_to_write(path) as file:
        delimiter = "\t" if ".tsv" in text.ending(path).lower() else ","
        plain = csv.writer(file, delimiter=delimiter)
        quoting = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)
        for row in rows:  # a name that begins with # must not pass for a comment
            (quoting if row[1:] and row[0].startswith("#") else plain).writerow(map(inert, row))
