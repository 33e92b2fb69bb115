"""Runs side by side in worker processes, as many as the cores and the memory allow."""

import ctypes
import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psutil

from dmsense_mpi import limits
from dmsense_mpi.errors import DmsenseError
from dmsense_mpi.mpi.environment import cap_accelerate, on_stopping_signals

# A fork starts at once, where a new interpreter takes seconds. macOS's BLAS does not survive one.
_CONTEXT = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_POLL = 0.05  # seconds
_HEADROOM = 1.25  # times the most memory that a worker was seen to hold


class Task(NamedTuple):
    """One run."""

    run: Callable[[Callable[[], bool]], None]  # once loaded, it keeps asking whether to stop
    size: Hashable  # the same for tasks that need the same memory; None for hardly any
    accompanied: Callable[[], None]  # called once, in this process, if it runs beside another


class _Orders(ctypes.Structure):
    """Shared without a lock, which a killed worker might never release."""

    _fields_ = (
        ("stop", ctypes.c_bool),  # each run, with a checkpoint
        ("leave", ctypes.c_bool),  # once idle, since a broken pool may not be able to say so
        ("abort", ctypes.c_bool),
    )


_orders: _Orders  # these three are a worker's
_loaded: Any
_busy = threading.Lock()


def run_tasks(tasks: Sequence[Task], jobs: int, interrupted: Callable[[], bool]) -> Iterator[int]:
    """Start the tasks in their order, and give the place of each as it returns.

    After an interruption or a failure, those under way are asked to stop and no more start. Of
    several failures, that of the earliest task is raised.
    """
    orders, loaded = _CONTEXT.RawValue(_Orders), _CONTEXT.RawArray(ctypes.c_bool, len(tasks))
    waiting, room = deque(range(len(tasks))), _Room()
    running: dict[Future[None], int] = {}
    failures: dict[int, BaseException] = {}
    accompanied: set[int] = set()
    with _pool(jobs, orders, loaded) as pool:
        while running or (waiting and not orders.stop):
            if interrupted():
                orders.stop = True
            room.measure([tasks[place].size for place in running.values() if loaded[place]])
            while waiting and len(running) < jobs and not orders.stop:
                if not room.admits(tasks[waiting[0]], [tasks[p] for p in running.values()]):
                    break
                place = waiting.popleft()
                running[_submit(pool, tasks[place], place)] = place
                for each in {*running.values()} - accompanied if len(running) > 1 else ():
                    tasks[each].accompanied()
                    accompanied.add(each)
            for future in wait(running, _POLL, FIRST_COMPLETED).done:
                place = running.pop(future)
                if failure := future.exception():
                    failures[place], orders.stop = failure, True
                    orders.leave |= isinstance(failure, BrokenProcessPool)
                else:
                    room.measure([tasks[place].size])
                    yield place
    if orders.leave:
        raise DmsenseError(
            "a worker process was killed, as happens when memory runs out. Run the sweep again to "
            "continue, perhaps with fewer --jobs."
        )
    if failures:
        raise failures[min(failures)]


class _Room:
    """Whether memory has room for another run, going by what the workers have held so far."""

    def __init__(self) -> None:
        self._free = min(limits.ceiling()[0], psutil.virtual_memory().available)
        self._peak = 0
        self._measured: set[Hashable] = {None}

    def measure(self, loaded: Sequence[Hashable]) -> None:
        """Tasks of these sizes have loaded their data."""
        for worker in multiprocessing.active_children():
            with suppress(psutil.Error):
                self._peak = max(self._peak, psutil.Process(worker.pid).memory_info().rss)
        self._measured.update(loaded)

    def admits(self, task: Task, running: Sequence[Task]) -> bool:
        """Of the tasks whose need is not known yet, one loads at a time."""
        unknown = sum(each.size not in self._measured for each in (task, *running))
        fits = (len(running) + 1) * self._peak * _HEADROOM <= self._free
        return not running or (unknown <= 1 and fits)


@contextmanager
def _pool(jobs: int, orders: _Orders, loaded: Any) -> Iterator[ProcessPoolExecutor]:
    cap_accelerate(jobs)
    pool = ProcessPoolExecutor(jobs, _CONTEXT, _set_up_worker, (orders, loaded))
    try:
        yield pool
    except BaseException as error:
        orders.stop, orders.abort = True, isinstance(error, KeyboardInterrupt)
        raise
    finally:
        try:
            pool.shutdown()
        finally:
            orders.abort = True  # for a second Ctrl-C while we wait


def _submit(pool: ProcessPoolExecutor, task: Task, place: int) -> Future[None]:
    """A pool that broke while idle fails like one that breaks at work."""
    try:
        return pool.submit(_work, task.run, place)
    except BrokenProcessPool as error:
        failed: Future[None] = Future()
        failed.set_exception(error)
        return failed


def _set_up_worker(orders: _Orders, loaded: Any) -> None:
    """A terminal or a scheduler signals the workers too. Their runs then stop with all others."""
    global _orders, _loaded
    _orders, _loaded = orders, loaded
    on_stopping_signals(lambda *_: setattr(orders, "stop", True))
    threading.Thread(target=_watch, daemon=True).start()


def _watch() -> None:
    """End this worker with its parent, or when told to."""
    parent = multiprocessing.parent_process()
    while parent and parent.is_alive() and not _orders.abort:
        if _orders.leave and _busy.acquire(blocking=False):
            break
        parent.join(2 * _POLL)
    os._exit(1)


def _work(run: Callable[[Callable[[], bool]], None], place: int) -> None:
    def asked_to_stop() -> bool:
        _loaded[place] = True
        return _orders.stop

    with _busy:
        run(asked_to_stop)
