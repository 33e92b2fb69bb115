"""`soft_l1` finds its scale in any unit, and goes with a ridge."""

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import minimize

import dmsense_mpi as dm
from benchmarks.fields import NOISE, square
from tests.support import codes, dense_problem, measured, relative_distance

PATH = nx.path_graph(3)


def with_outliers(noise, unit=1.0):
    """A tenth of the values are off by many times the signal."""
    (truth, shares), rng = dense_problem([100] * 3, noise=noise), np.random.default_rng(1)
    shares = [(a, y + 30 * rng.normal(size=100) * (rng.random(100) < 0.1)) for a, y in shares]
    return unit * truth @ truth.T, [(a, unit * y) for a, y in shares]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("keys", [{"rank": 2}, {}, {"rank": 2, "gossip": "chebyshev"}])
def test_the_scale_is_the_noise_of_a_sound_measurement_in_any_unit(unit, keys):
    truth, shares = with_outliers(0.01, unit)
    result = dm.solve(measured(shares), PATH, loss="soft_l1", **keys)
    assert (result.status, codes(result), result.summary["rank"]) == ("converged", [], 2)
    assert result.summary["loss_scale"] == pytest.approx(0.01 * unit, rel=0.4)
    assert relative_distance(result.matrix(), truth) < 0.005


def test_a_fixed_step_finds_it_too():
    truth, shares = with_outliers(0.01, 1e-3)
    result = dm.solve(measured(shares), PATH, 2, loss="soft_l1", method="tracking")
    assert result.status == "converged"
    assert relative_distance(result.matrix(), truth) < 0.005


def test_outliers_beside_exact_values_leave_no_trace():
    truth, shares = with_outliers(0)
    result = dm.solve(measured(shares), PATH, 2, loss="soft_l1")
    assert (result.status, codes(result)) == ("converged", [])
    assert relative_distance(result.matrix(), truth) < 1e-6


def test_data_without_noise_or_outliers_are_met():
    truth, shares = dense_problem([40] * 3)
    result = dm.solve(measured(shares), PATH, loss="soft_l1")
    assert (result.status, result.summary["optimality"]) == ("converged", "global")
    assert relative_distance(result.matrix(), truth @ truth.T) < 1e-8


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_map_is_as_good_as_with_its_true_scale(unit):
    survey = square(120, 0, reach=24)
    anchors = {int(row): unit * survey.points[row] for row in survey.anchors}
    i, j = survey.pairs.T
    data = dm.measurements("distances", i=i, j=j, distance=unit * survey.ranges)
    found, given = (
        dm.solve(
            data,
            PATH,
            anchors=anchors,
            truth=unit * survey.points,
            loss="soft_l1",
            loss_scale=scale,
        )
        for scale in (None, unit * NOISE)
    )
    assert found.status == "converged"
    assert found.summary["rmsd"] < 1.2 * given.summary["rmsd"]


def test_a_ridge_is_added_to_the_robust_loss():
    _, shares = with_outliers(0.3)
    matrices, y = map(np.concatenate, zip(*shares, strict=True))

    def objective(numbers):
        factor = numbers.reshape(6, 3)
        residuals = np.tensordot(matrices, factor @ factor.T) - y
        return np.sum(2 * 0.5**2 * (np.hypot(1, residuals / 0.5) - 1)) + 20 * numbers @ numbers

    result = dm.solve(measured(shares), PATH, 3, loss="soft_l1", loss_scale=0.5, ridge=20)
    best = minimize(objective, np.random.default_rng(0).normal(size=18), method="BFGS")
    assert result.summary["loss"] == pytest.approx(best.fun / (4 * len(y)), rel=1e-7)
    assert objective(result.estimate.ravel()) == pytest.approx(best.fun, rel=1e-7)


def test_the_ridge_and_the_scale_can_both_be_chosen():
    truth, shares = with_outliers(0.1)
    result = dm.solve(measured(shares), PATH, 3, loss="soft_l1", ridge="auto")
    assert result.status == "converged"
    assert relative_distance(result.matrix(), truth) < 0.05
