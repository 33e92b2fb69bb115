"""Rows stay at their sites, and a site looks after its own files."""

import json
from contextlib import nullcontext

import numpy as np
import pytest

import dmsense_mpi as dm
from tests.support import codes, message, read_csv, relative_distance, write_yaml
from tests.tabular import (
    NAMED,
    SITES,
    Ratings,
    at_named_sites,
    by_row,
    fit,
    in_turn,
    named,
    rms,
    shares,
    write_cells,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PLAIN = Ratings.drawn()
FROM_ZERO = [own._replace(i=own.i // 3) for own in by_row(PLAIN.seen)]
FITS = pytest.mark.parametrize("keys", [{}, {"ridge": 1, "rank": 3}], ids=["bayes", "ridge"])


@FITS
def test_private_rows_are_fitted_alike_whatever_their_names(keys):
    private, pooled = fit(FROM_ZERO, rows="private", **keys), fit([PLAIN.seen], **keys).matrix()
    for site, own in private.sites.items():
        found = own.predict(np.arange(30)[:, None], np.arange(30))
        assert relative_distance(found, pooled[site::3]) < 1e-7
    assert private.left is None and private.summary["shape"] == [90, 30] and not codes(private)
    for asking in private.matrix, lambda: private.predict(0, 0):
        with pytest.raises(dm.InputError, match="only their sites predict"):
            asking()


@pytest.mark.parametrize("keys", [{}, {"rank": 3, "method": "tracking", "iterations": 5}])
def test_sites_that_each_count_from_zero_are_told_of_private_rows(keys):
    result = fit(FROM_ZERO, **keys)
    assert result.status != "converged" and "rows: private" in message(result, "rows_clash")


def test_cells_that_two_sites_measure_with_their_own_noise_are_no_clash(rng):
    again = PLAIN.seen._replace(value=PLAIN.seen.value + 0.3 * rng.normal(size=len(PLAIN.seen.i)))
    result = fit([PLAIN.seen, again])
    assert (result.status, codes(result)) == ("converged", [])


def test_a_site_in_other_units_is_named():
    a, b, c = in_turn(PLAIN.seen)
    result = fit([a, b._replace(value=2 * b.value), c])
    assert result.status == "stalled" and "agent 1" in message(result, "site_contradicts")


def test_a_noisier_site_is_named_but_has_converged(rng):
    a, b, c = by_row(PLAIN.seen)
    result = fit([a, b, c._replace(value=c.value + 1.5 * rng.normal(size=len(c.i)))])
    assert result.status == "converged" and "agent 2" in message(result, "site_misfit")


@FITS
def test_a_sweep_sends_no_more_for_ten_times_the_rows(keys):
    tables = (Ratings.drawn((rows, 30)).seen for rows in (90, 900))
    sweeps = [np.diff(fit(by_row(t), **keys).metrics["bytes_sent"])[-3:].min() for t in tables]
    assert sweeps[0] == sweeps[1] > 0


def test_an_agents_factor_has_only_its_own_rows():
    result = fit(by_row(PLAIN.seen))
    for site, factor in enumerate(result.factors):
        held = np.append(np.arange(90) % 3 == site, np.ones(30, bool))
        assert np.array_equal(factor, result.estimate * held[:, None])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"method": "tracking", "rank": 2}, "solver.method: tracking"),
        ({"gossip": "chebyshev"}, "gossip: chebyshev"),
        ({"loss": "soft_l1"}, "soft_l1"),
        ({"uncertainty": {}, "ridge": 0}, "uncertainty"),
    ],
)
def test_what_would_spread_private_rows_is_refused_by_name(keys, cause):
    with pytest.raises(dm.InputError, match=f"rows: private does not go with .*{cause}"):
        fit(FROM_ZERO, rows="private", **keys)


def test_so_are_complex_values():
    with pytest.raises(dm.InputError, match="private does not go with complex values"):
        fit([own._replace(value=1j * own.value) for own in FROM_ZERO], rows="private")


@pytest.fixture
def experiment(tmp_path):
    files = dict(zip(SITES, ["a.csv", "other name.csv", "c.csv"], strict=True))
    pairs = zip(by_row(PLAIN.seen), by_row(PLAIN.unseen), strict=True)
    for site, (seen, unseen) in zip(SITES, pairs, strict=True):
        write_cells(tmp_path / files[site], named(seen))
        write_cells(tmp_path / f"wanted-{site}.csv", named(unseen))
    data = {"operator": "entries", "shape": "auto", "predict": "wanted-{name}.csv"}
    data["files"] = dict(reversed(files.items()))
    return write_yaml(tmp_path / "e.yaml", at_named_sites(tmp_path, data))


@pytest.mark.parametrize("rows", ["private", "collected"])
def test_each_site_has_its_own_list_and_answers(tmp_path, experiment, rows):
    result, misses = dm.run(experiment, {"data.rows": rows}, out=tmp_path / "out"), []
    pooled = fit([PLAIN.seen])
    for site, unseen in enumerate(by_row(PLAIN.unseen)):
        own = read_csv(tmp_path / f"out/sites/agent{site}/predictions.csv")
        assert own["i"].tolist() == named(unseen).i.tolist()
        assert rms(own["value"] - pooled.predict(unseen.i, unseen.j)) < 0.01
        assert rms(own["std"] - pooled.std(unseen.i, unseen.j)) < 0.01
        stored = dm.load(tmp_path / f"out/sites/agent{site}")
        assert np.array_equal(stored.predict(own["i"], own["j"]), own["value"])
        assert np.array_equal(stored.std(own["i"], own["j"]), own["std"])
        misses += [*(own["value"] - unseen.value)]
    assert result.summary["prediction_rmse"] == pytest.approx(rms(misses))
    assert not (tmp_path / "out/predictions.csv").exists()
    assert (tmp_path / "out/rows.csv").exists() == (rows == "collected")
    assert dm.run(tmp_path / "out/config.yaml").summary["loss"] == result.summary["loss"]


def test_one_list_for_private_rows_is_refused(experiment):
    with pytest.raises(dm.InputError, match=r"predict needs \{agent\} or \{name\}"):
        dm.run(experiment, {"data.rows": "private", "data.predict": "wanted-oslo.csv"})


def test_files_by_name_must_name_every_site_and_no_other(experiment):
    with pytest.raises(dm.InputError, match="tromso"):
        dm.run(experiment, {"data.files": dict.fromkeys([*SITES, "tromso"], "a.csv")})
    with pytest.raises(dm.InputError, match="trondheim"):
        dm.run(experiment, {"data.files": {"oslo": "a.csv", "bergen": "c.csv"}})


def test_a_site_checks_its_own_files_where_no_others_are(tmp_path, experiment, command):
    assert "0 of 90 are at several sites" in command("check", experiment)
    for name in "a.csv", "c.csv", "wanted-oslo.csv":
        (tmp_path / name).unlink()
    printed = command("check", experiment, "--agent", "bergen")
    assert f"{len(by_row(PLAIN.seen)[1].i)} measurements" in printed and "to predict" in printed
    with pytest.raises(dm.InputError, match=r"a\.csv"):
        command("check", experiment, "--agent", "oslo")
    with pytest.raises(dm.InputError, match="bergen"):
        command("check", experiment, "--agent", "bergn")


@FITS
@pytest.mark.parametrize("dealt", [by_row, in_turn])
def test_after_a_loss_the_others_end_at_the_fit_of_what_remains(tmp_path, keys, dealt):
    parts = [*map(named, dealt(Ratings.drawn(share=0.7).seen))]
    dm.solve(shares(parts), NAMED, out=tmp_path, iterations=6, **keys)
    result = dm.solve(shares(parts), NAMED, out=tmp_path, resume=True, without="trondheim", **keys)
    cells = parts[0].i[:40, None], np.unique(parts[0].j)
    assert rms(result.predict(*cells) - fit(parts[:2], **keys).predict(*cells)) < 0.01
    assert (result.status, result.summary["lost_agents"]) == ("converged", ["trondheim"])


def test_a_later_run_removes_the_sites_answers_and_keeps_their_other_files(tmp_path):
    fit(by_row(PLAIN.seen), out=tmp_path)
    (tmp_path / "sites/agent1/notes.txt").write_text("mine")
    fit([PLAIN.seen], 2, ridge=1, out=tmp_path, overwrite=True)
    own = json.loads((tmp_path / "sites/agent0/summary.json").read_text())["files"]
    left = {str(p.relative_to(tmp_path / "sites")) for p in tmp_path.glob("sites/*/*")}
    assert left == {"agent1/notes.txt", *(f"agent0/{name}" for name in [*own, "summary.json"])}
    assert [*dm.load(tmp_path).sites] == [0] and "agent0/outliers.csv" not in left


@pytest.mark.parametrize("rows", ["private", "collected"])
def test_a_site_whose_one_column_no_other_has_is_a_block_of_its_own(rows):
    a, b, c = by_row(PLAIN.seen)
    result = fit([a, b, c._replace(j=0 * c.j + 30)], rows=rows)
    assert "2 blocks" in message(result, "disconnected")


@pytest.mark.parametrize(
    ("header", "cells", "values"),
    [
        ("value", ["1,5", "1,234"], [1.5, 1.234]),
        ("value", ["2", "1,234"], None),
        ("value", ["1,225", "1,050.0"], None),
        ("value", ["1.225", "1.050,0"], None),
        ("value", ["150%", "?"], [1.5, np.nan]),
        ("value (%)", ["1.5%", "2"], [1.5, 2]),
    ],
    ids=[
        "decimal commas",
        "perhaps thousands",
        "English thousands",
        "German thousands",
        "percent",
        "in percent",
    ],
)
def test_a_known_value_in_the_list_counts_only_where_it_is_clear(tmp_path, header, cells, values):
    (wanted := tmp_path / "wanted.csv").write_text(f"i;j;{header}\n0;1;{cells[0]}\n1;0;{cells[1]}")
    data = dm.measurements("entries", i=[0, 1, 0], j=[0, 1, 1], value=[1, 4, 2])
    with nullcontext() if values else pytest.warns(UserWarning, match="thousands separators"):
        result = dm.solve(data, dm.topology("path", 1), 1, predict=wanted)
    expected = values and pytest.approx(np.sqrt(np.nanmean((2 - np.array(values)) ** 2)), abs=1e-6)
    assert result.summary.get("prediction_rmse") == expected
    assert ("unclear_values" in codes(result)) == (values is None)
