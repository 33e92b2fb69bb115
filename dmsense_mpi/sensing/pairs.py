"""What the kinds that measure pairs of indices share."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, components
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.formats.headings import Synonyms, word_of
from dmsense_mpi.formats.table import Table
from dmsense_mpi.ids import Ids
from dmsense_mpi.seeds import Shuffle
from dmsense_mpi.sensing.kind import Draw, Ensemble
from dmsense_mpi.sensing.measurements import Ends
from dmsense_mpi.sensing.nodes import Nodes, named_nodes, table_nodes
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.settings import Data, Synthetic

ENDS = "i", "j"
ROW_AND_COLUMN: Synonyms = {
    ENDS: [
        ("row", "col"),
        ("row", "column"),
        *(("user", thing) for thing in ("item", "movie", "product", "book")),
    ]
}
VALUE: Synonyms = {("value",): [("rating",), ("score",), ("val",)]}
_BEYOND_ANY_SIZE = 2**31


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
        i, j = ids = table.ids("i", count), table.ids("j", count)
        users = word_of(table.heading(table.key("i") or "")) == "user"
        sized = bool(data.dimension or data.sizes)
        ends = Ends(ids, cls.among, data.index_base, sized=sized, two_sided=users)
        if isinstance(pairs := _indices(table, ids, data), str):
            ends = replace(ends, named=True, beyond=pairs)
            with located(pairs) if pairs else nullcontext():
                names = [i.names, j.names]
                nodes = table_nodes(data.shape, names, data.index_base) if data.shape else None
            return ends.numbered(nodes or named_nodes([*i.names, *j.names])), ends
        nodes = Nodes(data.dimension or int(pairs.max(initial=0)) + 1)
        if data.shape:
            shape = data.sizes or (pairs.max(axis=0, initial=0) + 1).tolist()
            nodes = table_nodes(shape, [(), ()], data.index_base)
        return cls.among(pairs, nodes), ends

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


def _indices(table: Table, ids: Sequence[Ids], data: Data) -> Array | str:
    """The pairs, counted from 0. Or else where a number is too large, or nothing if it is words."""
    sizes, columns = data.sizes or [data.dimension or _BEYOND_ANY_SIZE] * 2, []
    for name, own, size in zip(ENDS, ids, sizes, strict=True):
        if own.numbers is None:
            return ""
        columns.append(indices := (own.numbers - data.index_base)[own.codes])
        table.refuse(
            name, indices < 0, "but data.index_base is 1. Set it to 0 if indices start at 0."
        )
        if indices.max(initial=0) >= size:
            return f"{table.cite(name, int(indices.argmax()))}, which is too large for an index"
    return np.column_stack(columns)
