"""The rank: eigenvalues, warnings, the held-out loss, and `rank: auto`."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi
from benchmarks.honesty import chosen_rank
from tests.support import codes, dense_problem, measured, relative_distance

NOISE = 0.1

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # they are read from the summary


def fit(rank, counts=(100,) * 4, noise=NOISE, complex_valued=False, method="auto", **options):
    """The fit to a 10×10 matrix of rank 3."""
    _, shares = dense_problem(counts, 10, 3, complex_valued, noise)
    data = [dmsense_mpi.measurements("dense", A=matrices, y=y) for matrices, y in shares]
    return dmsense_mpi.solve(data, nx.path_graph(len(counts)), rank, method=method, **options)


@pytest.mark.parametrize("noise", [0, NOISE])
def test_surplus_columns_do_not_count_towards_the_effective_rank(noise):
    result = fit(6, noise=noise)
    eigenvalues = np.linalg.eigvalsh(result.matrix())[::-1][:6]
    assert result.summary["eigenvalues"] == pytest.approx(eigenvalues, abs=1e-12)
    assert result.summary["effective_rank"] == 3
    assert result.summary["warnings"] == []


@pytest.mark.parametrize("method", ["auto", "tracking"])
@pytest.mark.parametrize("noise", [0, 5 * NOISE])
@pytest.mark.parametrize("rank", [2, 3, 4])
def test_too_low_a_rank_is_a_warning_and_noise_is_none(rank, noise, method):
    result = fit(rank, noise=noise, method=method)
    assert ("rank_too_low" in codes(result)) == (rank < 3)


@pytest.mark.parametrize(("seed", "noise"), [*enumerate([0, 0.03, 0.03, 0, 0.03, 0, 0, 0.03])])
@pytest.mark.slow
def test_rank_auto_finds_the_true_rank_for_every_operator(seed, noise):
    rank, summary = chosen_rank(seed, noise)
    assert (summary["status"], summary["rank"], summary["warnings"]) == ("converged", rank, [])


@pytest.mark.parametrize("gossip", ["relay", "chebyshev"])
def test_rank_auto_ends_with_the_fit_of_all_the_data(gossip):
    chosen, given = fit("auto", gossip=gossip), fit(3)
    assert chosen.factors.shape == (4, 10, 3)
    assert relative_distance(chosen.matrix(), given.matrix()) < 1e-7


@pytest.mark.parametrize(("seed", "rank"), [(0, 1), (1, 2), (2, 2)])
def test_rank_auto_needs_no_held_out_settings_for_two_qubits(seed, rank):
    sizes = {"dimension": 4, "rank": rank, "measurements": 9, "shots": 10_000}
    data, _ = dmsense_mpi.synthetic("pauli", agents=3, seed=seed, **sizes)
    result = dmsense_mpi.solve(data, nx.path_graph(3), "auto", method="auto", loss="likelihood")
    assert (result.status, result.summary["rank"]) == ("converged", rank)


@pytest.mark.parametrize("rank", [2, 3, "auto"])
def test_gross_outliers_do_not_hide_the_rank_from_soft_l1(rank):
    rng = np.random.default_rng(1)
    truth, vectors = rng.normal(size=(8, 3)), rng.normal(size=(300, 8))
    y = np.square(vectors @ truth).sum(axis=1) + NOISE * rng.normal(size=300)
    y[::25] *= 1000
    data = dmsense_mpi.measurements("rank_one", a=vectors, y=y)
    keys = {"method": "auto", "loss": "soft_l1", "loss_scale": NOISE}
    result = dmsense_mpi.solve(data, nx.path_graph(3), rank, **keys)
    assert result.summary["rank"] == (2 if rank == 2 else 3)
    assert ("rank_too_low" in codes(result)) == (rank == 2)


@pytest.mark.parametrize("seed", [2, 3])
def test_a_search_that_is_cut_short_says_nothing_of_the_rank(seed):
    sizes = {"dimension": 40, "rank": 3, "measurements": 400, "condition_number": 30}
    data, _ = dmsense_mpi.synthetic("entries", agents=4, seed=seed, **sizes)
    result = dmsense_mpi.solve(data, nx.cycle_graph(4), 3, method="auto", seed=seed, iterations=60)
    assert result.status == "iteration_limit"
    assert "rank_too_low" not in codes(result)


def test_rank_auto_warns_if_the_data_are_too_few_for_the_rank_that_fits_them():
    _, shares = dense_problem([9, 9], 10, 3)
    result = dmsense_mpi.solve(measured(shares), nx.path_graph(2), "auto", method="auto")
    assert "too_few_measurements" in codes(result)


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"method": "dgd2"}, "method: auto only"), ({"init": np.ones((10, 1))}, "remove solver.init")],
)
def test_rank_auto_is_refused_where_it_cannot_work(keys, message):
    with pytest.raises(dmsense_mpi.InputError, match=message):
        fit("auto", **keys)


@pytest.mark.parametrize(("complex_valued", "unknowns"), [(False, 27), (True, 51)])
def test_fewer_measurements_than_unknowns_are_a_warning(complex_valued, unknowns):
    for total in unknowns - 1, unknowns:
        result = fit(3, [10, total - 10], complex_valued=complex_valued, iterations=1)
        assert ("too_few_measurements" in codes(result)) == (total < unknowns)


def test_the_held_out_loss_is_least_at_the_true_rank_while_the_loss_falls_on():
    summaries = [fit(rank, [40] * 4, holdout=0.5).summary for rank in (2, 3, 6)]
    low, right, high = (summary["holdout_loss"] for summary in summaries)
    assert right < min(low, high)
    assert summaries[2]["loss"] < summaries[1]["loss"] < right
    assert summaries[1]["measurements"] == 80


def test_with_ample_data_the_held_out_loss_is_that_of_the_noise():
    summary = fit(3, [200, 2000, 1000], holdout=0.25).summary
    assert summary["holdout_loss"] == pytest.approx(NOISE**2 / 4, rel=0.15)
