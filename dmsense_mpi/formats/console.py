"""Output for people. A run outlives its terminal, and a reader such as `head`."""

import errno
import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

from dmsense_mpi.formats.writing import writing

_READER_GONE = (errno.EPIPE, errno.EIO, errno.EBADF, errno.ECONNRESET)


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
