"""A folder has one writer at a time, and what it writes reaches the disk in order."""

import errno
import fcntl
import os
from pathlib import Path

import numpy as np
import pytest

import dmsense_mpi as dm
from tests.running import endless, goes_on, under_way, wait_until
from tests.support import dmsense, experiment, finished, started, write_yaml


@pytest.mark.parametrize(
    "backend",
    ["local", pytest.param("mpi", id="ranks", marks=pytest.mark.launches)],
)
@pytest.mark.slow
def test_a_second_run_is_refused_until_the_first_has_died(tmp_path, backend):
    config, out = endless(tmp_path, checkpoint={"seconds": 0.1}), tmp_path / "out"
    short = {"solver.iterations": 3}
    with under_way(config, out, "--backend", backend) as (process, _):
        for flags in {}, {"overwrite": True}, {"resume": True}:
            with pytest.raises(dm.InputError, match=r"in use by another run or sweep \(process"):
                dm.run(config, short, out=out, **flags)
        second = ["run", config, "--out", out, "--overwrite", "--set", "solver.iterations=3"]
        output = dmsense(*second, status=2, ranks=3 if backend == "mpi" else None)
        assert output.count("in use") == 1
        goes_on(process, out)
        process.kill()
    assert dm.run(config, short, out=out, overwrite=True).summary["iterations"] == 3
    assert not list(out.glob(".*"))


def test_a_run_that_came_and_went_while_this_one_loaded_is_not_replaced(tmp_path):
    class Overtaken(dm.Operator):
        """Another run takes the folder while these measurements are dealt out."""

        dimension, dtype = 1, np.dtype(float)

        def __init__(self, count):
            self.count = count

        def measure(self, factor):
            return np.full(self.count, np.square(factor).sum())

        def product(self, weights, block):
            return weights.sum() * block

        def select(self, indices):
            dm.run(experiment(iterations=7), out=tmp_path, overwrite=True)
            return Overtaken(len(indices))

    with pytest.raises(dm.InputError, match="already holds a run"):
        dm.solve(dm.measurements(Overtaken(2), y=[1, 1]), np.full((2, 2), 0.5), 1, out=tmp_path)
    assert dm.load(tmp_path).summary["iterations"] == 7


def test_a_second_sweep_is_refused_until_the_first_has_died(tmp_path, command):
    write_yaml(tmp_path / "long.yaml", {"experiment": endless(tmp_path).name})
    write_yaml(
        tmp_path / "short.yaml", {"experiment": "endless.yaml", "set": {"solver.iterations": 2}}
    )
    with started("sweep", "long.yaml", "--out", "out", cwd=tmp_path) as process:
        wait_until(lambda: any(tmp_path.glob("out/*/metrics.csv")), process)
        for flags in [], ["--overwrite"]:
            with pytest.raises(dm.InputError, match="out is in use"):
                command("sweep", "short.yaml", "--out", "out", *flags)
        assert len(list(tmp_path.glob("out/*/"))) == 1
        process.kill()
        finished(process, None)
    assert "1 iteration_limit" in command("sweep", "short.yaml", "--out", "out")


def test_a_file_system_without_locks_draws_a_warning(tmp_path, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.warns(UserWarning, match="cannot be locked"):
        assert dm.run(experiment(), out=tmp_path).status == "converged"


def test_every_rename_has_its_file_synced_before_and_its_folder_after(tmp_path, monkeypatch):
    """A stand-in for a power cut, which loses whatever was not synced."""
    calls, fsync, replace = [], os.fsync, Path.replace
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append(os.fstat(fd).st_ino) or fsync(fd))
    monkeypatch.setattr(Path, "replace", lambda old, new: calls.append(new) or replace(old, new))
    dm.run(experiment(iterations=2), out=tmp_path / "out")
    renamed = {path: place for place, path in enumerate(calls) if isinstance(path, Path)}
    assert {"summary.json", "estimate.npy"} <= {path.name for path in renamed}
    assert {*tmp_path.glob("out/checkpoints/*")} & {*renamed}
    for path in filter(Path.exists, renamed):  # and not the drafts
        assert path.stat().st_ino in calls[: renamed[path]]
        assert path.parent.stat().st_ino in calls[renamed[path] :]
    assert tmp_path.stat().st_ino in calls
