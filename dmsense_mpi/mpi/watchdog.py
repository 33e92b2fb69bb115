"""A small process around a rank, which tells how it ends: `watchdog TIMEOUT COMMAND...`.

A launcher ends all ranks when one dies, and may then name the wrong one. It ends their watchdogs
with them, so only the first death is told. A watchdog also sees a rank that is stopped while MPI
starts or ends, when no other rank can.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from dmsense_mpi.mpi.environment import STOPPING, end_with_parent, launched_as, on_stopping_signals
from dmsense_mpi.mpi.status_lines import Fate, tell_fate

_TICK = 0.1  # seconds. They are counted, so that those of our own suspension are not.
_CRASHES = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT}


def watch(timeout: float, command: list[str]) -> int:
    """Run the rank, and give its exit status."""
    rank, signalled = (launched_as() or (0,))[0], []
    tell_fate(rank, "watched")
    child = subprocess.Popen(command, close_fds=False, preexec_fn=end_with_parent)

    def pass_on(number: int, _: object) -> None:
        signalled.append(number)
        with suppress(ProcessLookupError):
            os.kill(child.pid, signal.SIGUSR1)  # Ctrl-C may reach it too, and must not count twice

    on_stopping_signals(pass_on)
    status = _end_of(child.pid, timeout)
    if status is None:
        tell_fate(rank, "frozen", f"was frozen for {timeout:g} s")
        child.kill()
    elif status > 0:
        tell_fate(rank, "crashed", f"ended with status {status}")
    elif status and not (signalled and -status in STOPPING):
        fate: Fate = "crashed" if -status in _CRASHES else "killed"
        tell_fate(rank, fate, f"was ended by signal {-status} ({signal.strsignal(-status)})")
    if status != 0:
        time.sleep(_TICK)  # for the launcher to pass that on
    return 1 if status is None or status < 0 else status


def _end_of(pid: int, timeout: float) -> int | None:
    """Its exit status, or minus the signal that ended it. None if it is stopped for so long."""
    stopped, ticks = False, 0
    while ticks * _TICK < timeout:
        changed, status = os.waitpid(pid, os.WUNTRACED | os.WCONTINUED | os.WNOHANG * stopped)
        if not changed:
            time.sleep(_TICK)
            ticks += 1
        elif os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
            stopped, ticks = os.WIFSTOPPED(status), 0
        else:
            return os.waitstatus_to_exitcode(status)
    return None


if __name__ == "__main__":
    sys.exit(watch(float(sys.argv[1]), sys.argv[2:]))
