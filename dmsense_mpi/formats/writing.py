"""Writing to files, a locked folder and the console. A failure is clear, and destroys nothing."""

import errno
import os
import shutil
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from dmsense_mpi.errors import InputError

PARTIAL = ".partial"
LOCK = ".dmsense.lock"
_TRIES, _PAUSE = 10, 0.02  # seconds; another process may hold the lock only to see if it is free
_READER_GONE = (errno.EPIPE, errno.EIO, errno.EBADF, errno.ECONNRESET)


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


@contextmanager
def drafts_in(folder: Path) -> Iterator[Path]:
    """A place for files that are to replace others only once all of them are whole."""
    drafts = folder / f".dmsense{PARTIAL}"
    try:
        with writing(folder):
            shutil.rmtree(drafts, ignore_errors=True)  # those of a run that was killed
            drafts.mkdir()
        yield drafts
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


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


@contextmanager
def locked(folder: Path) -> Iterator[list[str]]:
    """Make the folder and hold it, or refuse. Gives a warning if it cannot be locked at all."""
    make_folder(folder)
    path = folder / LOCK
    for _ in range(_TRIES):
        with writing(folder):
            file = path.open("a+b", buffering=0)
        with file:
            try:
                if not _take(file, path):
                    time.sleep(_PAUSE)
                    continue
                warnings = []
            except (OSError, ImportError):
                warnings = [
                    f"{folder} cannot be locked on its file system: start no other run in it."
                ]
            try:
                with suppress(OSError):
                    file.truncate(0)
                    file.write(f" (process {os.getpid()} on {socket.gethostname()})".encode())
                yield warnings
            finally:
                with suppress(OSError):
                    path.unlink()
            return
    owner = ""
    with suppress(OSError, ValueError):
        owner = path.read_text("utf-8")
    raise InputError(
        f"{folder} is in use by another run or sweep{owner}. Wait for that, stop it, or choose "
        "another --out."
    )


def _take(file: BinaryIO, path: Path) -> bool:
    """An owner removes the file before it lets go, and a lock on a removed file is worthless."""
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except (BlockingIOError, PermissionError, FileNotFoundError):
        return False


class Forgiving:
    """A stream that drops what nobody reads any more.

    It drops what it cannot write for any other cause as well, unless it is `needed`: then that is
    an error, which calls it so.
    """

    def __init__(self, stream: TextIO | None, needed: str = "") -> None:
        self._stream, self._needed, self._failed = stream, needed, False

    def write(self, text: str) -> int:
        self._try(lambda stream: stream.write(text))
        return len(text)

    def flush(self) -> None:
        if not self._failed:  # Python flushes again at exit, too late for a message
            self._try(lambda stream: stream.flush())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _try(self, action: Callable[[Any], object]) -> None:
        with writing(self._needed):
            try:
                if self._stream and not self.closed:
                    action(self._stream)
            except OSError as error:
                self._failed = True
                if self._needed and error.errno not in _READER_GONE:
                    raise


def forgive_standard_streams() -> None:
    """For the whole process. A closed one gets /dev/null, or the next file would take its place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    nowhere = os.fdopen(descriptor, "w")
    sys.stdout = Forgiving(sys.stdout or nowhere, "the standard output")
    sys.stderr = Forgiving(sys.stderr or nowhere)


def literal(text: str) -> str:
    """What matplotlib draws as this very text, and not as a formula between $ signs."""
    return text.replace("$", r"\$")
