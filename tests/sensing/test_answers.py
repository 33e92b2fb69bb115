"""The answers that an estimate gives in the user's terms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm

from dmsense_mpi import measurements
from dmsense_mpi.arrays import gaussian
from dmsense_mpi.sensing.components import disconnected
from dmsense_mpi.sensing.kinds import shipped


def answers(operator, estimate, truth):
    return shipped()[operator].answers(estimate, truth)


def test_a_state_has_the_purity_and_fidelity_of_its_density_matrix(rng):
    estimate, truth = gaussian(rng, (2, 4, 4), complex)
    rho, sigma = (f @ f.conj().T / np.linalg.norm(f) ** 2 for f in (estimate, truth))
    found = answers("pauli", estimate, truth)
    fidelity = np.trace(sqrtm(sqrtm(rho) @ sigma @ sqrtm(rho))).real ** 2
    assert found.values["fidelity"] == pytest.approx(fidelity)
    assert found.values["purity"] == pytest.approx(np.trace(rho @ rho).real)
    assert "trace" in found.warnings[0]
    assert not answers("pauli", found.tables["state.npy"], None).warnings


def test_points_are_compared_up_to_a_shift_rotation_and_reflection(rng):
    truth = rng.standard_normal((9, 3))
    estimate = truth @ np.linalg.qr(rng.standard_normal((5, 3))).Q.T + 7
    found = answers("distances", estimate, truth)
    coordinates = np.column_stack([*found.tables["coordinates.csv"].values()])
    spreads = np.linalg.svdvals(estimate - estimate.mean(axis=0))
    assert found.values["rmsd"] < 1e-12
    assert_allclose(coordinates.T @ coordinates, np.diag(spreads**2), atol=1e-12)
    assert answers("distances", estimate[:, :2], truth).values["rmsd"] > 0.1


@pytest.mark.parametrize("operator", ["pauli", "distances"])
@pytest.mark.parametrize("entry", [0, np.nan, 1e200])
def test_a_vanished_or_diverged_estimate_gives_no_answers(operator, entry):
    assert not answers(operator, np.full((4, 2), entry), None).values


def test_the_agents_pairs_are_joined_before_a_warning_of_disconnection():
    def labels(i, j):
        share = measurements("distances", dimension=5, i=i, j=j, distance=i)
        return share.operator.components(share.weight > 0)

    pieces = [labels([0, 3], [1, 4]), labels([1], [2]), labels([], [])]
    assert "2 disconnected pieces, the largest with 3" in next(disconnected(pieces))
    assert list(disconnected([*pieces, labels([2], [4])])) == []
