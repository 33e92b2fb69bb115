"""Writing files so that a failure is clear, and leaves what was there before."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dmsense_mpi.errors import DmsenseError, InputError

PARTIAL = ".partial"


@contextmanager
def writing(path: Path, failure: type[DmsenseError] = DmsenseError) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message that names `path`."""
    try:
        yield
    except OSError as error:
        raise failure(
            f"cannot write {path}: {error.strerror or error}. Make room, or choose another place."
        ) from None


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole or not at all; if `durable`, even after a power cut."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with writing(path):
            with partial.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Write a whole UTF-8 file, or none of it."""
    with replacing(path) as file:
        file.write(text.encode())


def require_new(paths: Sequence[Path], overwrite: bool) -> None:
    """Refuse to replace any of these files unasked, and make their folders."""
    for path in paths:
        with writing(path, InputError):
            if path.exists() and not overwrite:
                raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
            path.parent.mkdir(parents=True, exist_ok=True)
