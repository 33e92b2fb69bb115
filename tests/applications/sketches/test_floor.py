"""Z = U U^H + s I."""

import numpy as np
import pytest

import dmsense_mpi as dm
from tests.low_rank import PATH, REAL_OR_COMPLEX, SKETCHES, symmetric
from tests.support import gaussian

pytestmark = pytest.mark.filterwarnings("error")
AXES = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 2))).Q * [2, 1]


def sketches(floor, size=1, noise=0.0, dtype=float, seed=1):
    rng = np.random.default_rng(seed)
    a, matrix = gaussian(rng, (400, 8), dtype), size * AXES @ AXES.T + floor * np.eye(8)
    y = np.einsum("ja,ab,jb->j", a.conj(), matrix, a).real + noise * rng.normal(size=400)
    return dm.measurements("rank_one", a=a, y=y)


def spectrum(result):
    return [*result.summary["eigenvalues"], result.summary["floor"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "dtype"), [*REAL_OR_COMPLEX, ({"method": "auto", "loss": "soft_l1"}, float)]
)
def test_every_method_finds_the_floor(keys, dtype):
    result = dm.solve(sketches(0.3, dtype=dtype), PATH, 2, floor=True, **keys)
    assert result.status == "converged" and spectrum(result) == pytest.approx([4, 1, 0.3], abs=1e-6)
    assert result.predict([0, 0], [0, 1]) == pytest.approx(AXES[0] @ AXES[:2].T + [0.3, 0])


@pytest.mark.parametrize("rank", [6, "auto"])
def test_spare_columns_do_not_take_the_floor(rank):
    result = dm.solve(SKETCHES, PATH, rank, method="auto", floor=True)
    spare = [0] * 3 * (rank == 6)
    assert spectrum(result) == pytest.approx([12, 6, 3, *spare, 0.5], abs=1e-6)
    assert result.summary["effective_rank"] == 3 and result.summary["iterations"] < 300


@pytest.mark.parametrize(
    ("floor", "size", "ridge"),
    [(0, 1, None), (1e-4, 1, None), (100, 1, None), (100, 1, "auto"), (1, 0, None), (1, 0, "auto")],
)
def test_a_floor_of_any_height_is_found(floor, size, ridge):
    result = dm.solve(sketches(floor, size), PATH, 3, method="auto", floor=True, ridge=ridge)
    assert result.status == "converged"
    assert spectrum(result) == pytest.approx([4 * size, size, 0, floor], abs=1e-6)


@pytest.mark.parametrize("ridge", [0, 1, 100])
def test_a_whole_matrix_gives_principal_components_and_a_ridge_spares_the_floor(ridge):
    """The floor is the mean of the eigenvalues that U leaves, and of what the ridge takes off."""
    values, (i, j) = np.array([9, 5, 1.2, 1.1, 0.9, 0.8]), np.nonzero(np.ones((6, 6)))
    data = dm.measurements("entries", i=i, j=j, value=np.diag(values)[i, j])
    result = dm.solve(data, PATH, 2, method="auto", floor=True, ridge=ridge)
    floor = min(1 + ridge / 4, values.mean())
    assert spectrum(result) == pytest.approx(
        [*(values[:2] - floor - ridge / 2).clip(0), floor], abs=1e-7
    )


def test_a_floor_goes_with_an_exact_diagonal():
    matrix = AXES @ AXES.T + 0.3 * np.eye(8)
    result = dm.solve(symmetric(matrix), PATH, 2, method="auto", floor=True, ridge=0.01)
    assert np.diag(result.matrix()) == pytest.approx(np.diag(matrix), abs=1e-8)
    assert result.summary["floor"] == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("truth", [AXES, np.linalg.cholesky(AXES @ AXES.T + 0.3 * np.eye(8))])
def test_a_start_needs_no_floor_and_a_truth_may_have_one(truth):
    result = dm.solve(sketches(0.3), PATH, 2, method="auto", floor=True, init=AXES, truth=truth)
    assert result.summary["floor"] == pytest.approx(0.3) and result.summary["relative_error"] < 1e-8


@pytest.mark.slow
def test_the_error_bar_of_the_floor_is_its_scatter():
    keys = {"method": "auto", "floor": True}
    floors = [
        dm.solve(sketches(0.3, noise=1, seed=s), PATH, 2, **keys).summary["floor"]
        for s in range(20)
    ]
    result = dm.solve(sketches(0.3, noise=1), PATH, 2, uncertainty_resamples=80, **keys)
    assert result.summary["uncertainty"]["floor"]["std"] == pytest.approx(np.std(floors), rel=0.4)
    assert result.resamples.shape == (80, 8, 2)
