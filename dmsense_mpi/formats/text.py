"""A file as lines of text, packed or not, in any usual encoding, or a spreadsheet.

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
TABLES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", SPREADSHEET)
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "windows-1252")
_PIECE = 2**24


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


def read_lines(
    path: Path, limit: SizeLimit | None = None, fits: Callable[[list[str]], bool] = lambda top: True
) -> Iterator[str]:
    """The lines with their endings. Of several sheets, exactly one must have a top that `fits`."""
    limit = limit or SizeLimit()
    if path.suffix.lower() == SPREADSHEET:
        from dmsense_mpi.formats import spreadsheets

        return spreadsheets.read_lines(path, limit.require, fits)
    import chardet

    data = _unpacked(path, limit)
    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS)
    if not found["encoding"] and found["mime_type"] != "application/octet-stream":
        raise InputError(f"holds no text, but {found['mime_type']}. Is its ending the right one?")
    return io.TextIOWrapper(io.BytesIO(data), found["encoding"] or "utf-8", newline="")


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
