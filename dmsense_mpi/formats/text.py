"""A file as text, packed or not, or a spreadsheet as the text that it would be saved as.

It is the one reader under tables, edge lists and sweeps' tables.
"""

import gzip
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from dmsense_mpi import limits
from dmsense_mpi.errors import InputError

PACKED, SPREADSHEET = ".gz", ".xlsx"
_PIECE = 2**24

Fits = Callable[[list[str]], bool]  # given a sheet's top lines, whether it holds what is wanted


class SizeLimit(NamedTuple):
    """What the reader of a file can take, once it is unpacked."""

    memory: float = 8.0  # in bytes for each of the file's
    most: int | None = None

    def require(self, size: int) -> None:
        limits.require_file_size(size, self.most or size)
        limits.require_memory(self.memory * size, "reading it")


def ending(path: Path) -> str:
    """The suffix, and under .gz the one before it too."""
    return "".join(path.suffixes[-2:]) if path.suffix.lower() == PACKED else path.suffix


def read_lines(path: Path, limit: SizeLimit | None = None, fits: Fits = bool) -> Iterator[str]:
    """The lines with their endings."""
    return lines_of(read_utf8(path, limit, fits))


def lines_of(utf8: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(utf8), "utf-8", newline="")


def read_utf8(path: Path, limit: SizeLimit | None = None, fits: Fits = bool) -> bytes:
    """The whole text. Of several sheets, exactly one must have a top that `fits`."""
    limit = limit or SizeLimit()
    if path.suffix.lower() == SPREADSHEET:
        from dmsense_mpi.formats import spreadsheets

        return "".join(spreadsheets.read_lines(path, limit.require, fits)).encode()
    # A statistical detector would read one name differently in different sites' files.
    from ftfy import guess_bytes

    text = guess_bytes(_unpacked(path, limit))[0].removeprefix("\ufeff")
    if "\0" in text[: io.DEFAULT_BUFFER_SIZE]:
        raise InputError("holds no text. Check its ending, or save it as CSV in UTF-8.")
    return text.encode(errors="replace")


def open_to_write(path: Path) -> TextIO:
    """As UTF-8, and packed if the name says so."""
    return _opener(path)(path, "wt", encoding="utf-8", newline="")


def _opener(path: Path) -> Callable[..., Any]:
    return gzip.open if path.suffix.lower() == PACKED else open


def _unpacked(path: Path, limit: SizeLimit) -> bytes:
    limit.require(path.stat().st_size)
    with _opener(path)(path, "rb") as file:
        data = io.BytesIO()
        while data.write(file.read(_PIECE)):
            limit.require(data.tell())
        return data.getvalue()
