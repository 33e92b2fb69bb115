"""The journal of a search's descents, and what a resume does when it cannot replay them."""

import json
import shutil

import numpy as np
import pytest

from tests.engine import recorded

RUNS = recorded.answers()
AFRESH = "the search starts afresh"


def run(name, out, iterations=None, **options):
    limit = {"solver.iterations": iterations} if iterations else {}
    settings = {"checkpoint.every": 10} | limit
    return recorded.run(RUNS[name]["experiment"], settings, out=out, **options)


def journal_of(out, agent=0):
    return sorted(out.glob(f"checkpoints/journal-agent{agent}-*"))


def entries_in(path):
    with np.load(path) as file:
        return len(json.loads(file["facts"].item()))


def scale_signatures(out, factor):
    for path in journal_of(out, agent=1):
        arrays = dict(np.load(path))
        np.savez(path, **{k: v * factor if "signature" in k else v for k, v in arrays.items()})


def stopped_halfway(name, out):
    whole = run(name, None)
    run(name, out, whole.summary["iterations"] // 2)
    assert journal_of(out)
    return whole


def test_a_finished_descent_is_written_once(tmp_path):
    run("ridge-auto", tmp_path, 100)
    earlier = {path: path.stat().st_mtime_ns for path in journal_of(tmp_path)}
    run("ridge-auto", tmp_path, 150, resume=True)
    now = {path: path.stat().st_mtime_ns for path in journal_of(tmp_path)}
    assert earlier.items() < now.items()
    ridges = len(json.loads((tmp_path / "summary.json").read_text())["ridge_path"]) - 1
    assert sum(map(entries_in, now)) == ridges


def test_the_journal_goes_with_the_last_checkpoint_that_needs_it(tmp_path):
    run("bootstrap-floor", tmp_path, 150)
    assert journal_of(tmp_path)
    run("bootstrap-floor", tmp_path, resume=True)
    assert journal_of(tmp_path) == []


def test_overwriting_a_run_removes_its_journal(tmp_path):
    run("ridge-auto", tmp_path, 100)
    run("ridge-auto", tmp_path, 1, overwrite=True)
    assert journal_of(tmp_path) == []


def test_a_replay_allows_for_another_processors_rounding(tmp_path, capsys):
    whole = stopped_halfway("auto-rank-auto-noisy", tmp_path)
    scale_signatures(tmp_path, 1 + 1e-9)
    resumed = run("auto-rank-auto-noisy", tmp_path, resume=True, progress=True)
    assert AFRESH not in capsys.readouterr().err
    assert np.array_equal(resumed.factors, whole.factors)


@pytest.mark.parametrize("name", ["auto-rank-auto-noisy", "ridge-auto", "exact", "map-anchored"])
def test_if_one_agent_is_asked_for_other_descents_all_start_afresh(tmp_path, capsys, name):
    whole = stopped_halfway(name, tmp_path / "stopped")
    scale_signatures(tmp_path / "stopped", 1.001)
    shutil.copytree(tmp_path / "stopped", tmp_path / "again")
    resumed = run(name, tmp_path / "stopped", resume=True, progress=True)
    assert capsys.readouterr().err.count(AFRESH) == 1
    assert (resumed.status, resumed.summary["warnings"]) == ("converged", whole.summary["warnings"])
    assert resumed.matrix() == pytest.approx(
        whole.matrix(), abs=1e-6 * np.abs(whole.matrix()).max()
    )

    # The new search has a journal of its own.
    run(name, tmp_path / "again", resumed.summary["iterations"] - 5, resume=True)
    again = run(name, tmp_path / "again", resume=True, progress=True)
    assert AFRESH not in capsys.readouterr().err
    assert np.array_equal(again.factors, resumed.factors)


@pytest.mark.parametrize("damage", [lambda p: p.unlink(), lambda p: p.write_bytes(b"PK")])
def test_a_damaged_journal_is_named_and_costs_only_the_search(tmp_path, capsys, damage):
    whole = stopped_halfway("auto-rank-auto-noisy", tmp_path)
    damage(path := journal_of(tmp_path, agent=1)[0])
    resumed = run("auto-rank-auto-noisy", tmp_path, resume=True, progress=True)
    said = capsys.readouterr().err
    assert path.name in said
    assert AFRESH in said
    assert resumed.matrix() == pytest.approx(whole.matrix(), abs=1e-7)


@pytest.mark.parametrize("name", ["auto-rank-auto-noisy", "ridge-auto", "ridge-auto-rank-auto"])
def test_the_earlier_fit_stays_the_answer_until_a_restarted_search_has_chosen(tmp_path, name):
    earlier = run(name, tmp_path, limit := 40)
    scale_signatures(tmp_path, 1.001)
    for more in 0, 3, 6:
        resumed = run(name, tmp_path, limit + more, resume=True)
        assert np.array_equal(resumed.estimate, earlier.estimate)
        assert "search_restarted" in resumed.summary["warning_codes"]
    assert "search_restarted" not in run(name, tmp_path, resume=True).summary["warning_codes"]
