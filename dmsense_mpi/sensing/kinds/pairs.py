"""What the kinds that measure pairs of indices share."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.random import Generator

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.formats.table import Table, labels_of
from dmsense_mpi.sensing.components import components
from dmsense_mpi.sensing.ends import Ends
from dmsense_mpi.sensing.kind import Ensemble
from dmsense_mpi.sensing.nodes import named_nodes
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.sensing.shuffle import Shuffle
from dmsense_mpi.settings import Data, Synthetic

BYTES_PER_ROW = 256  # the least that a solver holds for each row of the factor


class Pairs(Operator):
    """One measurement of a real Z for each pair (i, j)."""

    dtype = np.dtype(np.float64)
    smallest_gap = 0  # between the indices of a synthetic pair

    def __init__(self, pairs: Array, dimension: int) -> None:
        self.pairs = pairs  # (n, 2)
        self.count, self.dimension = len(pairs), dimension

    @classmethod
    def read(cls, table: Table, count: int, data: Data) -> Self:
        """The operator of the columns `i` and `j`."""
        indices = [_indices(table, name, count, data.dimension, data.index_base) for name in "ij"]
        pairs = np.column_stack(indices)
        dimension = data.dimension or int(pairs.max(initial=0)) + 1
        limits.require_memory(float(BYTES_PER_ROW) * dimension, f"dimension {dimension}")
        return cls(pairs, dimension)

    @classmethod
    def read_labelled(cls, table: Table, count: int, data: Data) -> tuple[Self, Ends]:
        """The same where `i` and `j` may be names. Those are numbered among themselves for now."""
        columns = tuple(table.column(name, count) for name in "ij")
        ends = Ends(columns, labels_of, cls, data.index_base)
        if table.only_numbers("i") and table.only_numbers("j"):
            try:
                return cls.read(table, count, data), ends
            except InputError as error:
                ends = replace(ends, objection=f"{error} If these are names, give them a letter.")
        else:
            ends = replace(ends, named=True)
        nodes = named_nodes(name for column in "ij" for name in table.labels(column)[0])
        return cls(ends.pairs(nodes), nodes.dimension), ends

    @classmethod
    def ensemble(cls, problem: Synthetic, order: Generator) -> Ensemble:
        """Unordered pairs without replacement, numbered by their gap around a circle of points."""
        size = problem.dimension
        shuffle = Shuffle(size * (size + 1) // 2 - cls.smallest_gap * size, order)

        def draw(rng: Generator, positions: Array) -> Array:
            gap, first = np.divmod(shuffle(positions), size)
            return np.column_stack([first, (first + gap + cls.smallest_gap) % size])

        return Ensemble(draw, lambda pairs: cls(pairs, size), width=6)

    def select(self, indices: Array) -> Self:
        return type(self)(self.pairs[indices], self.dimension)

    def widened(self, dimension: int) -> Self:
        return type(self)(self.pairs, dimension)

    def components(self, used: Array) -> Array:
        return components(self.pairs[used], self.dimension)


def _indices(table: Table, name: str, count: int, dimension: int | None, index_base: int) -> Array:
    """A column of indices, counted from 0."""
    indices = table.whole(name, count) - index_base
    table.refuse(name, indices < 0, "but data.index_base is 1. Set it to 0 if indices start at 0.")
    if dimension:
        table.refuse(
            name,
            indices >= dimension,
            f"but dimension {dimension} allows {index_base} to {dimension - 1 + index_base}. "
            "Correct it or data.dimension; if indices start at 1, set data.index_base: 1.",
        )
    if count:
        with located(table.cite(name, int(indices.argmax()))):
            limits.require_memory(BYTES_PER_ROW * indices.max(), "a factor with so many rows")
    return indices.astype(np.intp)
