"""Medians over seeds and comparisons of methods, on logs that are short enough to do by hand."""

import csv
import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import dmsense_mpi as dm
from dmsense_mpi.results.stored import Run
from dmsense_mpi.studies import comparison
from dmsense_mpi.studies.comparison import (
    BESIDE_OTHERS,
    CUT_SHORT,
    IN_ONE_PROCESS,
    INCOMPLETE,
    SIMULATED,
    Goal,
    arrival,
    compare,
    contestants,
)
from dmsense_mpi.studies.figure import draw
from dmsense_mpi.studies.runs import SHARED, band_of, find_runs, write_table
from tests.support import ROOT, experiment, write_yaml

INF, GOAL = np.inf, Goal(1e-3)
STEP = "solver.step_size"


@pytest.fixture
def logged(tmp_path):
    """A run with these errors, whose iterations cost `pace` rounds, 100 bytes and half a second."""

    def logged(errors, status="converged", pace=1, every=1, method="a", backend="mpi", **labels):
        (folder := tmp_path / str(len([*tmp_path.iterdir()]))).mkdir()
        rows = ["iteration,gossip_rounds,gradient_evaluations,bytes_sent,seconds,relative_error"]
        for i, error in zip(range(0, every * len(errors), every), errors, strict=True):
            rows.append(f"{i},{pace * i},{i + 1},{100 * i},{i / 2},{error}")
        (folder / "metrics.csv").write_text("\n".join(rows))
        summary = {"format": 1, "status": status, "method": method, "backend": backend}
        (folder / "summary.json").write_text(json.dumps(summary))
        write_yaml(folder / "config.yaml", experiment() | {"log": {"every": every}})
        return Run(folder, {"run": "sweep"} | {key: str(value) for key, value in labels.items()})

    return logged


def after(iterations):
    return [1] * iterations + [1e-4]


def rows_of(runs, goal=GOAL, **options):
    return compare(contestants(runs, **options), goal)


def test_a_seed_that_has_converged_still_counts(logged):
    runs = [logged(errors) for errors in ([8, 1], [9, 4, 2], [7, 6, 5, 3])]
    band = band_of(runs, "iteration", "relative_error")
    assert np.array(band[:4]).tolist() == [[0, 1, 2, 3], [8, 4, 2, 2], [7, 1, 1, 1], [9, 6, 5, 3]]


def test_a_seed_has_no_value_before_it_has_paid_for_it(logged):
    runs = [logged([8, 4, 2], pace=2), logged([6, 2], pace=3)]
    band = band_of(runs, "gossip_rounds", "relative_error")
    assert (band.x.tolist(), band.median.tolist()) == ([0, 2, 3, 4], [7, 5, 3, 2])


@pytest.mark.parametrize("status", ["iteration_limit", "interrupted"])
def test_the_band_ends_where_a_seed_was_cut_short(logged, status):
    runs = [logged([8, 7], status), logged([8, 4, 2, 1]), logged([8])]
    assert band_of(runs, "iteration", "relative_error").x.tolist() == [0, 1]


def test_a_seed_that_diverged_counts_as_the_worst(logged):
    runs = [logged([1, 0.1, 1e9], "diverged"), logged([1, 0.5, 0.4, 0.3]), logged([1, 0.2])]
    band = band_of(runs, "iteration", "relative_error")
    assert band.median.tolist() == [1, 0.2, 0.4, 0.3]
    assert (band.high.tolist(), band.lost) == ([1, 0.5, INF, INF], [1])
    assert band_of(runs[:2], "iteration", "relative_error").median[-1] == INF
    empty = band_of([logged([], "diverged"), runs[2]], "iteration", "relative_error")
    assert empty.median.tolist() == [INF, INF]


def test_long_logs_are_thinned_to_points_of_the_true_median(logged):
    errors = np.random.default_rng(0).random((3, 5000))
    band = band_of([logged(each) for each in errors], "iteration", "relative_error")
    assert (len(band.x) <= 4000, band.x[0], band.x[-1]) == (True, 0, 4999)
    assert band.median.tolist() == np.median(errors, axis=0)[band.x].tolist()


def test_seeds_are_drawn_as_one_line_with_a_band_that_the_figure_explains(logged):
    runs = [logged([1, 0.5, 0.1], seed=0), logged([1, 0.3, 0.2], seed=1)]
    runs.append(logged([1, 2, 1e9], "diverged", seed=2))
    figure = draw([*runs, runs[0]], ["iteration"], ["error"], 0)
    (axes,), (shade,) = figure.axes, figure.axes[0].collections
    assert axes.lines[-1].get_ydata().tolist() == [1, 0.5, 0.2]
    assert shade.get_paths()[0].vertices[:, 1].max() == axes.get_ylim()[1]
    assert "median of 3 seeds. Bands: from the lowest" in figure.get_suptitle()
    alone = draw(runs[:1], ["iteration"], ["error"], 0)
    assert (alone.get_suptitle(), len(alone.axes[0].collections)) == ("", 0)


def test_folders_are_joined_only_if_nothing_but_their_seeds_differ(tmp_path):
    for name, seed, step in ("a", 0, 0.1), ("b", 1, 0.1), ("c", 2, 0.2):
        dm.run(experiment(iterations=2, step_size=step), {"seed": seed}, out=tmp_path / name)
    runs = find_runs([tmp_path / name for name in "abc"], {})
    (axes,) = draw(runs, ["iteration"], ["error"], 0).axes
    assert [line.get_label() for line in axes.lines] == ["a, b", "c"]


@pytest.mark.parametrize(
    ("errors", "status", "costs"),
    [
        ([1, 1e-2, 1e-3, 1e-5], "converged", [6, 200, 3, 1]),
        ([1, 1e-4, 1e-2, 1e-4], "iteration_limit", [9, 300, 4, 1.5]),
        ([1e-4], "converged", [0, 0, 1, 0]),
        ([1, 1e-4, 1e-2], "converged", [INF] * 4),
        ([1, 1e-4], "diverged", [INF] * 4),
        ([1, "nan"], "converged", [INF] * 4),
    ],
)
def test_a_run_arrives_once_it_stays_within_the_accuracy(logged, errors, status, costs):
    assert arrival(logged(errors, status, pace=3), GOAL).costs[:4] == costs


def test_the_best_setting_has_the_least_median_with_failures_as_infinite(logged):
    logs = {0.1: [9, 8, 7], 0.2: [4, 6, None], 0.4: [1, None, None]}
    runs = [
        logged(after(n) if n else [1, 0.5], seed=seed, **{STEP: step})
        for step, lengths in logs.items()
        for seed, n in enumerate(lengths)
    ]
    ((_, _, best, notes),) = rows_of(runs)
    assert (best.setting, best.reached) == (((STEP, "0.2"),), 2)
    assert best.costs == {"rounds": 6, "bytes": 600, "gradients": 7, "seconds": 3, SIMULATED: 0}
    assert notes == ["All seeds get there with step_size = 0.1, in a median of 8 rounds."]
    assert "differ in their number of seeds" in rows_of(runs[:-1])[0].notes[-1]


def test_the_cost_decides_which_setting_is_best(logged):
    runs = [logged(after(n), pace=k, **{"network.rounds": k}) for k, n in ((1, 6), (4, 2))]
    by_rounds, by_bytes = (rows_of(runs, Goal(1e-3, cost=cost))[0] for cost in ("rounds", "bytes"))
    assert (by_rounds.best.costs["rounds"], by_rounds.notes) == (6, [])  # no K is below 1
    assert by_bytes.best.costs["bytes"] == 200
    assert by_bytes.notes == ["The best rounds is the largest that was swept."]


@pytest.mark.parametrize(
    ("lengths", "edge"),
    [([2, 3, 4], "smallest"), ([3, 2, 4], ""), ([4, 3, 2], "largest"), ([2, 2, 2], ""), ([2], "")],
)
def test_a_best_setting_at_the_edge_is_noted(logged, lengths, edge):
    runs = [logged(after(n), **{STEP: step}) for step, n in enumerate(lengths, 1)]
    expected = [f"The best step_size is the {edge} that was swept."] * bool(edge)
    assert rows_of(runs)[0].notes == expected


def test_a_method_that_never_arrives_shows_its_least_error(logged):
    logs = [([1, 0.3], "iteration_limit"), ([1, 0.02], "stalled"), ([1, 1e-9], "diverged")]
    entries = rows_of([logged(*log, **{STEP: step}) for step, log in enumerate(logs, 1)])
    row = "| a | step_size = 2 | 0/1 | never | never | never | never | 2.0e-02 |  |"
    assert row in comparison.as_markdown(entries, GOAL).splitlines()
    line = comparison.as_csv(entries, GOAL).splitlines()[1]
    assert line == f'a,2,0.001,0,1,inf,inf,inf,inf,0.02,"{CUT_SHORT}"'


@pytest.mark.parametrize(
    ("errors", "status", "noted"),
    [
        ([1, 0.1, 0.01], "iteration_limit", True),
        ([1, 0.1, 0.01], "converged", False),
        ([1, 0.1, 0.5], "iteration_limit", False),
        (np.geomspace(1, 0.01, 20), "iteration_limit", False),  # it has cost more already
    ],
)
def test_a_setting_that_the_limit_kept_from_winning_is_noted(logged, errors, status, noted):
    runs = [logged(errors, status, **{"network.rounds": 1})]
    runs.append(logged(after(2), pace=9, **{"network.rounds": 9}))
    assert (CUT_SHORT in rows_of(runs)[0].notes) == noted


def test_cases_that_compete_on_different_problems_are_noted(logged):
    runs = [logged(after(2), case=name, method=name) for name in "abc"]
    write_yaml(runs[2].folder / "config.yaml", experiment(agents=5))
    unlike = "Its data or its network are not those of 'a'."
    assert [entry.notes for entry in rows_of(runs)] == [[], [], [unlike]]


def test_a_section_that_is_swept_leaves_no_empty_column(logged):
    runs = [logged([1], **{"network.compression": text}) for text in ("", '{"bits": 8}')]
    assert comparison.as_csv(rows_of(runs), GOAL).startswith("network.compression.bits,method,")


def test_an_unfinished_sweep_is_noted_until_it_is_whole(command, tmp_path):
    write_yaml(tmp_path / "x.yaml", experiment(iterations=2))
    grid = {"solver.init": ["spectral", "start.npy"], "seed": [0, 1]}
    write_yaml(tmp_path / "sweep.yaml", {"experiment": "x.yaml", "grid": grid})
    np.save("start.npy", np.ones((1, 1)))  # whose shape fails only once the data are read
    with pytest.raises(dm.InputError, match="shape"):
        command("sweep", "sweep.yaml", "--out", "out", "--jobs", 1)
    assert INCOMPLETE in command("compare", "out")
    entries = rows_of(find_runs([Path("out")], {}))
    assert "unfinished" in comparison.draw(entries, GOAL, "rounds").get_suptitle()
    np.save("start.npy", dm.run("x.yaml").estimate)
    command("sweep", "sweep.yaml", "--out", "out", "--jobs", 1)
    assert INCOMPLETE not in command("compare", "out")


def test_coarse_logs_and_doubtful_seconds_are_noted(logged):
    run = logged(after(2), every=10, backend="local")
    (run.folder / SHARED).touch()
    (entry,) = rows_of([run])
    assert "log.every = 10" in entry.notes[0]
    assert entry.notes[1:] == [IN_ONE_PROCESS, BESIDE_OTHERS]
    assert "one process" in comparison.draw([entry], GOAL, "seconds").get_suptitle()
    assert "one process" not in comparison.draw([entry], GOAL, "rounds").get_suptitle()


def test_each_key_tells_a_problem_a_method_or_a_setting(logged):
    def roles(runs, **options):
        return [(dict(e.problem), e.method, len(e.settings)) for e in contestants(runs, **options)]

    mixing = ['{"rounds": 2}', '{"gossip": "relay"}']
    runs = [logged([1], case=c, method=c[0], network=n) for c in ("a1", "b1") for n in mixing]
    assert roles(runs) == [({}, "a1", 2), ({}, "b1", 2)]
    assert len(roles(runs, tune=["none"])) == 4
    runs = [logged([1], case=case, **{"solver.rank": r}) for case in "xy" for r in (2, 3)]
    assert roles(runs)[:2] == [({"case": "x", "solver.rank": r}, "a", 1) for r in "23"]
    assert roles(runs, tune=["rank"]) == [({"case": case}, "a", 2) for case in "xy"]
    assert roles(runs, tune=["solver"], methods="case") == [({}, "x", 2), ({}, "y", 2)]


def test_folders_share_a_panel_only_if_they_hold_one_problem(logged):
    runs = [Run(logged([1]).folder, {"run": name}) for name in "xy"]
    assert [e[:2] for e in contestants(runs)] == [((), "a (x)"), ((), "a (y)")]
    write_yaml(runs[1].folder / "config.yaml", experiment(agents=5))
    runs = [Run(run.folder, run.labels) for run in runs]
    assert [e[:2] for e in contestants(runs)] == [((("run", name),), "a") for name in "xy"]


def test_a_method_has_one_colour_in_all_panels(logged):
    pairs = ("ring", "a"), ("ring", "b"), ("star", "b")
    runs = [logged(after(2), case=case, **{"solver.method": name}) for case, name in pairs]
    panels = comparison.draw(rows_of(runs), GOAL, "rounds").axes
    drawn = {p.get_title(): [(k.get_label(), k.get_color()) for k in p.lines[1:]] for p in panels}
    assert drawn == {"ring": [("a", "C0"), ("b", "C1")], "star": [("b", "C1")]}


@pytest.fixture
def sweep(logged, tmp_path):
    cases = {"=1+1": "a", "$x^$ | *b* <i> _c": "b"}
    runs = [logged(after(3), method=method, case=case) for case, method in cases.items()]
    write_table(tmp_path, [{"case": r.labels["case"], "run": r.folder.name} for r in runs])
    return tmp_path


def test_the_command_writes_all_three_and_keeps_text_as_text(command, sweep):
    assert "=1+1" in command("compare", sweep, "--accuracy", 1e-3, "--format", "svg", "--out", "o")
    first, second = csv.DictReader(Path("o/comparison.csv").read_text().splitlines())
    assert (first["method"], first["rounds"], second["bytes"]) == ("'=1+1", "3", "300")
    assert r"| \$x^\$ \| \*b\* \<i\> \_c |" in Path("o/comparison.md").read_text()
    assert "<svg" in Path("o/comparison.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--accuracy 0", "positive"),
        ("--accuracy nan", "positive"),
        ("--metric relative", "Did you mean 'relative_error'"),
        ("--tune case", "is the method or the seed"),
        ("--methods cas", "Did you mean 'case'"),
        ("--where case=c", "no run has"),
    ],
)
def test_a_bad_comparison_is_refused(command, sweep, flags, message):
    with pytest.raises(dm.InputError, match=message):
        command("compare", sweep, *flags.split())


def test_an_unfinished_run_is_not_taken_for_a_failure(logged):
    with pytest.raises(dm.InputError, match="has not finished"):
        rows_of([logged([1], "interrupted")])


@pytest.mark.slow
def test_the_figure_of_methods_has_each_rival_at_its_best(command, tmp_path, capsys):
    write_yaml(tmp_path / "x.yaml", experiment(iterations=300))
    untuned = {"cases": {"ours": {"solver.method": "auto"}, "theirs": {}}}
    rivals = {
        "grid": {"solver.method": ["tracking"], STEP: [0.001, 0.2], "network": [{"rounds": 1}]}
    }
    for name, sections in ("methods", untuned), ("rivals", rivals):
        file = write_yaml(tmp_path / f"{name}.yaml", {"experiment": "x.yaml", **sections})
        command("sweep", file, "--out", name)
    runpy.run_path(str(ROOT / "launch/figures/methods.py"))["main"](tmp_path, tmp_path / "m.png")
    assert "tracking, tuned: step 0.2," in capsys.readouterr().out
