"""The rows below a table's header: without comments, and with the row names of R and pandas."""

import re
from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.header import Header
from dmsense_mpi.formats.rows import NUMBER, SPREADSHEET_ERROR, Marks, numbered_from_1, rows_of
from dmsense_mpi.formats.table import MISSING, Wanted

_LOOSE = re.compile(r"#([ #]|$)")
_REMARK = re.compile(rf"\s*({NUMBER.pattern})\s+#.*")  # after a row's last number


class Body:
    """The rows below a header. What only all of them can tell is `settled` at the end."""

    def __init__(self, header: Header, wanted: Wanted) -> None:
        self.header, self._wanted, self._written = header, wanted, header.cells
        self._numeric = wanted.header(header.cells)
        self._numbers = array("q")  # of the rows' lines
        self._marked: list[int] = []  # the rows that look like data, but begin with #
        self._unnamed = ""  # if the rows have a first cell that the header lacks: how it begins

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """Each row of data, in as many cells as the header has."""
        header = self.header
        for number, row, line in rows_of(lines, header.delimiter, len(header.title) + 1):
            first = line.lstrip(" ")[:1]
            if first == "#" and not self._looks_like_data(self._without_remark(row, first)):
                continue
            if row == self._written:
                continue
            if header.delimiter == " " and len(row) < len(self.header.cells):
                self._refuse_gaps(number, row, line)
            if len(row) != len(self.header.cells) or "#" in row[-1]:
                row = self._fitted(number, row, first)
            if first == "#":
                self._marked.append(len(self._numbers))
            self._numbers.append(number)
            yield row

    def settled(self, columns: list[Array]) -> tuple[list[Array], Array]:
        """The columns without rows that are commented out, and the number of each row's line."""
        numbers, kept = np.asarray(self._numbers), np.ones(len(self._numbers), bool)
        if self._marked:
            kept[self._marked] = False
            kept[self._marked] = [not each for each in self._commented_out(columns, kept)]
            columns, numbers = [column[kept] for column in columns], numbers[kept]
        if self._unnamed and not self._are_row_names(columns[0]):
            raise self._too_long(int(self._numbers[0]), len(columns))
        return columns, numbers

    def _commented_out(self, columns: list[Array], plain: Array) -> Iterator[bool]:
        """For each marked row. The `plain` ones show what each column holds."""
        first, cells = self.header.cells[0], columns[0][self._marked].tolist()
        later = {cell for column in columns[1:] for cell in column if not NUMBER.fullmatch(cell)}
        marks = Marks({*columns[0][plain]}, later)
        numeric = [c for c in columns[1:] if plain.any() and all(map(NUMBER.fullmatch, c[plain]))]
        in_doubt = self._wanted.may_hold_names(first) and not any(c[:1] == "#" for c in later)
        never_a_name = self._wanted.knows(first) and not self._wanted.may_hold_names(first)
        unused = not plain.any() and first not in self._wanted
        all_labelled_so = unused and all(map(_LOOSE.match, cells))  # as "# 1", "# 2"
        for row, cell in zip(self._marked, cells, strict=True):
            if SPREADSHEET_ERROR.fullmatch(cell):
                yield False
            elif never_a_name or (_LOOSE.match(cell) and not all_labelled_so):
                yield True
            elif (told := marks.comment(cell)) is not None:
                yield told
            elif not all(_is_value(column[row]) for column in numeric):
                yield True
            elif in_doubt and plain.any() and not cell[1:2].isdecimal():
                raise InputError(
                    f"row {self._numbers[row]}: '{cell}' may be a name, or begin a comment. Put a "
                    "name in double quotes, and a space after the # of a comment."
                )
            else:
                yield False

    def _looks_like_data(self, row: list[str]) -> bool:
        if SPREADSHEET_ERROR.fullmatch(row[0]):
            return True
        cells, numeric = self.header.cells, self._numeric
        values = dict(zip(cells[1:], row[1:], strict=False))
        given = [values.get(name, "?!") for name in numeric if name != cells[0]]
        names = sum(map(self._wanted.may_hold_names, numeric[cells[0] in numeric :]))
        odd = sum(not _is_value(cell) for cell in given)
        return odd <= names and any(map(NUMBER.fullmatch, given)) and not any(row[len(cells) :])

    def _refuse_gaps(self, number: int, row: list[str], line: str) -> None:
        """Between spaces, an empty cell would move the later ones into the wrong columns."""
        cells, pieces = self.header.cells, line.rstrip("\r\n").split(" ")
        needed = {*cells[len(row) :]} & {*self._numeric}
        if needed or (len(pieces) == len(cells) and "  " in line.strip()):
            raise InputError(
                f"row {number} has {len(row)} of {len(cells)} cells, and spaces do not show which "
                "is empty. Fill it in, or separate the cells with commas."
            )

    def _fitted(self, number: int, row: list[str], first: str) -> list[str]:
        row = self._without_remark(row, first)
        while len(row) > len(self.header.cells) and not row[-1].strip():
            row.pop()
        if len(row) == len(self._written) + 1 and not self._numbers:
            self._unnamed = first
            self.header = self.header._replace(cells=["", *self._written])
        width = len(self.header.cells)
        if len(row) > width:
            raise self._too_long(number, len(row))
        if len(row) < width and self._unnamed:
            raise self._too_long(self._numbers[0], width)
        return row + [""] * (width - len(row))

    def _without_remark(self, row: list[str], first: str) -> list[str]:
        last = len(self.header.cells) - 1
        found = _REMARK.fullmatch(row[last]) if row[last:] else None
        if found and self._written[-1] in self._numeric:
            return [*row[:last], found[1]]
        # Behind a row's name, as R and pandas write it, a last cell such as #a is a value.
        named = len(row) == last + 2 and (first == '"' or self.header.lead == " ")
        beyond = row[last + 1 :]
        remark = beyond and re.match(r"#\s" if named else r"#(?!\d)", beyond[0])
        return row[: last + 1] if remark else row

    def _are_row_names(self, cells: Array) -> bool:
        """R and pandas give them no header. Decimal commas, too, leave a cell more."""
        if self._unnamed == '"' or self.header.lead == self.header.delimiter == " ":
            return len({*cells}) == len(cells)
        counted = len(cells) > 1 and numbered_from_1(cells)
        return counted and self.header.delimiter != "," and self.header.lead != "#"

    def _too_long(self, number: int, cells: int) -> InputError:
        return InputError(
            f"row {number} has {cells} cells, but the header has {len(self._written)}. Name every "
            "column. If numbers have decimal commas, separate the cells with semicolons."
        )


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip())) or cell.strip().lower() in MISSING
