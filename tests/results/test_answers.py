"""The answers that an estimate gives in the user's terms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm

import dmsense_mpi as dm
from tests.support import codes, gaussian

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # they are read from the summary


def result_of(operator, estimate, truth=None):
    """That of a run which ends where it starts."""
    size, rank = estimate.shape
    data, _ = dm.synthetic(operator, dimension=size, rank=1, measurements=size**2)
    return dm.solve(data, np.eye(1), rank, method="dgd2", init=estimate, truth=truth, iterations=0)


def test_a_state_has_the_purity_and_fidelity_of_its_density_matrix(rng):
    estimate, truth = gaussian(rng, (2, 4, 4), complex)
    rho, sigma = (f @ f.conj().T / np.linalg.norm(f) ** 2 for f in (estimate, truth))
    found = result_of("pauli", estimate, truth)
    fidelity = np.trace(sqrtm(sqrtm(rho) @ sigma @ sqrtm(rho))).real ** 2
    assert found.summary["fidelity"] == pytest.approx(fidelity)
    assert found.summary["purity"] == pytest.approx(np.trace(rho @ rho).real)
    assert codes(found) == ["trace_not_one"]
    assert codes(result_of("pauli", found.state)) == []


def test_points_are_compared_up_to_a_shift_rotation_and_reflection(rng):
    truth = rng.standard_normal((9, 3))
    estimate = truth @ np.linalg.qr(rng.standard_normal((5, 3))).Q.T + 7
    found = result_of("distances", estimate, truth)
    coordinates = found.coordinates
    spreads = np.linalg.svdvals(estimate - estimate.mean(axis=0))
    assert found.summary["rmsd"] < 1e-12
    assert_allclose(coordinates.T @ coordinates, np.diag(spreads**2), atol=1e-12)
    assert result_of("distances", estimate[:, :2], truth).summary["rmsd"] > 0.1


@pytest.mark.parametrize("operator", ["pauli", "distances"])
def test_a_vanished_estimate_gives_no_answers(operator):
    result = result_of(operator, np.zeros((4, 2)))
    assert result.state is None and "purity" not in result.summary
    assert result.coordinates is None
