"""What a run leaves on its host, and other systems, for which stand-ins serve."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from dmsense_mpi.mpi.environment import available_cores, for_a_launcher
from tests.running import OPEN_MPI, endless, under_way, wait_until
from tests.support import ROOT, dmsense, finished, started, write_yaml


def python(script, **options):
    return dmsense(program=[sys.executable, "-c", script], **options)


@pytest.mark.launches
@pytest.mark.skipif(OPEN_MPI or sys.platform != "linux", reason="a file of MPICH on Linux")
def test_a_killed_job_leaves_no_shared_memory_and_takes_no_other_jobs(tmp_path):
    (other := Path(f"/dev/shm/mpich_shm_{os.getpid():x}_test")).touch()
    try:
        with under_way(endless(tmp_path), tmp_path / "out") as (process, ranks):
            maps = Path(f"/proc/{ranks[1].pid}/maps").read_text().split()
            own = {Path(word) for word in maps if word.startswith("/dev/shm/mpich")}
            process.kill()
        assert own and not any(map(Path.exists, own)) and other.exists()
    finally:
        other.unlink()


@pytest.mark.parametrize(
    "backend", ["local", pytest.param("mpi", id="ranks", marks=pytest.mark.launches)]
)
@pytest.mark.slow
def test_a_stop_breaks_off_a_long_load(tmp_path, backend):
    """An operator that waits for ever stands in for a workbook that takes minutes."""
    (tmp_path / "mine.py").write_text(
        "import pathlib, dmsense_mpi as dm\n"
        "class Slow(dm.Operator):\n"
        "    measure = lambda self, factor: 0\n"
        "    product = lambda self, weights, block: 0\n"
        "    def __init__(self):\n"
        "        pathlib.Path('loading').touch()\n"
        "        open('pipe')\n"
    )
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "y.csv").write_text("y\n1\n")
    network = {"topology": {"generator": "path", "agents": 1}}
    document = {"data": {"operator": "mine.py:Slow", "files": "y.csv"}, "network": network}
    config = write_yaml(tmp_path / "e.yaml", document)
    with started("run", config, "--backend", backend, "--out", "out", cwd=tmp_path) as process:
        wait_until((tmp_path / "loading").exists, process)
        family = psutil.Process(process.pid).children(recursive=True)
        time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        assert finished(process, 4).count("stopped while the input was being read") == 1
    assert not psutil.wait_procs(family, timeout=10)[1] and not (tmp_path / "out").exists()


def test_windows_gets_a_message():
    script = """
import click, signal, sys
sys.platform = "win32"
del signal.SIGUSR1, signal.SIGHUP
import dmsense_mpi
try:
    dmsense_mpi.solve
except dmsense_mpi.DmsenseError as error:
    print(error, flush=True)
from dmsense_mpi.cli import main
main()
"""
    printed = python(script, status=1)
    assert printed.count("On Windows, install it inside WSL") == 2 and "Traceback" not in printed


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({"PMI_SIZE": "2"}, len(available_cores())),
        ({"PMI_SIZE": "4096"}, 1),
        ({"PMI_SIZE": "4096", "OMP_NUM_THREADS": "3"}, 3),
        ({"PMI_SIZE": "2", "VECLIB_MAXIMUM_THREADS": "5"}, 5),
    ],
)
def test_a_rank_caps_accelerate_before_numpy_loads(variables, threads):
    script = """
import atexit, os, sys
from dmsense_mpi.cli import main
atexit.register(lambda: print("numpy" in sys.modules, os.environ["VECLIB_MAXIMUM_THREADS"]))
sys.argv[1:] = ["--version"]
main()
"""
    others = {k: v for k, v in os.environ.items() if not k.endswith("_THREADS")}
    printed = python(script, env=others | variables | {"PMI_RANK": "0"})
    assert printed.endswith(f"False {threads}\n")


def test_slurms_cores_for_each_task_are_passed_on(tmp_path, monkeypatch):
    (srun := tmp_path / "srun").write_text('#!/bin/sh\necho "$SRUN_CPUS_PER_TASK cores"\n')
    srun.chmod(0o755)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "6")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert dmsense("e.yaml", "out", program=["bash", ROOT / "launch/slurm.sbatch"]) == "6 cores\n"
    assert for_a_launcher()["SRUN_CPUS_PER_TASK"] == "6"
