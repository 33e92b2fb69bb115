"""Parameters that decide how many ranks a test takes."""

import pytest


def on(ranks, *values):
    return pytest.param(*values, marks=pytest.mark.mpi(min_size=ranks))


def own_share(data, comm):
    """With one rank more than there are agents, rank 0 has no data."""
    return [None, *data][-comm.size :][comm.rank]
