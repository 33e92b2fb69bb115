"""Stacks of matrices or vectors, one for each measurement."""

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.table import Table, in_range

CHUNK = 2**16  # numbers that are checked and converted at once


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
