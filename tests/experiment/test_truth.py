"""The truth, and the answers that an estimate gives in the user's terms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm

from dmsense_mpi.arrays import gaussian
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.schema import Data, Truth
from dmsense_mpi.experiment.truth import as_factor, load_truth
from dmsense_mpi.sensing.answers import answers, comparable, disconnection_warning
from dmsense_mpi.sensing.reading import measurements


@pytest.mark.parametrize(("dtype", "error"), [(np.complex128, 1e-12), (np.complex64, 1e-5)])
def test_a_true_matrix_becomes_a_thin_factor(tmp_path, rng, dtype, error):
    factor = gaussian(rng, (20, 2), complex)
    np.save(tmp_path / "z.npy", (factor @ factor.conj().T).astype(dtype))
    found = load_truth(Data(truth=Truth(matrix="z.npy")), 0, tmp_path)
    assert found.shape == (20, 2)
    assert_allclose(found @ found.conj().T, factor @ factor.conj().T, atol=error)


def test_a_ket_is_a_column():
    assert as_factor([1, 1j], "factor").tolist() == [[1], [1j]]


def test_coordinates_come_from_a_table(save, tmp_path):
    save("points.csv", "Atoms\nname;X (Å);Y (Å);Z (Å)\nCA;1,5;2;3\nCB;4;5;6\n")
    found = load_truth(Data(truth=Truth(factor="points.csv")), 0, tmp_path)
    assert found.tolist() == [[1.5, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((3, 2)), "not square"),
        ([[1, 1], [0, 1]], "not symmetric"),
        ([[1, 0], [0, -1]], "not positive semidefinite"),
        ([[np.nan]], "NaN"),
        ([[0]], "zero"),
        ([["a"]], "numbers"),
        ([[{}]], "pickled"),
    ],
)
def test_a_faulty_truth_is_refused(tmp_path, array, message):
    np.save(tmp_path / "z.npy", array)
    with pytest.raises(InputError, match=f"z.npy: .*{message}"):
        load_truth(Data(truth=Truth(matrix="z.npy")), 0, tmp_path)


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
    coordinates = found.tables["coordinates.csv"]
    spreads = np.linalg.svdvals(comparable("distances", estimate))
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
    assert "2 disconnected pieces, the largest with 3" in disconnection_warning(pieces)
    assert disconnection_warning([*pieces, labels([2], [4])]) is None
