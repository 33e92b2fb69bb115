"""Checks of what a run on ranks needs, for `dmsense doctor`."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

from dmsense_mpi.errors import InputError
from dmsense_mpi.limits import readable_size
from dmsense_mpi.mpi import library
from dmsense_mpi.mpi.environment import for_a_launcher

_SHARED_MEMORY = "/dev/shm"
_SHARED_BYTES_PER_RANK = 5e6  # what MPICH takes
_ROUNDS = 1000
_PATIENCE = 60  # seconds


def findings() -> Iterator[tuple[str, str]]:
    """What is checked and what was found, up to the first failure."""
    import mpi4py

    mpi4py.rc.initialize = False  # a process that has started MPI must not start a launcher
    yield from {
        "Python": sys.executable,
        "BLAS": _blas(),
        "shared memory": _shared_memory(),
    }.items()
    yield "MPI library", library.library_name()
    command = library.mpiexec(2)
    yield "launcher", f"{command[0]} ({library.launcher_name(command[0])})"
    yield "two ranks", _try([*command, sys.executable, "-m", "dmsense_mpi", "doctor"])
    yield "match", "the launcher and the library work together"


def _try(command: list[str]) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_PATIENCE, stdin=subprocess.DEVNULL,
            env=for_a_launcher(),
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        raise InputError(f"two ranks did not finish an exchange in {_PATIENCE} s") from None
    if done.returncode:
        raise InputError(f"two ranks failed: {done.stderr.strip().removeprefix('error: ')}")
    return done.stdout.strip()


def time_an_exchange() -> str:
    """Pass a 50×4 block around a ring of all ranks. Rank 0 gets a line that tells of it."""
    import numpy as np

    comm = library.world()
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

    from dmsense_mpi.mpi import cores

    pools = [
        f"{p['internal_api']} {p['version']}, {p['num_threads']} threads" for p in threadpool_info()
    ]
    rule = (
        cores.users_choice() or f"the agents on this host share its {len(cores.available())} cores"
    )
    return f"{'; '.join(pools) or 'threads cannot be controlled'}; in a run, {rule}"


def _shared_memory() -> str:
    if not os.access(_SHARED_MEMORY, os.W_OK):
        return f"no {_SHARED_MEMORY} to write to"
    free = shutil.disk_usage(_SHARED_MEMORY).free
    ranks = int(free / _SHARED_BYTES_PER_RANK)
    return f"{readable_size(free)} free in {_SHARED_MEMORY}, enough for {ranks:,} MPICH ranks"
