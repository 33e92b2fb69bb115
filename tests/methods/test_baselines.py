"""Gradient tracking and the convex baseline, against independent references."""

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import least_squares

import dmsense_mpi as dm
from tests.support import (
    dense_problem,
    experiment,
    measured,
    metropolis,
    naive_gradients,
    relative_distance,
)


def test_tracking_is_the_textbook_recursion():
    graph, (_, shares) = nx.star_graph(3), dense_problem([20, 30, 40, 50])
    start = np.random.default_rng(0).normal(size=(4, 6, 2)) / 3
    factors, tracker, mixing = start, naive_gradients(shares, start), metropolis(graph)
    for _ in range(15):
        previous, factors = factors, np.tensordot(mixing, factors - 0.05 * tracker, 1)
        change = naive_gradients(shares, factors) - naive_gradients(shares, previous)
        tracker = np.tensordot(mixing, tracker, 1) + change
    settings = {"init": start, "step_size": 0.05, "rounds": 1, "iterations": 15}
    result = dm.solve(measured(shares), graph, 2, method="tracking", **settings)
    assert np.abs(result.factors - factors).max() < 1e-12


def test_on_noisy_data_tracking_finds_the_pooled_fit_and_dgd2_settles_beside_it():
    truth, shares = dense_problem([20, 60, 30, 50], noise=0.1)
    matrices, y = map(np.concatenate, zip(*shares, strict=True))

    def residuals(flat):
        factor = flat.reshape(truth.shape)
        return np.einsum("nij,ir,jr->n", matrices, factor, factor) - y

    fit = least_squares(residuals, truth.ravel(), xtol=1e-15, ftol=1e-15, gtol=1e-15).x
    pooled = fit.reshape(truth.shape) @ fit.reshape(truth.shape).T
    tracking, dgd2 = (
        dm.solve(measured(shares), nx.path_graph(4), 2, method=method, rounds=4).matrix()
        for method in ("tracking", "dgd2")
    )
    assert relative_distance(tracking, pooled) < 1e-7
    assert relative_distance(dgd2, pooled) > 1e-5


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("complex_valued", [False, True])
def test_the_nuclear_norm_recovers_a_low_rank_matrix_from_enough_measurements(complex_valued):
    def error(count):
        truth, shares = dense_problem([count], 10, 1, complex_valued)
        result = dm.solve(measured(shares), nx.path_graph(1), 1, method="nuclear_norm")
        return relative_distance(result.matrix(), truth @ truth.conj().T)

    assert error(60 if complex_valued else 40) < 1e-4  # of 100 and 55 free numbers
    assert error(10) > 0.1


def test_the_nuclear_norm_is_refused_on_a_network():
    with pytest.raises(dm.InputError, match="centralized baseline"):
        dm.run(experiment(method="nuclear_norm"))


@pytest.mark.parametrize("method", ["dgd", "extra"])
@pytest.mark.parametrize(
    ("operator", "network"),
    [
        ("dense", {"topology": {"generator": "ring", "agents": 8}}),
        ("dense", {"topology": {"generator": "ring", "agents": 8}, "rounds": 1}),
        ("rank_one", {"topology": {"generator": "star", "agents": 12}}),
    ],
)
def test_the_automatic_step_is_stable_with_few_measurements_for_each_agent(
    method, operator, network
):
    data = {"operator": operator, "synthetic": {"dimension": 20, "rank": 2, "measurements": 400}}
    solver = {"method": method, "rank": 2} | ({"iterations": 5000} if operator != "dense" else {})
    result = dm.run({"data": data, "network": network, "solver": solver})
    assert result.status == "converged"
    assert result.summary["relative_error"] < 1e-6
