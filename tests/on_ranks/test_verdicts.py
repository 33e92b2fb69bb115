"""The searches and tests that take further sums give on ranks what they give in one process."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from tests.on_ranks.sizes import own_share
from tests.support import codes, dense_problem, measured, message, relative_distance

pytestmark = [pytest.mark.mpi(min_size=5), pytest.mark.filterwarnings("ignore::UserWarning")]

TRUTH, SHARES = dense_problem([50] * 4)
MATRIX = TRUTH @ TRUTH.T


def solve(shares, comm, *rank, **keys):
    return dm.solve(own_share(measured(shares), comm), nx.path_graph(4), *rank, comm=comm, **keys)


def test_a_site_that_contradicts_the_others_is_named(comm):
    result = solve([(a, y * (10 if k == 2 else 1)) for k, (a, y) in enumerate(SHARES)], comm, 2)
    assert result.status == "stalled"
    assert message(result, "site_contradicts").startswith("agent 2 contradicts")
    assert [site["measurements"] for site in result.summary["sites"]] == [50] * 4


def test_a_common_part_hides_nothing_and_a_fixed_step_is_doubted_there(comm):
    shares = [(a + 1e7, np.tensordot(a + 1e7, MATRIX)) for a, _ in SHARES]
    assert relative_distance(solve(shares, comm, 2).matrix(), MATRIX) < 1e-6
    assert codes(solve(shares, comm, 2, method="dgd2")) == ["rested_early"]


def test_the_robust_loss_finds_its_scale(comm):
    shares = [(a, 1e-4 * (y + 20 * (np.arange(50) % 17 == 0))) for a, y in SHARES]
    assert relative_distance(solve(shares, comm, 2, loss="soft_l1").matrix(), 1e-4 * MATRIX) < 1e-6
