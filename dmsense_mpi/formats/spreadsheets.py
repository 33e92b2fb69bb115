"""Excel's .xlsx files. A sheet is read as the lines of the CSV file that it would be saved as."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from datetime import datetime, time
from decimal import Decimal
from functools import cache, partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell

from dmsense_mpi import limits
from dmsense_mpi.errors import InputError, listed
from dmsense_mpi.formats.rows import UNCALCULATED

_XML_BYTES = 8  # at least so many stand for one byte of such a line
_FORMULA = re.compile(rb"<(\w+:)?f[ />]")
_QUOTED = re.compile(r'"[^"]*"|\\.')  # in a number format: text that is only shown
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?(e[-+]\d+)?", re.ASCII)


def read_lines(
    path: Path, require: Callable[[int], None], fits: Callable[[list[str]], bool]
) -> Iterator[str]:
    """Formulas give the values that were saved with them. `require` may refuse a size in bytes."""
    with zipfile.ZipFile(path) as archive:
        require(sum(member.file_size for member in archive.infolist()) // _XML_BYTES)
        # So say programs that write formulas, but save a 0 with them.
        calculated = b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml")
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        formulas = any(_FORMULA.search(archive.read(name)) for name in sheets)
    opened = partial(openpyxl.load_workbook, path, read_only=True)
    with (
        warnings.catch_warnings(action="ignore"),  # of styles and extensions that it would lose
        closing(opened(data_only=calculated)) as book,
        closing(opened()) if calculated and formulas else nullcontext() as written,
    ):
        sheet, lines, size = _chosen(book.worksheets, fits), [], 0
        for number, (line, cells) in enumerate(_lines(sheet, written and written[sheet.title])):
            lines.append((line, cells))
            size += len(line)
            if not number % 2**12:  # many cells may share one long text
                require(size)
    # A note beside the table gets a column with no name.
    width = max((cells for _, cells in lines), default=0)
    require(size + width * len(lines))
    return (f"{line}{',' * (width - cells) * (cells > 1)}\n" for line, cells in lines)


def write(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Numbers keep all their digits, and text never becomes a formula."""
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(text: str) -> Any:
        made = WriteOnlyCell(sheet, text)
        made.data_type = "n" if _NUMBER.fullmatch(text) else "s"
        return made

    for row in rows:
        sheet.append([cell(text) if text else None for text in row])
    book.save(path)


def _chosen(sheets: list[Any], fits: Callable[[list[str]], bool]) -> Any:
    top = limits.TITLE_ROWS + 1
    tops = {sheet: [line for line, _ in islice(_lines(sheet), top)] for sheet in sheets}
    filled = [sheet for sheet in sheets if "".join(tops[sheet]).strip()]
    chosen = [sheet for sheet in filled if fits(tops[sheet])] or filled or sheets[:1]
    if len(chosen) > 1:
        raise InputError(
            f"the table could be on any of the sheets {listed([each.title for each in chosen])}. "
            "Give exactly one of them its header, or save that one by itself."
        )
    return chosen[0]


def _lines(sheet: Any, formulas: Any = None) -> Iterator[tuple[str, int]]:
    """Each row as a line, and the number of its cells. `formulas` is the sheet without values."""
    for each in filter(None, (sheet, formulas)):
        each.reset_dimensions()  # which some programs state wrongly
    for row, written in zip_longest(sheet.iter_rows(), formulas.iter_rows() if formulas else ()):
        cells = [*map(_text, row, written or row)]
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) < 2:  # a title, or a line of text that was pasted in
            yield "".join(cells), len(cells)
        else:  # the first may begin a comment
            first = cells[0] if re.fullmatch(r'#[^,"]*', cells[0]) else _quoted(cells[0])
            yield ",".join([first, *map(_quoted, cells[1:])]), len(cells)


def _text(cell: Any, written: Any) -> str:
    """A formula whose value is an empty text has that type."""
    value = cell.value
    if written.data_type == "f" and (cell is written or (value is None and cell.data_type == "n")):
        return f"{UNCALCULATED} {written.coordinate}"
    if value is None:
        return ""
    if cell.data_type == "n" and _in_percent(cell.number_format):
        return f"{Decimal(str(value)).scaleb(2):f}%"
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return " ".join(str(value).splitlines())


@cache
def _in_percent(number_format: str) -> bool:
    return "%" in _QUOTED.sub("", number_format)


def _quoted(cell: str) -> str:
    return cell if re.fullmatch(r"[\w.-]*", cell) else '"' + cell.replace('"', '""') + '"'
