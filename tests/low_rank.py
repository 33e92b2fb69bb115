"""The cases of tables, floors and constraints, and small problems of their kinds."""

import networkx as nx
import numpy as np

import dmsense_mpi as dm
from benchmarks.textbook import Cells
from tests.support import CASES

PATH = nx.path_graph(3)
ITERATIVE = [
    {"method": "auto"},
    {"method": "auto", "gossip": "chebyshev"},
    {"method": "tracking"},
    {"method": "dgd2", "gossip": "relay", "iterations": 5000},
]
REAL_OR_COMPLEX = [(ITERATIVE[0], float), *zip(ITERATIVE, [complex, float] * 2, strict=True)]


def cells_in(name):
    i, j, value = np.loadtxt(CASES / name, delimiter=",", skiprows=1, usecols=(0, 1, 2)).T
    return Cells(i.astype(int), j.astype(int), value)


SEEN, UNSEEN = cells_in("ratings/seen.csv"), cells_in("ratings/unseen.csv")
RATINGS = dm.measurements("entries", shape=(120, 80), **SEEN._asdict())
SKETCHES = dm.measurements("rank_one", **np.load(CASES / "sketches/pooled.npz"))
UPPER = cells_in("correlation/entries.csv")
CORRELATIONS = np.eye(4)
CORRELATIONS[UPPER.i, UPPER.j] = CORRELATIONS[UPPER.j, UPPER.i] = UPPER.value


def symmetric(matrix, exact=None):
    """The upper triangle, by default with an exact diagonal."""
    i, j = np.triu_indices(len(matrix))
    marks = i == j if exact is None else exact[i, j]
    return dm.measurements("entries", i=i, j=j, value=matrix[i, j], exact=marks)


def small_table(dtype=float, share=0.7, noise=0.0, shape=(14, 10), seed=0):
    """A matrix of rank 2, and some of its entries."""
    rng = np.random.default_rng(seed)

    def draw(*size):
        return rng.normal(size=size) + (1j * rng.normal(size=size) if dtype is complex else 0)

    table = draw(shape[0], 2) @ draw(2, shape[1])
    i, j = np.nonzero(rng.random(shape) < share)
    return table, Cells(i, j, table[i, j] + noise * draw(len(i)))


def entries(cells, shape=(14, 10), **arrays):
    return dm.measurements("entries", shape=shape, **cells._asdict(), **arrays)


def write_rows(path, header, *columns):
    rows = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    path.write_text("\n".join([header, *rows]) + "\n")
    return path


def from_files(folder, agents=3, suffix="csv", operator="entries", solver=None, **data):
    """An experiment on the files that `dmsense split` writes into this folder."""
    return {
        "data": {"operator": operator, "files": f"{folder}/agent{{agent}}.{suffix}", **data},
        "network": {"topology": {"generator": "path", "agents": agents}},
        "solver": {"method": "auto", "rank": 2, **(solver or {})},
    }
