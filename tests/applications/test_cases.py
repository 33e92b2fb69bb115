"""Ratings, sketches above a floor and a correlation matrix, from a pooled file to the answer."""

import numpy as np
import pytest

import dmsense_mpi as dm
from tests.low_rank import CORRELATIONS, UNSEEN, from_files
from tests.support import CASES, write_yaml


@pytest.fixture
def run(tmp_path, command):
    def run(case, **keys):
        command("split", CASES / case, "--agents", 3, "--out", "sites")
        config = write_yaml(tmp_path / "e.yaml", from_files("sites", suffix=case[-3:], **keys))
        printed = command("run", config, "--backend", "local", "--out", "out")
        return dm.load("out"), " ".join(printed.split())

    return run


def test_ratings_are_predicted_in_the_order_asked_for(tmp_path, run):
    keys = {"shape": [120, 80], "predict": str(CASES / "ratings/unseen.csv")}
    result, printed = run("ratings/seen.csv", solver={"rank": 3, "ridge": 1}, **keys)
    i, j, value = np.loadtxt(tmp_path / "out/predictions.csv", delimiter=",", skiprows=1).T
    assert (result.status, result.summary["ridge"], result.summary["warnings"]) == (
        "converged",
        1,
        [],
    )
    assert np.array_equal([i, j], UNSEEN[:2]) and "singular values" in printed
    assert np.sqrt(np.mean((value - UNSEEN.value) ** 2)) == pytest.approx(0.6524, abs=1e-4)
    assert np.array_equal(result.predict(i, j), value) and np.array_equal(result.predictions, value)
    assert UNSEEN.error_of(result.left, result.right) == pytest.approx(0.6524, abs=1e-4)


def test_sketches_give_their_eigenvalues_and_their_floor(run):
    keys = {"operator": "rank_one", "solver": {"rank": 3, "floor": True}}
    result, printed = run("sketches/pooled.npz", **keys)
    assert result.summary["eigenvalues"] == pytest.approx([12, 6, 3], abs=1e-6)
    assert result.summary["floor"] == pytest.approx(0.5, abs=1e-6) and "floor 0.5 " in printed
    assert np.linalg.eigvalsh(result.matrix()) == pytest.approx([0.5] * 27 + [3.5, 6.5, 12.5])
    assert (result.estimate.shape, result.factors.shape) == ((30, 3), (3, 30, 3))


def test_the_nearest_correlation_matrix_has_its_diagonal(run):
    result, printed = run("correlation/entries.csv", solver={"rank": 4})
    summary, missed = result.summary, np.abs(np.diag(result.matrix()) - 1).max()
    assert np.linalg.norm(result.matrix() - CORRELATIONS) == pytest.approx(0.833053, abs=1e-6)
    assert missed < 1e-8 and summary["worst_violation"] == pytest.approx(missed, abs=1e-14)
    assert (summary["optimality"], summary["warnings"]) == ("global", [])
    assert summary["exact_measurements"] == 4 and "worst violation" in printed
