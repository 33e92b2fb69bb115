"""Every method, operator and application still gives what a released version gave."""

import shutil

import numpy as np
import pytest

import dmsense_mpi as dm
from tests import support
from tests.engine import recorded
from tests.engine.recorded import SAMPLES

RUNS = recorded.answers()
del RUNS["extra-sketches"]  # its automatic step was too long to be stable, and is shorter now
del RUNS["tracking-failing-links"]  # its set-up takes fewer rounds now, so other links fail
FOLDERS = recorded.read("format1/recorded_answers.json")
STOPPED = [name for name in FOLDERS if "resumed" in FOLDERS[name]]
FINISHED = [name for name in FOLDERS if name not in STOPPED]


def resumed(name, tmp_path):
    folder = SAMPLES / "format1" / name
    out = shutil.copytree(folder, tmp_path / "out")
    recorded.run(folder / "config.yaml", {"solver.iterations": 20_000}, out=out, resume=True)
    return dm.load(out)


@pytest.mark.parametrize("name", support.RECORDED)
def test_a_short_run_repeats_its_iterates_and_counts(name):
    run = support.RECORDED[name]
    support.assert_repeats(run, recorded.run(run["experiment"]))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_repeats_its_answer_status_and_warnings(name):
    recorded.assert_repeats(RUNS[name], recorded.run(RUNS[name]["experiment"]))


@pytest.mark.parametrize("name", FOLDERS)
def test_a_stored_folder_opens_whole(name):
    stored, result = FOLDERS[name]["stored"], dm.load(SAMPLES / "format1" / name)
    for key, value in stored["summary"].items():
        assert key == "warning_codes" or result.summary[key] == value
    assert (result.names, result.column_names) == (stored["names"], stored["column_names"])
    arrays = recorded.arrays_of(result)
    assert arrays.keys() == stored["arrays"].keys()
    for key, array in stored["arrays"].items():
        assert recorded.distance(arrays[key], array) < recorded.ROUNDING
    assert len(result.factors) == result.summary["agents"]
    assert result.metrics["iteration"][[0, -1]].tolist() == [0, result.summary["iterations"]]


@pytest.mark.parametrize("name", ["finished-map", "finished-state", "in-a-ridge-path"])
def test_a_stored_folder_is_plotted(name, tmp_path, command):
    out = shutil.copytree(SAMPLES / "format1" / name, tmp_path / "out")
    command("plot", out, "--out", "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_a_table_that_stopped_in_its_path_of_ridges_goes_on_as_the_bayesian_fit(tmp_path):
    folder = SAMPLES / "format1/in-a-ridge-path"
    before, out = dm.load(folder), shutil.copytree(folder, tmp_path / "out")
    settings = {"solver.iterations": 20_000}
    with pytest.warns(UserWarning, match="goes on as the Bayesian fit"):
        result = dm.run(folder / "config.yaml", settings, out=out, resume=True)
    fresh = dm.run(folder / "config.yaml", settings | {"solver.loss": "auto"})
    assert result.status == "converged"
    assert (np.abs(result.predictions - fresh.predictions) < 0.1 * fresh.prediction_std).all()
    kept = before.metrics["seconds"][:-1]
    np.testing.assert_array_equal(result.metrics["seconds"][: len(kept)], kept)
    again = dm.run(out / "config.yaml", out=out, resume=True)
    assert np.array_equal(again.predictions, result.predictions)


@pytest.mark.parametrize("name", [name for name in STOPPED if name != "in-a-ridge-path"])
def test_a_stopped_run_resumes_to_the_answer_of_the_version_that_stopped_it(name, tmp_path):
    before, result = dm.load(SAMPLES / "format1" / name), resumed(name, tmp_path)
    recorded.assert_repeats(FOLDERS[name]["resumed"], result)
    kept = before.metrics["seconds"][:-1]  # which a new start would have replaced
    np.testing.assert_array_equal(result.metrics["seconds"][: len(kept)], kept)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_resumes_to_its_own_answer_with_no_further_fitting(name, tmp_path):
    before, result = dm.load(SAMPLES / "format1" / name), resumed(name, tmp_path)
    recorded.assert_repeats(FOLDERS[name]["stored"], result)
    for key in *recorded.COUNTS, "ridge_path":
        assert result.summary.get(key) == before.summary.get(key), key
    assert result.factors == pytest.approx(before.factors, abs=1e-12)
    if before.resamples is not None:
        assert result.resamples == pytest.approx(before.resamples, abs=1e-9)


@pytest.mark.parametrize("stop", [0, 3])
def test_a_log_that_lacks_the_later_columns_goes_on_without_them(stop, tmp_path):
    dm.run(support.experiment(iterations=stop), out=tmp_path)
    log, later = tmp_path / "metrics.csv", ("simulated_seconds", "worst_error")
    columns = zip(*(line.split(",") for line in log.read_text().split()), strict=True)
    rows = zip(*(column for column in columns if column[0] not in later), strict=True)
    log.write_text("".join(",".join(row) + "\n" for row in rows))
    result = dm.run(support.experiment(iterations=5), out=tmp_path, resume=True)
    assert result.metrics["iteration"].tolist() == [*range(6)]
    assert not result.metrics.keys() & later
    assert result.summary.keys() >= {*later}
