"""What surrounds a rank on its host: the launcher's variables, signals, processes and cores."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dmsense_mpi.errors import StoppedError

SUPERVISED = "DMSENSE_SUPERVISED"  # set if a supervisor reads the status lines
RECOVERS = "DMSENSE_RECOVERS"  # set if it will start the ranks again after a loss
PLAN_FILE = "DMSENSE_PLAN"  # where it has left its plan for rank 0

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)  # in good order
LONGEST_TICK = 1.0  # seconds: after a longer gap in a loop it was we who were suspended
_PR_SET_PDEATHSIG = 1
_MPICH_MEMORY = re.compile(rb"(?m) (/dev/shm/mpich_\w+)$")
_GRACE = 2.0  # seconds, in which a load may still end, so that the run leaves a checkpoint

Place = tuple[str, frozenset[int]]  # a host, and the cores that a rank may use there
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Launch(NamedTuple):
    rank: int
    ranks: int  # at least so many, where a launcher leaves the number for MPI to tell
    speaks: bool  # of a failure that all ranks find alike: one on each host does


# For this rank, the number of ranks, and its place on its host. The innermost launcher comes first.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),  # MVAPICH
    ("MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE", "MVP_COMM_WORLD_LOCAL_RANK"),
    ("MPIRUN_RANK", "MPIRUN_NPROCS", ""),
    ("PMI_ID", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"),  # MPICH with -pmi-port
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),  # MPICH, Intel MPI, Flux, srun --mpi=pmi2
    ("PALS_RANKID", "PALS_LOCAL_SIZE", "PALS_LOCAL_RANKID"),
    ("ALPS_APP_PE", "", ""),
)


def launched_as() -> Launch | None:
    """This process's place among the ranks, if a launcher started it."""
    variables = _own_variables()

    def number(name: str, default: int = 0) -> int:
        return int(text) if (text := variables.get(name, "")).isdecimal() else default

    for rank, ranks, on_host in _LAUNCHERS:
        if rank in variables:
            own = number(rank)
            return Launch(own, max(number(ranks), own + 1), not (own and number(on_host, own)))
    # In a Slurm step of one task, as in a batch script, we start the ranks ourselves.
    if (tasks := number("SLURM_STEP_NUM_TASKS")) > 1 and not _in_a_slurm_shell():
        # Below a task's own process, nothing shows that the other tasks run this command too.
        is_the_task = number("SLURM_TASK_PID") == os.getpid()
        own = number("SLURM_PROCID")
        return Launch(own, tasks, not (is_the_task and number("SLURM_LOCALID", own)))
    if "PMIX_RANK" in variables and "SLURM_PROCID" not in variables:
        own = number("PMIX_RANK")
        return Launch(own, own + 1, not own)
    return None


def for_a_launcher() -> dict[str, str]:
    """The environment for a launcher that we start."""
    # It may call srun, which would wait for ever for the cores of the step that we are in.
    shared = {"SLURM_OVERLAP": "1"} if "SLURM_STEP_ID" in os.environ else {}
    if cores := os.getenv("SLURM_CPUS_PER_TASK"):  # which srun has not always inherited
        shared["SRUN_CPUS_PER_TASK"] = os.getenv("SRUN_CPUS_PER_TASK", cores)
    return _own_variables() | shared


def _own_variables() -> dict[str, str]:
    """The environment, without what makes an interactive Slurm shell look like a rank."""
    started_in_it = {"OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"} & os.environ.keys()
    if started_in_it or not _in_a_slurm_shell():
        return dict(os.environ)
    return {k: v for k, v in os.environ.items() if not k.startswith(("PMI_", "PMIX_", "PALS_"))}


def _in_a_slurm_shell() -> bool:
    """Of `srun --pty` or `salloc`. Tasks that it starts inherit its variables, but no terminal."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    import psutil

    with suppress(KeyError, ValueError, psutil.Error):
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        return task.pid != os.getpid() and task.terminal() is not None
    return True


def on_stopping_signals(handler: Callable[[int, object], object]) -> None:
    """Handle all signals that ask for a stop, but for a hangup under nohup."""
    for number in STOPPING:
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):
            signal.signal(number, handler)


class Interruption:
    """Notes a stopping signal in place of dying from it. Ctrl-C a second time stops at once."""

    def __init__(self) -> None:
        self._received: set[int] = set()
        self._loading = False
        on_stopping_signals(self._note)

    def __call__(self) -> bool:
        """Whether a stop has been asked for."""
        return bool(self._received)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Inside, nothing asks whether to stop and nothing can be lost, so a stop breaks off."""

        def break_off(*_: object) -> None:
            raise StoppedError("stopped while the input was being read. Nothing has changed.")

        signal.siginterrupt(signal.SIGUSR1, True)  # MPICH's handler would let a blocked read go on
        before, self._loading = signal.signal(signal.SIGALRM, break_off), True
        try:
            self._count_down()
            yield
        finally:
            self._loading = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT and number in self._received:
            raise KeyboardInterrupt
        self._received.add(number)
        self._count_down()

    def _count_down(self) -> None:
        """Again and again, since a library may swallow any exception."""
        if self._loading and self._received and not signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.setitimer(signal.ITIMER_REAL, _GRACE, _GRACE / 4)


@contextmanager
def message_if_killed(text: str) -> Iterator[None]:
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


def release_shared_memory(below: int | None = None) -> None:
    """Take the name off MPICH's file in /dev/shm, so that it goes with the last rank that maps it.

    That is the file of this process, once all ranks have started MPI, or else of the processes
    `below` a launcher that is about to be killed. MPICH itself removes it only at an orderly end.
    """
    processes: list[object] = [] if below else ["self"]
    if below:
        import psutil

        with suppress(psutil.Error):
            processes = [child.pid for child in psutil.Process(below).children(recursive=True)]
    for process in processes:
        with suppress(OSError):
            for name in {*_MPICH_MEMORY.findall(Path(f"/proc/{process}/maps").read_bytes())}:
                Path(os.fsdecode(name)).unlink(missing_ok=True)


def await_the_plan() -> None:
    """Of a supervisor on this host. Until then it may call the run off, which leaves no trace."""
    while (name := os.getenv(PLAN_FILE)) and Path(name).parent.exists() and not Path(name).exists():
        time.sleep(0.005)


@contextmanager
def few_blas_threads() -> Iterator[None]:
    """For NumPy's import, or every rank starts a thread for each core. It gets its share later."""
    if thread_variables():
        yield
        return
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        yield
    finally:
        del os.environ["OPENBLAS_NUM_THREADS"]


def cap_accelerate(processes: int) -> None:
    """macOS's BLAS reads its variable once, as NumPy loads, and cannot be capped afterwards."""
    own = (os.getenv(name, "") for name in _THREAD_VARIABLES)
    threads = next(filter(str.isdecimal, own), max(len(available_cores()) // processes, 1))
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", str(threads))


def end_with_parent() -> None:
    """Leave nothing behind even if the parent of this process is killed outright."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def available_cores() -> frozenset[int]:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def cores_per_agent(own: Place, agents: Sequence[Place]) -> int:
    """One agent's whole cores, once divided among the agents that may use them. It may be 0."""
    rivals = sum(host == own[0] and bool(cores & own[1]) for host, cores in agents)
    return len(own[1]) // rivals


def thread_variables() -> str:
    """The variables with which the user has set a number of threads, if any."""
    return " ".join(f"{name}={os.environ[name]}" for name in _THREAD_VARIABLES if os.getenv(name))


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    """Cap BLAS inside, unless the user has set a number. Uncapped, it can slow a run twentyfold.

    A library that loads later, as SciPy's own OpenBLAS does, reads the variables. Afterwards it
    gets the threads that the others had.
    """
    from threadpoolctl import ThreadpoolController

    if thread_variables():
        yield
        return
    before = ThreadpoolController()
    usual = max((pool.num_threads for pool in before.lib_controllers), default=threads)
    known = {pool.filepath for pool in before.lib_controllers}
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    try:
        with before.limit(limits=threads):
            yield
    finally:
        for name in _THREAD_VARIABLES:
            os.environ.pop(name, None)
        for pool in ThreadpoolController().lib_controllers:
            if pool.filepath not in known:
                pool.set_num_threads(usual)
