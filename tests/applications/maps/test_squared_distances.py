"""Coordinates from distances without `data.space`: a fit of their squares, at any rank."""

import networkx as nx
import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import pdist

import dmsense_mpi
from tests.support import message, real_data

POINTS = np.random.default_rng(0).normal(size=(24, 2)) * [3, 1] + 100
PAIRS = np.column_stack(np.triu_indices(len(POINTS), 1))  # in the order of pdist

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # they are read from the summary


def locate(pairs, distances, rank, **options):
    data = dmsense_mpi.measurements("distances", i=pairs[:, 0], j=pairs[:, 1], distance=distances)
    return dmsense_mpi.solve(data, nx.path_graph(3), rank, method="auto", **options)


def rmsd(result, points):
    found, points = result.coordinates[:, : points.shape[1]], points - points.mean(axis=0)
    errors = found @ orthogonal_procrustes(found, points)[0] - points
    return np.sqrt(np.mean(np.sum(errors**2, axis=1)))


def test_coordinates_lie_on_their_principal_axes_and_give_the_unmeasured_distances(tmp_path):
    measured = np.random.default_rng(1).random(len(PAIRS)) < 0.7
    result = locate(PAIRS[measured], pdist(POINTS)[measured], 4, out=tmp_path / "out")
    table = np.genfromtxt(tmp_path / "out" / "coordinates.csv", delimiter=",", names=True)
    found = np.column_stack([table["x"], table["y"]])
    assert pdist(found) == pytest.approx(pdist(POINTS), abs=1e-6)
    assert found.mean(axis=0) == pytest.approx([0, 0], abs=1e-9)
    variances = np.linalg.eigvalsh(np.cov(POINTS.T))[::-1]
    assert np.cov(found.T) == pytest.approx(np.diag(variances), abs=1e-6)
    assert (result.summary["effective_rank"], result.summary["warnings"]) == (2, [])


def test_the_reported_rmsd_is_that_of_the_best_alignment():
    noise = np.random.default_rng(1).normal(1, 0.01, len(PAIRS))
    result = locate(PAIRS, noise * pdist(POINTS), 3, truth=POINTS)
    assert result.summary["rmsd"] == pytest.approx(rmsd(result, POINTS))
    assert 1e-3 < result.summary["rmsd"] < 0.1


@pytest.mark.parametrize(("truth", "rank", "space"), [(POINTS, 3, 2), (None, 5, 3)])
def test_spare_axes_that_absorb_noise_are_a_warning(truth, rank, space):
    noise = np.random.default_rng(1).normal(1, 0.02, len(PAIRS))
    result = locate(PAIRS, noise * pdist(POINTS), rank, truth=truth)
    assert f"the first {space}" in message(result, "spare_axes")
    assert locate(PAIRS, pdist(POINTS), rank, truth=truth).summary["warnings"] == []


@pytest.fixture
def protein():
    table, atoms = (
        np.loadtxt(real_data(f"protein/{name}.csv"), delimiter=",", skiprows=1)
        for name in ("distances", "coordinates")
    )
    return table[:, :2].astype(int), table[:, 2], atoms


@pytest.mark.slow
def test_a_protein_is_rebuilt_from_short_distances_though_it_rests_just_short_of_them(protein):
    pairs, distances, atoms = protein
    result = locate(pairs, distances, 5, seed=7, log_every=1000)
    assert (result.status, result.summary["optimality"]) == ("converged", "global")
    assert rmsd(result, atoms) < 1e-4
