"""Measurements from arrays in memory, and what can be done with them."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.sensing.reading import measurements

EYES = np.stack([np.eye(2)] * 3)
COUNTS = {"setting": ["X", "X", "Y", "Z"], "outcome": list("0101"), "count": [1, 3, 5, 7]}


class Diagonal(Operator):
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
        ("entries", {"i": [0], "j": [3], "y": [1], "dimension": 3}, "index_base: 1"),
        ("entries", {"i": [0], "j": [3], "y": [1], "index_base": 1}, r"i\[0\] is 0"),
        ("pauli", COUNTS | {"weight": [1, 2, 1, 1]}, "the same weight"),
        (Diagonal(), {"y": [1, 2]}, "there are 3 measurements"),
    ],
)
def test_faulty_arrays_are_refused_with_the_cause(operator, arrays, message):
    with pytest.raises(InputError, match=message):
        measurements(operator, **arrays)


def test_a_setting_weighs_its_shots_times_its_weight():
    found = measurements("pauli", **COUNTS, weight=[2, 2, 0, 1])
    assert found.weight.tolist() == [8, 8, 0, 0, 7, 7]
    assert found.independent == 3


def test_a_holdout_takes_whole_settings(rng):
    kept, held = measurements("pauli", **COUNTS).hold_out(1 / 3, rng)
    assert (kept.groups, held.groups) == (2, 1)
    assert sorted([*kept.weight[::2], *held.weight[::2]]) == [4, 5, 7]
    assert held.y.sum() == 1


def test_small_shares_hold_out_the_right_share_on_average(rng):
    counts = measurements("pauli", **COUNTS)
    held = [counts.hold_out(0.1, rng)[1].groups for _ in range(300)]
    assert np.mean(held) == pytest.approx(0.3, abs=0.08)


def test_an_operator_of_ones_own_needs_select_only_for_a_holdout(rng):
    own = measurements(Diagonal(), y=[1, 2, 3])
    assert own.fingerprint()
    with pytest.raises(InputError, match=r"Diagonal .* select"):
        own.hold_out(0.5, rng)


def test_the_fingerprint_sees_every_array_but_not_the_threads(rng):
    arrays = {"a": rng.random((300, 200)), "y": rng.random(300), "weight": rng.random(300)}
    seen = set()
    for threads in (1, 2):
        with threadpool_limits(threads):
            seen.add(measurements("rank_one", **arrays).fingerprint())
    for array in arrays.values():
        array.flat[-1] += 0.01
        seen.add(measurements("rank_one", **arrays).fingerprint())
    assert len(seen) == 4
