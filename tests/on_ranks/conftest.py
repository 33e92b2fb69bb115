import sys
import time

import pytest
from mpi4py import MPI


def pytest_runtest_logreport(report):
    """A failure on one rank would leave the others waiting."""
    if report.failed:
        print(f"{report.nodeid} failed:\n{report.longreprtext}", file=sys.__stderr__, flush=True)
        time.sleep(0.2)
        MPI.COMM_WORLD.Abort(1)


@pytest.fixture
def first_ranks():
    """A communicator of the first so many ranks, or None on the others, which then idle."""
    world, made = MPI.COMM_WORLD, []

    def split(size):
        assert size <= world.size
        made.append(world.Split(0 if world.rank < size else 1))
        return made[-1] if world.rank < size else None

    yield split
    done = world.Ibarrier()
    while not done.Test():
        time.sleep(0.01)
    for comm in made:
        comm.Free()
