"""Signals that ask a run to stop in good order."""

import signal
from types import FrameType

from dmsense_mpi.mpi.processes import STOPPING


class Interruption:
    """Notes a stopping signal in place of dying from it. Ctrl-C a second time stops at once."""

    def __init__(self) -> None:
        self._received: set[int] = set()
        for number in STOPPING:
            if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # nohup
                signal.signal(number, self._note)

    def __call__(self) -> bool:
        """Whether a stop has been asked for."""
        return bool(self._received)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.add(number)
