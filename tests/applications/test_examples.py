"""The example applications in launch/, and their pictures."""

import sys

import numpy as np
import pytest

import dmsense_mpi
from tests.support import ROOT, dmsense

ERRORS = {"tomography": 0.1, "completion": 1e-8, "sketching": 0.01}


@pytest.mark.parametrize(("name", "error"), ERRORS.items())
def test_an_example_converges_without_a_warning(name, error):
    summary = dmsense_mpi.run(ROOT / "launch" / f"{name}.yaml").summary
    assert (summary["method"], summary["status"], summary["warnings"]) == ("auto", "converged", [])
    assert summary["relative_error"] < error


def test_the_ratings_example_predicts_more_closely_than_its_ratings_are_known():
    result = dmsense_mpi.run(ROOT / "launch/ratings.yaml")
    truth = np.loadtxt(ROOT / "launch/ratings/wanted.csv", delimiter=",", skiprows=1, usecols=2)
    assert (result.status, result.summary["rank"], result.summary["warnings"]) == (
        "converged",
        2,
        [],
    )
    assert np.sqrt(np.mean((result.predictions - truth) ** 2)) < 0.3


def test_the_clinics_example_finds_its_three_traits_and_its_one_slip():
    result = dmsense_mpi.run(ROOT / "launch/clinics.yaml")
    assert (result.status, result.summary["rank"]) == ("converged", 3)
    assert [own.outliers["value"].tolist() for own in result.sites.values()] == [[], [812], []]


@pytest.mark.slow
def test_the_ghz_example_has_its_true_fidelity_in_its_interval():
    summary = dmsense_mpi.run(ROOT / "launch/ghz.yaml").summary
    bar = summary["uncertainty"]["fidelity"]
    assert 0.89 < bar["low"] < 0.9035 < bar["high"] < 0.92 and not summary["warnings"]


@pytest.mark.slow
def test_the_examples_get_their_pictures(tmp_path):
    dmsense(tmp_path, program=[sys.executable, ROOT / "launch" / "figures" / "applications.py"])
    assert {picture.stem for picture in tmp_path.glob("*.png")} == {"completion", "sketching"}
