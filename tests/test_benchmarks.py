"""The benchmarks' machinery: it ends what it starts, its peers are right, its checks can fail."""

import sys

import psutil
import pytest

import dmsense_mpi as dm
from benchmarks import processes, rounds, solve, tables
from benchmarks.problems import Problem, Synthetic
from benchmarks.races import script
from tests.support import experiment, relative_distance


@pytest.mark.slow
def test_a_command_out_of_time_ends_with_all_that_it_started(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "TIMEOUT", 1.5)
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


@pytest.mark.parametrize(("iterations", "status"), [(1000, 0), (3, 1)])
def test_a_benchmark_fails_when_the_product_misses_a_claim(monkeypatch, capsys, iterations, status):
    def case(seed):
        result = dm.run(experiment(method="auto", iterations=iterations))
        return result, result.summary["relative_error"]

    monkeypatch.setitem(rounds.TABLES, "exact", lambda: [("a small one", case)])
    monkeypatch.setattr(tables, "FAILED", [])
    assert rounds.main(["exact", "--seeds", "1"]) == status
    assert ("FAILED: a small one" in capsys.readouterr().err) == bool(status)
