"""Random tables with offsets, their sites, and files of samples by features."""

from typing import NamedTuple

import networkx as nx
import numpy as np

import dmsense_mpi as dm
from benchmarks.textbook import Cells

SITES = ["oslo", "bergen", "trondheim"]
NAMED = nx.path_graph(SITES)


class Ratings(NamedTuple):
    table: np.ndarray  # without the noise
    seen: Cells
    unseen: Cells  # all other cells, with noise

    @classmethod
    def drawn(cls, shape=(90, 30), rank=2, share=0.5, noise=0.2, seed=0):
        rng = np.random.default_rng(seed)
        table = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
        table += 3 + 0.5 * rng.normal(size=(shape[0], 1)) + 0.5 * rng.normal(size=shape[1])
        noisy, known = table + noise * rng.normal(size=shape), rng.random(shape) < share
        return cls(table, *(Cells(*np.nonzero(mask), noisy[mask]) for mask in (known, ~known)))

    def error_of(self, predictions):
        """From the table itself, on the unseen cells."""
        return rms(predictions - self.table[self.unseen.i, self.unseen.j])


def rms(numbers):
    return np.sqrt(np.mean(np.square(numbers)))


def by_row(cells, sites=3):
    return [cells.only(cells.i % sites == site) for site in range(sites)]


def in_turn(cells, sites=3):
    return [cells.only(np.arange(len(cells.i)) % sites == site) for site in range(sites)]


def named(cells):
    return Cells(
        np.char.add("r", cells.i.astype(str)), np.char.add("c", cells.j.astype(str)), cells.value
    )


def shares(parts, shape="auto"):
    return [dm.measurements("entries", shape=shape, **cells._asdict()) for cells in parts]


def fit(parts, *rank, shape="auto", **keys):
    return dm.solve(shares(parts, shape), nx.path_graph(len(parts)), *rank, **keys)


def write_cells(path, cells):
    rows = (f"{i},{j},{float(value)!r}\n" for i, j, value in zip(*cells, strict=True))
    path.write_text("i,j,value\n" + "".join(rows))


def at_named_sites(folder, data, **sections):
    """An experiment of the three `SITES`, whose topology file is in this folder."""
    (folder / "sites.edges").write_text("oslo bergen\nbergen trondheim\n")
    return {"data": data, "network": {"topology": str(folder / "sites.edges")}, **sections}


def patients(rows=180, features=8, holes=0.15, noise=0.3, seed=0):
    """A table of rank 2 in mixed units, and the same with NaN in its holes."""
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, features))
    table += noise * rng.normal(size=table.shape) + 5 * rng.normal(size=features)
    table *= 10 ** rng.uniform(-2, 3, features)
    return table, np.where(rng.random(table.shape) < holes, np.nan, table)


def frame(table, first=0):
    """Its columns by name, after one of ids."""
    ids = np.array([f"patient{first + n:04}" for n in range(len(table))])
    return {"patient": ids} | {f"f{n}": column for n, column in enumerate(table.T)}


def frames(table, sites=3):
    return [frame(part, n * len(part)) for n, part in enumerate(np.split(table, sites))]


def as_csv(columns, separator=",", hole=""):
    rows = [columns, *zip(*(np.asarray(each).tolist() for each in columns.values()), strict=True)]
    return "".join(separator.join(str(c) if c == c else hole for c in row) + "\n" for row in rows)
