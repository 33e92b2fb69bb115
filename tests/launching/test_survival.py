"""`on_failure` on ranks: started again by `dmsense run`, or going on in place under Open MPI."""

import csv
import random
import shlex
import signal
import sys
import textwrap
import time

import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.faults import outcome
from benchmarks.survival import NAMES, Case, experiment, pooled_fit, shares, trial
from tests.running import endless, goes_on, only_open_mpi, under_way
from tests.support import DMSENSE, ROOT, dmsense, finished, relative_distance, write_yaml

pytestmark = [pytest.mark.launches, pytest.mark.slow]

IN_PLACE = [pytest.mark.open_mpi, only_open_mpi]  # only Open MPI outlives a rank
ULFM = {"ranks": 5, "program": ["--with-ft", "ulfm", *DMSENSE]}
KILL, STOP = signal.SIGKILL, signal.SIGSTOP

MINE = """
import os, signal
from dataclasses import dataclass
from pathlib import Path
import numpy as np, dmsense_mpi as dm

def first_time(name="marker"):
    marker = Path(__file__).with_name(name)
    return not marker.exists() and not marker.touch()

@dataclass(frozen=True, eq=False)
class Tracked(dm.State):
    step_size: np.ndarray
    tracker: np.ndarray
    gradient: np.ndarray

class Mine(dm.Method[Tracked]):
    "Gradient tracking."
    iterations = 5000

    def start(self, given):
        factor, step_size = self.start_and_step(given)
        loss, gradient = self.objective.evaluate(factor)
        return Tracked(factor, loss, step_size, gradient, gradient)

    def step(self, state):
        vars(self)["steps"] = self.__dict__.get("steps", 0) + 1
        if self.steps == 13 and self.mix.schedule.topology.names[self.mix.agents[0]] in {victims}:
{fault}
        factor, tracker = self.mix(state.factor - state.step_size * state.tracker, state.tracker)
        loss, gradient = self.objective.evaluate(factor)
        return Tracked(factor, loss, state.step_size, tracker + gradient - state.gradient, gradient)
"""
ONCE = "if first_time(): os.kill(os.getpid(), signal.SIGKILL)"


def faulty(folder, mode, fault=ONCE, victims=("east",)):
    """The arguments of a run whose victims do this at the 13th step of each launch."""
    text = MINE.format(victims=victims, fault=textwrap.indent(fault, " " * 12))
    (folder / "mine.py").write_text(text)
    return ["run", experiment(folder, "tracking", mode), "--set", "solver.method=mine.py:Mine"]


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """One folder for all, so that they share the undisturbed run."""
    return tmp_path_factory.mktemp("trials")


@pytest.mark.parametrize(
    "case",
    [
        Case("dmsense run", "restart", "auto", "checkpoint", KILL),
        Case("dmsense run", "restart", "auto", "set-up", STOP),
        Case("dmsense run", "continue", "auto", "iteration", STOP),
        Case("dmsense run", "continue", "auto", "recovery", KILL),
        pytest.param(Case("ulfm", "continue", "auto", "collection", KILL), marks=IN_PLACE),
        pytest.param(Case("ulfm", "continue", "auto", "recovery", KILL), marks=IN_PLACE),
        pytest.param(Case("ulfm", "continue", "auto", "set-up", KILL), marks=IN_PLACE),
        pytest.param(Case("ulfm", "continue", "auto", "iteration", STOP), marks=IN_PLACE),
    ],
    ids=lambda case: "-".join([*case[:4], case.number.name]),
)
def test_a_disturbed_run_ends_right_and_leaves_no_process(trials, case):
    found = trial(case, trials, random.Random(str(case)))
    assert found.hit
    assert found.right, found


def test_going_on_by_hand_gives_the_bits_of_continue(tmp_path):
    arguments, marker = faulty(tmp_path, "continue"), tmp_path / "marker"
    printed = dmsense(*arguments, cwd=tmp_path)
    assert "warning: agent 1 (east) was ended by signal 9" in printed
    assert "error" not in printed.replace("consensus error", "")
    (supervised,) = (tmp_path / "runs").iterdir()
    summary = dm.load(supervised).summary
    assert (summary["lost_agents"], summary["lost_at"]) == (["east"], [10])

    marker.unlink()
    by_hand = [*arguments, "--set", "on_failure=stop", "--out", tmp_path / "by hand"]
    assert "Continue with: dmsense run" in dmsense(*by_hand, status=1)
    dmsense(*by_hand, "--resume", "--without", "east", ranks=5)  # one of which is idle
    assert outcome(tmp_path / "by hand") == outcome(supervised)


@pytest.mark.open_mpi
@only_open_mpi
def test_going_on_in_place_gives_the_bits_of_starting_again(tmp_path):
    arguments = faulty(tmp_path, "continue")
    assert "was ended by signal 9" in dmsense(*arguments, "--out", tmp_path / "supervised")
    (tmp_path / "marker").unlink()
    dmsense(*arguments, "--out", tmp_path / "in place", **ULFM)
    assert outcome(tmp_path / "in place") == outcome(tmp_path / "supervised")


def test_an_idle_rank_waits_for_longer_than_any_timeout(tmp_path):
    config, out = endless(tmp_path, agents=4, timeout=0.5), tmp_path / "out"
    with under_way(config, out, "--without", 0, "--without", 3, ranks=4) as (process, _):
        time.sleep(7)  # beyond the ten timeouts for which a rank waits for a silent logger
        process.send_signal(signal.SIGUSR1)
        finished(process, None)
    assert dm.load(out).status == "interrupted"


def test_a_lost_logger_is_started_again_and_no_agent_is_left_out(tmp_path):
    config, out = endless(tmp_path, on_failure="continue"), tmp_path / "out"
    with under_way(config, out) as (process, ranks):
        ranks[0].kill()
        goes_on(process, out)
        process.terminate()
        assert "the logger was ended by signal 9 (Killed). Restart 1 of 3" in finished(process, 4)
    assert dm.load(out).summary["lost_agents"] == []


def test_restarts_are_bounded(tmp_path):
    arguments = faulty(tmp_path, "restart", "os.kill(os.getpid(), signal.SIGKILL)")
    printed = dmsense(*arguments, "--set", "restarts=1", cwd=tmp_path, status=1)
    assert printed.count("Mine on 4 agents") == 2
    assert "`restarts: 1` allows no more" in printed


@pytest.mark.parametrize(
    ("fault", "status", "told"),
    [("1 / 0", 2, "ZeroDivisionError"), ("os.abort()", 1, "agent 1 (east) was ended by signal 6")],
)
def test_a_failure_that_would_repeat_is_not_retried(tmp_path, fault, status, told):
    printed = dmsense(*faulty(tmp_path, "continue", fault), cwd=tmp_path, status=status)
    assert (printed.count(" agents: d = 8"), printed.count(told)) == (1, 1)


@pytest.mark.parametrize(
    ("slow", "told", "lost"),
    [(NAMES, "all agents have been silent", 0), (("north", "east"), "the second in a row", 1)],
)
def test_too_short_a_timeout_does_not_drop_one_agent_after_another(tmp_path, slow, told, lost):
    arguments = [*faulty(tmp_path, "continue", "import time; time.sleep(8)", slow), "--out", "out"]
    printed = dmsense(*arguments, "--set", "checkpoint.every=100", cwd=tmp_path, status=1)
    assert told in printed
    assert "Raise `timeout`" in printed
    assert printed.count("go on from the last checkpoint") == lost


def test_a_sweep_tells_of_the_runs_that_lost_an_agent(tmp_path):
    faulty(tmp_path, "continue")
    sweep = {"experiment": "tracking-continue.yaml", "set": {"solver.method": "mine.py:Mine"}}
    file = write_yaml(tmp_path / "sweep.yaml", sweep | {"grid": {"backend": ["mpi", "local"]}})
    printed = dmsense("sweep", file, "--jobs", 1, "--out", tmp_path / "out")
    assert "1 of 2 runs lost an agent" in printed
    rows = csv.DictReader((tmp_path / "out/sweep.csv").read_text().splitlines())
    assert [row["lost_agents"] for row in rows] == ['["east"]', ""]


def test_bad_input_on_a_rank_is_not_retried(tmp_path):
    config = experiment(tmp_path, "auto", "restart")
    (tmp_path / "west.npz").unlink()
    (line,) = dmsense("run", config, cwd=tmp_path, status=2).splitlines()
    assert line.endswith("west.npz: no such file")


@pytest.mark.parametrize("launch", [{}, pytest.param(ULFM, marks=IN_PLACE)])
def test_a_loss_that_cuts_the_graph_stops_with_its_checkpoints(tmp_path, launch):
    arguments = [*faulty(tmp_path, "continue"), "--out", out := tmp_path / "out"]
    (tmp_path / "ring.yaml").write_text(
        "neighbours: {north: east, east: [north, south], south: [east, west], west: south}"
    )
    printed = dmsense(*arguments, status=1, **launch)
    assert printed.count("[agent 0 (north)], [agent 2 (south), agent 3 (west)]") == 1
    if not launch:
        told = shlex.split(printed.partition("Continue with: dmsense ")[2])
        assert told == [*map(str, arguments), "--resume"]
    assert "resuming from iteration 10" in dmsense(*arguments, "--resume", "--backend", "local")
    assert relative_distance(dm.load(out).matrix(), pooled_fit(shares())) < 1e-6


def test_a_loss_before_an_overwrite_has_begun_does_not_resume_the_older_run(tmp_path):
    arguments, out = faulty(tmp_path, "restart", "pass"), tmp_path / "out"
    dmsense(*arguments, "--out", out, "--backend", "local")
    with (tmp_path / "mine.py").open("a") as file:
        file.write(f"if os.getenv('PMI_RANK', os.getenv('OMPI_COMM_WORLD_RANK')) == '2':\n {ONCE}")
    printed = dmsense(*arguments, "--out", out, "--overwrite")
    assert "Restart 1 of 3" in printed
    assert "resuming" not in printed


def test_under_a_launcher_that_cannot_go_on_the_run_says_so(tmp_path):
    arguments = [*faulty(tmp_path, "continue"), "--out", tmp_path / "out"]
    printed = dmsense(*arguments, ranks=5, status=None)
    assert "warning: on_failure: continue needs" in printed
    assert "--resume --without NAME" in printed
    assert "The job has ended" not in dmsense(*arguments, "--resume", ranks=5)


@pytest.mark.open_mpi
@only_open_mpi
@pytest.mark.parametrize(
    ("mode", "fault", "told"),
    [("continue", "1 / 0", "ZeroDivisionError"), ("stop", ONCE, "with --without east the others")],
)
def test_in_place_only_a_loss_under_continue_is_outlived(tmp_path, mode, fault, told):
    printed = dmsense(*faulty(tmp_path, mode, fault), "--out", tmp_path / "out", status=1, **ULFM)
    assert printed.count(told) == 1
    assert not (tmp_path / "out/summary.json").exists()


@pytest.mark.open_mpi
@only_open_mpi
def test_in_place_a_script_with_no_folder_gets_the_result_on_all_that_live(tmp_path):
    """There is no rank that only logs, so the first agent takes the leader with it."""
    faulty(tmp_path, "continue", victims=("north",))
    script = f"""
import sys; sys.path.append({str(ROOT)!r})
import networkx as nx, numpy as np, dmsense_mpi as dm
from mpi4py import MPI
from benchmarks.survival import NAMES, shares
comm = MPI.COMM_WORLD
(a, y), keys = shares()[comm.rank], dict(method="mine.py:Mine", checkpoint_every=10)
keys = keys | dict(on_failure="continue", truth=np.eye(8, 2)) if comm.rank == 0 else dict()
result = dm.solve(dm.measurements("dense", A=a, y=y), nx.cycle_graph(NAMES), 2, comm=comm, **keys)
np.save(f"z{{comm.rank}}.npy", result.matrix())
assert result.summary["lost_at"] == [10] and "relative_error" in result.summary
"""
    flags = ["--with-ft", "ulfm", "--mca", "async_mpi_finalize", "1"]
    dmsense(program=[*flags, sys.executable, "-c", script], ranks=4, cwd=tmp_path)
    left = shares()[1:]
    found = [relative_distance(np.load(path), pooled_fit(left)) for path in tmp_path.glob("z*.npy")]
    assert len(found) == 3
    assert max(found) < 1e-6
