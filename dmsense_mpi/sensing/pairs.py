"""What the kinds that measure pairs of indices share."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.random import Generator

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, components
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.formats.table import Table, labels_of
from dmsense_mpi.seeds import Shuffle
from dmsense_mpi.sensing.kind import Draw, Ensemble
from dmsense_mpi.sensing.measurements import Ends
from dmsense_mpi.sensing.nodes import Nodes, named_nodes, table_nodes
from dmsense_mpi.sensing.operator import Operator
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
    def among(cls, pairs: Array, nodes: Nodes) -> Operator:
        """The operator of these pairs of indices."""
        plain = cls(pairs, nodes.dimension)
        return plain.in_shape(nodes.shape) if nodes.table else plain

    @classmethod
    def read(cls, table: Table, count: int, data: Data) -> tuple[Operator, Ends]:
        """The operator of `i` and `j`. Any names in them are numbered among themselves for now."""
        columns = tuple(table.column(name, count) for name in "ij")
        ends = Ends(columns, labels_of, cls.among, data.index_base)
        if table.only_numbers("i") and table.only_numbers("j"):
            try:
                return cls.among(*indices_in(table, count, data)), ends
            except InputError as error:
                ends = replace(ends, objection=f"{error} If these are names, give them a letter.")
        else:
            ends = replace(ends, named=True)
        i, j = (table.labels(column)[0] for column in "ij")
        if not data.shape:
            return ends.numbered(named_nodes([*i, *j])), ends
        if len(i) > data.shape[0] or len(j) > data.shape[1]:  # so that they cannot be names either
            ends.require_indices()
        return ends.numbered(table_nodes(data.shape, [i, j], data.index_base)), ends

    @classmethod
    def ensemble(cls, problem: Synthetic, order: Generator) -> Ensemble:
        """Unordered pairs without replacement, numbered by their gap around a circle of points."""
        size = problem.dimension
        # Each point is the first of so many pairs, and the points below `extra` of one more.
        each, extra = divmod(size * (size + 1) // 2 - cls.smallest_gap * size, size)

        def starting_at(points: Array, order: Generator) -> Draw:
            shuffle = Shuffle(each * len(points) + int(np.sum(points < extra)), order)
            if not shuffle.total:
                raise InputError("shares.rows leaves an agent no pair to measure. Raise it.")

            def draw(rng: Generator, positions: Array) -> Array:
                gap, place = np.divmod(shuffle(positions), len(points))
                first = points[place]
                return np.column_stack([first, (first + gap + cls.smallest_gap) % size])

            return draw

        return Ensemble(
            starting_at(np.arange(size), order),
            lambda pairs: cls(pairs, size),
            width=6,
            within=lambda emphasis, order: starting_at(np.flatnonzero(emphasis), order),
        )

    def select(self, indices: Array) -> Self:
        return type(self)(self.pairs[indices], self.dimension)

    def widened(self, dimension: int) -> Self:
        return type(self)(self.pairs, dimension)

    def identities(self) -> tuple[Array, int]:
        return self.pairs.min(axis=1) * self.dimension + self.pairs.max(axis=1), self.dimension**2

    def components(self, used: Array) -> Array:
        return components(self.pairs[used], self.dimension)


def indices_in(table: Table, count: int, data: Data) -> tuple[Array, Nodes]:
    """The pairs in `i` and `j`, counted from 0, and the least nodes that hold them."""
    pairs = np.column_stack([_indices(table, side, count, data) for side in range(2)])
    nodes = Nodes(data.dimension or int(pairs.max(initial=0)) + 1)
    nodes = table_nodes(data.shape, [(), ()], data.index_base) if data.shape else nodes
    limits.require_memory(float(BYTES_PER_ROW) * nodes.dimension, f"dimension {nodes.dimension}")
    return pairs, nodes


def _indices(table: Table, side: int, count: int, data: Data) -> Array:
    name, index_base = "ij"[side], data.index_base
    size, key = (data.shape[side], "shape") if data.shape else (data.dimension, "dimension")
    indices = table.whole(name, count) - index_base
    table.refuse(name, indices < 0, "but data.index_base is 1. Set it to 0 if indices start at 0.")
    if size:
        table.refuse(
            name,
            indices >= size,
            f"but {key} {data.shape or size} allows {index_base} to {size - 1 + index_base}. "
            f"Correct it or data.{key}; if indices start at 1, set data.index_base: 1.",
        )
    if count:
        with located(table.cite(name, int(indices.argmax()))):
            limits.require_memory(BYTES_PER_ROW * indices.max(), "a factor with so many rows")
    return indices.astype(np.intp)
