"""Signals, frozen and killed ranks, exceptions and full disks: no hang, and no lost work."""

import random
import shlex
import signal
import sys
import time
from contextlib import ExitStack

import psutil
import pytest

import dmsense_mpi as dm
from benchmarks.faults import rows_in, trial
from tests.running import endless, under_way, wait_until
from tests.support import dmsense, experiment, finished, started, write_yaml

pytestmark = [pytest.mark.launches, pytest.mark.slow]


@pytest.mark.open_mpi
def test_ctrl_c_ends_in_a_checkpoint_and_the_command_that_resumes(tmp_path):
    config, out = endless(tmp_path), tmp_path / "my results"
    with under_way(config, out) as (process, _):
        process.send_signal(signal.SIGINT)
        output = finished(process, 4)
    stopped = dm.load(out)
    assert stopped.status == "interrupted"
    iteration = stopped.summary["iterations"]
    command = shlex.split(output.partition("Continue with: ")[2].splitlines()[0])
    assert command == ["dmsense", "run", str(config), "--out", str(out), "--resume"]
    limit = ["--set", f"solver.iterations={iteration + 20}", "--backend", "local"]
    assert f"resuming from iteration {iteration}" in dmsense(*command[1:], *limit)


def test_a_frozen_agent_is_named_and_its_waiting_neighbours_are_not(tmp_path):
    config = endless(tmp_path, agents=4, timeout=2)
    with under_way(config, tmp_path / "out") as (process, ranks):
        ranks[4].suspend()
        output = finished(process, 1)
    (message,) = [line for line in output.splitlines() if line.startswith("error:")]
    assert message.startswith("error: agent 3 on ")
    assert "silent" in message


@pytest.mark.parametrize(("rank", "number"), [(0, signal.SIGTERM), (2, signal.SIGHUP)])
def test_a_signal_that_only_one_rank_gets_ends_in_a_checkpoint(tmp_path, rank, number):
    with under_way(endless(tmp_path), tmp_path / "out") as (process, ranks):
        ranks[rank].send_signal(number)
        finished(process, 4)


def test_a_slow_logger_is_no_failure(tmp_path):
    with under_way(endless(tmp_path, timeout=1), tmp_path / "out") as (process, ranks):
        ranks[0].suspend()
        time.sleep(2)
        ranks[0].resume()
        process.terminate()
        finished(process, 4)
    iterations = dm.load(tmp_path / "out").metrics["iteration"]
    assert iterations.tolist() == list(range(len(iterations)))


@pytest.mark.parametrize("signals", [[signal.SIGKILL], [signal.SIGINT] * 2], ids=["kill", "twice"])
def test_ending_the_command_at_once_leaves_no_rank_behind(tmp_path, signals):
    with under_way(endless(tmp_path), tmp_path / "out") as (process, ranks):
        ranks[1].suspend()  # so that the ranks cannot stop in good order
        for number in signals:
            process.send_signal(number)
            time.sleep(0.3)
        finished(process, None)


def test_a_run_with_a_killed_rank_and_failing_links_resumes_bit_for_bit(tmp_path):
    assert trial("tracking", tmp_path, random.Random(0)).identical


def with_a_fault(script, ranks=3):
    """The `dmsense` command on ranks, each of which first runs these lines and knows its `rank`."""
    lines = [
        "import os, signal, time",
        "from dmsense_mpi.cli import main",
        "from dmsense_mpi.mpi.team import MPI, MpiTeam, MpiTransport",
        "rank = MPI.COMM_WORLD.rank",
        script,
        "main()",
    ]
    return {"program": [sys.executable, "-c", "\n".join(lines)], "ranks": ranks}


@pytest.mark.parametrize(
    "failing", [pytest.param([2], marks=pytest.mark.open_mpi), [1, 2]], ids=["one", "all"]
)
def test_an_exception_ends_all_ranks_and_is_told_once(tmp_path, failing):
    fault = f"if rank in {failing}: MpiTransport.gossip = lambda *_: 1 / 0"
    with started("run", endless(tmp_path), cwd=tmp_path, **with_a_fault(fault)) as job:
        output = finished(job, None)
    assert job.returncode != 0
    assert output.count("ZeroDivisionError") == 1
    assert any(f"error: rank {rank} failed" in output for rank in failing)


@pytest.fixture(scope="module")
def held_in_the_set_up(tmp_path_factory):
    """Jobs with one rank that is slow or frozen. They go at once, since each mostly waits 13 s."""
    freeze = "os.kill(os.getpid(), signal.SIGSTOP)"
    faults = {"slow": (2, "time.sleep(15)"), "agent 1": (2, freeze), "the logger": (0, freeze)}
    with ExitStack() as stack:
        jobs = {}
        for name, (rank, action) in faults.items():
            folder = tmp_path_factory.mktemp("set-up")
            config = write_yaml(folder / "x.yaml", experiment(2, iterations=5) | {"timeout": 2})
            script = f"if rank == {rank}: assign = MpiTeam.assign; "
            script += f"MpiTeam.assign = lambda *given: (assign(*given), {action})"
            job = started("run", config, cwd=folder, **with_a_fault(script))
            jobs[name] = stack.enter_context(job)
        yield jobs


def test_slow_loading_is_no_failure(held_in_the_set_up):
    assert "Reached the limit of 5 iterations" in finished(held_in_the_set_up["slow"], 0)


@pytest.mark.parametrize("name", ["agent 1", "the logger"])
def test_a_rank_that_falls_silent_in_the_set_up_is_named(held_in_the_set_up, name):
    """It stands for a dead one under a launcher that leaves the others running."""
    output = finished(held_in_the_set_up[name], None)
    (message,) = [line for line in output.splitlines() if line.startswith("error:")]
    assert message.startswith(f"error: {name} on ")
    assert "silent" in message


def test_a_disk_that_takes_no_more_is_a_clear_error_and_the_last_checkpoint_stays_whole(tmp_path):
    config, out = endless(tmp_path, checkpoint={"every": 10}), tmp_path / "out"
    with under_way(config, out) as (process, ranks):
        wait_until(lambda: rows_in(out) > 40, process)
        ranks[2].rlimit(psutil.RLIMIT_FSIZE, (100, 100))  # a checkpoint breaks off at so many bytes
        output = finished(process, 2)
    assert output.count("File too large") == 1
    assert "Traceback" not in output
    limit = ["--set", f"solver.iterations={rows_in(out) + 20}", "--backend", "local"]
    assert "resuming from iteration" in dmsense("run", config, "--out", out, "--resume", *limit)
