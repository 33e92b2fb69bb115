"""Ending the job from one rank, with one message."""

import os
import sys
import time
import traceback
from contextlib import suppress
from typing import NoReturn

from mpi4py import MPI

from dmsense_mpi.errors import DmsenseError, explained
from dmsense_mpi.mpi import news, ulfm
from dmsense_mpi.mpi.waiting import NOTHING, Tag, Waiter

_NOTICE_TIME, _SPEAKING_TIME = 0.4, 10.0  # in seconds


def wait_to_speak(waiter: Waiter) -> None:
    """Ranks often fail for one cause, and only one should say so. That one ends the job."""
    with suppress(MPI.Exception):
        if not _first_to_fail(waiter):
            time.sleep(_SPEAKING_TIME)  # and return only if that rank has died


def end_job(error: BaseException | None) -> NoReturn:
    """End all ranks, after a failure that the others know nothing of."""
    if isinstance(error, DmsenseError | MemoryError):
        print(f"error: {explained(error)}", file=sys.stderr, flush=True)
    elif error:
        trace = "".join(traceback.format_exception(error))
        print(f"{trace}error: rank {MPI.COMM_WORLD.rank} failed", file=sys.stderr, flush=True)
    status = getattr(error, "exit_status", 1)
    news.tell_status(status)
    time.sleep(0.1)  # for the launcher to pass the message on
    if ulfm.enabled():
        ulfm.end_job()
    MPI.COMM_WORLD.Abort(status)
    os._exit(status)  # MPICH's Abort can return before the launcher has ended this rank


def _first_to_fail(waiter: Waiter) -> bool:
    """The lowest rank wins a tie."""
    comm = waiter.comm
    if waiter.heard_from(Tag.FAILED, _NOTICE_TIME / 4):
        return False
    notices = [comm.Isend(NOTHING, rank, Tag.FAILED) for rank in range(comm.size)]
    MPI.Request.Testall(notices)  # a frozen rank never takes its own
    return min(waiter.heard_from(Tag.FAILED, _NOTICE_TIME), default=comm.rank) >= comm.rank
