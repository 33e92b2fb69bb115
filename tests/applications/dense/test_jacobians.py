"""`solver.coarse`: Newton steps on kept Jacobians change the way, and not the answer."""

import shutil

import numpy as np
import psutil
import pytest
import yaml
from numpy.testing import assert_array_equal
from scipy.optimize import least_squares

import dmsense_mpi as dm
from tests.engine.recorded import SAMPLES
from tests.support import (
    codes,
    dense_problem,
    dmsense,
    experiment,
    gaussian,
    measured,
    message,
    relative_distance,
    write_yaml,
)

RING = dm.topology("ring", 3)


def both(data, rank, **keys):
    """The fits with the Jacobians and without."""
    return (dm.solve(data, RING, rank, coarse=coarse, **keys) for coarse in (True, False))


@pytest.mark.parametrize(("dimension", "count"), [(1, 3), (5, 8), (11, 41)])
@pytest.mark.parametrize("types", [(float, float), (float, complex), (complex, complex)], ids=str)
@pytest.mark.parametrize("unit", [1e-60, 1, 1e60])
def test_a_product_equals_the_formula_in_any_units(rng, dimension, count, types, unit):
    draw, weights = gaussian(rng, (count, dimension, dimension), types[0]), rng.random(count)
    matrices, weights[1] = unit * (draw + draw.conj().mT), 0
    factor, direction = gaussian(rng, (2, dimension, 3), types[1]) / unit**0.5
    operator = dm.measurements("dense", A=matrices, y=np.ones(count)).operator
    rows = matrices @ factor
    changes = 2 * np.einsum("jar,ar->j", rows.conj(), direction).real
    expected = np.tensordot(weights * changes, rows, 1)
    assert relative_distance(operator.linearized(factor, weights)(direction), expected) < 1e-5
    by_differences = dm.Operator.linearized(operator, factor, weights)
    assert relative_distance(by_differences(direction), expected) < 1e-12


@pytest.mark.parametrize("complex_valued", [False, True])
@pytest.mark.parametrize("rank", [2, 4, "auto"])
def test_exact_data_are_met_far_beyond_single_precision(complex_valued, rank):
    truth, shares = dense_problem([120, 100, 140], 16, complex_valued=complex_valued)
    result = dm.solve(measured(shares), RING, rank, coarse=True)
    assert (result.status, result.summary["optimality"]) == ("converged", "global")
    assert relative_distance(result.matrix(), truth @ truth.conj().T) < 1e-9
    assert result.summary["warnings"] == []


@pytest.mark.parametrize("rank", [2, "auto"])
def test_it_reads_the_data_half_as_often_for_about_the_same_bytes(rank):
    kept, plain = (each.summary for each in both(measured(dense_problem([200] * 3, 40)[1]), rank))
    assert kept["iterations"] < 0.5 * plain["iterations"]
    assert kept["gradient_evaluations"] < 0.8 * plain["gradient_evaluations"]
    assert kept["bytes_sent"] < 1.1 * plain["bytes_sent"]


@pytest.mark.parametrize(("noise", "ridge"), [(1e-6, 0), (1e-2, 0), (1, 0), (0.1, 20)])
def test_noisy_data_get_the_fit_of_their_own_numbers(noise, ridge):
    truth, shares = dense_problem([60, 50, 70], 8, noise=noise)
    matrices, y = map(np.concatenate, zip(*shares, strict=True))

    def residuals(numbers):
        predicted = np.einsum("jab,ak,bk->j", matrices, *[numbers.reshape(truth.shape)] * 2)
        return np.concatenate([predicted - y, ridge**0.5 * numbers])

    tight = {"xtol": 1e-15, "ftol": None, "gtol": None}
    best = least_squares(residuals, truth.ravel(), "cs", **tight).x.reshape(truth.shape)
    kept, plain = both(measured(shares), 2, ridge=ridge)
    assert relative_distance(kept.matrix(), best @ best.T) < 1e-8
    assert kept.summary["iterations"] < plain.summary["iterations"]


def test_an_agent_with_other_measurements_or_none_goes_along(rng):
    truth, shares = dense_problem([90], 8)
    a = rng.standard_normal((40, len(truth)))
    sketches = dm.measurements("rank_one", a=a, y=np.square(a @ truth).sum(axis=1))
    nothing = dm.measurements("dense", A=np.zeros((0, 8, 8)), y=[])
    kept, plain = both([*measured(shares), sketches, nothing], 2)
    assert relative_distance(kept.matrix(), truth @ truth.T) < 1e-9
    assert kept.summary["iterations"] < 0.6 * plain.summary["iterations"]


def test_the_start_leaves_out_a_row_that_no_matrix_measures():
    truth, shares = dense_problem([60, 50, 70], 8)
    padded = [(np.pad(matrices, [(0, 0), (0, 4), (0, 4)]), y) for matrices, y in shares]
    result = dm.solve(measured(padded), RING, 2, coarse=True)
    assert relative_distance(result.matrix(), np.pad(truth @ truth.T, (0, 4))) < 1e-9


def test_values_that_are_all_zero_give_zero():
    shares = [(matrices, 0 * y) for matrices, y in dense_problem([60, 50, 70], 8)[1]]
    result = dm.solve(measured(shares), RING, 2, coarse=True)
    assert result.status == "converged" and not result.matrix().any()


@pytest.mark.parametrize("large", [False, True], ids=["with BLAS", "with the kernel"])
def test_a_resume_at_each_iteration_changes_no_bit(tmp_path, large):
    config = experiment(1 if large else 2, "path", method="auto", coarse=True)
    config["data"]["synthetic"] |= {"dimension": 40, "measurements": 2500} if large else {}
    whole = dm.run(config)
    for stop in range(2, whole.summary["iterations"] + 1):
        dm.run(config, {"solver.iterations": stop}, out=tmp_path, resume=stop > 2)
    resumed = dm.run(config, out=tmp_path, resume=True)
    assert_array_equal(resumed.estimate, whole.estimate)
    for key in "gradient_evaluations", "bytes_sent":
        assert resumed.summary[key] == whole.summary[key]


def test_a_stored_run_that_holds_a_rounded_gradient_resumes_to_the_exact_fit(tmp_path):
    out = shutil.copytree(SAMPLES / "format1/in-a-coarse-descent", tmp_path / "out")
    settings = {"solver.iterations": 1000}
    fresh = dm.run(out / "config.yaml", settings | {"solver.coarse": False})
    result = dm.run(out / "config.yaml", settings, out=out, resume=True)
    assert relative_distance(result.matrix(), fresh.matrix()) < 1e-9


@pytest.mark.parametrize("fits", [True, False])
def test_the_choice_is_by_memory_and_is_kept_by_a_resume_and_a_repeat(tmp_path, monkeypatch, fits):
    def with_room(enough):
        memory = psutil.virtual_memory()._replace(total=int(packed * (3 if enough else 2.4)))
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)

    config, parts = experiment(1, "path", method="auto", iterations=5), tmp_path / "parts"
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
    dm.run(experiment(method="auto", coarse=before, iterations=6), out=tmp_path)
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
