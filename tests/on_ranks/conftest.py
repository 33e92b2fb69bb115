"""These tests run inside one MPI job, under pytest-mpi. tests/test_on_ranks.py starts it."""

import sys
import time

import pytest
from mpi4py import MPI


def pytest_runtest_logreport(report):
    """A failure on one rank would leave the others waiting, and a skip would hide a test."""
    if not report.passed:
        message = f"{report.nodeid} {report.outcome}:\n{report.longreprtext}"
        print(message, file=sys.__stderr__, flush=True)
        time.sleep(0.2)  # for the launcher to pass that on
        MPI.COMM_WORLD.Abort(1)


@pytest.fixture(autouse=True)
def comm(request):
    """The first `min_size` ranks of the job, by the test's mark `mpi`. The others get None."""
    world, size = MPI.COMM_WORLD, request.node.get_closest_marker("mpi").kwargs["min_size"]
    part = world.Split(0 if world.rank < size else 1)
    yield part if world.rank < size else None
    done = world.Ibarrier()
    while not done.Test():  # a blocking wait would spin on the cores of those that work
        time.sleep(0.01)
    part.Free()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """A rank that the test does not need leaves its body out."""
    return True if pyfuncitem.funcargs["comm"] is None else None
