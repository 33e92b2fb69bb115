"""The processes around a rank, on its own host."""

import ctypes
import signal
import sys

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)  # in good order
_PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Leave nothing behind even if the parent of this process is killed outright."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
