"""Finished results stay until new ones are whole, and nothing of them stays beside the new."""

import errno
import os

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from tests.support import experiment

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def results_in(folder):
    return {p.name: p.read_bytes() for p in folder.glob("*") if p.suffix in (".npy", ".json")}


def test_a_full_disk_at_any_write_of_a_resume_leaves_the_earlier_results(tmp_path, monkeypatch):
    dm.run(experiment(iterations=5), out=tmp_path)
    before, fsync = results_in(tmp_path), os.fsync
    for failing in range(100):
        calls = iter(range(failing, -100, -1))

        def until_full(descriptor, calls=calls):
            if os.path.isfile(descriptor) and next(calls) <= 0:  # noqa: PTH113
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", until_full)
        try:
            result = dm.run(experiment(iterations=9), out=tmp_path, resume=True)
        except dm.InputError as error:
            assert "No space left" in str(error) and ".dmsense" not in str(error)
            assert results_in(tmp_path) == before and dm.load(tmp_path).summary["iterations"] == 5
        else:
            break
    assert (
        failing > 5 and result.summary["iterations"] == dm.load(tmp_path).summary["iterations"] == 9
    )
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("flag", ["overwrite", "resume"])
def test_new_results_leave_no_plot_and_no_refits_of_the_old(tmp_path, flag):
    dm.run(experiment(method="auto") | {"uncertainty": {"resamples": 2}}, out=tmp_path)
    for name in "plot.png", "mine.png":
        (tmp_path / name).touch()
    assert (tmp_path / "resamples.npy").exists()
    dm.run(experiment(method="auto"), out=tmp_path, **{flag: True})
    assert [path.name for path in tmp_path.glob("*.png")] == ["mine.png"]
    assert dm.load(tmp_path).resamples is None


def test_a_converged_map_is_fitted_without_an_agent_only_when_that_may_replace_it(tmp_path):
    points, (i, j) = np.random.default_rng(0).normal(size=(9, 2)), np.triu_indices(9, 1)
    data = dm.measurements("distances", i=i, j=j, distance=np.hypot(*(points[i] - points[j]).T))

    def solve(**flags):
        return dm.solve(data, nx.cycle_graph(3), space=2, out=tmp_path, **flags)

    assert solve().status == "converged"
    before = results_in(tmp_path)
    with pytest.raises(dm.InputError, match=r"holds a converged run.* Pass --overwrite too"):
        solve(resume=True, without=1)
    with pytest.raises(dm.InputError, match="only beside --without"):
        solve(resume=True, overwrite=True)
    assert results_in(tmp_path) == before
    assert solve(resume=True, without=1, overwrite=True).summary["lost_at"] > [0]
    assert sorted(path.stem for path in tmp_path.glob("residuals/*")) == ["agent0", "agent2"]
    assert solve(resume=True, without=1).summary["lost_agents"] == ["1"]
