"""Starting the ranks ourselves, when no launcher has.

Launchers give ranks no time after SIGTERM or Ctrl-C, and their exit status after any signal is
unreliable. So the launcher runs in a session of its own and is only ever sent SIGUSR1, and rank 0
tells us through a file when the ranks can take that signal, and how the run ended. It finds our
plan beside that file, and so need not make it again.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dmsense_mpi.mpi.library import mpiexec

if TYPE_CHECKING:  # the command line imports this module before it can take signals
    from dmsense_mpi.experiment.plan import Plan

_STATUS_FILE, _PLAN = "DMSENSE_STATUS_FILE", "plan.npz"
_PR_SET_PDEATHSIG = 1


def launch(
    plan: "Plan", arguments: Sequence[str], interrupted: Callable[[], bool], quiet: bool = False
) -> int:
    """Run `dmsense ARGUMENTS` on the ranks that `plan` needs, and return its exit status."""
    command = [*mpiexec(plan.topology.agents + 1), sys.executable, "-m", "dmsense_mpi", *arguments]
    with tempfile.TemporaryDirectory(prefix="dmsense-") as folder:
        status = Path(folder, "status")
        plan.save(status.with_name(_PLAN))
        environment = os.environ | {
            _STATUS_FILE: str(status),
            "COLUMNS": str(shutil.get_terminal_size().columns),
        }
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if quiet else None,
            env=environment,
            start_new_session=True,
            preexec_fn=_end_with_parent,
        ) as process:
            try:
                _supervise(process, lambda: interrupted() and status.exists())
            finally:
                process.kill()  # its ranks then die too; SIGTERM would only ask them
        if status.exists() and (told := status.read_text()):
            return int(told)
    return process.returncode if process.returncode in (0, 2, 3, 4) else 1


def tell_launcher(status: int | None = None) -> bool:
    """On rank 0: tell the `launch` that started us, if any, that we are running or have ended."""
    with suppress(KeyError, OSError):  # rank 0 may be on another host
        Path(os.environ[_STATUS_FILE]).write_text("" if status is None else str(status))
        return True
    return False


def launchers_plan() -> "Plan | None":
    """On rank 0: the plan of the `launch` that started us, unless it is on another host."""
    from dmsense_mpi.experiment.plan import Plan

    with suppress(KeyError, FileNotFoundError):
        return Plan.load(Path(os.environ[_STATUS_FILE]).with_name(_PLAN))
    return None


def _supervise(process: subprocess.Popen[bytes], should_stop: Callable[[], bool]) -> None:
    asked = False
    while process.returncode is None:
        if not asked and should_stop():
            process.send_signal(signal.SIGUSR1)
            asked = True
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.02)


def _end_with_parent() -> None:
    """Leave no ranks behind even if this process is killed outright."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
