"""Tables with a header, as spreadsheets, R and pandas save them and as people type them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.errors import InputError, listed
from dmsense_mpi.formats import text
from dmsense_mpi.formats.headings import plain
from dmsense_mpi.formats.numerals import WORDY, plainly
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
    write_rows,
)
from dmsense_mpi.formats.table import MISSING, UNNAMED, NoHeaderError, Table, Wanted
from dmsense_mpi.ids import Ids

if TYPE_CHECKING:
    from dmsense_mpi.formats.bulk import Form

BULK = 2**20  # bytes, from which it pays to load Arrow
_DELIMITERS = ",;\t| "
_CHUNK = 2**12  # rows that are held as Python objects at once, to be written
_SPACED_HASH = re.compile(r"#([ #]|$)")
_REMARK = re.compile(rf"\s*({NUMBER.pattern})\s+#.*")  # after a row's last number


class _Header(NamedTuple):
    title: list[str]  # the lines above it
    delimiter: str
    cells: list[str]  # under our names
    written: list[str]  # as its line has them. Empty if there is none, and columns go by position.
    lead: str  # its line's first character: a space above an index of pandas, # from numpy.savetxt


def read(path: Path, wanted: Wanted) -> Table:
    """The columns below the wanted header. All are text, but for the numbers of a large file."""
    utf8 = text.read_utf8(path, fits=lambda top: any(_headers_in(top, wanted)))
    lines = text.lines_of(utf8)
    top = list(islice(lines, limits.TITLE_ROWS + 1))
    header = _find_header(top, wanted)
    above, ragged = len(header.title) + bool(header.written), False
    names, numbers = _column_names(header, wanted), None
    start = len("".join(top[:above]).encode())
    columns = _in_bulk(utf8, start, header, names, wanted) if len(utf8) >= BULK else None
    if columns is None:
        body = _Body(header, wanted)
        batches = batches_of(chain(top[above:], lines), header.delimiter, above + 1)
        found, cells, numbers = body.read(batches)
        names, ragged = _column_names(header._replace(cells=found), wanted), body.ragged
        columns = dict(zip(names, cells.T, strict=True))
    written = zip(header.cells, header.written, strict=False)
    table = Table.of(
        columns,
        unread=[name for name in names if name not in columns],
        row_name=lambda index: f"row {above + 1 + index if numbers is None else numbers[index]}",
        title=header.title,
        headed=bool(header.written),
        headings={name: own for name, own in written if name != own},
    )
    return plainly(wanted.reshaped(table), header.delimiter, wanted, ragged)


def _in_bulk(
    utf8: bytes, start: int, header: _Header, names: list[str], wanted: Wanted
) -> dict[str, Array | Ids] | None:
    """Only the columns that are of use, and as numbers those that need no look at their marks."""
    from dmsense_mpi.formats.bulk import regular_columns

    numeric = wanted.header(names)
    wordy = header.delimiter == "," and any(plain(name) in WORDY for name in names)

    def form_of(name: str) -> "Form":
        if wanted.everything or name not in numeric or not wanted.knows(name):
            return "text"
        if wanted.may_hold_names(name):
            return "ids"
        marks_matter = wordy or header.delimiter == ";" or plain(name) in wanted.whole
        return "text" if marks_matter else "numbers"

    useful = (n for n, name in enumerate(names) if wordy or name in wanted or name in numeric)
    forms = {place: form_of(names[place]) for place in useful}
    columns = regular_columns(utf8, start, header.delimiter, header.written or names, forms)
    return None if columns is None else {names[place]: each for place, each in columns.items()}


def write(path: Path, table: Table, original: Path) -> None:
    """Save the table below its title, with text kept from turning into a formula."""
    columns = list(table.arrays.values())
    rows: Iterable[Sequence[str]] = chain(
        ([line] for line in table.title if line and not line.startswith("sep=")),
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
        write_rows(file, ([*map(inert, row)] for row in rows), delimiter)


def _find_header(top: list[str], wanted: Wanted) -> _Header:
    """The first line that, with some delimiter, names the columns needed."""
    if not (found := list(_headers_in(top, wanted))):
        first = next(filter(None, (line.strip() for line in top)), "")
        raise NoHeaderError(_no_header(first[:60], wanted))
    if not (first_row := found[0]).written:
        numbers = [*map(str, range(len(first_row.cells)))]
        if cells_of(top[0].strip(), first_row.delimiter) == numbers and len(numbers) > 2:
            raise InputError(
                "row 1 may be the header that pandas gives unnamed columns. If so, remove it. If "
                f"it is a measurement, put a header such as {wanted.example} above it."
            )
        return first_row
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


def _no_header(first: str, wanted: Wanted) -> str:
    if wanted.headings.positions:
        return (
            f"no row has {wanted.example} at the positions of data.columns, which count from 0; "
            f"the first is {first!r}."
        )
    if words := wanted.headings.words:
        return (
            f"no row names {listed(words)} once each, as data.columns asks, and the rest of "
            f"{wanted.example}; the first is {first!r}."
        )
    return (
        f"no row names all the columns needed; the first is {first!r}. Put a header such as "
        f"{wanted.example} above the data{', or set data.columns' * wanted.choosable}."
    )


def _headers_in(top: list[str], wanted: Wanted) -> Iterator[_Header]:
    """Each of these lines that could be the header or, by position, the first row."""
    title, by_position = [line.strip() for line in top], bool(wanted.headings.positions)
    for index, line in enumerate(top):
        if by_position and _SPACED_HASH.match(line.lstrip()):
            continue
        # A comma may be a decimal one, so without a header to go by it comes after the others.
        for delimiter in "\t;|, " if by_position else _DELIMITERS:
            written = cells_of(line.lstrip("# ").rstrip(" \r\n"), delimiter)
            cells = wanted.renamed([""] * len(written) if by_position else written)
            if not (cells and (numeric := wanted.header(cells))):
                continue
            values = (written[cells.index(n)] for n in numeric if not wanted.may_hold_names(n))
            if not by_position or all(_is_value(cell) for cell in values):
                written = [] if by_position else written
                yield _Header(title[:index], delimiter, cells, written, line[:1])
                break


def _is_value(cell: str) -> bool:
    """Or a slip in place of one. Only a word makes its line a header."""
    return not cell[:1].isalpha() or cell.lower() in MISSING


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
        self.ragged = False  # whether any row ends before the header does

    def read(self, batches: Iterable[Batch]) -> tuple[list[str], Array, Array]:
        """The header's cells, the rows' cells as one array, and the number of each row's line."""
        parts: list[Array] = [np.zeros(0, StringDType())]
        places: list[Array] = [np.zeros(0, int)]
        for rows, lines, numbers in batches:
            even = {*map(len, rows)} == {len(self._names)}
            if not (self._first and even) or "#" in "".join(lines) or self._header.written in rows:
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
        if given == self._header.written or (lead == "#" and not self._looks_like_data(row)):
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
        self.ragged |= len(row) < len(self._names)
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
        only_ids = all(map(self._wanted.may_hold_names, numeric)) and len(row) == len(self._names)
        fitting &= only_ids or any(map(NUMBER.fullmatch, given))
        fitting &= not any(row[len(self._names) :])
        return fitting or bool(SPREADSHEET_ERROR.fullmatch(row[0]))

    def _comments(self, cells: Array, numbers: Array) -> list[int]:
        """Which of the marked lines are comments. The other rows show what the columns hold."""
        wanted, column, marked = self._wanted, self._names[0], np.isin(numbers, self._marked)
        hashed, firsts = cells[:, 0][marked].tolist(), {*cells[:, 0][~marked].tolist()}
        later = {cell for cell in {*cells[:, 1:].ravel().tolist()} if not NUMBER.fullmatch(cell)}
        if not firsts and column not in wanted and all(map(_SPACED_HASH.match, hashed)):
            return []  # all rows are labelled as "# 1", "# 2"
        never_a_name = wanted.knows(column) and not wanted.may_hold_names(column)
        in_doubt = firsts and not any(cell.startswith("#") for cell in later)
        comments, verdicts = [], commented_out(hashed, firsts, later)
        for number, cell, comment in zip(self._marked, hashed, verdicts, strict=True):
            if SPREADSHEET_ERROR.fullmatch(cell):
                continue
            if wanted.is_id and wanted.may_hold_names(column):
                comment = not wanted.is_id(cell)
            if comment or never_a_name or _SPACED_HASH.match(cell):
                comments.append(number)
            elif comment is None and in_doubt and not re.fullmatch(r"#\d\S*", cell):
                raise InputError(f"row {number}: '{cell}' {NAME_OR_COMMENT}")
        return comments

    def _refuse_gaps(self, row: list[str], line: str, number: int) -> None:
        """Between spaces, an empty cell would move the later ones into the wrong columns."""
        needed = {*self._names[len(row) :]} & {*self._numeric}
        pieces = line.rstrip("\r\n").split(" ")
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
