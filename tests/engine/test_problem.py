"""Faults that show only when the agents' data are taken together."""

import itertools
import re

import networkx as nx
import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph

import dmsense_mpi as dm
from tests.support import codes, dense_problem, experiment, message, write_sites

PAIRS = np.array(list(itertools.combinations(range(6), 2)))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # they are read from the summary


def test_files_past_the_last_agent_are_not_left_out_in_silence(tmp_path):
    write_sites(tmp_path, dense_problem([30] * 4)[1])
    data = {"data": {"files": f"{tmp_path}/agent{{agent}}.npz"}}
    assert dm.run(experiment(4, iterations=0) | data).summary["warnings"] == []
    assert "agent3.npz" in message(dm.run(experiment(3, iterations=0) | data), "file_left_over")


def test_pairs_of_weight_0_connect_nothing():
    i, j = PAIRS.T
    data = dm.measurements("distances", i=i, j=j, distance=j - i, weight=j < 5)
    assert codes(dm.solve(data, nx.path_graph(2), 1, iterations=0)) == ["disconnected"]


@pytest.mark.parametrize("pairs", [1, 30, 60, 100, 400])
def test_the_pieces_of_all_agents_pairs_together_are_those_that_scipy_finds(pairs):
    i, j = np.random.default_rng(pairs).choice([*itertools.combinations(range(100), 2)], pairs).T
    count, labels = csgraph.connected_components(coo_array((j, (i, j)), (100, 100)), False)
    data = dm.measurements("distances", i=i, j=j, distance=j - i, dimension=100)
    result = dm.solve(data, nx.path_graph(3), 1, iterations=0)
    assert ("disconnected" in codes(result)) == (count > 1)
    if count > 1:
        figures = re.findall(r"\d+", message(result, "disconnected"))
        assert [*map(int, figures)] == [100, count, np.bincount(labels).max()]


def test_a_long_chain_in_any_order_is_one_piece(rng):
    order = rng.permutation(20_000)
    data = dm.measurements("distances", i=order[:-1], j=order[1:], distance=np.ones(19_999))
    assert "disconnected" not in codes(dm.solve(data, nx.path_graph(2), 1, iterations=0))


def test_masked_values_are_refused():
    with pytest.raises(dm.InputError, match="y has masked values"):
        dm.measurements("entries", i=[0, 1], j=[1, 1], y=np.ma.masked_equal([2, -9999], -9999))
