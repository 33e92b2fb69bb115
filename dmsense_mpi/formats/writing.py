"""Writing files so that a failure is clear, and leaves what was there before."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dmsense_mpi.errors import InputError

PARTIAL = ".partial"


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror or error}. Make room, or choose another place."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole or not at all, even after a power cut."""
    partial = path.with_name(path.name + PARTIAL)
    make_folder(path.parent)
    try:
        with writing(path):
            with partial.open("wb") as file:
                yield file
            rename(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Write a whole UTF-8 file, or none of it."""
    with replacing(path) as file:
        file.write(text.encode())


def rename(draft: Path, path: Path) -> None:
    """Put the content on the disk, then give it its name, and put that on the disk too."""
    with draft.open("ab") as file:
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def make_folder(path: Path) -> None:
    """With the folders above it, unless it is there."""
    with writing(path):
        new = [folder for folder in (path, *path.parents) if not folder.exists()]
        path.mkdir(parents=True, exist_ok=True)
    for folder in new:
        sync_folder(folder.parent)


def sync_folder(path: Path) -> None:
    """Put the names in a folder on the disk, where its file system can do that."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def require_new(paths: Sequence[Path], overwrite: bool) -> None:
    """Refuse to replace any of these files unasked."""
    for path in paths:
        with writing(path):
            if path.exists() and not overwrite:
                raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
