"""Measurements that must hold: their marks, the fit under them, and those that cannot."""

import re
import shutil
from functools import reduce
from itertools import product

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.textbook import alternating_projections, broken_correlations
from tests.low_rank import (
    CORRELATIONS,
    ITERATIVE,
    PATH,
    UPPER,
    entries,
    from_files,
    small_table,
    symmetric,
    write_rows,
)
from tests.quantum import PAULIS
from tests.support import SAMPLES, codes, message, relative_distance

pytestmark = pytest.mark.filterwarnings("error")
NEAREST, BROKEN = alternating_projections(CORRELATIONS), broken_correlations(10, 0)
DIAGONAL = UPPER.i == UPPER.j


@pytest.mark.parametrize("keys", [*ITERATIVE, {"method": "auto", "rank": "auto"}])
def test_every_method_finds_the_nearest_correlation_matrix(keys):
    result = dm.solve(symmetric(CORRELATIONS), PATH, **{"rank": 3} | keys)
    assert result.status == "converged" and result.summary["worst_violation"] < 1e-8
    assert result.matrix() == pytest.approx(NEAREST, abs=1e-7)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_units_do_not_matter(unit):
    result = dm.solve(symmetric(unit * BROKEN), PATH, 10, method="auto")
    assert result.summary["optimality"] == "global"
    assert result.matrix() / unit == pytest.approx(alternating_projections(BROKEN), abs=1e-7)


@pytest.mark.slow
def test_forty_by_forty_correlations_match_alternating_projections():
    given = broken_correlations(40, 7)
    result = dm.solve(symmetric(given), nx.cycle_graph(4), 40, method="auto")
    assert np.linalg.norm(result.matrix() - alternating_projections(given)) < 1e-5


@pytest.mark.slow
def test_a_rank_below_that_of_the_nearest_matrix_is_not_called_global():
    given = broken_correlations(30, 0)
    with pytest.warns(UserWarning):
        result = dm.solve(symmetric(given), PATH, "auto", method="auto")
    assert "solver.rank: 30" in message(result, "not_the_nearest")
    assert result.summary["optimality"] == "local" and result.summary["worst_violation"] < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"holdout": 0.2}, {"ridge": "auto"}, {"loss": "soft_l1"}, {"ridge": 30}]
)
def test_they_hold_beside_other_keys(keys):
    result = dm.solve(symmetric(BROKEN), PATH, 5, method="auto", **keys)
    assert np.diag(result.matrix()) == pytest.approx(1, abs=1e-8)


def test_both_parts_of_a_tables_entry_hold():
    _, cells = small_table(complex, noise=0.3)
    marks = np.arange(len(cells.i)) % 25 == 0
    result, held = dm.solve(entries(cells, exact=marks), PATH, 2, ridge=0.5), cells.only(marks)
    assert result.predict(held.i, held.j) == pytest.approx(held.value, abs=1e-8)
    assert result.summary["exact_measurements"] == marks.sum()


def test_a_ridge_completes_exact_entries_to_the_least_nuclear_norm():
    table, cells = small_table(complex, shape=(30, 20))
    result = dm.solve(entries(cells, table.shape, exact=cells.i >= 0), PATH, 6, ridge=1)
    assert result.summary["optimality"] == "global" and result.matrix() == pytest.approx(table)


def test_a_state_is_held_to_trace_one(rng):
    """With all expectations, the fit moves the eigenvalues of their matrix onto the simplex."""
    strings = [*product(range(4), repeat=2)]
    paulis = np.array([reduce(np.kron, PAULIS[[*string]]) for string in strings])
    y = paulis[:, 0, 0].real + 0.1 * rng.normal(size=16) * (np.arange(16) < 15)
    values, vectors = np.linalg.eigh(np.tensordot(y, paulis, 1) / 4)
    shift = max((values[k:].sum() - 1) / (4 - k) for k in range(4))
    words = ["".join("XYZI"[k] for k in string) for string in strings]
    free, held = (
        dm.solve(dm.measurements("pauli", pauli=words, value=y, **marks), PATH, 4, method="auto")
        for marks in ({}, {"exact": np.arange(16) == 15})
    )
    assert free.summary["trace"] > 1.01 and held.summary["trace"] == pytest.approx(1, abs=1e-8)
    expected = vectors * (values - shift).clip(0) @ vectors.conj().T
    assert held.matrix() == pytest.approx(expected, abs=1e-8)


IMPOSSIBLE = [  # a further exact row, and how the warning names it
    ((4, 4, -1), r"row 5 of agent 1 by 1\b"),
    ((0, 0, 2), r"row 5 of agent 1 by 0\.\d"),
    ((0, 1, 1.2), r"row 5 of agent 1 by 0\.1"),
]


@pytest.mark.parametrize(
    ("keys", "impossible"),
    [
        *product([ITERATIVE[0], {"method": "auto", "tolerance": 0.1}], IMPOSSIBLE),
        *zip(ITERATIVE[1:], IMPOSSIBLE, strict=True),
    ],
)
def test_what_cannot_hold_is_named_and_never_converged(tmp_path, keys, impossible):
    row, named = impossible
    for agent in range(3):
        rows = [*zip(*UPPER, DIAGONAL * 1, strict=True)][agent::3] + [(*row, 1)] * (agent == 1)
        write_rows(tmp_path / f"agent{agent}.csv", "i,j,value,exact", *zip(*rows, strict=True))
    solver = {key: value for key, value in keys.items() if key != "gossip"} | {"iterations": 1500}
    with pytest.warns(UserWarning):
        result = dm.run(
            from_files(tmp_path, solver=solver | {"rank": 4}),
            {"network.gossip": keys.get("gossip")},
        )
    assert result.status in ("stalled", "iteration_limit") and "optimality" not in result.summary
    assert result.summary["worst_violation"] > 0.1
    assert re.search(named, message(result, "exact_violated"))


@pytest.mark.parametrize("large", [1e6, 1e10])
@pytest.mark.parametrize("marked", [(1, 2), (0, -1)])
def test_a_large_value_elsewhere_hides_no_violation(large, marked):
    arrays = {"i": [0, 1, 1, 0], "j": [0, 1, 1, 1], "value": [large, *marked, 0]}
    data = dm.measurements("entries", **arrays, exact=[0, 1, 1, 0])
    with pytest.warns(UserWarning):
        result = dm.solve(data, PATH, 2, method="auto", tolerance=1e-6, iterations=1000)
    assert result.status != "converged" and "exact_violated" in codes(result)


@pytest.mark.parametrize("weight", [1e-12, 1e9, 1e20])
def test_their_own_weight_changes_neither_the_fit_nor_its_misfit(weight):
    weights = np.where(DIAGONAL, weight, 1)
    data = dm.measurements("entries", **UPPER._asdict(), exact=DIAGONAL, weight=weights)
    result, given = dm.solve(data, PATH, 4, method="auto"), np.triu(CORRELATIONS, 1)
    assert result.matrix() == pytest.approx(NEAREST, abs=1e-7)
    assert result.summary["misfit"] == pytest.approx(relative_distance(np.triu(NEAREST, 1), given))


def test_they_hold_in_a_run_that_never_stops():
    result = dm.solve(symmetric(CORRELATIONS), PATH, 4, method="auto", tolerance=0, iterations=600)
    assert result.matrix() == pytest.approx(NEAREST, abs=1e-7)


def test_a_rank_that_is_too_low_for_them_is_named():
    marks = np.ones((3, 3), bool)
    with pytest.warns(UserWarning):
        result = dm.solve(symmetric(np.eye(3), marks), PATH, 2, method="auto")
    assert result.status == "stalled" and "solver.rank" in message(result, "exact_violated")
    assert dm.solve(symmetric(np.eye(3), marks), PATH, 3, method="auto").status == "converged"


def test_the_convex_baseline_is_not_converged_once_its_cut_breaks_them():
    pytest.importorskip("cvxpy")
    with pytest.warns(UserWarning):
        result = dm.solve(symmetric(CORRELATIONS), nx.path_graph(1), 4, method="nuclear_norm")
    assert result.status == "stalled" and "exact_violated" in codes(result)


def fitted(tmp_path, *columns):
    for agent, column in enumerate(columns):
        write_rows(tmp_path / f"agent{agent}.csv", "i,j,value,Exact", *UPPER, column)
    return dm.run(from_files(tmp_path, len(columns), solver={"rank": 4}))


@pytest.mark.parametrize("words", [("1.0", "0.0"), ("TRUE", "FALSE"), ("True", " False")])
def test_marks_may_be_saved_as_programs_do(tmp_path, words):
    assert fitted(tmp_path, np.where(DIAGONAL, *words)).matrix() == pytest.approx(NEAREST)


def from_one_file(path):
    return dm.run(from_files(path.parent, 1, solver={"rank": 4}), {"data.files": str(path)})


def test_marks_are_read_from_every_archive_and_bind_unless_their_weight_is_0(save, archive):
    path = save(archive, **UPPER._asdict(), exact=DIAGONAL, weight=np.arange(10))
    with pytest.warns(UserWarning):  # of too few measurements
        result = from_one_file(path)
    assert result.summary["exact_measurements"] == 3
    assert np.diag(result.matrix())[1:] == pytest.approx(1, abs=1e-8)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ([np.where(DIAGONAL, "1", "")], "row 3: Exact is empty"),
        ([np.where(DIAGONAL, "yes", "no")], "row 2: Exact is 'yes'"),
        ([DIAGONAL * 1, UPPER.value], "agent1.csv: row 3: Exact is '0.9'"),
    ],
)
def test_other_marks_are_refused_unless_the_column_is_set_aside(tmp_path, columns, cause):
    with pytest.raises(dm.InputError, match=f"{cause}.* data.columns: .exact: null"):
        fitted(tmp_path, *columns)
    document = from_files(tmp_path, len(columns), solver={"rank": 4}, columns={"exact": None})
    assert "exact_measurements" not in dm.run(document).summary


@pytest.mark.parametrize("method", ["auto", "tracking"])
def test_multipliers_that_are_cut_off_say_so_and_resume_with_no_other_marks(tmp_path, method):
    keys = {"method": method, "resume": True, "out": tmp_path}
    with pytest.warns(UserWarning):
        result = dm.solve(symmetric(CORRELATIONS), PATH, 3, iterations=40, **keys)
    assert "solver.iterations" in message(result, "exact_violated")
    with pytest.raises(dm.InputError, match="the exact marks of agent 0 changed"):
        dm.solve(symmetric(CORRELATIONS, np.zeros((4, 4))), PATH, 3, **keys)


def test_a_run_of_the_first_release_goes_on_until_its_marks_hold(tmp_path):
    out = shutil.copytree(SAMPLES / "unmarked", tmp_path / "out")
    assert np.abs(np.diag(dm.load(out).matrix()) - 1).max() > 0.1
    keys = {"method": "auto", "log_every": 100, "out": out, "resume": True}
    result = dm.solve(symmetric(CORRELATIONS), nx.path_graph(2), 4, **keys)
    assert result.status == "converged" and result.matrix() == pytest.approx(NEAREST)
