"""Starting the ranks ourselves, when no launcher has, and starting them again after a loss.

Launchers give ranks no time after SIGTERM or Ctrl-C, end them when the terminal goes, and have an
unreliable exit status after any signal. So the launcher runs in a session of its own, writes to our
pipes, and is only ever sent SIGUSR1. The ranks answer with status lines in their output.
"""

import codecs
import math
import os
import selectors
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from dmsense_mpi.errors import DmsenseError, InputError, listed
from dmsense_mpi.formats.yaml_files import read_yaml
from dmsense_mpi.mpi.environment import (
    LONGEST_TICK,
    PLAN_FILE,
    RECOVERS,
    SUPERVISED,
    available_cores,
    end_with_parent,
    for_a_launcher,
    release_shared_memory,
)
from dmsense_mpi.mpi.library import mpiexec
from dmsense_mpi.mpi.status_lines import LaunchStatus

if TYPE_CHECKING:  # the ranks can start before these are loaded
    from dmsense_mpi.experiment.plan import Plan
    from dmsense_mpi.results.folder import Folder

_RANK = [sys.executable, "-m", "dmsense_mpi"]
_WATCHDOG = [sys.executable, "-m", "dmsense_mpi.mpi.watchdog"]
PATIENCE = 30.0  # seconds, for ranks that have yet to start when they should stop, or to leave
_EARLY_PER_CORE = 2  # agents with a head start: more would delay the planner's word of bad input
_LAST_OUTPUT = 2.0  # seconds, for what the launcher has yet to pass on


def supervise(
    plan: "Plan",
    experiment: Sequence[str],
    folder: "Folder",
    progress: str,
    interrupted: Callable[[], bool],
    quiet: bool = False,
    early: "Ranks | None" = None,
) -> int:
    """Run `dmsense run EXPERIMENT` in this folder to its end, and give its exit status."""
    mode, allowed, restarts = plan.experiment.on_failure, plan.experiment.restarts, 0
    members, last_fate = folder.planned(plan).topology, ""

    def stop(reason: str) -> NoReturn:
        command = shlex.join(["dmsense", "run", *experiment, *folder.flags()])
        raise DmsenseError(f"{reason}\nThe checkpoints are kept. Continue with: {command}")

    while True:
        arguments = ["run", *experiment, *folder.flags(), "--progress", progress]
        timeout = None if mode == "stop" else plan.experiment.timeout
        order = Order(members.agents + 1, arguments, timeout)
        if early and early.order != order:
            early.close()
            early = None
        told, early = (early or Ranks(order)).run(plan, interrupted, quiet), None
        if told.status is not None:
            return told.status
        folder = folder.again(told.out)
        roles = ["the logger", *map(members.label, range(members.agents))]
        fault = listed([f"{roles[rank]} {how}" for rank, how in sorted(told.ranks.items())])
        fault = fault or "a rank was lost"
        lost = [members.names[rank - 1] for rank in told.ranks if rank and mode == "continue"]
        if mode == "stop":
            stop(f"{fault}. With on_failure: restart or continue, a run outlives that.")
        if told.fate == "crashed":
            stop(f"{fault}, which would only happen again.")
        if told.fate == last_fate == "silent" and not told.saved:
            stop(f"{fault}, the second in a row. Raise `timeout` above the time of an iteration.")
        if interrupted():
            stop(f"{fault} while the run was stopping.")

        if lost:
            (fewer := folder.again()).lose(lost)
            try:
                members, folder = fewer.planned(plan).topology, fewer
            except InputError as error:
                stop(f"{fault}, and the run {error}")
            remedy = f"The other {members.agents} go on" if members.agents > 1 else "One goes on"
        elif (restarts := restarts + 1) > allowed:
            stop(f"{fault}, and `restarts: {allowed}` allows no more.")
        else:
            remedy = f"Restart {restarts} of {allowed},"
        hint = " If it was only slow, raise `timeout`." * ((last_fate := told.fate) == "silent")
        print(f"warning: {fault}. {remedy} from the last checkpoint.{hint}", file=sys.stderr)


class Order(NamedTuple):
    """`dmsense ARGUMENTS` on so many ranks, under watchdogs if there is a timeout for those."""

    ranks: int
    arguments: Sequence[str]
    timeout: float | None = None


class Ranks:
    """A launcher and its ranks. They import at once, but start MPI only when they have a plan."""

    def __init__(self, order: Order) -> None:
        self.order, launcher = order, mpiexec(order.ranks)
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="dmsense-"))
            self._plan_file, columns = Path(folder, "plan.npz"), shutil.get_terminal_size().columns
            # Not every launcher takes our environment to other hosts.
            variables = {SUPERVISED: 1, PLAN_FILE: self._plan_file, "COLUMNS": columns}
            env = ["env", *(f"{name}={value}" for name, value in variables.items())]
            watchdog = [f"{RECOVERS}=1", *_WATCHDOG, str(order.timeout)] * bool(order.timeout)
            process = subprocess.Popen(
                [*launcher, *env, *watchdog, *_RANK, *order.arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=for_a_launcher(),
                start_new_session=True,
                preexec_fn=end_with_parent,
            )
            self._process, self._cleanup = stack.enter_context(process), stack.pop_all()

    def run(self, plan: "Plan", interrupted: Callable[[], bool], quiet: bool) -> LaunchStatus:
        """They tell an exit status, unless one was lost."""
        process, (ranks, _, timeout) = self._process, self.order
        with closing(self), _suspending(process):
            plan.save(self._plan_file)
            start_up = PATIENCE + ranks + timeout if timeout else math.inf
            told = _listen(process, interrupted, quiet, start_up)
        if not (told.ended or told.running or told.watched):  # the launch itself has failed
            told.status = process.returncode if process.returncode in (0, 2, 3, 4) else 1
        return told

    def close(self) -> None:
        with self._cleanup:
            if self._process.poll() is None:
                release_shared_memory(below=self._process.pid)
            self._process.kill()  # its ranks then die too; SIGTERM would only ask them


@contextmanager
def head_start(config: Path, arguments: Sequence[str]) -> Iterator[Ranks | None]:
    """Ranks that import while we plan, if their number can be read off the experiment.

    That is a guess, from files that nobody has checked yet. If it is wrong, others are started.
    """
    ranks = None
    with suppress(DmsenseError, LookupError, TypeError, ValueError, OSError):
        document = _peek(config)
        topology = document["network"]["topology"]
        if isinstance(topology, str):
            topology = _peek(config.parent / topology)
        agents = topology["agents"] if "agents" in topology else len(topology["neighbours"])
        if 0 < agents <= _EARLY_PER_CORE * len(available_cores()) and "on_failure" not in document:
            ranks = Ranks(Order(int(agents) + 1, arguments))
    with closing(ranks) if ranks else nullcontext():
        yield ranks


def _peek(path: Path) -> Any:
    """A pipe could be read only once."""
    return read_yaml(path) if path.suffix in (".yaml", ".yml") and path.is_file() else None


def _listen(
    process: subprocess.Popen[bytes], interrupted: Callable[[], bool], quiet: bool, start_up: float
) -> LaunchStatus:
    """Pass the ranks' output on until they end, or have not run after `start_up` seconds."""
    told, asked, unfinished, last = LaunchStatus(), False, "", "\n"
    clock, before, undisturbed, going = 0.0, time.monotonic(), 0.0, 0.0
    for errors, output in _output_of(process):
        lost = told.fate not in ("", "crashed")  # the launcher's account of that may be wrong
        if errors and not lost:
            print(last := errors, end="", file=sys.stderr, flush=True)
        *lines, unfinished = (unfinished + output).split("\n")
        text = told.take("".join(f"{line}\n" for line in lines))
        if text and not (quiet or lost):
            print(text, end="", flush=True)

        now = time.monotonic()
        clock, before = clock + min(now - before, LONGEST_TICK), now
        going = going if told.ended else clock
        if not interrupted():
            undisturbed = clock
        elif told.running and not asked:
            process.send_signal(signal.SIGUSR1)
            asked = True
        elif not told.running and clock > undisturbed + PATIENCE:
            raise DmsenseError("stopped before the ranks had started. Try `dmsense doctor`.")
        # MPICH's launcher misses a rank that is lost before MPI starts, and the others wait for it.
        leaving = _LAST_OUTPUT if told.fate and not told.running else PATIENCE
        if clock > going + leaving or (not told.running and clock > start_up):
            break
    print("" if quiet else unfinished, end="")
    print("\n" * (told.status is None and last[-1] != "\n"), end="", file=sys.stderr)  # after a bar
    return told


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

        family, stopped = [], []
        with suppress(psutil.Error):
            launcher = psutil.Process(process.pid)
            family = [launcher, *launcher.children(recursive=True)]
        for each in family:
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
