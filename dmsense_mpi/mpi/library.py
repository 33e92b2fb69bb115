"""The MPI that is installed, its launcher, and the checks that the two work together."""

import ctypes
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

from dmsense_mpi.errors import InputError, LaunchError
from dmsense_mpi.limits import readable_size
from dmsense_mpi.mpi import ulfm
from dmsense_mpi.mpi.environment import (
    available_cores,
    for_a_launcher,
    launched_as,
    thread_variables,
)

if TYPE_CHECKING:
    from mpi4py import MPI

_NO_MPI = (
    "Install the extra `mpich` (pip install mpich), load your cluster's MPI module, or run in one "
    "process with --backend local."
)
_OTHER_MPI = (
    "the launcher belongs to another MPI. Use this MPI's own mpiexec (or with srun, the matching "
    "--mpi option). `dmsense doctor` shows both."
)

_SHARED_MEMORY = "/dev/shm"
_SHARED_BYTES_PER_RANK = 5e6  # what MPICH takes
_ROUNDS = 1000
_PATIENCE = 60  # seconds


def world() -> "MPI.Intracomm":
    """Start MPI, and check that it sees the ranks that the launcher started."""
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    os.environ.setdefault("UCX_DEBUG_SIGNO", "0")  # or that transport takes SIGHUP for itself
    name, launch = library_name(), launched_as()
    from mpi4py import MPI

    if not MPI.Is_initialized():
        # MPICH aborts if it is offered only PMIx, unless it was built for that.
        only_pmix = "PMIX_RANK" in os.environ and not {"PMI_FD", "PMI_PORT"} & os.environ.keys()
        if only_pmix and name.startswith("MPICH") and not _built_with_pmix():
            raise LaunchError(f"the launcher offers PMIx, which {name} lacks: {_OTHER_MPI}")
        with ulfm.watching_the_start() if ulfm.enabled() else nullcontext():
            MPI.Init_thread()
    if launch and launch.ranks > 1 and MPI.COMM_WORLD.size == 1:
        raise LaunchError(
            f"the launcher started several ranks, but {name} sees only one: {_OTHER_MPI}"
        )
    return MPI.COMM_WORLD


def joined() -> bool:
    """Whether this process has started MPI along with others, who thus share its failures."""
    module = sys.modules.get("mpi4py.MPI")
    return bool(module and module.Is_initialized() and module.COMM_WORLD.size > 1)


def leads() -> bool:
    """Whether this is the lowest rank that lives, once it has `joined`."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    dead = comm.Get_failed().Translate_ranks(None, comm.group) if ulfm.enabled() else ()
    return all(rank in dead for rank in range(comm.rank))


def _built_with_pmix() -> bool:
    """Its options say so, or else PMIx was loaded with it."""
    from mpi4py import MPI

    loaded = hasattr(ctypes.CDLL(None), "PMIx_Init")
    return loaded or bool(re.search(r"--with-pmi\S*(x|cray)", MPI.Get_library_version()))


def library_name() -> str:
    """The MPI library's name and version."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise LaunchError(f"no MPI library could be loaded ({cause}). {_NO_MPI}") from None
    name, numbers = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, numbers))}"


def mpiexec(ranks: int) -> list[str]:
    """The command that starts `ranks` processes here, however few the cores."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    path = shutil.which("mpiexec", path=folders) or shutil.which("mpirun", path=folders)
    if path is None:
        raise InputError(f"there is no mpiexec to start the ranks with. {_NO_MPI}")
    flags = []
    if launcher_name(path).startswith("Open MPI"):
        flags = ["--oversubscribe", "--bind-to", "none"]
        flags += ["--allow-run-as-root"] * (os.geteuid() == 0)
    return [path, *flags, "-n", str(ranks)]


def launcher_name(path: str) -> str:
    """Which MPI's launcher the program at `path` is, and its version."""
    banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    families = {
        "Open MPI": "Open MPI",
        "OpenRTE": "Open MPI",
        "HYDRA": "MPICH",
        "Intel": "Intel MPI",
    }
    family = next((name for mark, name in families.items() if mark in banner), "unknown")
    version = re.search(r"\d+(\.\d+)+", banner)
    return f"{family} {version[0]}" if version else family


def installation_checks() -> Iterator[tuple[str, str]]:
    """What is checked and what was found, up to the first failure."""
    import mpi4py

    mpi4py.rc.initialize = False  # a process that has started MPI must not start a launcher
    yield "Python", sys.executable
    yield "BLAS", _blas()
    yield "shared memory", _shared_memory()
    yield "MPI library", library_name()
    command = mpiexec(2)
    yield "launcher", f"{command[0]} ({launcher_name(command[0])})"
    yield "two ranks", _try([*command, sys.executable, "-m", "dmsense_mpi", "doctor"])
    yield "match", "the launcher and the library work together"


def _try(command: list[str]) -> str:
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            timeout=_PATIENCE,
            stdin=subprocess.DEVNULL,
            env=for_a_launcher(),
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"two ranks did not finish an exchange in {_PATIENCE} s") from None
    if done.returncode:
        raise InputError(f"two ranks failed: {done.stderr.strip().removeprefix('error: ')}")
    return done.stdout.strip()


def time_an_exchange() -> str:
    """Pass a 50×4 block around a ring of all ranks. Rank 0 gets a line that tells of it."""
    import numpy as np

    comm = world()
    from dmsense_mpi.mpi.waiting import Waiter

    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    sent, received = np.full((50, 4), float(comm.rank)), np.empty((50, 4))
    hosts, waiter, began = comm.allgather(socket.gethostname()), Waiter(comm), time.perf_counter()
    for _ in range(_ROUNDS):
        waiter.wait([comm.Irecv(received, before), comm.Isend(sent, after)], [before, after])
    microseconds = 1e6 * (time.perf_counter() - began) / _ROUNDS
    if not all(comm.allgather(bool((received == before).all()))):
        raise InputError("a message arrived damaged: this MPI is broken")
    ranks = f"{comm.size} ranks on {', '.join(dict.fromkeys(hosts))}"
    return "" if comm.rank else f"{ranks} exchange a 50×4 block in {microseconds:.0f} µs\n"


def _blas() -> str:
    import numpy  # noqa: F401  (loads BLAS)
    from threadpoolctl import threadpool_info

    pools = [
        f"{p['internal_api']} {p['version']}, {p['num_threads']} threads" for p in threadpool_info()
    ]
    rule = thread_variables() or f"the agents on this host share its {len(available_cores())} cores"
    return f"{'; '.join(pools) or 'threads cannot be controlled'}; in a run, {rule}"


def _shared_memory() -> str:
    if not os.access(_SHARED_MEMORY, os.W_OK):
        return f"no {_SHARED_MEMORY} to write to"
    free = shutil.disk_usage(_SHARED_MEMORY).free
    ranks = int(free / _SHARED_BYTES_PER_RANK)
    return f"{readable_size(free)} free in {_SHARED_MEMORY}, enough for {ranks:,} MPICH ranks"
