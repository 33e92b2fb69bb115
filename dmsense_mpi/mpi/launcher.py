"""Starting the ranks ourselves, when no launcher has.

Launchers give ranks no time after SIGTERM or Ctrl-C, end them when the terminal goes, and have an
unreliable exit status after any signal. So the launcher runs in a session of its own, writes to our
pipes, and is only ever sent SIGUSR1. Rank 0 tells us in its output, which reaches us from any host,
when the ranks can take that signal and how the run ended.
"""

import codecs
import ctypes
import os
import re
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dmsense_mpi.errors import DmsenseError
from dmsense_mpi.mpi.environment import for_a_launcher
from dmsense_mpi.mpi.library import mpiexec

if TYPE_CHECKING:  # the command line imports this module before it can take signals
    from dmsense_mpi.experiment.plan import Plan

_SUPERVISED, _PLAN = "DMSENSE_SUPERVISED", "DMSENSE_PLAN"
_TOLD = re.compile(r"dmsense: (?:running|exit status (\d+))\n")  # launch/slurm.sbatch reads it too
_RANK = ["-m", "dmsense_mpi"]
_PR_SET_PDEATHSIG = 1
_PATIENCE = 30.0  # seconds, for ranks that have yet to start when a stop is asked for


def launch(
    plan: "Plan", arguments: Sequence[str], interrupted: Callable[[], bool], quiet: bool = False
) -> int:
    """Run `dmsense ARGUMENTS` on the ranks that `plan` needs, and return its exit status."""
    launcher = mpiexec(plan.topology.agents + 1)
    with tempfile.TemporaryDirectory(prefix="dmsense-") as folder:
        plan.save(saved := Path(folder, "plan.npz"))
        # Not every launcher takes our environment to other hosts.
        variables = {_SUPERVISED: 1, _PLAN: saved, "COLUMNS": shutil.get_terminal_size().columns}
        env = ["env", *(f"{name}={value}" for name, value in variables.items())]
        with subprocess.Popen(
            [*launcher, *env, sys.executable, *_RANK, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=for_a_launcher(),
            start_new_session=True,
            preexec_fn=_end_with_parent,
        ) as process:
            try:
                with _suspending(process):
                    told = _supervise(process, interrupted, quiet)
            finally:
                process.kill()  # its ranks then die too; SIGTERM would only ask them
    if told is not None:
        return told
    return process.returncode if process.returncode in (0, 2, 3, 4) else 1


def tell_launcher(status: int | None = None) -> bool:
    """On rank 0: tell whoever supervises the ranks, if any, that they run or have ended."""
    if supervised := bool(os.getenv(_SUPERVISED)):
        sys.stdout.write(f"dmsense: {'running' if status is None else f'exit status {status}'}\n")
        sys.stdout.flush()
    return supervised


def launchers_plan() -> "Plan | None":
    """On rank 0: the plan of the `launch` that started us, unless it is on another host."""
    from dmsense_mpi.experiment.plan import Plan

    with suppress(KeyError, FileNotFoundError):
        return Plan.load(Path(os.environ[_PLAN]))
    return None


def _supervise(
    process: subprocess.Popen[bytes], interrupted: Callable[[], bool], quiet: bool
) -> int | None:
    """Pass the ranks' output on until they end. Gives the status that rank 0 told, if it did."""
    told: list[str] = []
    asked, unfinished, undisturbed = False, "", time.monotonic()
    for errors, output in _output_of(process):
        sys.stderr.write(errors)
        sys.stderr.flush()
        *lines, unfinished = (unfinished + output).split("\n")
        text = "".join(f"{line}\n" for line in lines)
        told += _TOLD.findall(text)
        if not quiet:
            print(_TOLD.sub("", text), end="", flush=True)
        if not interrupted():
            undisturbed = time.monotonic()
        elif told and not asked:
            process.send_signal(signal.SIGUSR1)
            asked = True
        elif not told and time.monotonic() > undisturbed + _PATIENCE:
            raise DmsenseError("stopped before the ranks had started. Try `dmsense doctor`.")
    print("" if quiet else unfinished, end="")
    return int(told[-1]) if told and told[-1] else None


def _output_of(process: subprocess.Popen[bytes]) -> Iterator[list[str]]:
    """What is new on stderr and stdout, if anything. A stray child may keep those open for ever."""
    decoder = codecs.getincrementaldecoder(sys.getfilesystemencoding())
    with selectors.DefaultSelector() as selector:
        for place, pipe in enumerate((process.stderr, process.stdout)):
            assert pipe
            selector.register(pipe, selectors.EVENT_READ, (place, decoder("replace")))
        while True:
            ended, texts = process.poll() is not None, ["", ""]
            ready = selector.select(0 if ended else 0.02 if selector.get_map() else 0.001)
            if ended and not ready:
                return
            for key, _ in ready:
                place, decoding = key.data
                texts[place] = decoding.decode(data := os.read(key.fd, 2**16))
                if not data:
                    selector.unregister(key.fd)
            yield texts


@contextmanager
def _suspending(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Ctrl-Z stops the ranks on this host along with us. MPICH would not pass it on."""

    def suspend(*_: object) -> None:
        import psutil

        stopped = []
        with suppress(psutil.Error):
            launcher = psutil.Process(process.pid)
            for each in launcher, *launcher.children(recursive=True):
                with suppress(psutil.Error):  # a proxy stays awake, to end its ranks if we die
                    if _RANK[1] in each.cmdline():
                        each.suspend()
                        stopped.append(each)
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)  # which returns at `fg` or `bg`
        signal.signal(signal.SIGTSTP, suspend)
        for each in stopped:
            with suppress(psutil.Error):
                each.resume()

    before = signal.getsignal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, suspend if before == signal.SIG_DFL else before)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, before)


def _end_with_parent() -> None:
    """Leave no ranks behind even if this process is killed outright."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
