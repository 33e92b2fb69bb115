"""The default fit of a table: offsets, units, outliers, the rank and the std, with no key set."""

import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.completion import Fresh
from benchmarks.textbook import least_squares_with_offsets
from tests.low_rank import cells_in
from tests.support import CASES, codes, read_csv, relative_distance
from tests.tabular import Ratings, by_row, fit, in_turn, rms

PLAIN = Ratings.drawn()


def case(name, **options):
    data = {"operator": "entries", "shape": "auto", "files": str(CASES / name / "known.csv")}
    data["predict"] = str(CASES / name / "wanted.csv")
    network = {"topology": {"generator": "path", "agents": 1}}
    return dm.run({"data": data, "network": network}, **options)


def test_columns_in_different_units():
    result, known, wanted = (
        case("table_units"),
        *(cells_in(f"table_units/{n}.csv") for n in ("known", "wanted")),
    )
    spreads = np.array([known.value[known.j == j].std() for j in wanted.j])
    assert rms((result.predictions - wanted.value) / spreads) < 0.55
    assert (result.status, codes(result)) == ("converged", [])


def test_time_outs_are_resisted_and_listed(tmp_path):
    result, known = case("table_outliers", out=tmp_path), cells_in("table_outliers/known.csv")
    error = rms(result.predictions - cells_in("table_outliers/wanted.csv").value)
    assert error < 2.5 and result.summary["prediction_rmse"] == pytest.approx(error)
    listed, late = read_csv(tmp_path / "sites/agent0/outliers.csv"), known.only(known.value > 300)
    assert {*zip(listed["i"], listed["j"], strict=True)} == {*zip(late.i, late.j, strict=True)}
    assert result.summary["outliers"] == len(late.i) > 40 and listed["expected"].max() < 300


def test_a_new_reader_gets_the_columns_means_with_a_wide_std():
    with pytest.warns(UserWarning, match="from the offsets alone"):
        result = case("new_reader")
    known, wanted = (read_csv(CASES / f"new_reader/{n}.csv") for n in ("known", "wanted"))
    new = ~np.isin(wanted["i"], known["i"])
    columns = [known["value"][known["j"] == j] for j in wanted["j"][new]]
    assert new.any() and rms(result.predictions[new] - [*map(np.mean, columns)]) < 0.15
    assert np.mean(result.prediction_std[new] / [*map(np.std, columns)]) == pytest.approx(
        1, abs=0.2
    )


@pytest.mark.filterwarnings("ignore:nobody measured")
def test_an_unseen_column_gets_the_rows_offset():
    result, rows = fit(by_row(PLAIN.seen), shape=(90, 31)), np.arange(90)
    with pytest.warns(UserWarning, match="nobody measured column 30"):
        assert rms(result.predict(rows, 30) - PLAIN.table.mean(axis=1)) < 0.15
    assert result.std(rows, 30).mean() > 4 * result.std(rows, 0).mean()


def test_it_finds_the_rank_and_the_noise_and_matches_least_squares_at_its_best_ridge():
    result, (i, j, _) = fit(by_row(PLAIN.seen)), PLAIN.unseen
    sides = (least_squares_with_offsets(PLAIN.seen, (90, 30), 2, r) for r in (0.03, 0.1, 0.3, 1))
    best = min(PLAIN.error_of(np.vecdot(left[i], right[j])) for left, right in sides)
    assert PLAIN.error_of(result.predict(i, j)) < 1.03 * best
    assert (result.summary["rank"], result.summary["outliers"], codes(result)) == (2, 0, [])
    assert result.summary["noise"] == pytest.approx(0.2, rel=0.1)
    assert np.allclose((result.left @ result.right.T)[i, j], result.predict(i, j))


def test_a_number_bounds_the_components_beside_the_offsets():
    narrow, wide = (fit(by_row(PLAIN.seen), rank) for rank in (1, 6))
    assert (narrow.summary["rank"], narrow.left.shape[1], wide.summary["rank"]) == (1, 3, 2)


@pytest.mark.parametrize("seed", range(4))
def test_fresh_tables_are_predicted_with_a_true_std(seed):
    table = Fresh.of(seed)
    error, covered = table.solved()
    assert error < 0.6 * table.of_column_means() and 0.92 < covered < 0.97


@pytest.mark.parametrize(
    "problem",
    [{}, {"rank": 4, "share": 0.7}, {"shape": (14, 10), "rank": 1, "share": 0.8}],
    ids=["plain", "rank-4", "small"],
)
@pytest.mark.parametrize("dealt", [by_row, in_turn])
def test_an_exact_table_is_completed(problem, dealt):
    exact = Ratings.drawn(noise=0, **problem)
    result = fit(dealt(exact.seen))
    assert result.status == "converged" and relative_distance(result.matrix(), exact.table) < 1e-8


@pytest.mark.parametrize("keys", [{}, {"ridge": 1, "rank": 3}], ids=["bayes", "ridge"])
def test_the_fit_does_not_depend_on_who_holds_the_entries(keys):
    pooled = fit([PLAIN.seen], **keys).matrix()
    for parts in by_row(PLAIN.seen), in_turn(PLAIN.seen, 4):
        assert relative_distance(fit(parts, **keys).matrix(), pooled) < 1e-5


@pytest.mark.parametrize(("unit", "shift"), [(1e-9, 0), (1e12, 0), (1, 1e7)])
def test_nor_on_the_unit_or_a_common_part(unit, shift):
    result = fit([PLAIN.seen._replace(value=unit * PLAIN.seen.value + shift)])
    assert rms((result.matrix() - shift) / unit - fit([PLAIN.seen]).matrix()) < 0.005


def test_noise_alone_gets_no_component(rng):
    result = fit(by_row(PLAIN.seen._replace(value=rng.normal(size=len(PLAIN.seen.i)))))
    assert result.summary["rank"] == 0 and rms(result.matrix()) < 0.15


def test_a_constant_table_is_that_constant():
    result = fit(by_row(PLAIN.seen._replace(value=np.full(len(PLAIN.seen.i), 4.0))))
    assert result.status == "converged" and np.allclose(result.matrix(), 4)


def test_each_site_lists_its_own_outliers_unless_the_loss_is_squared(rng):
    struck = rng.random(len(PLAIN.seen.i)) < 0.03
    seen = PLAIN.seen._replace(value=PLAIN.seen.value + 30 * struck)
    result, plain = fit(by_row(seen)), fit(by_row(seen), loss="squared")
    for site, own in zip(result.sites.values(), by_row(seen.only(struck)), strict=True):
        assert sorted(site.outliers["value"]) == sorted(own.value)
    errors = [PLAIN.error_of(each.predict(*PLAIN.unseen[:2])) for each in (result, plain)]
    assert errors[0] < 0.15 and errors[1] > 1 and plain.summary["outliers"] == 0


def test_weights_tell_which_entries_are_precise(rng):
    rough = rng.random(len(PLAIN.seen.i)) < 0.5
    seen = PLAIN.seen._replace(value=PLAIN.seen.value + rough * rng.normal(size=len(rough)))
    errors = []
    for weight in np.where(rough, 1 / 26, 1), np.ones(len(rough)):
        data = dm.measurements("entries", shape="auto", weight=weight, **seen._asdict())
        errors.append(
            PLAIN.error_of(dm.solve(data, dm.topology("path", 2)).predict(*PLAIN.unseen[:2]))
        )
    assert errors[0] < 0.6 * errors[1]


def test_a_holdout_and_a_truth_are_measured_on_the_whole_table():
    result = fit(in_turn(PLAIN.seen), shape=(90, 30), holdout=0.2, truth=PLAIN.table)
    error = relative_distance(result.matrix(), PLAIN.table)
    assert result.summary["relative_error"] == pytest.approx(error) and error < 0.06
    assert result.metrics["relative_error"][-1] == pytest.approx(error, rel=0.02)
    assert 0.2 < np.sqrt(4 * result.summary["holdout_loss"]) < 0.3


def test_a_given_ridge_has_no_std():
    with pytest.raises(dm.InputError, match="only the Bayesian fit"):
        fit([PLAIN.seen], 4, ridge=1).std(0, 0)
