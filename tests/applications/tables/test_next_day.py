"""Starting from earlier results, and asking them for a row's best columns."""

import numpy as np
import pytest

import dmsense_mpi as dm
from tests.support import relative_distance
from tests.tabular import Ratings, by_row, fit, in_turn, named, rms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TODAY = Ratings.drawn()
YESTERDAY = TODAY.seen.only((TODAY.seen.i > 1) & (TODAY.seen.j > 0))  # the new names sort first
CELLS = named(TODAY.unseen)[:2]
KEYS = {
    "bayes": {},
    "ridge": {"rank": 3, "ridge": 1},
    "whole-factor": {"rank": 3, "ridge": 1, "gossip": "chebyshev"},
}


def fitted(cells, **keys):
    return fit([*map(named, by_row(cells))], **keys)


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_a_start_is_matched_by_name_and_takes_new_rows_and_columns(tmp_path, keys):
    earlier, old = fitted(YESTERDAY, out=tmp_path, **keys), named(YESTERDAY)[:2]
    for start in earlier, tmp_path, tmp_path / "estimate.npy":
        early = fitted(TODAY.seen, init=start, iterations=1, **keys)
        assert rms(early.predict(*old) - earlier.predict(*old)) < 0.2
    warm, cold = fitted(TODAY.seen, init=tmp_path, **keys), fitted(TODAY.seen, **keys)
    assert warm.status == "converged" and rms(warm.predict(*CELLS) - cold.predict(*CELLS)) < 0.01
    assert keys or warm.summary["iterations"] < cold.summary["iterations"]


@pytest.mark.parametrize(("gain", "shift"), [(100, 0), (1, 273), (1, 3), (0.01, 0)])
def test_a_column_whose_unit_has_changed_since_is_fitted_afresh(gain, shift):
    seen = TODAY.seen
    seen = seen._replace(value=np.where(seen.j == 4, gain * seen.value + shift, seen.value))
    warm, cold = (fitted(seen, **keys) for keys in ({"init": fitted(YESTERDAY)}, {}))
    rows = np.unique(CELLS[0])
    assert rms(warm.predict(rows, "c4") - cold.predict(rows, "c4")) < 0.1 * gain
    assert warm.summary["outliers"] <= cold.summary["outliers"] + 1


def test_so_is_one_that_was_constant():
    constant = YESTERDAY._replace(value=np.where(YESTERDAY.j == 4, 2, YESTERDAY.value))
    warm = fitted(TODAY.seen, init=fitted(constant))
    assert rms(warm.predict(*CELLS) - fitted(TODAY.seen).predict(*CELLS)) < 0.01


def test_a_start_may_be_the_folder_that_the_run_replaces(tmp_path):
    fitted(YESTERDAY, out=tmp_path, rows="private")
    keys = {"rows": "private", "init": tmp_path, "out": tmp_path}
    result = fitted(TODAY.seen, overwrite=True, **keys)
    assert result.status == "converged" and "c0" in result.column_names


def test_a_start_with_no_name_in_common_is_refused():
    with pytest.raises(dm.InputError, match="no name in common"):
        fit([TODAY.seen], init=fitted(YESTERDAY))


def test_a_square_matrix_is_matched_by_name_too(rng):
    factor, (i, j) = rng.normal(size=(12, 2)), np.triu_indices(12)
    names, matrix = np.array([*"abcdefghijkl"]), factor @ factor.T
    old, new = (
        dm.measurements("entries", i=names[i[k]], j=names[j[k]], value=matrix[i[k], j[k]])
        for k in (i > 0, i >= 0)
    )
    graph = dm.topology("path", 2)
    start = dm.solve(new, graph, 2, init=dm.solve(old, graph, 2), iterations=0)
    assert relative_distance(start.matrix()[1:, 1:], matrix[1:, 1:]) < 1e-6


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_top_gives_the_best_columns_that_no_site_has_of_a_row(tmp_path, keys):
    result = fit([*map(named, in_turn(TODAY.seen))], out=tmp_path, **keys)
    unseen = named(TODAY.unseen.only(TODAY.unseen.i == 7))
    values = result.predict(unseen.i, unseen.j)
    best = np.argsort(-values)[:4]
    for each in result, dm.load(tmp_path):
        columns, found = zip(*each.top("r7", 4), strict=True)
        assert columns == tuple(unseen.j[best]) and np.allclose(found, values[best])
    assert len(result.top("r7", 100)) == len(values)


def test_top_of_a_private_row_is_its_sites_to_give():
    result = fitted(TODAY.seen, rows="private")
    unseen = {*named(TODAY.unseen.only(TODAY.unseen.i == 7)).j}
    assert {column for column, _ in result.sites[1].top("r7", 100)} == unseen
    with pytest.raises(dm.InputError, match="only their sites"):
        result.top("r7", 3)


def test_top_of_a_new_row_has_all_columns():
    with pytest.warns(UserWarning, match="nobody measured row newcomer"):
        assert len(fitted(TODAY.seen).top("newcomer", 100)) == 30
