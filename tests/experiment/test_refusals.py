"""What cannot go together, and bad input, are refused by name."""

import numpy as np
import pytest

import dmsense_mpi as dm
from tests.low_rank import CORRELATIONS, PATH, RATINGS, SEEN, SKETCHES, symmetric, write_rows
from tests.support import dmsense, experiment, write_yaml

SQUARE = dm.measurements("dense", A=[np.eye(2)] * 3, y=[1, 1, 1])
RANGES = {"i": [0, 0, 1], "j": [1, 2, 2], "distance": [3, 4, 5]}
STRINGS = dm.measurements("pauli", pauli=[*"IXZ"], value=[1, 0, 1])


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        (RATINGS, {"floor": True}, "data.shape does not go with solver.floor"),
        (RATINGS, {"loss": "likelihood"}, "data.shape does not go with solver.loss: likelihood"),
        (RATINGS, {"log_theory": True}, "data.shape does not go with log.theory"),
        (RATINGS, {"method": "nuclear_norm"}, "data.shape needs an iterative method"),
        (RATINGS, {"shape": (80, 120)}, r"have the shape \[120, 80\], but the run has \[80, 120\]"),
        (RATINGS, {"shape": (1, 2, 3)}, "data.shape is .* at most 2 items"),
        (RATINGS, {"truth": np.ones((80, 120))}, r"has shape \(80, 120\), but data.shape is"),
        (RATINGS, {"ridge": 1, "loss": "likelihood"}, "solver.ridge does not go with solver.loss"),
        (
            RATINGS,
            {"ridge": 1, "uncertainty": {"level": 0.9}},
            "ridge does not go with uncertainty",
        ),
        (RATINGS, {"ridge": -1}, "solver.ridge is '-1', but should be greater than or equal to 0"),
        (RATINGS, {"predict": "none.csv"}, "data.predict: .*none.csv: no such file"),
        (symmetric(CORRELATIONS), {"shape": (4, 3)}, r"entry \[0, 3\], .* lies outside the shape"),
        (
            symmetric(CORRELATIONS),
            {"ridge": "auto"},
            "needs 20 that are not exact, but there are 6",
        ),
        (symmetric(CORRELATIONS), {"uncertainty": {"level": 0.9}}, "`exact` .* with uncertainty"),
        (SKETCHES, {"shape": (30, 30)}, "data.shape does not go with the operator rank_one"),
        (SKETCHES, {"ridge": 1, "method": "nuclear_norm"}, "solver.ridge needs an iterative"),
        (SQUARE, {"shape": (2, 2)}, "give `shape` to `measurements` too"),
        (SQUARE, {"floor": True}, "solver.floor needs a solver.rank below the dimension 2"),
        (dm.measurements("entries", i=[0], j=[5], y=[1]), {"floor": True}, "some of the diagonal"),
        (STRINGS, {"floor": True}, "solver.floor does not go with the operator pauli"),
        (STRINGS, {"predict": "a.csv"}, "data.predict does not go with the operator pauli"),
        (dm.measurements("distances", **RANGES), {"space": 2, "ridge": 1}, "go with data.space"),
        (dm.measurements("distances", **RANGES, exact=[1, 0, 0]), {"space": 2}, "`exact` ranges"),
    ],
)
def test_keys_that_cannot_work(data, keys, message):
    with pytest.raises(dm.InputError, match=message):
        dm.solve(data, PATH, 2, **keys)


@pytest.mark.parametrize(
    ("operator", "arrays", "message"),
    [
        (
            "entries",
            SEEN._asdict() | {"shape": (80, 120)},
            "name 120 rows, but data.shape allows 80",
        ),
        ("entries", SEEN._asdict() | {"shape": 120}, "shape is 120, but must be two positive"),
        ("entries", SEEN._asdict() | {"shape": (120, 80), "dimension": 200}, "Remove one"),
        ("entries", {"i": [*"ab"], "j": [*"cc"], "y": [1, 2], "shape": (1, 2)}, "name 2 rows"),
        ("entries", {"i": [0], "j": [0], "y": [1j]}, "must be real"),
        ("entries", {"i": [0], "j": [0], "y": [1], "exact": [2]}, "is 2, but must be 1 for"),
        ("dense", {"A": np.ones((4, 2, 3)), "y": np.ones(4)}, "rectangular, give data.shape"),
        ("dense", {"A": np.ones((4, 2, 3)), "y": np.ones(4), "shape": (3, 2)}, r"need \(4, 3, 2\)"),
        (
            "projectors",
            {"projector": ["H"], "count": [5], "exact": [1]},
            "counts cannot be `exact`",
        ),
    ],
)
def test_arrays_that_cannot_work(operator, arrays, message):
    with pytest.raises(dm.InputError, match=message):
        dm.measurements(operator, **arrays)


@pytest.mark.parametrize(
    ("i", "j", "message"),
    [
        (120, 0, "no row 120: the indices run from 0 to 119"),
        (0, -1, "no column -1"),
        ("a", 0, "no row a"),
        ([0, 1], [0] * 3, "shape"),
    ],
)
def test_entries_that_a_table_does_not_have(i, j, message):
    with pytest.raises(dm.InputError, match=message):
        dm.solve(RATINGS, PATH, 2, ridge=1, iterations=0).predict(i, j)


def test_synthetic_problems_have_no_shape():
    with pytest.raises(dm.InputError, match=r"data\.shape does not go with data\.synthetic"):
        dm.run(experiment(), {"data.shape": [4, 4]})


@pytest.mark.slow
@pytest.mark.launches
def test_a_bad_file_of_wanted_entries_stops_all_ranks_before_anything_is_written(tmp_path):
    write_rows(tmp_path / "wanted.csv", "i,j", [8], [""])
    config, out = write_yaml(tmp_path / "e.yaml", experiment(2, "path")), tmp_path / "out"
    printed = dmsense("run", config, "--out", out, "--set", "data.predict=wanted.csv", status=2)
    assert printed.count("row 2: j is empty") == 1
    assert not out.exists()
