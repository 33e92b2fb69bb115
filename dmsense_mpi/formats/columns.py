"""Tables with a header, as spreadsheets, R and pandas save them and as people type them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats import text
from dmsense_mpi.formats.rows import (
    NAME_OR_COMMENT,
    NUMBER,
    SPREADSHEET_ERROR,
    Batch,
    batches_of,
    cells_of,
    commented_out,
    inert,
    numbered_from_1,
)
from dmsense_mpi.formats.table import MISSING, UNNAMED, Table, Wanted, plain

_DELIMITERS = ",;\t| "
_CHUNK = 2**12  # rows that are held as Python objects at once, to be written
_SPACED_HASH = re.compile(r"#([ #]|$)")
_REMARK = re.compile(rf"\s*({NUMBER.pattern})\s+#.*")  # after a row's last number
_NUMERAL = re.compile(r"[-+−]?[\d\s]*[.,]?\d*([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+\s*")
_SAVE_PLAINLY = (
    "Save the table with commas between cells, decimal points and no thousands separators."
)


class _Header(NamedTuple):
    title: list[str]  # the lines above it
    delimiter: str
    cells: list[str]
    lead: str  # its line's first character: a space above an index of pandas, # from numpy.savetxt


def read(path: Path, wanted: Wanted) -> Table:
    """The columns below the wanted header, as text."""
    lines = text.read_lines(path, fits=lambda top: any(_headers_in(top, wanted)))
    top = list(islice(lines, limits.TITLE_ROWS + 1))
    header = _find_header(top, wanted)
    above = len(header.title) + 1
    batches = batches_of(chain(top[above:], lines), header.delimiter, above + 1)
    names, cells, numbers = _Body(header, wanted).read(batches)
    names = _column_names(header._replace(cells=names), wanted)
    arrays = dict(zip(names, cells.T, strict=True))
    table = Table(arrays, row_name=lambda index: f"row {numbers[index]}", title=header.title)
    return _with_decimal_points(wanted.reshaped(table), header.delimiter, wanted)


def write(path: Path, table: Table, original: Path) -> None:
    """Save the table below its title, with text kept from turning into a formula."""
    columns = list(table.arrays.values())
    rows: Iterable[Sequence[str]] = chain(
        ([line] for line in table.title if not line.startswith("sep=")),
        [list(table.arrays)],
        chain.from_iterable(
            zip(*(each[chunk].tolist() for each in columns), strict=True)
            for chunk in slices(len(columns[0]), _CHUNK)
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


def _find_header(top: list[str], wanted: Wanted) -> _Header:
    """The first line that, with some delimiter, names the columns needed."""
    if not (found := list(_headers_in(top, wanted))):
        first = next(filter(None, (line.strip() for line in top)), "")
        raise InputError(
            f"no row names all the columns needed; the first is {first[:60]!r}. Put a header "
            f"such as {wanted.example} above the data."
        )
    # Cut at its spaces, a title such as "Lengths between i and j" names them too. So spaces come
    # last, and of such lines the one with the fewest words is the header.
    header = min(found, key=lambda each: len(each.cells) * (each.delimiter == " "))
    uncommented = (n for n, line in enumerate(top) if line.lstrip()[:1] not in ("#", ""))
    row = next((n for n in uncommented if n >= len(header.title)), None)
    if row is None or row == len(header.title):
        return header

    # A comment may only speak of the columns, and numpy.savetxt writes its header as it is given.
    *_, last = (each for each in found if len(each.title) <= row)
    for each in last, header:
        for mark in each.delimiter, *_DELIMITERS:
            if len(cells_of(top[row].strip(" \r\n"), mark)) == len(each.cells):
                return each._replace(delimiter=mark)
    return header


def _headers_in(top: list[str], wanted: Wanted) -> Iterator[_Header]:
    """Each of these lines that could be the header."""
    title = [line.strip() for line in top]
    for index, line in enumerate(top):
        for delimiter in _DELIMITERS:
            if wanted.header(cells := cells_of(line.lstrip("# ").rstrip(" \r\n"), delimiter)):
                yield _Header(title[:index], delimiter, cells, line[:1])
                break


def _column_names(header: _Header, wanted: Wanted) -> list[str]:
    """The header's cells, with a name for each column that has none of its own."""
    names: list[str] = []
    for place, cell in enumerate(header.cells, 1):
        if cell in names and (cell in wanted.header(header.cells) or wanted.knows(cell)):
            raise InputError(
                f"row {len(header.title) + 1}: two columns are called '{cell}'. Rename one."
            )
        names.append(cell if cell and cell not in names else f"{cell} {UNNAMED} {place}".strip())
    return names


class _Body:
    """The rows below a header: without comments, and with the row names of R and pandas."""

    def __init__(self, header: _Header, wanted: Wanted) -> None:
        self._header, self._wanted, self._numeric = header, wanted, wanted.header(header.cells)
        self._names = header.cells  # with "" in front, if the rows have names and the header not
        self._first: tuple[int, str] | None = None  # row of data: its number and first character
        self._marked: list[int] = []  # the lines that look like data, but begin with #

    def read(self, batches: Iterable[Batch]) -> tuple[list[str], Array, Array]:
        """The header's cells, the rows' cells as one array, and the number of each row's line."""
        parts: list[Array] = [np.zeros(0, StringDType())]
        places: list[Array] = [np.zeros(0, int)]
        for rows, lines, numbers in batches:
            even = {*map(len, rows)} == {len(self._names)}
            if not (self._first and even) or "#" in "".join(lines) or self._header.cells in rows:
                fitted = list(map(self._fitted, rows, lines, numbers))
                rows, numbers = list(filter(None, fitted)), list(compress(numbers, fitted))
            parts.append(np.array(list(chain.from_iterable(rows)), StringDType()))
            places.append(np.array(numbers, int))
        cells, found = np.concatenate(parts).reshape(-1, len(self._names)), np.concatenate(places)
        if self._marked:
            kept = ~np.isin(found, self._comments(cells, found))
            cells, found = cells[kept], found[kept]
        if self._first and self._row_names and not self._are_row_names(cells[:, 0], self._first[1]):
            raise self._too_long(self._first[0], len(self._names))
        return self._names, cells, found

    @property
    def _row_names(self) -> bool:
        return len(self._names) > len(self._header.cells)

    def _fitted(self, row: list[str], line: str, number: int) -> list[str]:
        """The row with one cell for each column, or none if it is a comment or the header again."""
        lead, given = line.lstrip(" ")[:1], row
        row = self._without_remark(row, lead)
        if given == self._header.cells or (lead == "#" and not self._looks_like_data(row)):
            return []
        if self._header.delimiter == " " and len(given) < len(self._names):
            self._refuse_gaps(given, line, number)
        while len(row) > len(self._names) and not row[-1].strip():
            row.pop()
        if not self._first:
            self._first = number, lead
            self._names = [""] * (len(row) == len(self._names) + 1) + self._names
        if len(row) > len(self._names):
            raise self._too_long(number, len(row))
        if len(row) < len(self._names) and self._row_names:
            raise self._too_long(self._first[0], len(self._names))
        if lead == "#":
            self._marked.append(number)
        return row + [""] * (len(self._names) - len(row))

    def _without_remark(self, row: list[str], lead: str) -> list[str]:
        last = len(self._names) - 1
        found = _REMARK.fullmatch(row[last]) if row[last:] else None
        if found and self._names[-1] in self._numeric:
            return [*row[:last], found[1]]
        # Behind a row's name, as R and pandas write it, a last cell such as #a is a value.
        named = len(row) == last + 2 and (lead == '"' or self._header.lead == " ")
        beyond = row[last + 1 :]
        remark = beyond and re.match(r"#\s" if named else r"#(?!\d)", beyond[0])
        return row[: last + 1] if remark else row

    def _looks_like_data(self, row: list[str]) -> bool:
        """Whether it has numbers where the header asks for them, but for any names."""
        first, *later = self._names
        values = dict(zip(later, row[1:], strict=False))
        numeric = [name for name in self._numeric if name != first]
        given = [values.get(name, "absent").strip() for name in numeric]
        words = sum(not (NUMBER.fullmatch(cell) or cell.lower() in MISSING) for cell in given)
        fitting = words <= sum(map(self._wanted.may_hold_names, numeric))
        fitting &= any(map(NUMBER.fullmatch, given)) and not any(row[len(self._names) :])
        return fitting or bool(SPREADSHEET_ERROR.fullmatch(row[0]))

    def _comments(self, cells: Array, numbers: Array) -> list[int]:
        """Which of the marked lines are comments. The other rows show what the columns hold."""
        wanted, column, marked = self._wanted, self._names[0], np.isin(numbers, self._marked)
        hashed, firsts = cells[marked, 0].tolist(), {*cells[~marked, 0].tolist()}
        later = {cell for cell in {*cells[:, 1:].ravel().tolist()} if not NUMBER.fullmatch(cell)}
        if not firsts and column not in wanted and all(map(_SPACED_HASH.match, hashed)):
            return []  # all rows are labelled as "# 1", "# 2"
        never_a_name = wanted.knows(column) and not wanted.may_hold_names(column)
        in_doubt = firsts and not any(cell.startswith("#") for cell in later)
        comments, verdicts = [], commented_out(hashed, firsts, later)
        for number, cell, comment in zip(self._marked, hashed, verdicts, strict=True):
            if SPREADSHEET_ERROR.fullmatch(cell):
                continue
            if comment or never_a_name or _SPACED_HASH.match(cell):
                comments.append(number)
            elif comment is None and in_doubt and not re.fullmatch(r"#\d\S*", cell):
                raise InputError(f"row {number}: '{cell}' {NAME_OR_COMMENT}")
        return comments

    def _refuse_gaps(self, row: list[str], line: str, number: int) -> None:
        """Between spaces, an empty cell would move the later ones into the wrong columns."""
        needed, pieces = (
            {*self._names[len(row) :]} & {*self._numeric},
            line.rstrip("\r\n").split(" "),
        )
        if needed or (len(pieces) == len(self._names) and "  " in line.strip()):
            raise InputError(
                f"row {number} has {len(row)} of {len(self._names)} cells, and spaces do not show "
                "which is empty. Fill it in, or separate the cells with commas."
            )

    def _are_row_names(self, cells: Array, lead: str) -> bool:
        """R and pandas give them no header. Decimal commas, too, leave a cell more."""
        header = self._header
        if lead == '"' or header.lead == header.delimiter == " ":
            return len({*cells}) == len(cells)
        counted = len(cells) > 1 and numbered_from_1(cells)
        return counted and header.delimiter != "," and header.lead != "#"

    def _too_long(self, number: int, cells: int) -> InputError:
        return InputError(
            f"row {number} has {cells} cells, but the header has {len(self._header.cells)}. Name "
            "every column. If numbers have decimal commas, separate the cells with semicolons."
        )


def _with_decimal_points(table: Table, delimiter: str, wanted: Wanted) -> Table:
    """The table with a point for each decimal comma in a number, unless that takes a guess."""

    def numeric(name: str) -> bool:
        """The marks in a name such as 10.0.0.7 say nothing of the numbers beside it."""
        named = wanted.may_hold_names(name) and not all(map(_NUMERAL.fullmatch, table[name]))
        return not named and table.has_numbers(name)

    def cells_with(mark: str, names: Iterable[str]) -> dict[str, Array]:
        marked = {name: np.strings.find(table[name], mark) >= 0 for name in names}
        return {name: found for name, found in marked.items() if found.any() and numeric(name)}

    names = wanted.header(list(table.arrays))
    commas = cells_with(",", names)
    counted = [name for name in names if plain(name) in wanted.whole]
    points = cells_with(".", names if commas else {",": [], ";": names}.get(delimiter, counted))
    if commas and points:
        name, found = next(iter(points.items()))
        point = table.cite(name, int(found.argmax()))
        table.refuse(*next(iter(commas.items())), f"with a comma, but at {point}. {_SAVE_PLAINLY}")
    # One number that cannot be a grouping, such as 0,125 or 3,14, shows what the mark means.
    marked = commas or points
    if all(_THOUSANDS.fullmatch(cell) for name in marked for cell in table[name][marked[name]]):
        for name, found in marked.items():
            table.refuse(name, found, f"which may be a fraction or thousands. {_SAVE_PLAINLY}")
    respelled = {name: np.strings.replace(table[name], ",", ".") for name in commas}
    return replace(table, arrays=table.arrays | respelled)
