"""`on_failure` on ranks: started again by `dmsense run`, or going on in place under Open MPI."""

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
from dmsense_mpi.mpi.library import launcher_name, mpiexec
from dmsense_mpi.studies.sweep_table import read_table
from tests.running import endless, goes_on, under_way
from tests.support import DMSENSE, ROOT, dmsense, finished, relative_distance, write_yaml

pytestmark = [pytest.mark.launches, pytest.mark.slow]

OPEN_MPI = launcher_name(mpiexec(1)[0]).startswith("Open MPI")
in_place = pytest.mark.skipif(not OPEN_MPI, reason="only Open MPI outlives a rank")
ULFM = {"ranks": 5, "program": ["--with-ft", "ulfm", *DMSENSE]}
KILL, STOP = signal.SIGKILL, signal.SIGSTOP

MINE = """
import os, signal
from pathlib import Path
from dmsense_mpi.methods.tracking import Tracking

def first_time(name="marker"):
    marker = Path(__file__).with_name(name)
    return not marker.exists() and not marker.touch()

class Mine(Tracking):
    def step(self, state):
        vars(self)["steps"] = self.__dict__.get("steps", 0) + 1
        if self.steps == 13 and self.mix.schedule.topology.names[self.mix.agents[0]] in {victims}:
{fault}
        return super().step(state)
"""
ONCE = "if first_time(): os.kill(os.getpid(), signal.SIGKILL)"


def faulty(folder, mode, fault=ONCE, victims=("east",)):
    """The arguments of a run whose victims do this at the 13th step of each launch."""
    text = MINE.format(victims=victims, fault=textwrap.indent(fault, " " * 12))
    (folder / "mine.py").write_text(text)
    return ["run", experiment(folder, "tracking", mode), "--set", "solver.method=mine.py:Mine"]


@pytest.mark.parametrize(
    "case",
    [
        Case("dmsense run", "restart", "dgd2", "checkpoint", KILL),
        Case("dmsense run", "restart", "auto", "set-up", STOP),
        Case("dmsense run", "continue", "tracking", "iteration", STOP),
        Case("dmsense run", "continue", "auto", "recovery", KILL),
        Case("mpirun", "continue", "auto", "iteration", KILL),
        pytest.param(Case("ulfm", "continue", "auto", "collection", KILL), marks=in_place),
        pytest.param(Case("ulfm", "continue", "tracking", "recovery", KILL), marks=in_place),
        pytest.param(Case("ulfm", "continue", "auto", "set-up", KILL), marks=in_place),
        pytest.param(Case("ulfm", "continue", "auto", "iteration", STOP), marks=in_place),
    ],
    ids=lambda case: "-".join([*case[:4], case.number.name]),
)
def test_a_disturbed_run_ends_right_and_leaves_no_process(tmp_path, case):
    found = trial(case, tmp_path, random.Random(str(case)))
    assert found.hit
    assert found.right, found


def test_all_triggers_give_the_same_bits(tmp_path):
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
    assert "3 agents left" in dmsense(*by_hand, "--resume", ranks=2, status=None)
    dmsense(*by_hand, "--resume")
    assert outcome(tmp_path / "by hand") == outcome(supervised)

    if OPEN_MPI:
        marker.unlink()
        dmsense(*arguments, "--out", tmp_path / "in place", **ULFM)
        assert outcome(tmp_path / "in place") == outcome(supervised)


def test_an_idle_rank_waits_for_longer_than_any_timeout(tmp_path):
    config, out = endless(tmp_path, agents=4, timeout=0.5), tmp_path / "out"
    with under_way(config, out, "--without", 0, "--without", 3, ranks=4) as (process, _):
        time.sleep(8)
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


@pytest.mark.parametrize("lost", ["north", "east"])
def test_a_script_with_a_rank_for_each_agent_needs_no_other_change(tmp_path, lost):
    script = f"""
import networkx as nx, numpy as np, dmsense_mpi as dm
from mpi4py import MPI
from benchmarks.survival import NAMES, shares
a, y = shares()[MPI.COMM_WORLD.rank]
own, graph = dm.measurements("dense", A=a, y=y), nx.cycle_graph(NAMES)
result = dm.solve(own, graph, 2, method="auto", comm=MPI.COMM_WORLD, without={lost!r})
np.save({str(tmp_path)!r} + f"/z{{MPI.COMM_WORLD.rank}}.npy", result.matrix())
"""
    dmsense(program=[sys.executable, "-c", script], ranks=4, cwd=ROOT)
    left = [share for name, share in zip(NAMES, shares(), strict=True) if name != lost]
    assert relative_distance(np.load(tmp_path / "z1.npy"), pooled_fit(left)) < 1e-6


def test_a_sweep_tells_of_the_runs_that_lost_an_agent(tmp_path):
    faulty(tmp_path, "continue")
    sweep = {"experiment": "tracking-continue.yaml", "set": {"solver.method": "mine.py:Mine"}}
    file = write_yaml(tmp_path / "sweep.yaml", sweep | {"grid": {"seed": [0, 1]}})
    printed = dmsense("sweep", file, "--backend", "mpi", "--out", tmp_path / "out")
    assert "1 of 2 runs lost an agent" in printed
    assert [row["lost_agents"] for row in read_table(tmp_path / "out")[1]] == ['["east"]', ""]


def test_bad_input_on_a_rank_is_not_retried(tmp_path):
    config = experiment(tmp_path, "auto", "restart")
    (tmp_path / "west.npz").unlink()
    (line,) = dmsense("run", config, cwd=tmp_path, status=2).splitlines()
    assert line.endswith("west.npz: no such file")


@pytest.mark.parametrize("launch", [{}, pytest.param(ULFM, marks=in_place)])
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


@in_place
@pytest.mark.parametrize(
    ("mode", "fault", "told"),
    [("continue", "1 / 0", "ZeroDivisionError"), ("stop", ONCE, "with --without east the others")],
)
def test_in_place_only_a_loss_under_continue_is_outlived(tmp_path, mode, fault, told):
    printed = dmsense(*faulty(tmp_path, mode, fault), "--out", tmp_path / "out", status=1, **ULFM)
    assert printed.count(told) == 1
    assert not (tmp_path / "out/summary.json").exists()


@in_place
@pytest.mark.parametrize("victim", ["north", "south"])
def test_in_place_a_script_with_no_folder_gets_the_result_on_all_that_live(tmp_path, victim):
    """There is no rank that only logs, so the first agent takes the leader with it."""
    faulty(tmp_path, "continue", victims=(victim,))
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
    left = [share for name, share in zip(NAMES, shares(), strict=True) if name != victim]
    found = [relative_distance(np.load(path), pooled_fit(left)) for path in tmp_path.glob("z*.npy")]
    assert len(found) == 3
    assert max(found) < 1e-6
