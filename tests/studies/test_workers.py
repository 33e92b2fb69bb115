"""Runs of a sweep side by side."""

import csv
import os
import signal
import time
from contextlib import contextmanager
from functools import partial

import psutil
import pytest

import dmsense_mpi as dm
from dmsense_mpi.studies import sweep, workers
from dmsense_mpi.studies.sweep import read_sweep
from tests.running import wait_until
from tests.support import TIMEOUT, dmsense, experiment, finished, started, write_yaml


def study(folder, iterations=20, **sections):
    write_yaml(folder / "x.yaml", experiment(iterations=iterations, step_size=0.1, tolerance=0))
    return write_yaml(folder / "s.yaml", {"experiment": "x.yaml", **sections})


def rows(path, out, jobs, overwrite=False, **options):
    points = read_sweep(path, "local")
    found = sweep.run_points(points, out, overwrite, lambda: False, jobs, **options)
    return [row | {"seconds": None} for row in found]


def test_two_jobs_give_the_rows_of_one_and_run_a_repeated_point_once(tmp_path):
    path, out = study(tmp_path, grid={"solver.iterations": [150, 2, 150, 3]}), tmp_path / "out"
    counts = []
    together = rows(path, out, 2, progress=counts.append)
    assert sorted(counts) == [1, 1, 2]
    assert len([*out.glob("*/shared_machine")]) >= 2
    assert together == rows(path, out, 1, overwrite=True)
    assert not [*out.glob("*/shared_machine")]


def test_an_error_in_a_worker_stops_the_others_and_keeps_the_rows_before_it(command, tmp_path):
    missing = {"data.synthetic": None, "data.files": "missing{agent}.npz"}
    cases = {
        "short": {},
        "endless": {"solver.iterations": 10**8},
        "bad": missing,
        "later": {"seed": 1},
    }
    with pytest.raises(dm.InputError, match=r"case = bad: .*missing0"):
        command("sweep", study(tmp_path, cases=cases), "--jobs", 2, "--out", "out")
    (row,) = csv.DictReader((tmp_path / "out/sweep.csv").read_text().splitlines())
    assert row["case"] == "short"
    assert len([*tmp_path.glob("out/*/summary.json")]) == 2


NOTING_THREADS = """
from pathlib import Path
from threadpoolctl import threadpool_info
import dmsense_mpi as dm

class Noting(dm.Method):
    def start(self, given):
        with Path(__file__).with_suffix(".threads").open("a") as file:
            print(max(pool["num_threads"] for pool in threadpool_info()), file=file)
        factor = self.start_and_step(given)[0]
        return dm.State(factor, self.objective.value(factor))

    def step(self, state):
        return state
"""


@pytest.mark.parametrize("jobs", [1, 2])
def test_blas_is_capped_alike_for_any_number_of_jobs(tmp_path, monkeypatch, jobs):
    for name in "OMP", "OPENBLAS", "MKL":
        monkeypatch.delenv(f"{name}_NUM_THREADS", raising=False)
    monkeypatch.setattr(sweep, "available_cores", lambda: {0, 1})
    (tmp_path / "mine.py").write_text(NOTING_THREADS)
    keys = {"solver.method": "mine.py:Noting"}
    rows(study(tmp_path, set=keys, grid={"seed": [0, 1]}), tmp_path / "out", jobs)
    assert (tmp_path / "mine.threads").read_text().split() == ["1", "1"]


def linger(loads, mark, patience, stop):
    """Until another task has joined it."""
    loads and stop()
    deadline = time.monotonic() + patience
    while not mark.exists() and time.monotonic() < deadline:
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("memory", "loads", "together"),
    [(2**50, True, True), (2**20, True, False), (2**50, False, False)],
)
def test_runs_go_together_once_they_are_seen_to_fit(tmp_path, monkeypatch, memory, loads, together):
    monkeypatch.setattr(workers.limits, "ceiling", lambda: (memory, ""))
    mark = tmp_path / "together"
    task = workers.Task(partial(linger, loads, mark, TIMEOUT if together else 0.2), 0, mark.touch)
    assert sorted(workers.run_tasks([task, task], 2, lambda: False)) == [0, 1]
    assert mark.exists() == together


@contextmanager
def under_way(folder, iterations=10**8):
    """A sweep with two runs that have begun to iterate. None of its workers may outlive it."""
    path = study(folder, iterations, grid={"seed": [0, 1, 2]})
    with started("sweep", path, "--jobs", 2, cwd=folder, start_new_session=True) as process:
        logs = partial(folder.glob, "runs/s/*/metrics.csv")
        wait_until(lambda: sum(log.stat().st_size > 500 for log in logs()) >= 2, process)
        children = psutil.Process(process.pid).children()
        yield process, children
        wait_until(lambda: not any(map(alive, children)))


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)],
    ids=["to all, as Ctrl-C or a scheduler", "to the parent"],
)
def test_a_signal_stops_all_with_checkpoints_and_the_sweep_continues(tmp_path, send, number):
    with under_way(tmp_path, 3000) as (process, _):
        send(process.pid, number)
        assert finished(process, 4) == "Stopped after 0 of 3 runs. Run it again to continue.\n"
    assert len([*tmp_path.glob("runs/s/*/checkpoints/agent0-*")]) == 2
    path = tmp_path / "s.yaml"
    assert rows(path, tmp_path / "runs/s", 2) == rows(path, tmp_path / "whole", 2)


@pytest.mark.slow
def test_a_killed_worker_is_reported_once_and_the_other_saves(tmp_path):
    with under_way(tmp_path) as (process, children):
        children[0].kill()
        output = finished(process, 1)
    assert (output.count("\n"), "a worker process was killed" in output) == (1, True)
    assert len([*tmp_path.glob("runs/s/*/checkpoints/agent0-*")]) == 1


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_worker_and_no_lock(tmp_path):
    with under_way(tmp_path) as (process, _):
        process.kill()
        finished(process, None)
    assert "2 iteration_limit" in dmsense(
        "sweep", study(tmp_path, grid={"seed": [0, 1]}), cwd=tmp_path
    )


@pytest.mark.slow
@pytest.mark.launches
def test_runs_on_ranks_have_the_machine_to_themselves(tmp_path):
    path = study(tmp_path, cases={"a": {"backend": "mpi"}, "b": {}, "c": {"seed": 1}})
    found = rows(path, tmp_path / "out", 4)
    assert [row["backend"] for row in found] == ["mpi", "local", "local"]
    assert not (tmp_path / "out" / found[0]["run"] / "shared_machine").exists()
