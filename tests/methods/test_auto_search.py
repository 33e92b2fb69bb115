"""What `auto` does at rest: it leaves bad minima, and says how far its fit can be trusted."""

import itertools
from functools import reduce

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks import honesty
from benchmarks.random_problems import PAULI
from tests.support import codes, dense_problem, experiment, measured, relative_distance

on_both_forms = pytest.mark.parametrize("gossip", ["relay", "chebyshev"])


def solve(data, rank, **options):
    return dm.solve(data, nx.cycle_graph(4), rank, method="auto", **options)


@pytest.fixture(scope="module")
def ghz():
    """The GHZ state of four qubits, and 1,000 shots in each of the 81 settings."""
    rng, ket, rows = np.random.default_rng(0), np.eye(16)[[0, -1]].sum(axis=0) / 2**0.5, []
    outcomes = ["".join(bits) for bits in itertools.product("01", repeat=4)]
    for setting in itertools.product("XYZ", repeat=4):
        basis = reduce(np.kron, [np.linalg.eigh(-PAULI[axis]).eigenvectors for axis in setting])
        counts = rng.multinomial(1000, np.abs(ket @ basis) ** 2 * (1 - 1e-12))
        rows += [("".join(setting), *row) for row in zip(outcomes, counts, strict=True)]
    setting, outcome, count = zip(*rows, strict=True)
    return ket, dm.measurements("pauli", setting=setting, outcome=outcome, count=count)


@on_both_forms
@pytest.mark.parametrize("seed", range(4))
def test_a_pure_state_is_found_at_rank_1_whatever_the_seed(ghz, gossip, seed):
    ket, data = ghz
    summary = solve(data, 1, loss="likelihood", truth=ket, seed=seed, gossip=gossip).summary
    assert summary["status"] == "converged"
    assert summary["fidelity"] > 0.999


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_an_ill_conditioned_matrix_is_completed_at_its_own_rank(seed):
    synthetic = {"dimension": 40, "rank": 3, "measurements": 400, "condition_number": 30}
    document = experiment(4, method="auto", rank=3, iterations=3000)
    result = dm.run(
        document, {"seed": seed, "data": {"operator": "entries", "synthetic": synthetic}}
    )
    assert (result.status, result.summary["optimality"]) == ("converged", "global")
    assert result.summary["relative_error"] < 1e-6


def chain():
    """Entries of x x^T for x = (1, ..., 1) near the diagonal, and a start with half flipped."""
    i, j = np.nonzero(np.triu(np.tri(16, k=2)))
    return dm.measurements("entries", i=i, j=j, y=np.ones(len(i))), np.repeat([[1.0], [-1]], 8, 0)


@pytest.mark.slow
@on_both_forms
def test_it_leaves_a_true_local_minimum_in_which_descent_stays(gossip):
    data, flipped = chain()
    stuck = dm.solve(data, nx.cycle_graph(4), 1, method="tracking", init=flipped, step_size=1)
    assert relative_distance(stuck.matrix(), np.ones((16, 16))) > 1
    result = solve(data, 1, init=flipped, gossip=gossip)
    assert (result.status, result.summary["optimality"]) == ("converged", "global")
    assert result.matrix() == pytest.approx(np.ones((16, 16)), abs=1e-7)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("operator", "seed", "dimension", "rank", "count"),
    [("distances", 12, 30, 2, 120), ("rank_one", 0, 20, 1, 38), ("rank_one", 3, 20, 1, 34)],
)
def test_scarce_exact_data_are_met_or_the_run_stalls(operator, seed, dimension, rank, count):
    sizes = {"dimension": dimension, "rank": rank, "measurements": count}
    data, _ = dm.synthetic(operator, agents=4, seed=seed, **sizes)
    summary = solve(data, rank, seed=seed, log_every=1000).summary
    assert summary["status"] == ("converged" if summary["misfit"] < 1e-6 else "stalled")
    assert "rank_too_low" not in summary["warning_codes"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_fold_that_few_distances_show_is_not_called_converged():
    points = np.random.default_rng(3).uniform(size=(50, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    i, j = np.nonzero(np.triu(distances < 0.35, 1))
    columns = {"i": i, "j": j, "distance": distances[i, j]}
    data = [
        dm.measurements("distances", dimension=50, **{k: v[n::4] for k, v in columns.items()})
        for n in range(4)
    ]
    summary = solve(data, 2, seed=3, log_every=1000).summary
    assert summary["status"] == ("converged" if summary["misfit"] < 1e-6 else "stalled")


def sketches(offset=0.0, first=None):
    """An 8×2 factor, and its exact sketches by vectors with this mean, but for the first."""
    rng = np.random.default_rng(2)
    truth, vectors = rng.normal(size=(8, 2)), rng.normal(size=(240, 8)) + offset
    y = np.square(vectors @ truth).sum(axis=1)
    y[0] = first or y[0]
    return truth, [dm.measurements("rank_one", a=vectors[n::4], y=y[n::4]) for n in range(4)]


@pytest.mark.parametrize("rank", [2, 3, "auto"])
def test_vectors_with_an_offset_are_solved_until_rounding_hides_the_rest(rank):
    truth, data = sketches(offset=1000)
    result = solve(data, rank)
    assert (result.status, result.summary["warnings"]) == ("converged", [])
    assert relative_distance(result.matrix(), truth @ truth.T) < 1e-7
    with pytest.warns(UserWarning):
        result = solve(sketches(offset=1e7)[1], rank)
    assert (result.status, result.summary["optimality"]) == ("stalled", "local")
    assert "lost_digits" in codes(result)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("value", "status"), [(1e6, "converged"), (1e20, "stalled")])
def test_a_value_that_hides_the_loss_of_all_others_stalls_and_keeps_the_fit(value, status):
    truth, data = sketches(first=value)
    result = solve(data, 2, loss="soft_l1", loss_scale=0.1)
    assert result.status == status
    assert ("negligible_fit" in codes(result)) == (status == "stalled")
    assert relative_distance(result.matrix(), truth @ truth.T) < 1e-3


@on_both_forms
@pytest.mark.parametrize(("rank", "optimality"), [(2, "local"), (6, "global")])
def test_optimality_is_global_just_where_the_gradient_in_z_is_psd(gossip, rank, optimality):
    _, shares = dense_problem([40] * 4, noise=0.1)
    result = solve(measured(shares), rank, gossip=gossip)
    gradient = sum(np.tensordot(np.tensordot(a, result.matrix()) - y, a, 1) for a, y in shares)
    assert (result.status, result.summary["optimality"]) == ("converged", optimality)
    assert (np.linalg.eigvalsh(gradient)[0] > -1e-6) == (optimality == "global")


@pytest.mark.parametrize(("rank", "noise"), [(3, 0.1), (3, 1e-3), (8, 1e-6)])
def test_an_optimum_at_which_the_gradient_in_z_is_zero_is_no_stall(rank, noise):
    """Every entry is measured twice, with opposite errors."""
    rng, (i, j) = np.random.default_rng(0), np.tile(np.triu_indices(8), 2)
    truth, errors = rng.normal(size=(8, rank)), noise * rng.normal(size=36)
    y = (truth @ truth.T)[i, j] + np.append(errors, -errors)
    result = solve(dm.measurements("entries", i=i, j=j, y=y), rank)
    assert result.status == "converged"
    assert result.matrix() == pytest.approx(truth @ truth.T, abs=1e-7)


@on_both_forms
@pytest.mark.parametrize("rank", [2, "auto"])
@pytest.mark.parametrize("sign", [0, -1], ids=["zero", "negative definite"])
def test_a_best_fit_of_zero_converges(gossip, sign, rank):
    i, j = np.triu_indices(6)
    result = solve(dm.measurements("entries", i=i, j=j, y=sign * (i == j)), rank, gossip=gossip)
    assert (result.status, result.summary["optimality"]) == ("converged", "global")
    assert not result.estimate.any()


def test_a_run_that_ends_during_a_trial_gives_the_fit_at_the_rank_asked_for():
    data = measured(dense_problem([40] * 4, noise=0.1)[1])
    whole = solve(data, 2)
    result = solve(data, 2, iterations=whole.summary["iterations"] - 20)
    assert result.status == "iteration_limit"
    assert "optimality" not in result.summary
    assert result.estimate == pytest.approx(whole.estimate)


# Problems with poor minima, mixed units, a common part, or a site that is louder or at fault.
HARD = [37, 186, 211, 345, 568, 1291, 1363, 1454]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", HARD)
@pytest.mark.slow
def test_converged_is_never_said_over_a_fit_that_scipy_beats(seed):
    trial = honesty.trial(seed)
    assert trial.converged != bool(trial.fault)
    assert not (trial.rank_warning and trial.spare >= 0)


def test_that_comparison_would_catch_a_run_that_stops_early(monkeypatch):
    def hasty(*arguments, solve=dm.solve, **keys):
        result = solve(*arguments, **keys | {"iterations": 2})
        result.summary["status"] = "converged"
        return result

    monkeypatch.setattr(dm, "solve", hasty)
    assert honesty.trial(157).fault


@pytest.mark.parametrize("seed", [3, 4])
def test_a_column_that_only_fits_an_outlier_or_two_is_no_sign_of_a_higher_rank(seed):
    rng = np.random.default_rng(seed)
    factor, pairs = rng.normal(size=(30, 2)), np.array(np.triu_indices(30))
    i, j = pairs[:, rng.permutation(pairs.shape[1])[:350]]
    values = (factor @ factor.T)[i, j] + 0.05 * rng.normal(size=350)
    values[: 1 + seed % 2] += 8
    data = dm.measurements("entries", i=i, j=j, value=values)
    result = dm.solve(data, nx.path_graph(2), 2, method="auto", seed=seed)
    assert "rank_too_low" not in result.summary["warning_codes"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", [2, 3])
def test_a_column_that_removes_all_the_loss_counts_though_few_entries_show_it(seed):
    factor, (i, j) = np.zeros((12, 2)), np.triu_indices(12)
    factor[:, 0], factor[0, 1] = np.random.default_rng(seed).normal(size=12), 2
    data = dm.measurements("entries", i=i, j=j, value=(factor @ factor.T)[i, j])
    result = dm.solve(data, nx.path_graph(2), 1, method="auto", seed=seed)
    assert "rank_too_low" in result.summary["warning_codes"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_a_trial_with_several_more_columns_finds_a_minimum_that_one_more_does_not():
    keys = {"dimension": 16, "rank": 5, "measurements": 160, "noise": 0.02}
    data, _ = dm.synthetic("rank_one", agents=2, **keys)
    result = dm.solve(data, nx.path_graph(2), 2, method="auto")
    assert result.summary["loss"] < 1.2  # the next minimum has 1.23
