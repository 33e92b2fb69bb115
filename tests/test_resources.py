"""Threads, caches and memory, where a cluster allows less than its machines have."""

import os
import resource
import sys
from functools import partial

import pytest

import dmsense_mpi as dm
from dmsense_mpi import limits
from tests.support import dmsense, experiment, write_yaml

LARGE = {"dimension": 100, "rank": 1, "measurements": 100_000}  # 4 GB


def python(script, **options):
    return dmsense(program=[sys.executable, "-c", script], **options)


def test_a_blas_that_loads_during_a_run_is_capped_and_then_set_free():
    script = """
import os, numpy
from threadpoolctl import threadpool_info, threadpool_limits
from dmsense_mpi.mpi.environment import limited_threads
threadpool_limits(2)
with limited_threads(1):
    import scipy.linalg
    print({pool["num_threads"] for pool in threadpool_info()})
print({pool["num_threads"] for pool in threadpool_info()}, os.getenv("OMP_NUM_THREADS"))
"""
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    assert python(script, env=environment) == "{1}\n{2} None\n"


@pytest.mark.parametrize(
    ("groups", "mount", "file"),
    [
        ("0::/job/step/task", "/ {} rw - cgroup2 cgroup2 rw", "job/memory.max"),
        ("0::/", "/ {} rw shared:4 - cgroup2 cgroup2 rw", "memory.max"),
        ("4:memory:/box/job\n0::/", "/box {} rw - cgroup c rw,memory", "job/memory.limit_in_bytes"),
    ],
    ids=["Slurm", "a container", "version 1"],
)
def test_the_limit_of_a_cgroup_counts(tmp_path, monkeypatch, groups, mount, file):
    (tmp_path / "job/step/task").mkdir(parents=True)
    (tmp_path / "job/step/task/memory.max").write_text("max\n")
    (tmp_path / file).write_text("1000000000\n")
    (tmp_path / "cgroup").write_text(f"{groups}\n")
    (tmp_path / "mountinfo").write_text(f"36 27 0:32 {mount.format(tmp_path)}\n")
    monkeypatch.setattr(limits, "PROCESS", tmp_path)
    with pytest.raises(dm.InputError, match="this job's cgroup allows 1 GB"):
        dm.synthetic(**LARGE)
    assert len(dm.synthetic(**LARGE | {"measurements": 1000})[0][0].y) == 1000


def within(size):
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (size, size))
    return {"preexec_fn": limit, "env": os.environ | {"OPENBLAS_NUM_THREADS": "2"}}


def test_the_limit_of_the_process_counts(tmp_path):
    config = write_yaml(tmp_path / "x.yaml", experiment(1) | {"data": {"synthetic": LARGE}})
    assert "(ulimit -v) is 2.5 GB" in dmsense("check", config, status=2, **within(25 * 10**8))


@pytest.mark.slow
def test_a_complete_graph_of_two_million_links_runs_in_1_gb(tmp_path):
    document = experiment(2048, "complete", iterations=1, step_size=0.01)
    config = write_yaml(tmp_path / "x.yaml", document)
    dmsense("run", config, "--backend", "local", "--out", tmp_path, **within(10**9))
    assert dm.load(tmp_path).summary["rho"] == 0


@pytest.mark.slow
def test_a_graph_too_large_to_write_is_refused_beforehand(tmp_path):
    command = "topology", "generate", "complete", "--agents", 1400, "--out", tmp_path / "g.graphml"
    assert "979,300 links would take" in dmsense(*command, status=2, **within(10**9))


def test_rows_that_a_search_could_not_hold_are_refused_by_check(tmp_path):
    (tmp_path / "e.csv").write_text("i,j,value\n0,0,1\n0,3000000,1\n")
    data = {"operator": "entries", "files": "e.csv", "dimension": 3_000_001}
    config = write_yaml(tmp_path / "x.yaml", experiment(1, "path", rank=1) | {"data": data})
    assert "iterates of 3000001×1" in dmsense("check", config, status=2, **within(3 * 10**9))
