"""Wherever Python's numbers and text go, NumPy's go too."""

import json

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.faults import outcome
from tests.support import ROOT, experiment


def as_numpy(value, integer):
    if isinstance(value, dict):
        return {as_numpy(key, integer): as_numpy(item, integer) for key, item in value.items()}
    if isinstance(value, list):
        return [as_numpy(item, integer) for item in value]
    return {bool: np.bool_, int: integer, float: np.float32, str: np.str_}[type(value)](value)


def completion(n, out):
    i, j = np.triu_indices(4)
    keys = {"dimension": 4, "index_base": 1}
    data = dm.measurements(n("entries"), i=i + 1, j=j + 1, y=(i + 1) * (j + 1), **n(keys))
    keys = {
        "rank": 1,
        "method": "tracking",
        "weights": "max_degree",
        "init": "spectral",
        "seed": 3,
        "iterations": 9,
        "step_size": 0.0625,
        "rounds": 2,
        "gossip": "plain",
        "log_every": 2,
        "balance": True,
        "checkpoint_every": 4,
        "overwrite": True,
        "holdout": 0.25,
    }
    return dm.solve(data, nx.path_graph([n(0), n(1)]), out=out, **n(keys))


def localization(n, out):
    data = dm.measurements("distances", i=[3] * 3, j=[0, 1, 2], distance=[5, 4, 3], dimension=n(4))
    keys = {"space": 2, "anchors": {0: [0, 0], 1: [3.0, 0.0], 2: [0, 4]}, "loss_scale": 0.5}
    return dm.solve(data, nx.path_graph(1), out=out, **n(keys))


def generated(n, out):
    keys = {"agents": 3, "seed": 1, "dimension": 100, "rank": 1, "measurements": 120, "noise": 0.5}
    data, truth = dm.synthetic(n("rank_one"), complex=n(True), **n(keys))
    graph = dm.topology(n("erdos_renyi"), n(3), probability=n(0.5))
    return dm.solve(data, graph, n(1), truth=truth, iterations=n(3), out=out)


def from_a_dict(n, out):
    settings = {"solver.method": f"{ROOT}/launch/heavy_ball.py:HeavyBall", "data.index_base": 0}
    settings["solver.options"] = {"momentum": 0.5}
    return dm.run(n(experiment(iterations=3)), n(settings), out=out)


def own_operator(n, out):
    class Diagonal(dm.Operator):
        dimension, count, dtype = n(3), n(3), np.dtype(float)

        def measure(self, factor):
            return (factor**2).sum(axis=1)

        def product(self, weights, block):
            return weights[:, None] * block

    data = dm.measurements(Diagonal(), y=[1, 2, 3], dimension=n(3))
    return dm.solve([data], nx.path_graph(1), n(1), iterations=n(3), out=out)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("integer", [np.int64, np.uint8])
@pytest.mark.parametrize("call", [completion, localization, generated, from_a_dict, own_operator])
def test_numpy_scalars_give_the_run_that_pythons_give(tmp_path, call, integer):
    call(lambda value: value, tmp_path / "python")
    result = call(lambda value: as_numpy(value, integer), tmp_path / "numpy")
    assert json.loads(json.dumps(result.summary)) == result.summary
    assert outcome(tmp_path / "numpy") == outcome(tmp_path / "python")
    assert len({path.read_text() for path in tmp_path.glob("*/config.yaml")}) == 1
