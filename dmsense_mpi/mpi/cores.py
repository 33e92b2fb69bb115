"""Each rank's share of its host's cores. Uncapped BLAS threads can slow a run twentyfold."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController

Place = tuple[str, frozenset[int]]  # a host, and the cores that a rank may use there
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def available() -> frozenset[int]:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def fair_share(own: Place, agents: Sequence[Place]) -> int:
    """One agent's whole cores, once divided among the agents that may use them. It may be 0."""
    rivals = sum(host == own[0] and bool(cores & own[1]) for host, cores in agents)
    return len(own[1]) // rivals


def users_choice() -> str:
    """The variables with which the user has set a number of threads, if any."""
    return " ".join(f"{name}={os.environ[name]}" for name in _THREAD_VARIABLES if os.getenv(name))


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Cap BLAS inside, unless the user has set a number of threads.

    A library that loads later, as SciPy's own OpenBLAS does, reads the variables. Afterwards it
    gets the threads that the others had.
    """
    if users_choice():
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
