"""A run of several stages, which differ in their rank and their objective."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.faults import outcome
from tests.staged import Staged, spoilt
from tests.support import dense_problem, measured, relative_distance

TRUTH, SHARES = dense_problem([50, 70, 90])

pytestmark = pytest.mark.filterwarnings("ignore:the rank is too low")


def solve(method=Staged, **keys):
    return dm.solve(measured(spoilt(SHARES)), nx.path_graph(3), 1, method=method, **keys)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    solve(out=out)
    return out


def test_the_last_stage_gives_the_answer_and_the_counts_run_through_all(whole):
    result, first = dm.load(whole), solve("tracking")
    assert result.status == "converged"
    assert relative_distance(result.matrix(), TRUTH @ TRUTH.T) < 1e-8
    assert relative_distance(first.matrix(), TRUTH @ TRUTH.T) > 0.5
    shared = first.summary["iterations"]
    assert np.array_equal(result.metrics["loss"][:shared], first.metrics["loss"][:shared])
    assert result.metrics["iteration"].tolist() == list(range(result.summary["iterations"] + 1))
    for column in ("gossip_rounds", "gradient_evaluations", "bytes_sent"):
        assert (np.diff(result.metrics[column]) > 0).all()


def test_a_run_resumes_bit_for_bit_in_every_stage_and_at_the_border_of_two(whole, tmp_path):
    border, end = solve("tracking").summary["iterations"], dm.load(whole).summary["iterations"]
    ranks = []
    for stop in (5, border, border + 5, end - 5):
        ranks.append(solve(out=tmp_path, iterations=stop, resume=True).estimate.shape[1])
    assert ranks == [1, 3, 3, 2]
    solve(out=tmp_path, resume=True)
    assert outcome(tmp_path) == outcome(whole)
