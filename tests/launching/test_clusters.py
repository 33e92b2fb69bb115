"""Launchers and schedulers. Where a test machine has none, a stand-in sets their variables."""

import os
import shlex
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from psutil import process_iter

import dmsense_mpi as dm
from benchmarks.faults import rank_processes, rows_in
from dmsense_mpi.mpi.environment import launched_as
from dmsense_mpi.mpi.library import mpiexec
from tests.running import OPEN_MPI, endless, only_open_mpi, wait_until
from tests.support import ROOT, dmsense, experiment, finished, started, write_yaml

TASK = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "2", "SLURM_LOCALID": "2"}
SHELL = TASK | {"SLURM_STEP_ID": "0", "SLURM_PTY_PORT": "40000"}
SHELL |= {"PMI_RANK": "2", "PMI_SIZE": "4", "PMI_FD": "99"}
# For a launcher's wrapper: wait until the supervisor has left its plan.
PLANNED = 'for w; do [[ $w = DMSENSE_PLAN=* ]] && until [ -e "${w#*=}" ]; do sleep 0.01; done; done'


@pytest.fixture
def config(tmp_path):
    return write_yaml(tmp_path / "x.yaml", experiment(2, iterations=5))


LAUNCHERS = {  # their variables, and the rank and the least number of ranks that those tell
    "pmi-port": ({"PMI_PORT": "a:1", "PMI_ID": "2", "MPI_LOCALNRANKS": "4"}, (2, 4)),
    "MVAPICH": ({"MV2_COMM_WORLD_RANK": "2", "MV2_COMM_WORLD_SIZE": "4"}, (2, 4)),
    "mpirun_rsh": ({"MPIRUN_RANK": "0", "MPIRUN_NPROCS": "4"}, (0, 4)),
    "PALS": ({"PALS_RANKID": "2"}, (2, 3)),
    "ALPS": ({"ALPS_APP_PE": "0"}, (0, 1)),
    "srun": (TASK, (2, 4)),
    "a shell": (SHELL, None),
    "mpiexec in a shell": (SHELL | {"MPI_LOCALRANKID": "2"}, (2, 4)),
    "srun in a shell": (SHELL | {"SLURM_TASK_PID": "this one"}, (2, 4)),
    "a batch script": ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, None),
}


@pytest.mark.parametrize(("variables", "place"), LAUNCHERS.values(), ids=LAUNCHERS)
def test_a_rank_is_known_by_its_launchers_variables(monkeypatch, variables, place):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace("this one", str(os.getpid())))
    launch = launched_as()
    assert (launch and launch[:2]) == place


@pytest.mark.launches
@pytest.mark.skipif(OPEN_MPI, reason="an option of MPICH's launcher")
def test_ranks_launched_by_a_port_make_one_run(tmp_path, config):
    program = [mpiexec(1)[0], "-pmi-port", "-n", "3", sys.executable, "-m", "dmsense_mpi"]
    assert dmsense("run", config, program=program, cwd=tmp_path).count("Reached the limit") == 1
    assert len(list((tmp_path / "runs").iterdir())) == 1


@pytest.mark.launches
@pytest.mark.skipif(OPEN_MPI, reason="Open MPI takes PMIx")
def test_mpich_under_the_launcher_of_open_mpi_names_the_cause(tmp_path, config):
    variables = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "3", "PMIX_RANK": "0"}
    variables["PMIX_NAMESPACE"] = "prterun"
    output = dmsense("run", config, env=os.environ | variables, cwd=tmp_path, status=2)
    assert output.startswith("error: the launcher offers PMIx")


@pytest.mark.launches
def test_an_interactive_slurm_shell_starts_the_ranks_itself(tmp_path, config):
    """The stand-in for a launcher that calls srun fails where that would wait for free cores."""
    options = launched_through(tmp_path, '[ "$SLURM_OVERLAP" = 1 ] && exec "$@"')
    dmsense("run", config, "--out", tmp_path / "out", env=os.environ | SHELL, **options)
    assert dm.load(tmp_path / "out").summary["backend"] == "mpi"


def test_a_stop_ends_a_launcher_whose_ranks_never_start(tmp_path, config):
    options = launched_through(tmp_path, "kill $PPID; exec sleep 1000", "supervisor.PATIENCE = 0.1")
    assert "before the ranks had started" in dmsense("run", config, status=1, **options)


@pytest.mark.parametrize(
    ("words", "variables", "cause"),
    [
        ("run missing.yaml", SHELL, "no such file"),
        ("run --backend local x.yaml", TASK, "one process"),
        ("check missing.yaml", {"PMI_RANK": "2", "PMI_SIZE": "4"}, "no such file"),
    ],
)
def test_an_error_that_rank_0_may_not_have_is_never_hidden(tmp_path, words, variables, cause):
    assert cause in dmsense(*words.split(), env=os.environ | variables, cwd=tmp_path, status=2)


@pytest.mark.launches
@pytest.mark.open_mpi
def test_an_error_that_all_ranks_have_is_told_once(tmp_path):
    assert dmsense("run", "--no-such-option", ranks=3, status=2).count("No such option") == 1


def programs(folder, **scripts):
    """An environment with these shell scripts first on its PATH."""
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/bash\n{text}\n")
        (folder / name).chmod(0o755)
    folders = [folder, Path(sys.executable).parent, os.environ["PATH"]]
    return os.environ | {"PATH": os.pathsep.join(map(str, folders))}


def launched_through(folder, wrapper, setting=""):
    """A `dmsense` whose launcher is given to this shell script."""
    programs(folder, wrapper=wrapper)
    script = (
        "from dmsense_mpi.mpi import library, supervisor; from dmsense_mpi.cli import main\n"
        f"supervisor.mpiexec = lambda n: [{str(folder / 'wrapper')!r}, *library.mpiexec(n)]\n"
        f"{setting}\nmain()"
    )
    return {"program": [sys.executable, "-c", script]}


@pytest.mark.launches
@pytest.mark.parametrize(
    ("setting", "status", "ranks"),
    [("seed=1", 0, "3"), ("network.topology.agents=1", 0, "32"), ("solver.rank=-1", 2, "3")],
    ids=["as guessed", "fewer than guessed", "bad input"],
)
def test_ranks_start_before_the_plan_and_end_if_it_has_no_use_for_them(
    tmp_path, config, setting, status, ranks
):
    noting = (
        f'[[ "$*" =~ -n\\ ([0-9]) ]]; echo -n ${{BASH_REMATCH[1]}} >> {tmp_path}/ranks; exec "$@"'
    )
    options, out = launched_through(tmp_path, noting), tmp_path / "out"
    output = dmsense("run", config, "--out", out, "--set", setting, status=status, **options)
    assert (tmp_path / "ranks").read_text() == ranks
    assert (output.count("error:"), out.exists()) == ((1, False) if status else (0, True))
    wait_until(lambda: all(str(out) not in str(p.info) for p in process_iter(["cmdline"])))


@pytest.mark.launches
def test_rank_0_takes_the_whole_plan_from_the_supervisor_and_does_not_plan_again(tmp_path):
    """The start is gone by the time that the ranks run, so only the plan can have brought it."""
    np.save(start := tmp_path / "start.npy", np.random.default_rng(0).normal(size=(8, 2)) / 4)
    method = f"{ROOT}/launch/heavy_ball.py:HeavyBall"
    keys = {"method": method, "options": {"momentum": 0.9}, "init": str(start), "iterations": 20}
    config = write_yaml(tmp_path / "x.yaml", experiment(2, step_size=0.1, **keys))
    local = dm.run(config)
    options = launched_through(tmp_path, f'{PLANNED}; rm "{start}"; exec "$@"')
    dmsense("run", config, "--out", tmp_path / "out", **options)
    assert np.abs(dm.load(tmp_path / "out").factors - local.factors).max() < 1e-12


@pytest.mark.launches
@pytest.mark.slow
def test_a_stop_reaches_ranks_that_share_neither_our_files_nor_our_environment(tmp_path):
    """A stand-in for another host: a launcher that first removes both."""
    (scratch := tmp_path / "scratch").mkdir()
    remote = f'{PLANNED}; rm -rf "{scratch}"/dmsense-*; unset "${{!DMSENSE@}}"; exec "$@"'
    options = launched_through(tmp_path, remote) | {"env": os.environ | {"TMPDIR": scratch}}
    with started("run", endless(tmp_path), "--out", tmp_path / "out", **options) as process:
        wait_until(lambda: rows_in(tmp_path / "out") > 5, process)
        process.terminate()
        assert "dmsense:" not in finished(process, 4)


@pytest.mark.launches
@pytest.mark.slow
@pytest.mark.parametrize("event", ["time limit", "killed rank", "bad input"])
def test_the_slurm_script_requeues_at_the_time_limit_and_ends_at_a_failure(tmp_path, event):
    """As with srun, a killed task ends nothing unasked, and tasks that were ended hide a status."""
    srun = f"""
        flag=$1; shift
        {shlex.join(mpiexec(3))} "$@" && exit 0
        case $flag in --kill-on-bad-exit | --kill-on-bad-exit=1) exit 137 ;; esac
        exec sleep 1000
    """
    environment = programs(tmp_path, srun=srun, scontrol='echo "scontrol $*"')
    config, out = endless(tmp_path, seed=-1 if event == "bad input" else 0), tmp_path / "out"
    options = {"program": ["bash", ROOT / "launch/slurm.sbatch"]}
    with started(config, out, env=environment | {"SLURM_JOB_ID": "7"}, **options) as job:
        if event != "bad input":
            wait_until(lambda: rows_in(out) > 5, job)
            rank = rank_processes(job.pid)[2]
            rank.kill() if event == "killed rank" else rank.send_signal(signal.SIGUSR1)
        output = finished(job, {"time limit": 0, "killed rank": 137, "bad input": 2}[event])
    assert ("scontrol requeue 7" in output) == (event == "time limit")


@pytest.mark.launches
@pytest.mark.slow
@pytest.mark.open_mpi
@only_open_mpi
def test_more_than_2_gib_pass_between_ranks():
    """MPICH has the large counts of MPI 4, and so would pass even with no pieces."""
    script = """
import numpy as np
from mpi4py import MPI
from dmsense_mpi.mpi.team import MpiTeam
large = np.zeros(2**31 + 1, np.uint8)
large[-1] = 7
with MpiTeam.guarded(MPI.COMM_WORLD) as team:
    for each in team.collect([] if team.leads else [large]):
        print(len(each), each[-1])
"""
    assert dmsense(program=[sys.executable, "-c", script], ranks=2) == f"{2**31 + 1} 7\n"
