"""A file as text, packed or not, or a spreadsheet as the text that it would be saved as.

It is the one reader under tables, edge lists and sweeps' tables.
"""

import codecs
import gzip
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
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
    utf8 = _as_utf8(_unpacked(path, limit)).removeprefix(codecs.BOM_UTF8)
    if b"\0" in utf8[: io.DEFAULT_BUFFER_SIZE]:
        raise InputError("holds no text. Check its ending, or save it as CSV in UTF-8.")
    return utf8


def _as_utf8(data: bytes) -> bytes:
    """ftfy leaves valid UTF-8 as it is, but needs a second for each 80 MB to find that."""
    with suppress(UnicodeDecodeError):
        if data.isascii() or data.decode():
            return data
    # A statistical detector would read one name differently in different sites' files.
    from ftfy import guess_bytes

    return guess_bytes(data)[0].encode(errors="replace")


def open_to_write(path: Path) -> TextIO:
    """As UTF-8, and packed if the name says so."""
    return _opener(path)(path, "wt", encoding="utf-8", newline="")


def _opener(path: Path) -> Callable[..., Any]:
    return gzip.open if path.suffix.lower() == PACKED else open


def _unpacked(path: Path, limit: SizeLimit) -> bytes:
    """A plain file is read as one piece, which is never copied."""
    limit.require(stored := path.stat().st_size)
    pieces = []
    with _opener(path)(path, "rb") as file:
        while piece := file.read(max(stored, _PIECE)):
            pieces.append(piece)
            limit.require(sum(map(len, pieces)))
    return b"".join(pieces)
