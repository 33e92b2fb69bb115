"""Runs that go on until something is done to them, and the MPI that runs them."""

import time
from contextlib import contextmanager

import psutil
import pytest

from benchmarks.faults import rank_processes, rows_in
from dmsense_mpi.mpi.library import launcher_name, mpiexec
from tests.support import TIMEOUT, experiment, finished, started, write_yaml

OPEN_MPI = launcher_name(mpiexec(1)[0]).startswith("Open MPI")
only_open_mpi = pytest.mark.skipif(not OPEN_MPI, reason="needs Open MPI")


def endless(tmp_path, agents=2, **keys):
    document = experiment(agents, "path", iterations=10**8, tolerance=0, step_size=0.1) | keys
    return write_yaml(tmp_path / "endless.yaml", document)


def wait_until(condition, process=None):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert process is None or process.poll() is None, finished(process, None)
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def under_way(config, out, *flags, **options):
    """A run that has logged some iterations, and its ranks. None of them may outlive it."""
    with started("run", config, "--out", out, *flags, **options) as process:
        wait_until(lambda: rows_in(out) >= 5, process)
        ranks = rank_processes(process.pid)
        yield process, ranks
        survivors = psutil.wait_procs(ranks.values(), timeout=10)[1]
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in survivors)


def goes_on(process, out):
    """Wait for further rows, beyond any that were already on their way."""
    time.sleep(1)
    rows = rows_in(out)
    wait_until(lambda: rows_in(out) > rows, process)
