"""The plan, from the process that starts the ranks to rank 0."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.planning import plan_file
from dmsense_mpi.mpi.launcher import launchers_plan
from tests.support import ROOT, dmsense, experiment, write_yaml

COUNTING = """
from dmsense_mpi.methods.dgd2 import Dgd2

class Counting(Dgd2):
    @classmethod
    def schedule(cls, topology, network):
        print("planned", flush=True)
        return super().schedule(topology, network)
"""


@pytest.mark.launches
def test_a_run_is_planned_once(tmp_path):
    (tmp_path / "mine.py").write_text(COUNTING)
    config = write_yaml(tmp_path / "x.yaml", experiment(2, method="mine.py:Counting", iterations=2))
    assert dmsense("run", config, cwd=tmp_path).count("planned") == 1


def test_a_plan_comes_back_whole_from_a_file_without_pickles(tmp_path):
    np.save(tmp_path / "start.npy", np.random.default_rng(0).normal(size=(50, 2)))
    plan = plan_file(ROOT / "launch/heavy_ball.yaml", {"solver.init": str(tmp_path / "start.npy")})
    plan.save(tmp_path / "plan.npz")
    assert json.loads(dict(np.load(tmp_path / "plan.npz", allow_pickle=False))["plan"].item())
    loaded = Plan.load(tmp_path / "plan.npz")
    assert (loaded.experiment, loaded.method) == (plan.experiment, plan.method)
    np.testing.assert_equal(asdict(loaded), asdict(plan))


def test_a_rank_0_on_another_host_finds_no_plan_and_makes_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("DMSENSE_PLAN", str(tmp_path / "elsewhere" / "plan.npz"))
    assert launchers_plan() is None
