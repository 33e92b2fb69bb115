"""Signals, frozen and killed ranks, exceptions and full disks: no hang, and no lost work."""

import random
import shlex
import signal
import sys
import textwrap
import time

import pytest

import dmsense_mpi as dm
from benchmarks.faults import METHODS, outcome, trial
from tests.running import endless, under_way
from tests.support import dmsense, experiment, finished, started, write_yaml

pytestmark = [pytest.mark.launches, pytest.mark.slow]


@pytest.mark.parametrize(
    ("number", "ranks"),
    [(signal.SIGINT, None), (signal.SIGTERM, None), (signal.SIGHUP, None), (signal.SIGUSR1, 2)],
)
def test_a_signal_ends_in_a_checkpoint_and_the_command_that_resumes(tmp_path, number, ranks):
    config, out = endless(tmp_path), tmp_path / "my results"
    with under_way(config, out, ranks=ranks) as (process, _):
        process.send_signal(number)
        output = finished(process, None if ranks else 4)  # mpiexec's own status is unreliable
    stopped = dm.load(out)
    assert stopped.status == "interrupted"
    iteration = stopped.summary["iterations"]
    assert len(list(out.glob(f"checkpoints/*-iteration{iteration}.npz"))) == 2
    command = shlex.split(output.partition("Continue with: ")[2].splitlines()[0])
    assert command == ["dmsense", "run", str(config), "--out", str(out), "--resume"]

    if number == signal.SIGINT:
        limit = ["--set", f"solver.iterations={iteration + 20}"]
        dmsense(*command[1:], *limit)
        dmsense("run", config, "--out", tmp_path / "whole", *limit)
        assert outcome(out) == outcome(tmp_path / "whole")


def test_a_frozen_agent_is_named_and_its_waiting_neighbours_are_not(tmp_path):
    config = endless(tmp_path, agents=4, timeout=3)
    with under_way(config, tmp_path / "out") as (process, ranks):
        ranks[4].suspend()
        output = finished(process, 1)
    (message,) = [line for line in output.splitlines() if line.startswith("error:")]
    assert message.startswith("error: agent 3 on ")
    assert "silent" in message


@pytest.mark.parametrize("rank", [0, 2])
def test_a_hangup_of_one_rank_ends_in_a_checkpoint(tmp_path, rank):
    with under_way(endless(tmp_path), tmp_path / "out") as (process, ranks):
        ranks[rank].send_signal(signal.SIGHUP)
        finished(process, 4)


def test_a_slow_logger_is_no_failure(tmp_path):
    with under_way(endless(tmp_path, timeout=1.5), tmp_path / "out") as (process, ranks):
        ranks[0].suspend()
        time.sleep(3)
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


@pytest.mark.parametrize("method", METHODS)
def test_a_run_with_a_killed_rank_resumes_bit_for_bit(tmp_path, method):
    assert trial(method, tmp_path, random.Random(method)).identical


def with_a_fault(tmp_path, fault, rank=2):
    """The `dmsense` command, with some lines that one of three ranks runs first."""
    script = tmp_path / "faulty.py"
    script.write_text(
        "from dmsense_mpi.cli import main\n"
        "from dmsense_mpi.mpi.environment import launched_as\n"
        f"if launched_as()[0] == {rank}:\n{textwrap.indent(textwrap.dedent(fault), '    ')}\n"
        "main()"
    )
    return {"program": [sys.executable, script], "ranks": 3}


def test_an_exception_on_one_rank_ends_all(tmp_path):
    fault = """
        from dmsense_mpi.methods.dgd2 import Dgd2
        Dgd2.step = lambda self, state: 1 / 0
    """
    with started("run", endless(tmp_path), cwd=tmp_path, **with_a_fault(tmp_path, fault)) as job:
        output = finished(job, None)
    assert job.returncode != 0
    assert output.count("ZeroDivisionError") == 1
    assert "error: rank 2 failed" in output


def test_an_exception_on_all_ranks_is_told_once(tmp_path):
    script = (
        "from dmsense_mpi.methods.dgd2 import Dgd2; Dgd2.step = lambda self, state: 1 / 0\n"
        "from dmsense_mpi.cli import main; main()"
    )
    options = {"program": [sys.executable, "-c", script], "ranks": 5, "cwd": tmp_path}
    output = dmsense("run", endless(tmp_path, agents=4), status=None, **options)
    assert output.count("ZeroDivisionError") == 1


def test_slow_loading_is_no_failure(tmp_path):
    fault = """
        import time
        from dmsense_mpi.sensing import source
        load = source.load
        source.load = lambda *arguments: time.sleep(16) or load(*arguments)
    """
    config = write_yaml(tmp_path / "short.yaml", experiment(2, iterations=5) | {"timeout": 1})
    output = dmsense("run", config, cwd=tmp_path, **with_a_fault(tmp_path, fault))
    assert "Reached the limit of 5 iterations" in output


@pytest.mark.parametrize("rank", [0, 2])
def test_a_rank_that_falls_silent_in_the_set_up_is_named(tmp_path, rank):
    """It stands for a dead one under a launcher that leaves the others running."""
    fault = """
        import os, signal
        from dmsense_mpi.engine import job
        job.own_shares = lambda *arguments: os.kill(os.getpid(), signal.SIGSTOP)
    """
    options = with_a_fault(tmp_path, fault, rank)
    output = dmsense("run", endless(tmp_path, timeout=1), status=None, cwd=tmp_path, **options)
    (message,) = [line for line in output.splitlines() if line.startswith("error:")]
    assert message.startswith(f"error: {'agent 1' if rank else 'the logger'} on ")
    assert "silent" in message


def test_a_full_disk_is_a_clear_error_that_leaves_the_last_checkpoint_whole(tmp_path):
    config, out = endless(tmp_path, checkpoint={"every": 10}), tmp_path / "out"
    fault = f"""
        import os
        os.makedirs({str(out / "checkpoints")!r})
        from dmsense_mpi.engine.checkpoints import Checkpoints
        save = Checkpoints.save
        def save_on_a_full_disk(self, snapshot):
            if snapshot.counters.iteration == 30:
                os.symlink("/dev/full", {str(out / "checkpoints/agent1-iteration30.npz.partial")!r})
            save(self, snapshot)
        Checkpoints.save = save_on_a_full_disk
    """
    flags = ["--out", out, "--overwrite"]
    output = dmsense("run", config, *flags, status=None, **with_a_fault(tmp_path, fault))
    assert output.count("No space left on device") == 1
    assert "Traceback" not in output
    limit = ["--set", "solver.iterations=40", "--backend", "local"]
    assert "resuming from iteration 20" in dmsense("run", config, "--out", out, "--resume", *limit)
