"""The lines of an edge list, cut into names: without comments, and with tuples kept whole."""

import re
import sys
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.rows import NUMBER, Marks

Row = tuple[str, ...]

_DELIMITERS = "\t;,"  # or else bars or spaces, if there is none of these
_SPECIAL = re.compile(r'["(\[#%{]')
_GROUP = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*"|[(\[][^()\[\],]*,[^()\[\]]*[)\]]')
_NESTING = 8  # of tuples in a name
_ATTRIBUTES = re.compile(r"""[\s,;]\{(\}|['"])""")  # as networkx writes them
_MARK = re.compile(r"(?:^|\s)[#%{]")
# A mark and a space surely begin a comment, but not in "Lab # 1" or "Lab # A,Lab # B".
_COMMENT = re.compile(r"^[#%]([\s#%]|$)|\s[#%](\s|$)(?!\s*\d+\s*([,;\t]|$))(?!.*[,;\t].*\s[#%])")
_AFTER_NUMBERS = re.compile(r"^(\d+[\s,;]+\d[\d\s,;.]*)#.*")  # where it needs no space
_BARRED = re.compile(r"[^ |]+\|[^ |]\S* +[^ |]+\|[^ |]")  # two names that each hold a bar
_NUMBERED = re.compile(r"\s*[#%]\s*\d\w*")


class Lines(NamedTuple):
    numbers: list[int]
    rows: list[Row]
    comments: list[Row]  # those above the first row, of which one may be the header
    spaced: bool  # whether only spaces separate the cells
    indexed: bool  # whether they are laid out as R or pandas lay out rows with names

    def below(self, count: int) -> "Lines":
        return self._replace(numbers=self.numbers[count:], rows=self.rows[count:])

    def cite(self, index: int) -> str:
        return f"line {self.numbers[index]}"


def cut(text: Iterable[str]) -> Lines:
    """Each line is cut at its own delimiter, unless all have one in common."""
    lines: list[str] = []
    numbers, above, indented = [], [], False
    for number, raw in enumerate(text, 1):
        line = unicodedata.normalize("NFC", raw).replace("\xa0", " ").strip(" \r\n\ufeff")
        if not lines and line.startswith(("#", "%")):
            above.append(line.lstrip("#% \t"))
        if _SPECIAL.search(line):
            line = _AFTER_NUMBERS.sub(r"\1", line)
            for pattern in _ATTRIBUTES, _COMMENT:
                line = line[: found.start()] if (found := pattern.search(_masked(line))) else line
        if line.strip(_DELIMITERS + '| "') and not line.lower().startswith("sep="):
            indented |= raw.startswith(" ") and not lines
            numbers.append(number)
            lines.append(line)
    plain = [line for line in lines if not _MARK.match(line)] or lines
    common = next((d for d in _DELIMITERS if all(d in _masked(line) for line in plain)), None)
    if not common and all("|" in line for line in plain) and not all(map(_BARRED.match, plain)):
        common = "|"
    rows = _without_comments(numbers, [_cells(line, common) for line in lines])
    spaced = not (common or any(_delimiter(line) for line in plain if not _MARK.search(line)))
    return Lines(
        [number for number, row in zip(numbers, rows, strict=True) if row],
        [row for row in rows if row],
        [_unquoted(_cells(line, None)) for line in above],
        spaced,
        indexed=(spaced and indented) or any(line.startswith('"') for line in plain[-1:]),
    )


def _masked(line: str) -> str:
    """With letters in place of whatever is quoted or a tuple."""
    for _ in range(_NESTING if _SPECIAL.search(line) else 0):
        line, count = _GROUP.subn(lambda found: "x" * len(found[0]), line)
        if not count:
            break
    return line


def _delimiter(line: str) -> str | None:
    masked = _masked(line)
    return next((mark for mark in _DELIMITERS if mark in masked), None)


def _cells(line: str, delimiter: str | None) -> Row:
    """With their quotes. Between spaces a name cannot hold a mark, so there it begins a comment."""
    masked = _masked(line)
    before = line[: found.start()] if (found := _MARK.search(masked)) else line
    if not delimiter and not (delimiter := _delimiter(before)) and len(before.split()) < 2:
        delimiter = _delimiter(line)
    if masked == line:
        cells = line.split(delimiter) if delimiter else before.split(" ")
    else:
        pattern = rf"(?:^|(?<=[{delimiter}]))[^{delimiter}]*" if delimiter else "[^ ]+"
        spans = re.finditer(pattern, masked if delimiter else masked[: len(before)])
        cells = [line[span.start() : span.end()] for span in spans]
    return tuple(sys.intern(cell.strip()) for cell in cells if delimiter or cell)


def _unquoted(row: Row) -> Row:
    if '"' not in "".join(row):
        return row
    return tuple(
        sys.intern(cell[1:-1].replace('""', '"').strip())
        if len(cell) > 1 and cell[0] == cell[-1] == '"'
        else cell
        for cell in row
    )


def _without_comments(numbers: list[int], rows: list[Row]) -> list[Row]:
    evidence = _Evidence(rows)
    for index, row in enumerate(rows):
        for place, cell in enumerate(row) if evidence.marked else ():
            if cell in evidence.marked:
                comment = evidence.at_start(row) if not place else evidence.within(cell, place)
                if comment is None:
                    raise InputError(
                        f"line {numbers[index]}: '{cell}' may be a name, or hold a comment. Put a "
                        "name in double quotes, and a space on each side of a comment's mark."
                    )
                if comment:
                    row = (*row[:place], evidence.marked[cell]) if place else ()
                    break
        rows[index] = _unquoted(row)
    return rows


class _Evidence:
    """Whether a mark begins a comment or is part of a name, as in "Lab #1". None for either."""

    def __init__(self, rows: list[Row]) -> None:
        cells = {cell for row in rows for cell in row}
        found = ((cell, _MARK.search(_masked(cell))) for cell in cells)
        self.marked = {cell: cell[: mark.start()].strip() for cell, mark in found if mark}
        links = [row for row in rows if row and not _MARK.match(row[0])] if self.marked else []
        self._firsts, self._widths = {row[0] for row in links}, {len(row) for row in links}
        self._names = {*_unquoted(tuple({cell for row in links for cell in row}))}
        self._marks = Marks(self._firsts, self._names - self._firsts)
        # A comment in the first cell would leave no link.
        self._used_in_names = not self._firsts.isdisjoint(self.marked)
        self._begins_names = any(row[1].startswith(("#", '"#')) for row in rows if row[1:])

    def at_start(self, row: Row) -> bool | None:
        if row[0] in self._firsts or not self._firsts:
            return len(row) < 2
        if (told := self._marks.comment(row[0])) is not None:
            return told
        if row[1:] and self._begins_names:
            return False if len(row) in self._widths else None
        return None if row[1:] and _unquoted(row)[1] in self._names else True

    def within(self, cell: str, place: int) -> bool | None:
        stem = self.marked[cell]
        numbered, known = _NUMBERED.fullmatch(cell, len(stem)), _unquoted((stem,))[0] in self._names
        if cell in self._firsts or not stem:
            return not stem and place > 1 and not numbered
        if NUMBER.fullmatch(stem) or (known and not numbered and not self._used_in_names):
            return True
        return False if place > 1 or (not known and (numbered or self._used_in_names)) else None
