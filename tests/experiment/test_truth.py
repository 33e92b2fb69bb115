"""The truth, from its file."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dmsense_mpi.arrays import gaussian
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.truth import as_factor, read_truth
from dmsense_mpi.settings import Truth


@pytest.mark.parametrize(("dtype", "error"), [(np.complex128, 1e-12), (np.complex64, 1e-5)])
def test_a_true_matrix_becomes_a_thin_factor(tmp_path, rng, dtype, error):
    factor = gaussian(rng, (20, 2), complex)
    np.save(tmp_path / "z.npy", (factor @ factor.conj().T).astype(dtype))
    found = read_truth(Truth(matrix="z.npy"), tmp_path)
    assert found.shape == (20, 2)
    assert_allclose(found @ found.conj().T, factor @ factor.conj().T, atol=error)


def test_a_ket_is_a_column():
    assert as_factor([1, 1j], "factor").tolist() == [[1], [1j]]


def test_coordinates_come_from_a_table(save, tmp_path):
    save("points.csv", "Atoms\nname;X (Å);Y (Å);Z (Å)\nCA;1,5;2;3\nCB;4;5;6\n")
    found = read_truth(Truth(factor="points.csv"), tmp_path)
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
        read_truth(Truth(matrix="z.npy"), tmp_path)
