"""One writer to a folder. The system holds the lock, and so frees it however its owner dies."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.writing import make_folder, writing

LOCK = ".dmsense.lock"
_TRIES, _PAUSE = 10, 0.02  # seconds; another process may hold the lock only to see if it is free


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
                doubts = []
            except (OSError, ImportError):
                doubts = [
                    f"{folder} cannot be locked on its file system: start no other run in it."
                ]
            try:
                with suppress(OSError):
                    file.truncate(0)
                    file.write(f" (process {os.getpid()} on {socket.gethostname()})".encode())
                yield doubts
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
