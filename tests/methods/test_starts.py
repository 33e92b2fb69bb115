"""The small start, the spectral start, and the scale that both take from the network."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from tests.support import dense_problem, experiment, measured, relative_distance


def start(shares, rank, **settings):
    graph = nx.path_graph(len(shares))
    return dm.solve(measured(shares), graph, rank, method="dgd2", iterations=0, **settings).factors


def spectral_matrix(shares):
    matrices, y = map(np.concatenate, zip(*shares, strict=True))
    return np.einsum("n,nij->ij", y, matrices) / len(y)


def top_part(matrix, rank):
    values, vectors = np.linalg.eigh(matrix)
    return (vectors[:, -rank:] * values[-rank:].clip(0)) @ vectors[:, -rank:].conj().T


@pytest.mark.parametrize("complex_valued", [False, True])
@pytest.mark.parametrize("counts", [[200], [20, 90, 40, 50]])
def test_the_spectral_start_is_the_top_of_a_centralized_eigh(counts, complex_valued):
    _, shares = dense_problem(counts, complex_valued=complex_valued)
    factors = start(shares, 2, init="spectral")
    assert np.abs(factors - factors[0]).max() < 1e-8
    expected = top_part(spectral_matrix(shares), 2)
    assert relative_distance(factors[0] @ factors[0].conj().T, expected) < 1e-6


@pytest.mark.parametrize("rank", [2, 5])
def test_the_spectral_start_passes_over_a_large_negative_eigenvalue(rank):
    indefinite = np.diag([2.0, 1.0, 0.0, -0.5, -1.0, -3.0])
    shares = [(a, np.einsum("nij,ji->n", a, indefinite)) for a, _ in dense_problem([300] * 3)[1]]
    values = np.linalg.eigvalsh(spectral_matrix(shares))
    assert -values[0] > values[-1]
    factor = start(shares, rank, init="spectral", init_iterations=2000)[0]
    assert relative_distance(factor @ factor.T, top_part(spectral_matrix(shares), rank)) < 1e-6


def test_the_small_start_has_the_papers_size_and_is_drawn_by_each_agent():
    _, shares = dense_problem([2] * 4, dimension=50)
    with pytest.warns(UserWarning, match="measurements"):
        factors = start(shares, 9, step_size=0.1, init_scale=1e-3)
    assert factors.std() == pytest.approx(1e-3 * np.sqrt(4 / 9), rel=0.05)
    assert abs(np.corrcoef(factors[0].ravel(), factors[1].ravel())[0, 1]) < 0.2


@pytest.mark.parametrize("method", ["dgd2", "tracking"])
@pytest.mark.parametrize(("gain", "level"), [(1, 1e-6), (1, 1e6), (1e6, 1), (1e-6, 1e3)])
def test_the_automatic_step_makes_a_run_blind_to_units(method, gain, level):
    _, shares = dense_problem([60] * 3)
    scaled = [(gain * a, gain * level * y) for a, y in shares]
    plain, other = (
        dm.solve(measured(data), nx.path_graph(3), 2, method=method) for data in (shares, scaled)
    )
    assert other.status == "converged"
    assert other.summary["iterations"] == plain.summary["iterations"]
    assert relative_distance(other.matrix() / level, plain.matrix()) < 1e-9


@pytest.mark.parametrize("shape", [(8, 2), (3, 8, 2)])
def test_a_start_from_a_file_is_taken_as_it_is(tmp_path, shape):
    given = np.random.default_rng(0).normal(size=shape)
    np.save(tmp_path / "start.npy", given)
    result = dm.run(experiment(init=str(tmp_path / "start.npy"), iterations=0))
    assert np.array_equal(result.factors, np.broadcast_to(given, (3, 8, 2)))


@pytest.mark.parametrize("shape", [(7, 2), (8, 3), (2, 8, 2), (8,)])
def test_a_start_of_another_shape_is_refused(tmp_path, shape):
    np.save(tmp_path / "start.npy", np.ones(shape))
    with pytest.raises(dm.InputError, match="shape"):
        dm.run(experiment(init=str(tmp_path / "start.npy")))
