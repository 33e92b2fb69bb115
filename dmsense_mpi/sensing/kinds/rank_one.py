"""`rank_one`: covariance sketches, and the intensities of phase retrieval."""

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, gaussian, slices
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.table import Table, double, require_numeric
from dmsense_mpi.sensing.kind import Ensemble, Kind, Layout
from dmsense_mpi.sensing.kinds import stacks
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.operator import Quadratic
from dmsense_mpi.settings import Data, Synthetic

CHUNK = 2**15  # entries of the vectors in one product: BLAS copies a larger matrix first


class RankOne(Quadratic):
    """y_j = a_j^H Z a_j for vectors a_j given in full."""

    kind = "rank_one"

    def __init__(self, vectors: Array) -> None:
        self.vectors = vectors  # (n, d)
        self.count, self.dimension = vectors.shape
        self.dtype = vectors.dtype
        self._chunks = slices(self.count, max(16, CHUNK // self.dimension))

    def select(self, indices: Array) -> "RankOne":
        return RankOne(self.vectors[indices])

    def _project(self, block: Array) -> Array:
        rows = np.empty((self.count, block.shape[1]), np.result_type(self.dtype, block))
        conjugate = block.conj()  # spares a conjugated copy of the vectors
        for chunk in self._chunks:
            np.matmul(self.vectors[chunk], conjugate, out=rows[chunk])
        return rows.conj()

    def _combine(self, rows: Array) -> Array:
        total = np.zeros((rows.shape[1], self.dimension), rows.dtype)
        for chunk in self._chunks:
            total += rows[chunk].T @ self.vectors[chunk]
        return total.T.copy()


def _read(table: Table, data: Data) -> Measurements:
    y, vectors = table.reals("y"), _vectors(table)
    stacks.require_in_range(vectors, "vector", "a", table)
    operator = RankOne(np.ascontiguousarray(vectors, double(vectors)))
    return Measurements(operator, y, table.weights(len(y)))


def _vectors(table: Table) -> Array:
    """`a` as a view of shape (n, d). From MATLAB it may also be d×n or d×1×n."""
    array, count = table["a"], table["y"].size
    require_numeric(array, "a")
    if table.matlab and array.shape[1:] == (1, count):
        return array[:, 0].T
    if table.matlab and array.shape == (count, count) and count > 1:
        raise InputError(
            f"a is {count}×{count}, so the vectors could be its rows or its columns. Save it as "
            f"d×1×n: reshape(a, {count}, 1, []) for columns, reshape(a.', {count}, 1, []) for rows."
        )
    transposed = array.shape[1:] == (count,) and len(array) != count
    vectors = array.T if table.matlab and transposed else array
    if vectors.ndim != 2 or len(vectors) != count or not vectors.size:
        raise InputError(
            f"{table.key('a')} has shape {array.shape}, but the {count} values of y need "
            f"({count}, d).{' Transpose it.' * transposed}"
        )
    return vectors


def _members(table: Table, chosen: Array) -> Array:
    """In an order of axes that leaves no doubt."""
    vectors = _vectors(table)[chosen]
    return vectors.T[:, None] if table.matlab and len(vectors) == vectors.shape[1] else vectors


def _ensemble(problem: Synthetic, order: Generator) -> Ensemble:
    """Vectors with independent normal entries of variance 1."""
    dtype = np.dtype(complex if problem.complex else float)
    return Ensemble(
        lambda rng, positions: gaussian(rng, (len(positions), problem.dimension), dtype),
        RankOne,
        problem.dimension * dtype.itemsize // 8,
    )


KIND = Kind(
    RankOne.kind,
    (Layout(("a", "y"), _read, suits=stacks.has_vectors, members=_members),),
    ensemble=_ensemble,
    takes=("complex",),
)
