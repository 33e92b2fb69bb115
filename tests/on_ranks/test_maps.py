"""A map from named ranges, of which each rank holds one strip."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.fields import square, star
from tests.on_ranks.sizes import on, own_share
from tests.surveys import anchors_of, noisy

SURVEY = noisy(square(40, 0, anchors=5, reach=28), 0.1, offset=0.4, blocked=0.1)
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
    on_ranks = dm.solve(own_share(data, comm), nx.path_graph(4), comm=comm, **keys)
    assert (on_ranks.names, on_ranks.status) == (NAMES.tolist(), "converged")
    assert SURVEY.error(on_ranks.coordinates) < 0.3
    assert on_ranks.summary["range_offset"] == pytest.approx(0.4, abs=0.06)
    if comm.rank == 0:
        local = dm.solve(data, nx.path_graph(4), **keys)
        assert np.abs(local.coordinates - on_ranks.coordinates).max() < 1e-6
        assert local.summary["outliers"] == on_ranks.summary["outliers"] > 0
        assert local.summary["bytes_sent"] == pytest.approx(on_ranks.summary["bytes_sent"], rel=0.1)


@pytest.mark.mpi(min_size=4)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tags_get_their_best_places_when_each_post_is_an_agent(comm):
    posts = np.array([[0, 0], [12, 0], [8, 6], [2, 5]])
    survey = star(posts, np.random.default_rng(0).uniform(-10, 20, (6, 2)))
    data = [
        dm.measurements(
            "distances", i=survey.pairs[k::4, 0], j=[k] * 6, distance=survey.ranges[k::4]
        )
        for k in range(4)
    ]
    found = dm.solve(own_share(data, comm), nx.path_graph(4), comm=comm, anchors=anchors_of(survey))
    assert np.abs(found.coordinates - survey.points).max() < 1e-6
