"""`method: auto` with nothing but the rank set, against the truth and SciPy's pooled fits."""

from functools import partial

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import least_squares

import dmsense_mpi
from tests.support import (
    ROOT,
    dense_problem,
    measured,
    naive_gradients,
    real_data,
    relative_distance,
)


def fit(shares, rank, graph=None, method="auto", **options):
    graph = graph or nx.cycle_graph(len(shares))
    return dmsense_mpi.solve(measured(shares), graph, rank, method=method, **options)


@pytest.fixture(params=["relay", "chebyshev"])
def solve(request):
    """`fit`, with each of the two forms of `auto`."""
    return partial(fit, gossip=request.param)


def assert_recovered(result, truth, error=1e-8):
    assert result.status == "converged"
    assert relative_distance(result.matrix(), truth @ truth.conj().T) < error


def pooled(shares):
    return [np.concatenate(part) for part in zip(*shares, strict=True)]


def scipy_fit(shares, start, **options):
    matrices, y = pooled(shares)

    def residuals(numbers):
        factor = numbers.reshape(start.shape)
        return np.tensordot(matrices, factor @ factor.T) - y

    def jacobian(numbers):
        return 2 * (matrices @ numbers.reshape(start.shape)).reshape(len(y), -1)

    best = least_squares(residuals, start.ravel(), jacobian, ftol=None, xtol=1e-14, **options)
    return best.x.reshape(start.shape)


@pytest.mark.slow
@pytest.mark.parametrize(("rank", "kappa"), [(2, 10), (4, 1)])
@pytest.mark.parametrize(
    ("topology", "gossip", "rounds", "megabytes"),
    [
        (str(ROOT / "topologies/ring8.yaml"), None, 320, 1.5),
        (str(ROOT / "topologies/erdos_renyi100.yaml"), None, 340, 18),
        ({"generator": "path", "agents": 20}, None, 800, 3.5),
        (str(ROOT / "topologies/ring8.yaml"), "chebyshev", 320, 25),
        (str(ROOT / "topologies/erdos_renyi100.yaml"), "chebyshev", 600, 2000),
    ],
    ids=["ring", "random", "path", "ring by gossip", "random by gossip"],
)
def test_the_papers_problem_takes_a_few_hundred_rounds(
    topology, gossip, rounds, megabytes, kappa, rank
):
    problem = {"dimension": 50, "rank": 2, "measurements": 1000, "condition_number": kappa}
    summary = dmsense_mpi.run(
        {
            "data": {"synthetic": problem},
            "network": {"topology": topology, "gossip": gossip},
            "solver": {"method": "auto", "rank": rank},
        }
    ).summary
    assert summary["status"] == "converged"
    assert summary["relative_error"] < 1e-8
    assert summary["gossip_rounds"] <= rounds
    assert summary["bytes_sent"] <= 1e6 * megabytes
    assert summary["gradient_evaluations"] <= 45
    assert summary["effective_rank"] == 2


@pytest.mark.parametrize("rank", [2, 4])
def test_noisy_shares_that_are_unequal_and_sorted_give_the_pooled_fit(solve, rank):
    truth, [(matrices, y)] = dense_problem([360], dimension=12, noise=0.1)
    parts = np.split(np.argsort(y), 10 * np.arange(1, 8).cumsum())
    shares = [(matrices[part], y[part]) for part in parts]
    result = solve(shares, rank)
    # A surplus rank gives the pooled loss several minima, so there SciPy starts from the answer.
    assert_recovered(result, scipy_fit(shares, truth if rank == 2 else result.estimate), 1e-6)
    assert relative_distance(result.matrix(), truth @ truth.T) > 1e-2


def test_soft_l1_gives_scipys_robust_fit(solve):
    truth, shares = dense_problem([40] * 4, noise=0.01)
    shares[0][1][:8] += 20
    result = solve(shares, 2, loss="soft_l1", loss_scale=0.1)
    assert_recovered(result, scipy_fit(shares, truth, loss="soft_l1", f_scale=0.1), 1e-6)


def test_measured_ion_data_over_abilene_give_the_pooled_fit():
    sites = real_data("ion3/sites")
    result = dmsense_mpi.run(
        {
            "data": {"files": str(sites / "agent{agent}.npz")},
            "network": {"topology": str(ROOT / "topologies" / "abilene.yaml")},
            "solver": {"method": "auto", "rank": 4},
        }
    )
    assert result.status == "converged"
    assert relative_distance(result.matrix(), np.load(sites / "pooled_fit.npy")) < 1e-6


@pytest.mark.parametrize("scale", [1e-40, 1e40])
@pytest.mark.parametrize("matrices_too", [False, True])
def test_units_change_neither_the_error_nor_the_rounds(solve, scale, matrices_too):
    truth, shares = dense_problem([30] * 5)
    gain = scale if matrices_too else 1
    result = solve([(gain * matrices, scale * y) for matrices, y in shares], 3)
    assert_recovered(result, np.sqrt(scale / gain) * truth)
    rounds = solve(shares, 3).summary["gossip_rounds"]
    assert result.summary["gossip_rounds"] == pytest.approx(rounds, rel=0.05)


@pytest.mark.parametrize(
    ("graph", "counts"),
    [
        pytest.param(nx.path_graph(20), [6] * 20, id="path"),
        pytest.param(nx.star_graph(19), [6] * 20, id="star"),
        pytest.param(nx.barbell_graph(10, 0), [6] * 20, id="barbell"),
        pytest.param(nx.path_graph(1), [120], id="one agent"),
        pytest.param(nx.cycle_graph(60), [2] * 60, id="two measurements each"),
        pytest.param(nx.path_graph(6), [120, 0, 0, 0, 0, 1], id="empty shares"),
    ],
)
def test_it_converges_on_awkward_networks(solve, graph, counts):
    truth, shares = dense_problem(counts)
    assert_recovered(solve(shares, 3, graph), truth)


@pytest.mark.parametrize(
    "options",
    [
        {"link_failure": 0.3},
        {"gossip": "plain"},
        {"rounds": 1},
        {"init": "spectral"},
        {"init_scale": 1e-12},
        {"init_scale": 1e6},
        {"init_scale": 1e6, "gossip": "chebyshev"},
    ],
    ids=str,
)
def test_it_converges_whatever_else_is_set(options):
    truth, shares = dense_problem([30] * 5, complex_valued=True)
    assert_recovered(fit(shares, 3, **options), truth)


def test_more_columns_than_rows_do_no_harm(solve):
    truth, shares = dense_problem([30] * 3)
    assert_recovered(solve(shares, 9), truth)


@pytest.mark.parametrize("second_column", [0, 1e-9])
def test_it_does_not_stop_at_a_saddle(solve, second_column):
    truth, shares = dense_problem([30] * 3)
    saddle = np.column_stack([scipy_fit(shares, truth[:, :1]), second_column * truth[:, 1]])
    assert_recovered(solve(shares, 2, init=saddle), truth)


def test_a_component_a_millionth_of_the_largest_is_found(solve):
    truth, shares = dense_problem([60] * 3, dimension=8)
    truth = truth * [1, 1e-3]
    shares = [(matrices, np.tensordot(matrices, truth @ truth.T)) for matrices, _ in shares]
    summary = solve(shares, 3).summary
    assert summary["eigenvalues"][1] == pytest.approx(1e-6, rel=1e-3)
    assert summary["effective_rank"] == 2


@pytest.mark.parametrize("tolerance", [1e-4, 1e-6, 1e-13])
def test_the_tolerance_is_about_the_error(solve, tolerance):
    truth, shares = dense_problem([30] * 4)
    result = solve(shares, 3, tolerance=tolerance)
    assert_recovered(result, truth, 10 * tolerance)
    assert relative_distance(result.matrix(), truth @ truth.T) > 1e-3 * tolerance


def with_a_common_part(kind, size):
    truth, shares = dense_problem([30] * 4)
    for matrices, _ in shares:
        if kind == "offset":
            matrices += size
        else:
            matrices[:, 0, 0] *= size
    return truth, [(matrices, np.tensordot(matrices, truth @ truth.T)) for matrices, _ in shares]


@pytest.mark.parametrize(("kind", "size", "rank"), [("offset", 300, 2), ("entry", 5e3, "auto")])
def test_a_loose_tolerance_does_not_stop_at_the_common_part_of_the_data(kind, size, rank):
    truth, shares = with_a_common_part(kind, size)
    assert_recovered(fit(shares, rank, tolerance=1e-4), truth, 1e-5)


def test_under_a_ridge_a_fit_goes_on_beyond_the_common_part(solve):
    truth, shares = with_a_common_part("offset", 5e5)
    result = solve(shares, 2, tolerance=1e-5, ridge=1e-3)
    assert result.status == "converged"
    assert relative_distance(result.matrix(), truth @ truth.T) < 1e-4


def test_on_gossip_the_mean_gradient_vanishes_however_unequal_the_shares():
    _, shares = dense_problem([5, 20, 40, 80], noise=0.1)
    factors = fit(shares, 3, gossip="chebyshev").factors
    assert np.abs(naive_gradients(shares, factors).mean(axis=0)).max() < 1e-9
