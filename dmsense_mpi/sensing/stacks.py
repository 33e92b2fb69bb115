"""Stacks of matrices or vectors, one for each measurement, and the operator of the vectors."""

from typing import Self

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.table import Table, double, in_range, require_numeric
from dmsense_mpi.sensing.operator import Quadratic
from dmsense_mpi.settings import Data

CHUNK = 2**16  # numbers that are checked and converted at once

_PRODUCT = 2**15  # entries of the vectors in one product: BLAS copies a larger matrix first


def has_matrices(table: Table) -> bool:
    """Whether the stack in a table is one of matrices, going by its shape."""
    shape = table["A"].shape
    lone = table["y"].size == 1 and 1 not in shape
    return not table.row_name and (shape[1] > 1 if len(shape) == 3 else lone)


def has_vectors(table: Table) -> bool:
    """A column of text is no stack at all."""
    return not (table.row_name or has_matrices(table))


def require_in_range(stack: Array, member: str, name: str, table: Table, first: int = 0) -> None:
    """Refuse a member that holds a number which is not safe to compute with.

    The stack may be a part of the table's, from its `first` member on.
    """
    for chunk in chunks(stack):
        part = stack[chunk]
        if part.dtype.kind == "f" and in_range(np.array([part.min(), part.max()])).all():
            continue
        sound = in_range(part).all(axis=tuple(range(1, stack.ndim)))
        if not sound.all():
            index = first + chunk.start + sound.argmin()
            raise InputError(
                f"{member} {place(index, table)} of {name} holds NaN, "
                f"infinity or a number beyond {limits.MAGNITUDE:g}. Correct it, or leave that "
                "measurement out."
            )


def place(index: int, table: Table) -> str:
    """A member's number, as the table's users count."""
    return f"{index + table.matlab} (counting from {int(table.matlab)})"


def chunks(stack: Array) -> list[slice]:
    return slices(len(stack), max(1, CHUNK // stack[0].size))


class Vectors(Quadratic):
    """y_j = a_j^H Z a_j for vectors a_j given in full."""

    def __init__(self, vectors: Array) -> None:
        self.vectors = vectors  # (n, d)
        self.count, self.dimension = vectors.shape
        self.dtype = vectors.dtype
        self._chunks = slices(self.count, max(16, _PRODUCT // self.dimension))

    def select(self, indices: Array) -> Self:
        return type(self)(self.vectors[indices])

    def traces(self) -> Array:
        return np.vecdot(self.vectors, self.vectors).real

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


def vectors_in(table: Table, values: str) -> Array:
    """`a`, checked, with a row for each entry of the array `values`."""
    vectors = _vectors(table, values)
    require_in_range(vectors, "vector", "a", table)
    return np.ascontiguousarray(vectors, double(vectors))


def _vectors(table: Table, values: str) -> Array:
    """`a` as a view of shape (n, d). From MATLAB it may also be d×n or d×1×n."""
    array, count = table["a"], table[values].size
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
            f"{table.key('a')} has shape {array.shape}, but the {count} values of {values} "
            f"need ({count}, d).{' Transpose it.' * transposed}"
        )
    return vectors


def members_of(table: Table, chosen: Array, data: Data, values: str) -> Array:
    """In an order of axes that leaves no doubt."""
    vectors = _vectors(table, values)[chosen]
    return vectors.T[:, None] if table.matlab and len(vectors) == vectors.shape[1] else vectors
