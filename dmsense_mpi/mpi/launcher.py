"""Starting the ranks ourselves, when no launcher has.

Launchers give ranks no time after SIGTERM or Ctrl-C, end them when the terminal goes, and have an
unreliable exit status after any signal. So the launcher runs in a session of its own, writes to our
pipes, and is only ever sent SIGUSR1. The ranks tell us their `news` in their output.
"""

import codecs
import math
import os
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
from typing import Any

from dmsense_mpi.errors import DmsenseError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.mpi.environment import for_a_launcher
from dmsense_mpi.mpi.library import mpiexec
from dmsense_mpi.mpi.news import RECOVERS, SUPERVISED, News
from dmsense_mpi.mpi.processes import LONGEST_TICK, end_with_parent

_PLAN = "DMSENSE_PLAN"
_RANK = [sys.executable, "-m", "dmsense_mpi"]
_WARDEN = [sys.executable, "-m", "dmsense_mpi.mpi.warden"]
_PATIENCE = 30.0  # seconds, for ranks that have yet to start when they should stop, or to leave


def launch(
    plan: Plan, ranks: int, arguments: Sequence[str], interrupted: Callable[[], bool], quiet: bool
) -> News:
    """Run `dmsense ARGUMENTS` on these ranks. The news has a status, unless a rank was lost."""
    launcher, experiment = mpiexec(ranks), plan.experiment
    recovers = experiment.on_failure != "stop"
    with tempfile.TemporaryDirectory(prefix="dmsense-") as folder:
        plan.save(saved := Path(folder, "plan.npz"))
        # Not every launcher takes our environment to other hosts.
        variables = {SUPERVISED: 1, _PLAN: saved, "COLUMNS": shutil.get_terminal_size().columns}
        env = ["env", *(f"{name}={value}" for name, value in variables.items())]
        warden = [f"{RECOVERS}=1", *_WARDEN, str(experiment.timeout)] * recovers
        with subprocess.Popen(
            [*launcher, *env, *warden, *_RANK, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=for_a_launcher(),
            start_new_session=True,
            preexec_fn=end_with_parent,
        ) as process:
            try:
                with _suspending(process):
                    start_up = _PATIENCE + ranks + experiment.timeout if recovers else math.inf
                    news = _listen(process, interrupted, quiet, start_up)
            finally:
                process.kill()  # its ranks then die too; SIGTERM would only ask them
    if not (news.ended or news.running or news.watched):  # the launch itself has failed
        news.status = process.returncode if process.returncode in (0, 2, 3, 4) else 1
    return news


def launchers_plan() -> Plan | None:
    """On rank 0: the plan of the `launch` that started us, unless it is on another host."""
    with suppress(KeyError, FileNotFoundError):
        return Plan.load(Path(os.environ[_PLAN]))
    return None


def _listen(
    process: subprocess.Popen[bytes], interrupted: Callable[[], bool], quiet: bool, start_up: float
) -> News:
    """Pass the ranks' output on until they end, or have not run after `start_up` seconds."""
    news, asked, unfinished, last = News(), False, "", "\n"
    clock, before, undisturbed, going = 0.0, time.monotonic(), 0.0, 0.0
    for errors, output in _output_of(process):
        lost = news.fate not in ("", "crashed")  # the launcher's account of that may be wrong
        if errors and not lost:
            print(last := errors, end="", file=sys.stderr, flush=True)
        *lines, unfinished = (unfinished + output).split("\n")
        text = news.take("".join(f"{line}\n" for line in lines))
        if text and not (quiet or lost):
            print(text, end="", flush=True)

        now = time.monotonic()
        clock, before = clock + min(now - before, LONGEST_TICK), now
        going = going if news.ended else clock
        if not interrupted():
            undisturbed = clock
        elif news.running and not asked:
            process.send_signal(signal.SIGUSR1)
            asked = True
        elif not news.running and clock > undisturbed + _PATIENCE:
            raise DmsenseError("stopped before the ranks had started. Try `dmsense doctor`.")
        if clock > going + _PATIENCE or (not news.running and clock > start_up):
            break
    print("" if quiet else unfinished, end="")
    print("\n" * (news.status is None and last[-1] != "\n"), end="", file=sys.stderr)  # after a bar
    return news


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
        for each in _family(process):
            with suppress(psutil.Error):  # a proxy stays awake, to end its ranks if we die
                if _RANK[-1] in each.cmdline():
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


def _family(process: subprocess.Popen[bytes]) -> list[Any]:
    """The launcher, and all that it has started on this host."""
    import psutil

    with suppress(psutil.Error):
        launcher = psutil.Process(process.pid)
        return [launcher, *launcher.children(recursive=True)]
    return []
