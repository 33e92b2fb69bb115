"""A map from named ranges, of which each rank holds one strip."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.fields import NOISE, square
from tests.on_ranks.sizes import on, own_share

SURVEY = square(40, 0, anchors=5, reach=28)
NAMES = np.array([f"n{k}" for k in range(40)])


@pytest.mark.parametrize("gossip", [on(4, "relay"), on(5, "chebyshev")])
def test_both_backends_find_one_map(comm, gossip):
    order = np.argsort(SURVEY.points[SURVEY.pairs[:, 0], 0])
    (i, j), ranges = NAMES[SURVEY.pairs].T, SURVEY.ranges
    data = [
        dm.measurements("distances", i=i[own], j=j[own], distance=ranges[own])
        for own in [*np.array_split(order, 3), order[:0]]  # the last agent has none
    ]
    anchors = {NAMES[row]: SURVEY.points[row] for row in SURVEY.anchors}
    keys = {"anchors": anchors, "gossip": gossip, "log_every": 100}
    keys |= {"loss": "soft_l1", "loss_scale": NOISE}
    on_ranks = dm.solve(own_share(data, comm), nx.path_graph(4), comm=comm, **keys)
    assert (on_ranks.names, on_ranks.status) == (NAMES.tolist(), "converged")
    assert SURVEY.error(on_ranks.coordinates) < 0.3
    if comm.rank == 0:
        local = dm.solve(data, nx.path_graph(4), **keys)
        assert np.abs(local.coordinates - on_ranks.coordinates).max() < 1e-6
        assert local.summary["outliers"] == on_ranks.summary["outliers"] > 0
