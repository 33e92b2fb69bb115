"""A ridge, given or chosen, against alternating least squares and closed forms."""

import warnings

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.textbook import Cells, alternating_least_squares, uneven_table
from tests.low_rank import (
    PATH,
    RATINGS,
    REAL_OR_COMPLEX,
    SEEN,
    UNSEEN,
    entries,
    small_table,
)
from tests.support import ROOT, codes, dense_problem, measured, naive_gradients, relative_distance

pytestmark = pytest.mark.filterwarnings("error")
BY_A_PATH = {"loss": "soft_l1", "loss_scale": 1e8}  # a table then has no Bayesian fit
HEAVY_BALL = {"method": f"{ROOT}/launch/heavy_ball.py:HeavyBall", "gossip": "relay"}


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "dtype"), [*REAL_OR_COMPLEX, (HEAVY_BALL, float)])
def test_every_method_ends_where_alternating_least_squares_does(keys, dtype):
    _, cells = small_table(dtype, noise=0.3)
    left, right = alternating_least_squares(cells, (14, 10), 2, 0.7)
    result = dm.solve(entries(cells), PATH, 2, ridge=0.7, **keys)
    squares = len(cells.i) * cells.error_of(left, right) ** 2
    objective = squares + 0.7 * np.linalg.norm(np.vstack([left, right])) ** 2
    assert relative_distance(result.matrix(), left @ right.conj().T) < 1e-6
    assert 4 * result.summary["measurements"] * result.summary["loss"] == pytest.approx(objective)


def test_a_step_and_a_mini_batch_have_the_ridge_in_their_gradient(rng):
    class Batched(dm.Method):
        def start(self, given):
            return dm.State(given, self.objective.value(given))

        def step(self, state):
            loss, gradient = self.minibatch(state.factor, 100)
            return dm.State(self.mix(state.factor - 0.1 * gradient), loss)

    shares, start = dense_problem([20, 30, 50])[1], rng.normal(size=(6, 2))
    gradient = naive_gradients(shares, [start] * 3).mean(axis=0) + 2 * 7 / (4 * 100) * start
    for method in "dgd2", Batched:
        keys = {"init": start, "iterations": 1, "step_size": 0.1, "gossip": "relay"}
        result = dm.solve(measured(shares), PATH, 2, method=method, ridge=7, **keys)
        assert result.estimate == pytest.approx(start - 0.1 * gradient)


@pytest.mark.parametrize(
    ("rank", "ridge", "optimality"),
    [(2, 3, "global"), (6, 3, "global"), (2, 0.5, "local"), (6, 1e-7, "global")],
)
def test_the_fit_is_global_just_where_its_rank_holds_all_that_the_ridge_leaves(
    rng, rank, ridge, optimality
):
    """The optimum over all ranks of a whole table lowers each singular value by the ridge."""
    left, right = (np.linalg.qr(rng.normal(size=(size, 6))).Q for size in (9, 6))
    values, (i, j) = np.array([9, 5, 1, 0.9, 0.8, 0.7]), np.nonzero(np.ones((9, 6)))
    data = entries(Cells(i, j, (left * values @ right.T)[i, j]), (9, 6))
    result = dm.solve(data, PATH, rank, ridge=ridge)
    assert (result.status, result.summary["optimality"]) == ("converged", optimality)
    assert result.summary["eigenvalues"] == pytest.approx((values - ridge).clip(0)[:rank], abs=1e-8)


def test_a_ridge_that_leaves_nothing_is_told():
    with pytest.warns(UserWarning):
        result = dm.solve(RATINGS, PATH, 3, ridge=100)
    assert codes(result) == ["shrunk_to_zero"]
    assert result.summary["optimality"] == "global" and not result.matrix().any()


def test_entries_that_are_given_twice_ask_for_twice_the_ridge(rng):
    """Each (j, i) lies with another agent than (i, j), and must be held out with it."""
    axes, (i, j) = rng.normal(size=(25, 2)), np.nonzero(np.triu(rng.random((25, 25)) < 0.5))
    y = (axes @ axes.T)[i, j] + rng.normal(size=len(i))
    upper, lower = (dm.measurements("entries", i=a, j=b, value=y) for a, b in [(i, j), (j, i)])
    once, twice = (
        dm.solve(data, nx.path_graph(2), 2, ridge="auto") for data in (upper, [upper, lower])
    )
    assert twice.summary["ridge"] == pytest.approx(2 * once.summary["ridge"], rel=0.02)


def test_another_method_is_told_of_a_low_rank_only_if_the_ridge_leaves_more():
    truth, shares = dense_problem([200] * 3)
    shares = [(a, np.einsum("jab,ab->j", a, truth * [1, 0.3] @ truth.T)) for a, _ in shares]
    with pytest.warns(UserWarning):
        result = dm.solve(measured(shares), PATH, 1, method="tracking", ridge=1)
    assert codes(result) == ["rank_too_low"]
    assert dm.solve(measured(shares), PATH, 1, method="tracking", ridge=500).status == "converged"


@pytest.mark.parametrize("keys", [{"method": "tracking"}, {"rank": "auto", **BY_A_PATH}])
@pytest.mark.slow
def test_the_chosen_ridge_is_about_the_best_and_its_fit_takes_all_the_data(keys):
    result = dm.solve(RATINGS, PATH, **{"rank": 3, "ridge": "auto"} | keys)
    ridge, path = result.summary["ridge"], result.summary["ridge_path"]
    best, *others = (
        UNSEEN.error_of(*alternating_least_squares(SEEN, (120, 80), 3, each))
        for each in (ridge, 0.5, 1, 2)
    )
    assert (result.status, result.summary["rank"]) == ("converged", 3)
    assert UNSEEN.error_of(result.left, result.right) == pytest.approx(best, abs=1e-5)
    assert best < 1.02 * min(others)
    assert 0.5 < ridge / min(path, key=lambda each: each["holdout_loss"])["ridge"] < 2


def test_data_without_noise_get_no_ridge_and_noise_alone_a_strong_one(rng):
    table, cells = small_table(shape=(20, 15))
    exact = dm.solve(entries(cells, table.shape), PATH, 2, ridge="auto", **BY_A_PATH)
    assert exact.summary["ridge"] == 0 and relative_distance(exact.matrix(), table) < 1e-8
    noise = entries(cells._replace(value=rng.normal(size=len(cells.i))), table.shape)
    chosen, weak = (
        dm.solve(noise, PATH, 2, ridge=each, **BY_A_PATH).matrix() for each in ("auto", 1)
    )
    assert np.std(chosen) < 0.6 * np.std(weak)
    assert (
        not dm.solve(entries(cells._replace(value=0 * cells.i), table.shape), PATH, 2, ridge="auto")
        .matrix()
        .any()
    )


def test_a_path_that_is_cut_off_says_so_and_resumes_with_no_other_ridge(tmp_path):
    data = entries(small_table(noise=0.3)[1])
    with pytest.warns(UserWarning):
        result = dm.solve(data, PATH, 2, ridge="auto", iterations=7, out=tmp_path, **BY_A_PATH)
    assert codes(result) == ["ridge_unfinished"]
    with pytest.raises(dm.InputError, match=r"solver\.ridge was auto and is now 1"):
        dm.solve(data, PATH, 2, ridge=1, out=tmp_path, resume=True, **BY_A_PATH)


@pytest.mark.parametrize("rounds", [1, 40])
def test_a_path_that_diverges_says_so(rounds):
    keys = {"method": "dgd2", "step_size": 1e3, "rounds": 2 * rounds}
    assert dm.solve(RATINGS, nx.path_graph(8), 3, ridge="auto", **keys).status == "diverged"


@pytest.mark.slow
def test_an_uneven_table_is_fitted_as_well_as_if_it_were_pooled():
    shape = 300, 600
    seen, unseen = uneven_table(shape, 24_000, 5, 0.5, seed=7)
    sites = [entries(seen.only(seen.i % 4 == site), shape) for site in range(4)]
    pooled = {
        r: unseen.error_of(*alternating_least_squares(seen, shape, 5, r, 100)) for r in (0.5, 1, 2)
    }
    with warnings.catch_warnings(action="ignore"):  # of rows that nobody measured
        given, chosen = (dm.solve(sites, nx.cycle_graph(4), 5, ridge=each) for each in (1, "auto"))
    assert unseen.error_of(given.left, given.right) == pytest.approx(pooled[1], rel=0.005)
    assert unseen.error_of(chosen.left, chosen.right) < 1.02 * min(pooled.values())
