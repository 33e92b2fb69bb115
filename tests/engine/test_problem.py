"""Faults that show only when the agents' data are taken together."""

import itertools

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from tests.support import dense_problem, experiment, write_sites

PAIRS = np.array(list(itertools.combinations(range(6), 2)))


def test_files_past_the_last_agent_are_not_left_out_in_silence(tmp_path):
    write_sites(tmp_path, dense_problem([30] * 4)[1])
    data = {"data": {"files": f"{tmp_path}/agent{{agent}}.npz"}}
    assert dm.run(experiment(4, iterations=0) | data).summary["warnings"] == []
    with pytest.warns(UserWarning, match=r"agent3\.npz exists, but the topology ends at agent 2"):
        dm.run(experiment(3, iterations=0) | data)


def test_different_units_are_a_warning(tmp_path):
    rows = "".join(f"{i},{j},1\n" for i, j in PAIRS)
    for agent, header in enumerate(["distance (m)", "Distance [cm]", "distance"]):
        (tmp_path / f"{agent}.csv").write_text(f"i,j,{header}\n{rows}")
    data = {"files": f"{tmp_path}/{{agent}}.csv", "operator": "distances", "holdout": 0.1}
    with pytest.warns(UserWarning, match=r"units \(agent 0 in m, agent 1 in cm\)"):
        dm.run(experiment(iterations=0) | {"data": data})


def test_pairs_of_weight_0_connect_nothing():
    i, j = PAIRS.T
    data = dm.measurements("distances", i=i, j=j, distance=j - i, weight=j < 5)
    with pytest.warns(UserWarning, match="6 points in 2 disconnected pieces"):
        dm.solve(data, nx.path_graph(2), 1, iterations=0)


def test_masked_values_are_refused():
    with pytest.raises(dm.InputError, match="y has masked values"):
        dm.measurements("entries", i=[0, 1], j=[1, 1], y=np.ma.masked_equal([2, -9999], -9999))
