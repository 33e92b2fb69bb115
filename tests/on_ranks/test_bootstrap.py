"""A bootstrap of which each rank holds its own counts."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.states import as_measurements, drawn_counts, noisy_state
from dmsense_mpi.bootstrap.refits import Refits
from dmsense_mpi.methods.lbfgs import Memory
from tests.on_ranks.sizes import own_share

DATA = [as_measurements(drawn_counts(noisy_state(2, 0.8)[1], 200, site)) for site in range(4)]
KEYS = {"loss": "likelihood", "uncertainty": {"resamples": 70, "level": 0.9}}


@pytest.mark.mpi(min_size=5)
def test_both_backends_give_the_same_refits(comm):
    on_ranks = dm.solve(own_share(DATA, comm), nx.path_graph(4), 4, comm=comm, **KEYS)
    if comm.rank == 0:
        local = dm.solve(DATA, nx.path_graph(4), 4, **KEYS)
        ours, theirs = (run.resamples @ run.resamples.conj().mT for run in (on_ranks, local))
        assert ours == pytest.approx(theirs, abs=1e-5)


@pytest.mark.mpi(min_size=4)
def test_a_rank_that_rounds_otherwise_is_drawn_back(comm, monkeypatch):
    exact, step, gaps = Memory.step, Refits.step, []

    def watched(self, state):
        factors = comm.allgather(state.factors)
        gaps.append(np.abs(factors[3] - factors[0]).max(initial=0))
        if comm.rank == 3:
            monkeypatch.setattr(Memory, "step", lambda *given: exact(*given) * (1 + 1e-6))
        return step(self, state)

    monkeypatch.setattr(Refits, "step", watched)
    keys = KEYS | {"uncertainty": {"resamples": 3, "level": 0.01}}
    dm.solve(own_share(DATA, comm), nx.path_graph(4), 4, comm=comm, **keys)
    assert gaps[-1] < max(gaps) / 100


@pytest.mark.mpi(min_size=5)
def test_and_the_same_interval_of_a_fidelity(comm):
    keys = {"truth": noisy_state(2, 0.8)[0], "uncertainty": {"resamples": 3, "level": 0.01}}
    on_ranks = dm.solve(own_share(DATA, comm), nx.path_graph(4), comm=comm, **keys)
    if comm.rank == 0:
        local = dm.solve(DATA, nx.path_graph(4), **keys)
        ours, theirs = (run.summary["uncertainty"]["fidelity"] for run in (on_ranks, local))
        assert ours == pytest.approx(theirs, rel=1e-4)
