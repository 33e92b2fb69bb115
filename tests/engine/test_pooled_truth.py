"""`truth: pooled`: the errors are distances from the fit of all the data."""

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import least_squares

import dmsense_mpi as dm
from tests.engine import recorded
from tests.support import codes, dense_problem, experiment, measured, relative_distance

RUNS = recorded.answers()


def test_the_errors_are_from_the_least_squares_fit_which_costs_the_method_nothing():
    truth, shares = dense_problem([20, 30, 40], noise=0.2)
    matrices, y = map(np.concatenate, zip(*shares, strict=True))

    def residuals(flat):
        return np.einsum("nij,ir,jr->n", matrices, *[flat.reshape(6, 2)] * 2) - y

    best = least_squares(residuals, truth.ravel(), xtol=1e-15, ftol=1e-15).x.reshape(6, 2)
    keys = {"method": "dgd", "rounds": 1, "iterations": 100, "latency": 1, "gradient_seconds": 1}
    result = dm.solve(measured(shares), nx.path_graph(3), 2, truth="Pooled", **keys)
    errors = [relative_distance(u @ u.T, best @ best.T) for u in (result.estimate, *result.factors)]
    assert result.summary["relative_error"] == pytest.approx(errors[0], 1e-5)
    assert result.summary["worst_error"] == pytest.approx(max(errors[1:]), 1e-5)
    assert result.summary["worst_error"] > 2 * result.summary["relative_error"]
    assert codes(result) == []

    plain = dm.solve(measured(shares), nx.path_graph(3), 2, **keys)
    assert np.array_equal(plain.factors, result.factors)
    for name in plain.metrics.keys() - {"seconds"}:
        assert np.array_equal(plain.metrics[name], result.metrics[name]), name


@pytest.mark.parametrize(
    "name", ["ridge-tracking", "floor-tracking", "table-dgd2", "map-tracking", "exact-tracking"]
)
def test_it_is_the_answer_of_auto_in_every_application(name):
    document = RUNS[name]["experiment"]
    settings = {"solver": {"method": "auto", "iterations": None}, "network.gossip": "chebyshev"}
    result = recorded.run(document, settings | {"data.truth": "pooled", "network.rounds": "auto"})
    assert result.summary["relative_error"] < 1e-5 < result.metrics["relative_error"][0]
    early = recorded.run(document, {"data.truth": "pooled", "solver.iterations": 2})
    assert early.summary["worst_error"] > 1e-4
    assert result.summary["worst_error"] < 1e-5


def test_the_worst_error_of_a_table_is_that_of_an_agents_own_product(rng):
    table = rng.normal(size=(7, 2)) @ rng.normal(size=(2, 5))
    i, j = np.indices(table.shape).reshape(2, -1)
    data = dm.measurements("entries", i=i, j=j, y=table[i, j], shape=table.shape)
    result = dm.solve(data, nx.path_graph(3), 2, method="dgd", truth=table, iterations=30, rounds=1)
    errors = [relative_distance(u[:7] @ u[7:].T, table) for u in result.factors]
    assert result.summary["worst_error"] == pytest.approx(max(errors))


@pytest.mark.parametrize(("name", "key"), [("map-anchored", "rmsd"), ("projectors", "fidelity")])
def test_it_does_not_pass_for_the_true_map_or_state(name, key):
    summary = recorded.run(RUNS[name]["experiment"], {"data.truth": "pooled"}).summary
    assert summary["relative_error"] < 1e-5
    assert key not in summary


def test_synthetic_data_take_it_too_and_the_stored_config_keeps_it(tmp_path):
    document = experiment(method="tracking", tolerance=1e-8)
    document["data"]["synthetic"]["noise"] = 0.1
    assert dm.run(document).summary["relative_error"] > 1e-3
    dm.run(document, {"data.truth": "pooled"}, out=tmp_path)
    assert dm.run(tmp_path / "config.yaml").summary["relative_error"] < 1e-6


def test_a_reference_that_has_stalled_draws_a_warning():
    settings = {"data.truth": "pooled", "solver.iterations": 2}
    stalled, sound = (RUNS[name]["experiment"] for name in ("map-wrong-anchor", "map-anchored"))
    assert "reference_stalled" in codes(recorded.run(stalled, settings))
    assert "reference_stalled" not in codes(recorded.run(sound, settings))


def test_a_reference_of_zero_is_refused():
    data = [dm.measurements("dense", A=a, y=0 * y) for a, y in dense_problem([30, 30])[1]]
    with pytest.raises(dm.InputError, match="pooled: that fit is zero"):
        dm.solve(data, nx.path_graph(2), 2, method="dgd2", truth="pooled")


def test_a_table_whose_rows_stay_refuses_it():
    with pytest.raises(dm.InputError, match="pooled does not go with a table whose rows stay"):
        recorded.run(RUNS["table"]["experiment"], {"data.truth": "pooled"})
