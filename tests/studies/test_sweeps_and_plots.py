"""Sweeps and plots."""

import csv
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest

import dmsense_mpi as dm
from dmsense_mpi.results.stored import Run
from dmsense_mpi.studies.figure import draw
from dmsense_mpi.studies.sweep import read_sweep, run_points
from tests.support import (
    ROOT,
    TIMEOUT,
    dense_problem,
    dmsense,
    experiment,
    finished,
    started,
    write_sites,
    write_yaml,
)


def sweep_file(folder, **sections):
    write_yaml(folder / "base.yaml", experiment(iterations=150, step_size=0.2))
    return write_yaml(folder / "study.yaml", {"experiment": "base.yaml", **sections})


def table(folder):
    with (folder / "sweep.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    grid = {"network.topology.agents": [1, 4], "solver.step_size": [0.2, 90], "seed": [0, 1]}
    dmsense("sweep", sweep_file(folder, grid=grid), cwd=folder)
    return folder / "runs/study"


def test_a_sweep_has_a_row_for_each_run_and_records_divergence(swept):
    rows = table(swept)
    assert [row["agents"] for row in rows] == ["1"] * 4 + ["4"] * 4
    assert [row["status"] == "diverged" for row in rows] == [False, False, True, True] * 2
    alone = dm.run(experiment(4, iterations=150, step_size=0.2), {"seed": 1})
    assert float(rows[5]["relative_error"]) == alone.summary["relative_error"]
    assert dm.load(swept / rows[5]["run"]).summary["iterations"] == alone.summary["iterations"]


@pytest.mark.slow
def test_an_interrupted_sweep_continues_and_repeats_nothing(tmp_path):
    long = {"solver.iterations": 3000, "solver.tolerance": 0}
    study, out = (
        sweep_file(tmp_path, set=long, grid={"seed": [0, 1, 2, 3]}),
        tmp_path / "runs/study",
    )
    with started("sweep", study, "--jobs", 1, cwd=tmp_path) as process:
        deadline = time.monotonic() + TIMEOUT
        while len(list(out.glob("*/metrics.csv"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        finished(process, 4)
    before = table(out)
    dmsense("sweep", study, cwd=tmp_path)
    assert table(out)[: len(before)] == before  # their seconds too
    assert [row["iterations"] for row in table(out)] == ["3000"] * 4


def test_sweeps_of_one_name_do_not_take_each_others_runs(tmp_path):
    losses = []
    for seed in (0, 1):
        (folder := tmp_path / str(seed)).mkdir()
        write_sites(folder, dense_problem([20] * 3, seed=seed)[1])
        data = {"data.synthetic": None, "data.files": "agent{agent}.npz"}
        dmsense("sweep", sweep_file(folder, set=data), cwd=tmp_path)
        losses += [row["loss"] for row in table(tmp_path / "runs/study")]
    assert losses[0] != losses[1]


def test_an_interrupted_overwrite_leaves_no_old_result_to_continue_from(tmp_path):
    points, out = read_sweep(sweep_file(tmp_path, grid={"seed": [0, 1]}), "local"), tmp_path / "out"
    assert len(list(run_points(points, out, False, lambda: False))) == 2
    assert list(run_points(points, out, True, lambda: True)) == []
    assert [*out.glob("*/summary.json"), *out.glob("*/checkpoints/*")] == []


@pytest.mark.launches
def test_a_sweep_of_ones_own_method_runs_on_either_backend_and_keeps_text_as_text(tmp_path):
    cases = {"=local": {}, "on ranks": {"backend": "mpi"}}
    keys = {"solver.method": f"{ROOT}/launch/heavy_ball.py:HeavyBall", "solver.iterations": 20}
    keys |= {"solver.options.momentum": 0.9, "solver.init_scale": 0.1}
    dmsense("sweep", sweep_file(tmp_path, cases=cases, set=keys), cwd=tmp_path)
    local, ranks = table(tmp_path / "runs/study")
    assert (local["case"], local["backend"], ranks["backend"]) == ("'=local", "local", "mpi")
    assert float(ranks["loss"]) == pytest.approx(float(local["loss"]), rel=1e-9)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"grid": {"solver.rank": [2, 0]}}, "with solver.rank = 0"),
        ({"grid": {"seed": 3}}, "needs a list"),
        ({"grids": {}}, "Did you mean 'grid'"),
        ({"grid": {"seed": list(range(400)), "solver.rank": list(range(400))}}, "100,000 runs"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(command, tmp_path, sections, message):
    with pytest.raises(dm.InputError, match=message):
        command("sweep", sweep_file(tmp_path, **sections))
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("path", sorted(ROOT.glob("launch/figures/*.yaml")), ids=lambda p: p.name)
def test_the_figures_sweeps_are_valid(path):
    assert len(read_sweep(path, "local")) > 1


@pytest.mark.parametrize(
    ("flags", "labels"),
    [
        ([], ["iteration", "relative error", "agents = 4"]),
        (["--x", "rounds", "--x", "seconds", "--y", "consensus"], ["gossip rounds", "seconds"]),
        (["--x", "agents", "--where", "step_size=0.2"], ["agents", "relative error"]),
        (["--x", "step_size"], ["diverged"]),
        (["--x", "agents", "--y", "step_size"], ["agents", "step size"]),
    ],
)
def test_a_sweep_is_plotted(command, swept, flags, labels):
    command("plot", swept, *flags, "--out", "figure.svg")
    drawing = Path("figure.svg").read_text()
    assert [label for label in labels if label not in drawing] == []


@pytest.mark.parametrize(("ending", "mark"), [("png", b"\x89PNG"), ("PDF", b"%PDF")])
def test_one_run_is_plotted_with_its_network(command, swept, ending, mark):
    run = swept / table(swept)[4]["run"]
    command("plot", run, "--y", "singular_values", "--y", "network", "--out", f"figure.{ending}")
    assert Path(f"figure.{ending}").read_bytes().startswith(mark)


@pytest.mark.parametrize("agents", [1, 2, 3, 8])
def test_agents_on_a_line_are_drawn_whole(tmp_path, agents):
    line = {"network": {"topology": {"generator": "path", "agents": agents}}}
    dm.run(experiment(iterations=3) | line, out=tmp_path / "run")
    figure = draw([Run(tmp_path / "run", {})], ["iteration"], ["network"], threshold=0)
    (axes,) = figure.axes
    figure.draw_without_rendering()
    assert len(axes.texts) == agents
    for name in axes.texts:
        assert axes.bbox.count_contains(name.get_window_extent().corners()) == 4


def test_a_dollar_sign_in_a_label_stays_text(command):
    for name in (r"$\oops$", "plain"):
        dm.run(experiment(iterations=3), out=name)
    command("plot", r"$\oops$", "plain", "--out", "figure.svg")
    assert r"$\oops$" in Path("figure.svg").read_text().replace(r"\$", "$")


@pytest.mark.parametrize(
    ("flags", "message"), [(["--y", "los"], "Did you mean 'loss'"), (["--out", "a.doc"], "png")]
)
def test_a_bad_plot_is_refused(command, swept, flags, message):
    with pytest.raises(dm.InputError, match=message):
        command("plot", swept, *flags)


@pytest.mark.slow
def test_the_sweep_over_the_heavy_balls_momentum_shows_its_gain(command):
    assert len((ROOT / "launch/heavy_ball.py").read_text().splitlines()) < 40
    dmsense("sweep", ROOT / "launch/figures/momentum.yaml", "--out", "sweep")
    rows = {row["solver.options.momentum"]: row for row in table(Path("sweep"))}
    assert all(float(row["relative_error"]) < 1e-7 for row in rows.values())
    assert int(rows["0.8"]["iterations"]) < int(rows["0"]["iterations"]) / 3
    command("plot", "sweep", "--y", "speed", "--out", "figure.svg")
    assert "momentum = 0.8" in Path("figure.svg").read_text()


def test_a_point_keeps_the_name_that_its_released_folder_has(tmp_path):
    write_yaml(tmp_path / "base.yaml", {"SOLVER": {"rank": 2, "method": "Auto"}})
    (point,) = read_sweep(write_yaml(tmp_path / "s.yaml", {"experiment": "base.yaml"}), "local")
    assert replace(point, file=Path("/study/base.yaml")).name == "9f1acccd1ddb"


def test_the_legend_fits_and_negative_values_are_not_hidden(tmp_path):
    runs = [Run(tmp_path / str(i), {"solver.options.momentum": f"0.{i}"}) for i in range(6)]
    for run in runs:
        run.folder.mkdir()
        (run.folder / "metrics.csv").write_text("iteration,loss,tilt\n0,1,-1\n1,0.1,2\n")
    figure = draw(runs, ["iteration"], ["loss", "tilt"], threshold=0)
    assert figure.legends[0].get_window_extent().width <= figure.bbox.width
    assert [axes.get_yscale() for axes in figure.axes] == ["log", "linear"]


def test_a_methods_own_column_is_drawn_for_the_runs_that_have_it(tmp_path):
    runs = [Run(tmp_path / name, {"case": name}) for name in ("relative_error", "error")]
    for run in runs:
        run.folder.mkdir()
        (run.folder / "metrics.csv").write_text(f"iteration,{run.folder.name}\n0,1\n")
    (axes,) = draw(runs, ["iteration"], ["error"], threshold=0).axes
    assert [line.get_label() for line in axes.lines] == ["error"]
