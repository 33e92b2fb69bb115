"""A map from a user's own operator of squared distances."""

import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import pdist

import dmsense_mpi as dm

POINTS = np.random.default_rng(0).uniform(0, 10, (8, 2))
ANCHORS = dict(enumerate(POINTS[:4].tolist()))
ARRAYS = dict(zip("ij", np.triu_indices(8, 1), strict=True))


class Squares(dm.Operator):
    kind = "distances"

    def __init__(self, i, j):
        self.pairs, self.rows = np.column_stack([i, j]), np.eye(8)[i] - np.eye(8)[j]
        (self.count, self.dimension), self.dtype = self.rows.shape, self.rows.dtype

    def measure(self, factor):
        return np.square(self.rows @ factor).sum(axis=1)

    def product(self, weights, block):
        return self.rows.T @ (weights[:, None] * (self.rows @ block))


def test_from_python():
    data = dm.measurements(Squares(**ARRAYS), y=pdist(POINTS) ** 2)
    result = dm.solve([data], nx.path_graph(1), anchors=ANCHORS)
    assert result.coordinates == pytest.approx(POINTS, abs=1e-7)


def test_from_an_experiment(tmp_path):
    np.savez(tmp_path / "ranges.npz", y=pdist(POINTS) ** 2, **ARRAYS)
    files = {"operator": f"{__file__}:Squares", "files": str(tmp_path / "ranges.npz")}
    network = {"topology": {"generator": "path", "agents": 1}}
    result = dm.run({"data": files | {"anchors": ANCHORS}, "network": network})
    assert result.coordinates == pytest.approx(POINTS, abs=1e-7)
