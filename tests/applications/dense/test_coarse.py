"""`solver.coarse`: a copy of dense data in 16 bits changes the way, and not the answer."""

import numpy as np
import psutil
import pytest
import yaml
from numpy.testing import assert_array_equal
from scipy.optimize import least_squares

import dmsense_mpi as dm
from dmsense_mpi.sensing.losses import Squared
from tests.support import (
    codes,
    dense_problem,
    dmsense,
    experiment,
    measured,
    message,
    relative_distance,
    write_yaml,
)

RING = dm.topology("ring", 3)


def formula(matrices, y, factor):
    residuals = np.einsum("jab,ba->j", matrices, factor @ factor.conj().T).real - y
    return residuals @ residuals / 4, np.tensordot(residuals, matrices, 1) @ factor


def coarse_at(matrices, y, factor, base):
    copy = dm.measurements("dense", A=matrices, y=y).operator.coarse_copy()
    return copy.loss_and_gradient(factor, Squared(y, np.ones(len(y))), base)


@pytest.mark.parametrize("complex_valued", [False, True])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
@pytest.mark.parametrize("way", [0, 1e-6, 1])
def test_the_error_is_a_small_part_of_the_change_since_the_base(complex_valued, unit, way):
    truth, ((matrices, y),) = dense_problem([41], complex_valued=complex_valued)
    matrices, y, base = unit * matrices, unit * y, 0.9 * truth
    matrices[3], factor = 0, base + way * truth[::-1]
    value, gradient = coarse_at(matrices, y, factor, base)
    exact, at_base = (formula(matrices, y, each) for each in (factor, base))
    change = np.linalg.norm(exact[1] - at_base[1])
    assert np.linalg.norm(gradient - exact[1]) <= 1e-4 * change + 1e-13 * np.linalg.norm(exact[1])
    assert value == pytest.approx(exact[0], rel=1e-3 * way + 1e-13)
    assert not way or np.linalg.norm(gradient - exact[1]) > 1e-8 * change


def test_a_change_that_the_rounding_would_hide_is_taken_exactly():
    truth, ((matrices, y),) = dense_problem([41])
    matrices[:, 0, 0] = 1e7
    base = np.vstack([[0, 0], truth[1:]])
    expected = formula(matrices, y, 2 * base)[1]
    assert relative_distance(coarse_at(matrices, y, 2 * base, base)[1][1:], expected[1:]) < 1e-12


@pytest.mark.parametrize("complex_valued", [False, True])
@pytest.mark.parametrize("rank", [2, 4, "auto"])
def test_exact_data_are_met_far_beyond_16_bits(complex_valued, rank):
    truth, shares = dense_problem([60, 50, 70], complex_valued=complex_valued)
    result = dm.solve(measured(shares), RING, rank, method="auto", coarse=True)
    assert (result.status, result.summary["optimality"]) == ("converged", "global")
    assert relative_distance(result.matrix(), truth @ truth.conj().T) < 1e-9
    assert result.summary["warnings"] == []
    plain = dm.solve(measured(shares), RING, rank, method="auto", coarse=False)
    assert not np.array_equal(result.metrics["loss"][:5], plain.metrics["loss"][:5])


@pytest.mark.parametrize("noise", [1e-6, 1e-2, 1])
def test_noisy_data_get_the_fit_of_their_own_numbers(noise):
    truth, shares = dense_problem([60, 50, 70], noise=noise)
    matrices, y = map(np.concatenate, zip(*shares, strict=True))

    def residuals(numbers):
        return np.einsum("jab,ak,bk->j", matrices, *[numbers.reshape(truth.shape)] * 2) - y

    tight = {"xtol": 1e-15, "ftol": None, "gtol": None}
    best = least_squares(residuals, truth.ravel(), "cs", **tight).x.reshape(truth.shape)
    result = dm.solve(measured(shares), RING, 2, method="auto", coarse=True)
    assert relative_distance(result.matrix(), best @ best.T) < 1e-8


def test_an_agent_with_other_measurements_or_none_goes_along(rng):
    truth, shares = dense_problem([90])
    a = rng.standard_normal((40, len(truth)))
    sketches = dm.measurements("rank_one", a=a, y=np.square(a @ truth).sum(axis=1))
    nothing = dm.measurements("dense", A=np.zeros((0, 6, 6)), y=[])
    result = dm.solve([*measured(shares), sketches, nothing], RING, 2, method="auto", coarse=True)
    assert relative_distance(result.matrix(), truth @ truth.T) < 1e-9


@pytest.mark.parametrize("fits", [True, False])
def test_the_choice_is_by_memory_and_is_kept_by_a_resume_and_a_repeat(tmp_path, monkeypatch, fits):
    def with_room(enough):
        memory = psutil.virtual_memory()._replace(total=int(packed * (3 if enough else 2.4)))
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)

    config, parts = experiment(1, "path", method="auto", iterations=6), tmp_path / "parts"
    config["data"]["synthetic"] |= {"dimension": 40, "measurements": 2500}
    packed = 2500 * 820 * 8  # bytes of the upper triangles
    with_room(fits)
    whole = dm.run(config, out=tmp_path / "whole")
    assert yaml.safe_load((tmp_path / "whole/config.yaml").read_text())["solver"]["coarse"] is fits
    dm.run(config, {"solver.iterations": 3}, out=parts)
    with_room(not fits)
    assert_array_equal(dm.run(config, out=parts, resume=True).estimate, whole.estimate)
    assert_array_equal(dm.run(tmp_path / "whole/config.yaml").estimate, whole.estimate)
    assert not np.array_equal(dm.run(config).estimate, whole.estimate)


@pytest.mark.parametrize("before", [True, False])
def test_a_resume_may_change_it(tmp_path, before):
    dm.run(experiment(method="auto", coarse=before, iterations=9), out=tmp_path)
    result = dm.run(experiment(method="auto", coarse=not before), out=tmp_path, resume=True)
    assert result.summary["relative_error"] < 1e-9


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"solver.method": "dgd2"}, "solver.method: dgd2"),
        ({"network.gossip": "chebyshev"}, "gossip: chebyshev"),
        ({"solver.loss": "soft_l1"}, "solver.loss: soft_l1"),
        ({"solver.floor": True}, "solver.floor"),
        ({"data.operator": "rank_one"}, "no dense square"),
    ],
)
def test_elsewhere_a_stored_choice_only_warns(settings, cause):
    config = experiment(method="auto", iterations=3)
    plain = dm.run(config, settings)
    with pytest.warns(UserWarning):
        result = dm.run(config, settings | {"solver.coarse": True})
    assert_array_equal(result.estimate, plain.estimate)
    assert cause in message(result, "coarse_ignored") and "coarse_ignored" not in codes(plain)


@pytest.mark.slow
@pytest.mark.launches
def test_ranks_take_the_steps_of_one_process(tmp_path):
    config = write_yaml(tmp_path / "e.yaml", experiment(2, "path", method="auto", coarse=True))
    dmsense("run", config, "--out", tmp_path / "out", ranks=2)
    on_ranks, alone = dm.load(tmp_path / "out"), dm.run(config)
    assert on_ranks.summary["iterations"] == alone.summary["iterations"]
    assert relative_distance(on_ranks.matrix(), alone.matrix()) < 1e-12
