"""The lines of an edge list, an adjacency list or a matrix W as cells, without their comments.

A table's reader will not do: these files need no header, and may change their delimiter.
"""

import re
import sys
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.rows import NAME_OR_COMMENT, NUMBER, cells_of, commented_out

Row = tuple[str, ...]
Rows = dict[int, Row]  # by the number of the line

_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*"(?![^\s,;|#%])')
_STRAY_QUOTE = re.compile(r'([^#%]*[\s,;|])?"')  # at the start of a cell, before any comment
# networkx names a grid's nodes (0, 1). While a line is cut, characters that Unicode keeps for a
# program's own use stand in for a tuple's punctuation.
_TUPLE = re.compile(r'[(\[][^()\[\],"]*,[^()\[\]"]*[)\]]')
_HIDE = {ord(mark): 0xFDD0 + place for place, mark in enumerate("()[], ;|#%")}
_SHOW = {hidden: mark for mark, hidden in _HIDE.items()}
_NESTING = 8  # of tuples in a name
_SPECIAL = re.compile(r"[(\[#%{]")
_MARK = re.compile(r"(?:^|\s)[#%{]")
_SURE_COMMENT = re.compile(
    r"""[\s,;]\{[}'"]"""  # attributes, as networkx writes them
    r"|^[#%]([\s#%]|$)"
    r"|\s[#%](\s|$)(?!\s*\d+\s*([,;\t]|$))(?!.*[,;\t].*\s[#%])"  # but not "Lab # 1,Lab # B"
)
_AFTER_NUMBERS = re.compile(r"^(\d+[\s,;]+\d[\d\s,;.]*)#.*")  # where a comment needs no space
_BARRED = re.compile(r"[^ |]+\|[^ |]\S* +[^ |]+\|[^ |]")  # two names that each hold a bar


class Listing(NamedTuple):
    """The lines of a list as cells, without its comments."""

    rows: Rows
    above: list[Row]  # the comments above the first row, of which one may be the header
    spaced: bool  # whether only spaces separate the cells
    indexed: bool  # whether the lines are laid out as R or pandas lay out rows with names


def read_listing(text: Iterable[str]) -> Listing:
    """Each line is cut at its own delimiter, unless all have one in common."""
    lines: dict[int, str] = {}
    above, indented = [], False
    for number, raw in enumerate(text, 1):
        line = unicodedata.normalize("NFC", raw).replace("\xa0", " ").strip(" \r\n\ufeff")
        if not lines and line.startswith(("#", "%")):
            above.append(_cells(line.lstrip("#% \t")))
        line = _without_remark(line) if _SPECIAL.search(line) else line
        if line.strip('\t;,| "') and not line.lower().startswith("sep="):
            indented |= raw.startswith(" ") and not lines
            lines[number] = line
            if '"' in line and _STRAY_QUOTE.match(_masked(line)):
                raise InputError(f"line {number}: a quotation must end where its cell ends.")
    unmarked = [line for line in lines.values() if not _MARK.match(line)] or [*lines.values()]
    candidates = "\t;," if all(map(_BARRED.match, unmarked)) else "\t;,|"
    common = next((d for d in candidates if all(d in _masked(line) for line in unmarked)), "")
    spaced = not common and all(_delimiter(line) == " " for line in unmarked)
    rows = {number: _cells(line, common) for number, line in lines.items()}
    indexed = (spaced and indented) or any(line.startswith('"') for line in unmarked[-1:])
    return Listing(_without_comments(rows, lines), above, spaced, indexed)


def _without_remark(line: str) -> str:
    """The line up to any sure comment or attributes, with the punctuation of tuples hidden."""
    for _ in range(_NESTING):
        line = _TUPLE.sub(lambda found: found[0].translate(_HIDE), line)
    line = _AFTER_NUMBERS.sub(r"\1", line)
    return line[: found.start()] if (found := _SURE_COMMENT.search(_masked(line))) else line


def in_quotes(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _masked(line: str) -> str:
    """The line with letters in place of whatever is quoted."""
    return _QUOTED.sub(lambda found: "x" * len(found[0]), line) if '"' in line else line


def _delimiter(line: str) -> str:
    """The line's delimiter. A mark begins a comment only after two cells, so not in "Lab #1,b"."""
    masked = _masked(line)
    if (found := _MARK.search(masked)) and re.search(r"\S[\s;,]+\S", masked[: found.start()]):
        masked = masked[: found.start()]
    return "\t" if "\t" in masked else ";" if ";" in masked else "," if "," in masked else " "


def _cells(line: str, delimiter: str = "") -> Row:
    """The cells up to the last that is filled. Between spaces, a mark always begins a comment."""
    delimiter = delimiter or _delimiter(line)
    if delimiter == " " and (found := _MARK.search(_masked(line))):
        line = line[: found.start()]
    cells = cells_of(line.rstrip(f"{delimiter} "), delimiter)
    return tuple(map(sys.intern, cells if line.isascii() else (c.translate(_SHOW) for c in cells)))


def _without_comments(rows: Rows, lines: dict[int, str]) -> Rows:
    """A mark may also be part of a name, as in #7 and Lab #7. The other rows must tell which."""
    marked = [n for n, row in rows.items() if _MARK.search(" ".join(row))]
    leading = [n for n in marked if _MARK.match(lines[n])]
    links = [row for n, row in rows.items() if row and not _MARK.match(lines[n])]
    firsts, names = {row[0] for row in links}, {cell for row in links for cell in row}
    widths = {len(row) for row in links}
    hashed_names = any(row[1].startswith("#") for row in rows.values() if row[1:])
    verdicts = commented_out([rows[n][0] for n in leading], firsts, names)
    for number, comment in zip(leading, verdicts, strict=True):
        first, *later = row = rows[number]
        if comment is False or (comment is None and hashed_names and len(row) in widths):
            continue
        if comment is None and later and (hashed_names or later[0] in names or not links):
            raise InputError(f"line {number}: '{first}' {NAME_OR_COMMENT}")
        rows[number] = ()

    used_in_names = any(map(_MARK.search, firsts))  # a comment in the first cell leaves no link
    for number in marked:
        for place, cell in enumerate(row := rows[number]):
            found = _MARK.search(cell)
            if not found or not place or cell in firsts or in_quotes(cell) in lines[number]:
                continue
            stem, numbered = cell[: found.start()].strip(), re.search(r"[#%]\s*\d\w*$", cell)
            known = stem in names if stem else place > 1
            if NUMBER.fullmatch(stem) or (known and not numbered and not (stem and used_in_names)):
                rows[number] = (*row[:place], stem) if stem else row[:place]
                break
            if place == 1 and stem and (known or not (numbered or used_in_names)):
                raise InputError(f"line {number}: '{cell}' {NAME_OR_COMMENT}")
    return {number: row for number, row in rows.items() if row}
