"""`auto` on rows in mixed units, and on measurements that have a large part in common."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from tests.support import CASES, codes, dense_problem, gaussian, measured, relative_distance

PATH = nx.path_graph(3)


def worst_entry(matrix, truth):
    sizes = np.sqrt(np.diag(truth).real)
    return np.abs((matrix - truth) / np.outer(sizes, sizes)).max()


def in_units(size, rank, span, groups=False, seed=0):
    rng = np.random.default_rng(seed)
    exponents = np.arange(size) % 2 if groups else np.linspace(0, 1, size)
    factor = rng.normal(size=(size, rank)) * span ** rng.permutation(exponents)[:, None]
    return factor @ factor.T


def entries_of(matrix, share=1.0, noise=0.0, weighted=False):
    rng, (i, j) = np.random.default_rng(1), np.triu_indices(len(matrix))
    i, j = np.compress((rng.random(len(i)) < share) | (i == j), [i, j], axis=1)
    scales = np.sqrt(matrix[i, i] * matrix[j, j])
    y = matrix[i, j] + noise * scales * rng.normal(size=len(i))
    return dm.measurements("entries", i=i, j=j, value=y, weight=scales ** (-2.0 * weighted))


@pytest.mark.parametrize("file", ["entries.csv", "exact.csv"])
@pytest.mark.parametrize("solver", [{"rank": 4}, {}])
def test_a_covariance_with_variances_from_a_billion_to_a_hundredth_comes_back(file, solver):
    path = CASES / "covariance" / file
    i, j, values = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(3)).T
    given = np.zeros((4, 4))
    given[i.astype(int), j.astype(int)] = given[j.astype(int), i.astype(int)] = values
    network = {"topology": {"generator": "path", "agents": 1}}
    data = {"operator": "entries", "files": str(path)}
    result = dm.run({"data": data, "network": network, "solver": solver})
    assert (result.status, result.summary["optimality"]) == ("converged", "global")
    assert worst_entry(result.matrix(), given) < 1e-6


@pytest.mark.parametrize("groups", [False, True])
@pytest.mark.parametrize(
    ("true_rank", "share", "rank"),
    [(3, 0.6, 3), (2, 0.6, 4), (3, 0.7, None), (12, 1, 12), (12, 1, None)],
)
def test_entries_in_mixed_units_are_each_right_at_their_own_scale(true_rank, share, rank, groups):
    truth = in_units(12 if share == 1 else 30, true_rank + 8 * (share == 1), 1e6, groups)
    result = dm.solve(entries_of(truth, share), PATH, rank)
    assert (result.status, codes(result)) == ("converged", [])
    assert worst_entry(result.matrix(), truth) < 1e-6


def test_a_small_variable_that_is_correlated_with_no_other_is_fitted():
    truth = np.diag([4e6, 1e6, 1e-8])
    assert worst_entry(dm.solve(entries_of(truth), np.eye(1), 3).matrix(), truth) < 1e-6


def test_rows_that_are_zero_are_no_small_units():
    truth = in_units(20, 2, 1)
    truth[:5] = truth[:, :5] = 0
    i, j = np.triu_indices(20)
    result = dm.solve(dm.measurements("entries", i=i, j=j, value=truth[i, j].round(12)), PATH, 2)
    assert (result.status, result.summary["optimality"]) == ("converged", "global")
    assert relative_distance(result.matrix(), truth) < 1e-9


@pytest.mark.parametrize("rank", [2, 4, None])
def test_sketches_of_mixed_units_give_the_small_block_too(rank):
    """The small variables have a column of their own, which is 1e-10 of any sketch."""
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(10, 2)) * np.where(np.arange(10)[:, None] < 1, 1e5, 1)
    a = rng.normal(size=(200, 10))
    data = dm.measurements("rank_one", a=a, y=np.square(a @ factor).sum(axis=1))
    result = dm.solve(data, PATH, rank)
    assert result.status == "converged"
    assert worst_entry(result.matrix(), factor @ factor.T) < 1e-3


def test_noise_in_each_entrys_own_unit_gets_weights_unless_the_loss_is_named():
    truth = in_units(12, 2, 1e4)
    with pytest.warns(UserWarning):
        plain = dm.solve(entries_of(truth, noise=0.01), PATH, 4, loss="squared")
    assert plain.status == "stalled" and "small_rows_ignored" in codes(plain)
    assert worst_entry(plain.matrix(), truth) > 0.1
    for weighted, loss in (True, "squared"), (False, None):
        result = dm.solve(entries_of(truth, noise=0.01, weighted=weighted), PATH, 2, loss=loss)
        assert (result.status, codes(result)) == ("converged", [])
        assert worst_entry(result.matrix(), truth) < 0.05


def test_noise_of_one_size_in_entries_of_many_sizes_needs_none():
    truth, (i, j) = in_units(20, 2, 1e3), np.triu_indices(20)
    y = truth[i, j] + np.random.default_rng(0).normal(size=len(i))
    result = dm.solve(dm.measurements("entries", i=i, j=j, value=y), PATH, 2)
    assert (result.status, codes(result)) == ("converged", [])


def with_a_common_matrix(size, complex_valued=False, noise=0.0, seed=0):
    truth, shares = dense_problem([40] * 3, complex_valued=complex_valued)
    common = gaussian(np.random.default_rng(5), (6, 6), complex if complex_valued else float)
    matrix, rng = truth @ truth.conj().T, np.random.default_rng(seed)
    matrices = [a + size * (common + common.conj().T) for a, _ in shares]
    values = [
        np.einsum("nij,ji->n", a, matrix).real + noise * rng.normal(size=40) for a in matrices
    ]
    return matrix, measured(zip(matrices, values, strict=True))


@pytest.mark.parametrize("gossip", ["relay", "chebyshev"])
@pytest.mark.parametrize(
    ("size", "complex_valued", "rank"), [(1e4, True, 2), (1e8, False, 3), (1e10, False, None)]
)
def test_a_common_part_hides_nothing(size, complex_valued, rank, gossip):
    truth, data = with_a_common_matrix(size, complex_valued)
    result = dm.solve(data, PATH, rank, gossip=gossip)
    assert (result.status, codes(result)) == ("converged", [])
    assert relative_distance(result.matrix(), truth) < 1e-4


@pytest.mark.parametrize("offset", [30, 1e4])
def test_nor_does_an_offset_in_the_vectors_of_sketches(offset):
    rng = np.random.default_rng(0)
    factor, a = rng.normal(size=(10, 2)), offset + rng.normal(size=(150, 10))
    result = dm.solve(
        dm.measurements("rank_one", a=a, y=np.square(a @ factor).sum(axis=1)), PATH, 2
    )
    assert result.status == "converged"
    assert relative_distance(result.matrix(), factor @ factor.T) < 1e-5


def test_noisy_data_with_a_common_part_get_their_fit_and_its_error_bars():
    """Beyond a common part of 100 or so, the least squares no longer depend on its size."""
    keys = {"uncertainty": {"resamples": 20, "level": 0.8}}
    fits = [
        dm.solve(with_a_common_matrix(size, noise=0.01)[1], PATH, 2, **keys) for size in (1e3, 1e7)
    ]
    truth = with_a_common_matrix(1)[0]
    assert relative_distance(fits[0].matrix(), fits[1].matrix()) < 1e-4
    for fit in fits:
        refits = fit.resamples @ fit.resamples.mT
        told, error = np.linalg.norm(refits.std(axis=0)), np.linalg.norm(fit.matrix() - truth)
        assert fit.status == "converged" and error / 2 < told < 2 * error


@pytest.mark.parametrize("seed", range(2))
def test_a_covariance_that_was_saved_with_six_digits_comes_back_to_about_as_many(seed):
    matrix, (i, j) = in_units(6, 2, 1e6, seed=seed), np.triu_indices(6)
    saved = [float(f"{value:.6g}") for value in matrix[i, j]]
    result = dm.solve(dm.measurements("entries", i=i, j=j, value=saved), PATH)
    assert (result.status, codes(result)) == ("converged", [])
    assert worst_entry(result.matrix(), matrix) < 1e-4


def sample_covariances(size, sites, own_variance, samples=20_000):
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(2, size))
    shared = rng.normal(size=(sites, samples, 2)) @ loadings
    draws = shared + own_variance**0.5 * rng.normal(size=shared.shape)
    return draws.mT @ draws / samples


@pytest.mark.parametrize(("size", "sites"), [(8, 3), (110, 1)])
def test_a_whole_covariance_keeps_the_variance_that_each_variable_has_by_itself(size, sites):
    matrices = sample_covariances(size, sites, 0.3)
    result = dm.solve([*map(entries_of, matrices)], nx.path_graph(sites))
    assert (result.status, codes(result)) == ("converged", [])
    assert worst_entry(result.matrix(), matrices.mean(axis=0)) < 1e-6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("own_variance", "floor"), [(0.3, False), (0.3, True), (0, False)])
def test_a_completion_tells_of_such_variances_if_it_leaves_them_out(own_variance, floor):
    (matrix,) = sample_covariances(30, 1, own_variance)
    result = dm.solve(entries_of(matrix, 0.6, 0.01), PATH, floor=floor)
    assert codes(result) == ["diagonal_too_low"] * (own_variance > 0 and not floor)
