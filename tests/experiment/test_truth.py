"""The truth, from its file."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import dmsense_mpi as dm
from tests.support import dense_problem, experiment, gaussian, relative_distance, write_sites


@pytest.fixture
def summary_with(tmp_path):
    """The summary of a start, under this key of `data.truth`."""
    write_sites(tmp_path, dense_problem([30], complex_valued=True)[1])

    def summary_with(start, **truth):
        np.save(tmp_path / "start.npy", start)
        truth = {key: str(tmp_path / name) for key, name in truth.items()}
        document = experiment(1, "path", init=str(tmp_path / "start.npy"), iterations=0)
        return dm.run(
            document | {"data": {"files": f"{tmp_path}/agent0.npz", "truth": truth}}
        ).summary

    return summary_with


@pytest.mark.parametrize(("dtype", "error"), [(np.complex128, 1e-12), (np.complex64, 1e-5)])
def test_a_true_matrix_becomes_a_thin_factor(tmp_path, rng, summary_with, dtype, error):
    factor = gaussian(rng, (6, 2), complex)
    np.save(tmp_path / "z.npy", (factor @ factor.conj().T).astype(dtype))
    summary = summary_with(factor, matrix="z.npy")
    assert summary["relative_error"] < error and summary["distance"] < error


def test_a_ket_is_a_column(tmp_path, rng, summary_with):
    start, ket = gaussian(rng, (6, 2), complex), gaussian(rng, (6,), complex)
    np.save(tmp_path / "ket.npy", ket)
    expected = relative_distance(start @ start.conj().T, np.outer(ket, ket.conj()))
    assert summary_with(start, factor="ket.npy")["relative_error"] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_units_in_a_header_do_not_hide_its_separator(save):
    points = np.array([[1.5, 2, 3], [4, 5, 6], [0, 7, 1]])
    path = save("points.csv", "Atoms\nX (Å);Y (Å);Z (Å)\n1,5;2;3\n4;5;6\n0;7;1\n")
    data = dm.measurements("distances", i=[0, 0, 1], j=[1, 2, 2], distance=pdist(points))
    result = dm.solve(data, np.eye(1), 3, init=points, truth=str(path), iterations=0)
    assert result.summary["rmsd"] < 1e-12


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_coordinates_come_from_a_table(save):
    points = np.array([[1.5, 2, 3], [4, 5, 6], [0, 7, 1]])
    path = save("points.csv", "Atoms\nname;X (Å);Y (Å);Z (Å)\nCA;1,5;2;3\nCB;4;5;6\nN;0;7;1\n")
    data = dm.measurements(
        "distances", i=["CA", "CA", "CB"], j=["CB", "N", "N"], distance=pdist(points)
    )
    result = dm.solve(data, np.eye(1), 3, init=points, truth=str(path), iterations=0)
    assert result.summary["rmsd"] < 1e-12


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
def test_a_faulty_truth_is_refused(tmp_path, summary_with, array, message):
    np.save(tmp_path / "z.npy", array)
    with pytest.raises(dm.InputError, match=f"z.npy: .*{message}"):
        summary_with(np.eye(6, 2), matrix="z.npy")
