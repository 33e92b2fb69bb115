"""Arrays as the rows of float64 that travel, and back."""

from collections.abc import Sequence

import numpy as np

from dmsense_mpi.arrays import Array


def encode(arrays: Sequence[Array], agents: int) -> Array:
    """The rows, shape (agents, length). A lone array is not copied."""
    if len(arrays) == 1:
        return _as_rows(arrays[0])
    return np.concatenate([np.empty((agents, 0)), *map(_as_rows, arrays)], axis=1)


def length_of(array: Array) -> int:
    """The numbers that an array takes in a row."""
    return array.size // len(array) * (2 if array.dtype.kind == "c" else 1)


def decode(rows: Array, like: Sequence[Array]) -> list[Array]:
    """The arrays in contiguous rows, in the shapes of those that were encoded."""
    if len(like) == 1:
        return [_like(like[0], rows)]
    parts, start = [], 0
    for array in like:
        stop = start + length_of(array)
        parts.append(_like(array, np.ascontiguousarray(rows[:, start:stop])))
        start = stop
    return parts


def _as_rows(array: Array) -> Array:
    rows = array.reshape(len(array), -1)
    if array.dtype.kind == "c":
        return np.ascontiguousarray(rows, np.complex128).view(np.float64)
    return rows


def _like(array: Array, rows: Array) -> Array:
    return (rows.view(np.complex128) if array.dtype.kind == "c" else rows).reshape(array.shape)
