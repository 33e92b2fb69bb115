"""The processes around a rank, on its own host."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)  # in good order
LONGEST_TICK = 1.0  # seconds: after a longer gap in a loop it was we who were suspended
_PR_SET_PDEATHSIG = 1


@contextmanager
def last_words(text: str) -> Iterator[None]:
    """Print `text` if this process is killed inside. A launcher kills only its process group."""
    command = ["/bin/sh", "-c", 'read -r _ || printf "%s\\n" "$0" >&2', text]
    # With no variables, nothing takes it for a rank.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, start_new_session=True, env={}
    ) as speaker:
        try:
            yield
        finally:
            speaker.kill()


def end_with_parent() -> None:
    """Leave nothing behind even if the parent of this process is killed outright."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
