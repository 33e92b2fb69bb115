"""`distances`: the positions of points, which are the rows of U."""

from typing import cast

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, distance, on_principal_axes
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.formats.table import Table
from dmsense_mpi.sensing.kind import Answers, Kind, Layout
from dmsense_mpi.sensing.kinds.pairs import Pairs
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.operator import Quadratic
from dmsense_mpi.settings import Data, Synthetic

_FILE = "coordinates.csv"
_SPARE = 0.01  # the share of the extent that further axes may hold


class Distances(Pairs, Quadratic):
    """y = Z[i,i] + Z[j,j] − 2 Z[i,j] = ‖U[i] − U[j]‖^2, which is a^T Z a for a = e_i − e_j."""

    kind = "distances"
    smallest_gap = 1

    def __init__(self, pairs: Array, dimension: int) -> None:
        from scipy.sparse import csr_array

        super().__init__(pairs, dimension)
        signs, starts = np.tile([1.0, -1.0], self.count), np.arange(0, pairs.size + 1, 2)
        self._vectors = csr_array((signs, pairs.flatten(), starts), (self.count, dimension))
        self._transposed = self._vectors.T

    def _project(self, block: Array) -> Array:
        return self._vectors @ block

    def _combine(self, rows: Array) -> Array:
        return self._transposed @ rows


def _read(table: Table, data: Data) -> Measurements:
    y = table.non_negative("distance") ** 2
    operator, ends = Distances.read(table, len(y), data)
    to_itself = np.equal(*cast(Distances, operator).pairs.T) & (y > 0)
    table.refuse("distance", to_itself, "but i and j are the same point. Correct one of them.")
    return Measurements(operator, y, table.weights(len(y)), ends=ends)


def _centred(factors: Array) -> Array:
    return factors - factors.mean(axis=-2, keepdims=True)


def _truth(problem: Synthetic, rng: Generator, spectrum: Array) -> Array:
    if problem.rank == (size := problem.dimension):
        raise InputError(f"rank is {size}, but dimension {size} allows at most {size - 1}.")
    return np.linalg.qr(_centred(rng.standard_normal((size, problem.rank)))).Q * spectrum


def _positions(estimate: Array, truth: Array | None) -> Answers:
    """The points on their principal axes, and their RMSD after the best rotation or reflection."""
    points = on_principal_axes(estimate.real)
    names = ["x", "y", "z", *(f"axis_{i + 1}" for i in range(3, points.shape[1]))]
    values = {}
    if truth is not None:
        apart = distance(points[:, : truth.shape[1]], _centred(truth))
        values["rmsd"] = float(apart / np.sqrt(len(truth)))
    spare = _spare_axes(points, 3 if truth is None else truth.shape[1])
    return Answers(values, {_FILE: dict(zip(names, points.T, strict=False))}, spare)


def _spare_axes(points: Array, space: int) -> list[Diagnostic]:
    share = np.linalg.norm(points[:, space:]) / (np.linalg.norm(points) or 1)
    warning = Diagnostic(
        "spare_axes",
        f"the axes beyond the first {space} hold {share:.0%} of the points' extent, so the leading "
        "ones alone break the distances that the fit meets. If the points lie in a plane or in "
        "space, set data.space to 2 or 3.",
    )
    return [warning] if share > _SPARE else []


KIND = Kind(
    Distances.kind,
    (Layout(("i", "j", "distance"), _read, whole=("i", "j"), labels=("i", "j")),),
    indexed=True,
    spatial=True,
    models=(),
    ensemble=Distances.ensemble,
    truth=_truth,
    takes=("rows",),
    comparable=_centred,
    interpret=_positions,
    files=(_FILE,),
    figures={
        "residual_rms": ("RMS residual", ".3g"),
        "range_noise": ("noise of a range", ".2g"),
        "median_node_error": ("median node error", ".2g"),
        "outliers": ("likely outliers", ","),
        "rmsd": ("RMSD", ".3g"),
    },
)
