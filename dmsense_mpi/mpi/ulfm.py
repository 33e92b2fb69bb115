"""Open MPI under `--with-ft ulfm`, where a rank's death does not end the job.

Nor does MPI_Abort, which leaves the other ranks hanging, and so does a death before MPI has
started. What does end such a job is SIGTERM to any of the launcher's daemons.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from dmsense_mpi.mpi.environment import end_with_parent, message_if_killed

_SETTINGS = {
    "async_mpi_finalize": "1",  # or MPI's end may wait for the dead
    # Addresses are looked up at the start. For a dead rank on another host, that never returns.
    "mpi_add_procs_cutoff": "100000",
}
_DAEMONS = ("prterun", "prted", "mpirun", "mpiexec")
_PAUSE, _LOOKS = 0.5, 10  # seconds between looks, and how many in a row must miss a rank
_TOO_EARLY = "MPI did not start. If a rank was lost meanwhile, run the same command again."
_DYING_TIME = 30.0  # seconds


def enabled() -> bool:
    return os.getenv("OMPI_MCA_mpi_ft_enable", "").lower() in ("1", "true")  # noqa: SIM112


def terminate_daemon() -> None:
    """This rank lives until the job ends, or the others would go on without it."""
    if daemon := _daemon():
        daemon.terminate()
        time.sleep(_DYING_TIME)


@contextmanager
def watching_the_start() -> Iterator[None]:
    """End the job if a rank on this host is lost inside. No thread runs while MPI starts."""
    import multiprocessing

    for name, value in _SETTINGS.items():
        os.environ.setdefault(f"OMPI_MCA_{name}", value)
    watcher = multiprocessing.get_context("fork").Process(target=_count_ranks, daemon=True)
    watcher.start()
    first = os.getenv("OMPI_COMM_WORLD_RANK") == "0"
    try:  # or MPI finds the loss by itself, and ends this rank with a message of its own
        with message_if_killed(_TOO_EARLY) if first else nullcontext():
            yield
    finally:
        watcher.kill()
        watcher.join()


def _count_ranks() -> None:
    import psutil

    end_with_parent()
    daemon, ranks, missed = _daemon(), int(os.getenv("OMPI_COMM_WORLD_LOCAL_SIZE", "0")), 0
    while daemon and missed < _LOOKS:
        time.sleep(_PAUSE)
        with suppress(psutil.Error):
            awake = [each for each in daemon.children() if each.status() != psutil.STATUS_STOPPED]
            missed = missed + 1 if len(awake) < ranks else 0
    if daemon and min(awake, key=lambda each: each.pid, default=0) in psutil.Process().parents():
        message = "a rank was lost before MPI had started. Run the same command again."
        print(f"error: {message}", file=sys.stderr, flush=True)
        time.sleep(_PAUSE)
        daemon.terminate()


def _daemon() -> Any:
    """The launcher's process that started this rank."""
    import psutil

    with suppress(psutil.Error):
        return next((each for each in psutil.Process().parents() if each.name() in _DAEMONS), None)
