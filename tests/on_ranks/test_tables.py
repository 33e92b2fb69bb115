"""A table on ranks: the same fit as in one process, and what each rank gets of it."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from tests.on_ranks.sizes import on, own_share
from tests.support import message, relative_distance
from tests.tabular import Ratings, by_row, fit, frames, in_turn, named, patients, shares

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PATH, CELLS = nx.path_graph(3), named(Ratings.drawn().seen)
PARTS = [*map(named, by_row(Ratings.drawn().seen))]


@pytest.mark.parametrize(
    ("parts", "keys"),
    [on(4, PARTS, {}), on(3, in_turn(CELLS), {}), on(3, PARTS, {"ridge": 1, "rank": 3})],
    ids=["own-rows", "shared-rows", "given-ridge"],
)
def test_rank_0_gets_all_rows_and_the_others_their_own(comm, parts, keys):
    result = dm.solve(own_share(shares(parts), comm), PATH, comm=comm, **keys)
    expected, own = fit(parts, **keys), own_share(parts, comm) if comm.rank else CELLS
    assert {*result.names} == {*own.i} and result.status == "converged"
    assert relative_distance(result.predict(own.i, own.j), expected.predict(own.i, own.j)) < 1e-9
    for key in "iterations", "bytes_sent", "gossip_rounds":
        assert result.summary[key] == expected.summary[key]


@pytest.mark.mpi(min_size=3)
def test_each_rank_gets_its_scores_and_the_common_components(comm):
    data = [dm.measurements("table", **own) for own in frames(patients()[1])]
    result, expected = dm.solve(data[comm.rank], PATH, comm=comm), dm.solve(data, PATH)
    assert np.allclose(result.scores, expected.sites[comm.rank].scores)
    assert np.allclose(result.components["pc1"], expected.components["pc1"])
    assert result.names == expected.sites[comm.rank].names and not result.sites


@pytest.mark.mpi(min_size=4)
def test_ids_that_clash_are_noticed(comm):
    parts = [own._replace(i=own.i // 3) for own in by_row(Ratings.drawn().seen)]
    result = dm.solve(own_share(shares(parts), comm), PATH, comm=comm)
    assert result.status == "stalled" and "rows: private" in message(result, "rows_clash")
