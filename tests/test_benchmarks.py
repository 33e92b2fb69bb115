"""The benchmarks' own machinery: it must end what it starts, and its peers must be right."""

import sys

import psutil
import pytest

from benchmarks import processes, solve
from benchmarks.problems import Problem
from benchmarks.races import script
from dmsense_mpi.settings import Synthetic
from tests.support import relative_distance


@pytest.mark.slow
def test_a_command_out_of_time_ends_with_all_that_it_started(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "TIMEOUT", 3)
    program = (
        "import pathlib, subprocess, time\n"
        "child = subprocess.Popen(['sleep', '60'], start_new_session=True)\n"
        f"pathlib.Path({str(tmp_path / 'pid')!r}).write_text(str(child.pid))\n"
        "time.sleep(60)"
    )
    with pytest.raises(SystemExit, match="out of time"):
        processes.execute([sys.executable, "-c", program], 1)
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_the_scipy_script_finds_the_truth_from_the_sites_files():
    problem = Problem(Synthetic(12, 2, 301), rank=2)
    with solve.files_of(problem) as folder:
        answer = script("lbfgs", folder, 1e-8)().value.answer
    assert relative_distance(answer, problem.truth()) <= 1e-8
