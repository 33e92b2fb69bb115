"""Slow, late, sleeping and lying neighbours, and the pooled truth, on ranks."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from tests import conditions
from tests.networks import SHARES, M
from tests.on_ranks.sizes import on, own_share
from tests.support import ROOT, measured

DATA = measured(SHARES)


@pytest.mark.parametrize(
    ("kind", "condition"),
    [
        *(("fixed", each) for each in conditions.CONDITIONS),
        ("matchings", "all"),
        ("directed", "all"),
    ],
)
@pytest.mark.mpi(min_size=M + 1)
def test_iterates_counts_and_clock_are_those_of_the_naive_network(comm, kind, condition):
    for keywords, factors, net in conditions.cases(kind, condition):
        conditions.assert_equal(
            dm.solve(own_share(DATA, comm), comm=comm, **keywords), factors, net
        )


@pytest.mark.open_mpi
@pytest.mark.parametrize("method", [on(M, "tracking"), on(M + 1, conditions.ADMM)], ids=len)
def test_both_backends_stop_alike_and_resume_each_others_checkpoints(comm, tmp_path, method):
    keys = {"activation": 0.8, "delay": 1, "rounds": 1, "tolerance": 1e-3, "step_size": 0.15}
    keys |= conditions.CLOCK | {"method": method, "truth": "pooled", "init": "spectral"}
    graph, out = nx.complete_graph(M), comm.bcast(tmp_path)
    if comm.rank == 0:
        dm.solve(DATA, graph, 2, out=out, iterations=10, **keys)
    on_ranks = dm.solve(own_share(DATA, comm), graph, 2, comm=comm, out=out, resume=True, **keys)
    if comm.rank == 0:
        local = dm.solve(DATA, graph, 2, **keys)
        assert on_ranks.status == local.status == "converged"
        for name in local.metrics.keys() - {"seconds"}:
            np.testing.assert_allclose(on_ranks.metrics[name], local.metrics[name], 1e-6, 1e-9)


@pytest.mark.mpi(min_size=9)
def test_the_trimmed_mean_withstands_a_liar(comm):
    result = dm.run(ROOT / "launch/trimmed_mean.yaml", {"solver.tolerance": 1e-8}, comm=comm)
    assert result.status == "converged"
    assert result.summary["worst_error"] < 1e-6
