"""Measurements from arrays in memory, and what can be done with them."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import dmsense_mpi as dm
from tests.support import seen_by_a_method

EYES = np.stack([np.eye(2)] * 3)
COUNTS = {"setting": ["X", "X", "Y", "Z"], "outcome": list("0101"), "count": [1, 3, 5, 7]}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of so few measurements


class Diagonal(dm.Operator):
    dimension = count = 3
    dtype = np.dtype(float)

    def measure(self, factor):
        return (factor**2).sum(axis=1)

    def product(self, weights, block):
        return weights[:, None] * block


@pytest.mark.parametrize(
    ("operator", "arrays", "message"),
    [
        ("dens", {}, "Did you mean 'dense'"),
        ("dense", {"A": EYES, "y": [1, 2, 3], "wieght": 1}, "Did you mean 'weight'"),
        ("dense", {"A": EYES, "y": [1, 2]}, r"shape \(3, 2, 2\), but the 2 values"),
        ("dense", {"A": EYES, "y": []}, "y is empty"),
        ("dense", {"A": EYES, "y": np.ones((3, 2))}, "must be a vector"),
        ("dense", {"A": EYES, "y": [1, np.nan, 3]}, r"y\[1\] is nan"),
        ("dense", {"A": EYES, "y": [1, 2, 3j]}, r"y\[2\] is 3j, but must be real"),
        ("dense", {"A": EYES * 1j, "y": [1, 2, 3]}, "matrix 0 .* not symmetric"),
        ("dense", {"A": EYES + np.inf, "y": [1, 2, 3]}, "matrix 0 .* infinity"),
        ("dense", {"A": EYES, "y": [1, 2, 3], "weight": [1, -1, 1]}, r"weight\[1\] is -1"),
        ("dense", {"A": EYES, "y": [1, 2, 3], "dimension": 5}, "have dimension 2"),
        ("dense", {"a": np.ones((3, 2)), "y": [1, 2, 3]}, "data.operator: rank_one"),
        ("rank_one", {"a": np.ones((2, 3)), "y": [1, 2, 3]}, "Transpose it"),
        ("rank_one", {"a": [[1], [1, 2]], "y": [1, 2]}, "differ in shape"),
        ("entries", {"i": [0], "j": [0, 1], "y": [1]}, "j has 2 entries"),
        ("entries", {"i": [0], "j": [3], "y": [1], "index_base": 1}, r"i\[0\] is 0"),
        ("pauli", COUNTS | {"weight": [1, 2, 1, 1]}, "the same weight"),
        (Diagonal(), {"y": [1, 2]}, "there are 3 measurements"),
    ],
)
def test_faulty_arrays_are_refused_with_the_cause(operator, arrays, message):
    with pytest.raises(dm.InputError, match=message):
        dm.measurements(operator, **arrays)


def test_a_setting_weighs_its_shots_times_its_weight():
    found = dm.measurements("pauli", **COUNTS, weight=[2, 2, 0, 1])
    assert found.weight.tolist() == [8, 8, 0, 0, 7, 7]


def test_small_shares_hold_out_whole_settings_and_the_right_share_on_average():
    data, factors = [dm.measurements("pauli", **COUNTS)] * 100, np.ones((100, 2, 1), complex)
    fitted = seen_by_a_method(lambda objective: objective.measure(factors), data, holdout=0.1)
    assert {*map(len, fitted)} == {4, 6}
    assert np.mean([*map(len, fitted)]) == pytest.approx(0.9 * 6, abs=0.25)


def test_an_operator_of_ones_own_needs_select_only_for_a_holdout():
    data = [dm.measurements(Diagonal(), y=[1, 2, 3])]
    assert dm.solve(data, np.eye(1), 1, method="auto").status == "converged"
    with pytest.raises(dm.InputError, match=r"Diagonal .* select"):
        dm.solve(data, np.eye(1), 1, holdout=0.5)


def test_a_resume_sees_a_change_of_any_array_but_not_of_the_threads(rng, tmp_path):
    def resume(**arrays):
        data, keys = dm.measurements("rank_one", **arrays), {"out": tmp_path, "resume": True}
        return dm.solve(data, np.eye(1), 1, iterations=1, **keys)

    arrays = {"a": rng.random((300, 200)), "y": rng.random(300), "weight": rng.random(300)}
    for threads in (1, 2):
        with threadpool_limits(threads):
            assert resume(**arrays).summary["iterations"] == 1
    for name, array in arrays.items():
        changed = array.copy()
        changed.flat[-1] += 0.01
        with pytest.raises(dm.InputError, match="the data of agent 0 changed"):
            resume(**arrays | {name: changed})
