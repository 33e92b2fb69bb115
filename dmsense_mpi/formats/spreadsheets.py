"""Excel's .xlsx files. A sheet is read as the lines of the CSV file that it would be saved as."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell

from dmsense_mpi import limits
from dmsense_mpi.errors import InputError, listed

_XML_BYTES = 8  # at least so many stand for one byte of such a line
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?(e[-+]\d+)?", re.ASCII)


def read_lines(
    path: Path, require: Callable[[int], None], fits: Callable[[list[str]], bool]
) -> Iterator[str]:
    """Formulas give the values that were saved with them. `require` may refuse a size in bytes."""
    with zipfile.ZipFile(path) as archive:
        require(sum(member.file_size for member in archive.infolist()) // _XML_BYTES)
    with (
        warnings.catch_warnings(action="ignore"),  # of styles and extensions that it would lose
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        text = io.StringIO(newline="")
        for number, line in enumerate(_lines(_chosen(book.worksheets, fits))):
            text.write(line)
            if not number % 2**12:  # many cells may share one long text
                require(text.tell())
    text.seek(0)
    return text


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
    tops = {sheet: list(islice(_lines(sheet), limits.TITLE_ROWS + 1)) for sheet in sheets}
    filled = [sheet for sheet in sheets if "".join(tops[sheet]).strip()]
    chosen = [sheet for sheet in filled if fits(tops[sheet])] or filled or sheets[:1]
    if len(chosen) > 1:
        raise InputError(
            f"the table could be on any of the sheets {listed([each.title for each in chosen])}. "
            "Give exactly one of them its header, or save that one by itself."
        )
    return chosen[0]


def _lines(sheet: Any) -> Iterator[str]:
    sheet.reset_dimensions()  # which some programs state wrongly
    for row in sheet.iter_rows(values_only=True):
        cells = ["" if cell is None else " ".join(str(cell).splitlines()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) < 2:  # a title, or a line of text that was pasted in
            yield f"{''.join(cells)}\n"
        else:  # the first may begin a comment
            first = cells[0] if re.fullmatch(r'#[^,"]*', cells[0]) else _quoted(cells[0])
            yield f"{','.join([first, *map(_quoted, cells[1:])])}\n"


def _quoted(cell: str) -> str:
    return cell if re.fullmatch(r"[\w.-]*", cell) else '"' + cell.replace('"', '""') + '"'
