"""The arrays `A` and `a`: which axis counts the measurements, and whether each one is sound."""

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, adjoint
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.table import Table, double, in_range, require_numeric, tolerance
from dmsense_mpi.sensing.batches import slices
from dmsense_mpi.sensing.kinds.rank_one import RankOne
from dmsense_mpi.sensing.operator import Operator

CHUNK = 2**16  # numbers that are checked and converted at once


def matrices_of(table: Table, count: int) -> Array:
    """`A` as a view of shape (n, d, d), whether it was saved so or as d×d×n."""
    array = table["A"]
    require_numeric(array, "A")
    stack = array[None] if array.ndim == 2 else array  # MATLAB drops a last axis of length 1
    orders = [stack, np.moveaxis(stack, 2, 0)] if stack.ndim == 3 and stack.size else []
    orders = [order for order in orders if order.shape == (count, *[order.shape[2]] * 2)]
    if not orders:
        hint = " For vectors, set data.operator: rank_one." if array.ndim == 2 else ""
        raise InputError(
            f"{table.key('A')} has shape {array.shape}, but the {count} values of y need "
            f"({count}, d, d) or (d, d, {count}).{hint}"
        )
    # With n = d the right order is the Hermitian one. If both are, they are the same matrices.
    if len(orders) == 2:
        return min(orders[:: -1 if table.matlab else 1], key=lambda each: _lopsided(each).sum())
    return orders[0]


def vectors_of(table: Table, count: int) -> Array:
    """`a` as a view of shape (n, d). From MATLAB it may also be d×n or d×1×n."""
    array = table["a"]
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
        hint = " For matrices, set data.operator: dense." if array.ndim == 3 else ""
        raise InputError(
            f"{table.key('a')} has shape {array.shape}, but the {count} values of y need "
            f"({count}, d).{' Transpose it.' if transposed else hint}"
        )
    return vectors


def dense_operator(table: Table, count: int) -> Operator:
    """The operator of `A`, packed a few matrices at a time."""
    from dmsense_mpi.sensing.kinds.dense.operator import Dense, packing_for

    matrices = matrices_of(table, count)
    _require_in_range(matrices, "matrix", table)
    limits.require_memory(8.0 * (count + 8) * matrices[0].size, "A")
    packing = packing_for(matrices.shape[1], np.iscomplexobj(matrices))
    packed = np.empty((count, packing.width))
    for chunk in _chunks(matrices):
        if (faulty := _lopsided(matrices[chunk])).any():
            raise InputError(
                f"{_member('matrix', chunk.start + faulty.argmax(), table)} of A is not symmetric "
                "(Hermitian, if complex). Replace each A by (A + A^H) / 2, which measures the same."
            )
        part = matrices[chunk].astype(packing.dtype)
        packed[chunk] = packing.pack((part + adjoint(part)) / 2)
    return Dense(packed, packing)


def rank_one_operator(table: Table, count: int) -> Operator:
    """The operator of `a`."""
    vectors = vectors_of(table, count)
    _require_in_range(vectors, "vector", table)
    return RankOne(np.ascontiguousarray(vectors, double(vectors)))


def _lopsided(matrices: Array) -> Array:
    """Which matrices differ from their adjoints by more than rounding."""
    faulty = np.empty(len(matrices), bool)
    for chunk in _chunks(matrices):
        part = matrices[chunk].astype(double(matrices), copy=False)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.abs(part - adjoint(part)).max(axis=(1, 2))
        faulty[chunk] = gaps > tolerance(matrices) * np.abs(part).max(axis=(1, 2))
    return faulty


def _require_in_range(stack: Array, noun: str, table: Table) -> None:
    for chunk in _chunks(stack):
        sound = in_range(stack[chunk]).all(axis=tuple(range(1, stack.ndim)))
        if not sound.all():
            raise InputError(
                f"{_member(noun, chunk.start + sound.argmin(), table)} of "
                f"{'A' if stack.ndim == 3 else 'a'} holds NaN, infinity or a number beyond "
                f"{limits.MAGNITUDE:g}. Correct it, or leave that measurement out."
            )


def _member(noun: str, index: int, table: Table) -> str:
    first = int(table.matlab)
    return f"{noun} {index + first} (counting from {first})"


def _chunks(stack: Array) -> list[slice]:
    return slices(len(stack), max(1, CHUNK // stack[0].size))
