"""`auto` on measurements of very unequal size, and `data.balance`."""

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import least_squares

import dmsense_mpi as dm
from tests.support import codes, dense_problem, measured, message, relative_distance

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # they are read from the summary


def sketches(loud, noise=0.0, gains=1.0):
    """The truth Z and four shares. Agent 0's are too few to fix Z, and `loud` times the others'."""
    rng, shares = np.random.default_rng(0), []
    truth = rng.normal(size=(20, 2))
    for count, size in (15, loud), (60, 1), (60, 1), (60, 1):
        a = np.sqrt(size) * gains * rng.normal(size=(count, 20))
        y = np.square(a @ truth).sum(axis=1) + size * noise * rng.normal(size=count)
        shares.append(dm.measurements("rank_one", a=a, y=y))
    return truth @ truth.T, shares


def solve(shares, method="auto", **options):
    return dm.solve(shares, nx.cycle_graph(4), 2, method=method, **{"iterations": 5000} | options)


@pytest.mark.parametrize("gossip", ["relay", "chebyshev"])
@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize("loud", [10, 1e3, 1e12])
def test_exact_data_in_other_units_give_the_truth_and_a_warning(loud, balance, gossip):
    truth, shares = sketches(loud)
    result = solve(shares, balance=balance, gossip=gossip, iterations=2000)
    right = relative_distance(result.matrix(), truth) < 1e-7
    assert (result.status == "converged") == right
    assert right or (gossip == "chebyshev" and not balance)  # where a descent runs until it rests
    assert ("scale_imbalance" in codes(result)) == (loud > 100 and not balance)


@pytest.mark.parametrize("method", ["auto", "tracking"])
def test_with_balance_a_noisy_fit_is_the_same_in_any_units(method):
    plain, loud = (solve(sketches(loud, 1)[1], method, balance=True) for loud in (1, 1e9))
    assert loud.status == "converged"
    assert relative_distance(loud.matrix(), plain.matrix()) < 1e-7
    assert relative_distance(solve(sketches(1, 1)[1], method).matrix(), plain.matrix()) > 1e-5


def test_noisy_data_count_beside_a_site_with_a_billion_times_their_values():
    """That site's few measurements are met, as they nearly are at 1e4 times, where SciPy copes."""
    (_, shares), (_, milder) = sketches(1e9, noise=1), sketches(1e4, noise=1)
    a = np.concatenate([share.operator.vectors for share in milder])
    y = np.concatenate([share.y for share in milder])
    result = solve(shares, iterations=20_000)
    fit = least_squares(
        lambda u: np.square(a @ u.reshape(20, 2)).sum(axis=1) - y,
        result.estimate.ravel(),
        xtol=1e-14,
    ).x.reshape(20, 2)
    assert (result.status, codes(result)) == ("converged", ["scale_imbalance"])
    assert relative_distance(result.matrix(), fit @ fit.T) < 1e-4
    assert "agent 0 swamp" in message(result, "scale_imbalance")


def test_rows_of_unequal_gain_take_few_more_iterations():
    truth, shares = sketches(1, gains=np.geomspace(1, 1000, 20))
    result = solve(shares)
    assert relative_distance(result.matrix(), truth) < 1e-6
    assert result.summary["iterations"] < 500


def test_weights_that_make_up_for_the_units_draw_no_warning():
    (matrices, y), *rest = dense_problem([30] * 4)[1]
    loud = dm.measurements("dense", A=1e6 * matrices, y=1e6 * y, weight=np.full(30, 1e-12))
    assert solve([loud, *measured(rest)]).summary["warnings"] == []


def test_balance_is_refused_for_counts():
    data = dm.measurements("pauli", setting=["Z", "Z"], outcome=["0", "1"], count=[3, 4])
    with pytest.raises(dm.InputError, match="balance does not go with the likelihood"):
        dm.solve(data, nx.path_graph(1), 1, method="auto", loss="likelihood", balance=True)
