"""What all agents' data amount to, and how the agents come to number the rows of U alike."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, number_type
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.sensing.design import Design
from dmsense_mpi.sensing.measurements import Counts, Measurements
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.sensing.nodes import Nodes, named_nodes, table_nodes
from dmsense_mpi.settings import Data

FEW_ROWS = 1000  # so many may stay empty, and their numbers still count as indices
_VANISHED = 1e-4  # a column of this share of the largest has fitted nothing


class Values(NamedTuple):
    """How all agents read their values, which any one's data may decide."""

    in_parts: bool = False  # whether they are complex, so that each is two measurements
    columns: Sequence[int] = ()  # the places of the fitted ones, where rows stay at their sites


class Totals(NamedTuple):
    """What all agents' data amount to."""

    nodes: Nodes
    values: Values
    model: Model
    complex_valued: bool
    measurements: int
    independent: int  # of those that are fitted
    rows: tuple[int, ...]  # in which each agent holds those
    groups: tuple[int, ...]  # that these form
    counted: bool  # whether all are counts
    measured: int  # of the d rows of U, those that any measurement reaches
    coverage: Array | None  # how many reach each, if the operators tell
    design: Design
    exact: int  # measurements; a complex value counts once
    weight: float
    held_weight: float
    coarse: bool | None  # as chosen for `solver.coarse`
    warnings: tuple[Diagnostic, ...]  # all that is doubtful before the run
    logged: Model  # of the factors in the agents' reports

    @property
    def dimension(self) -> int:
        return self.nodes.dimension

    @property
    def free(self) -> int:
        """The independent measurements that are not exact. A complex value counts once."""
        return self.independent // (1 + self.values.in_parts) - self.exact

    @property
    def unmeasured(self) -> list[Array]:
        """The rows of Z that no measurement reaches, and its columns."""
        rows = np.zeros(0, int) if self.coverage is None else np.flatnonzero(self.coverage == 0)
        height = self.nodes.shape[0]
        return (
            [rows[rows < height], rows[rows >= height] - height] if self.nodes.table else [rows] * 2
        )

    @property
    def dtype(self) -> np.dtype[np.inexact]:
        return number_type(self.complex_valued)

    def spare_at(self, rank: int) -> int:
        """How many more independent measurements there are than unknowns at this rank."""
        model = replace(self.model, dimension=self.measured)
        return self.independent - model.unknowns(rank, self.complex_valued)

    def spare(self, estimate: Array) -> int:
        """Likewise, than numbers that this estimate has fitted."""
        sizes = np.linalg.svd(self.model.roots(self.model.low_rank(estimate)), compute_uv=False)
        return self.spare_at(int((sizes > _VANISHED * sizes[0]).sum()))

    def noise_left(self, estimate: Array) -> float:
        """The share of the noise that is in the residuals. The fit has absorbed the rest."""
        return max(self.spare(estimate), 1) / max(self.independent, 2)


class Extent(NamedTuple):
    """What one agent's data say of the rows, and of how all agents' values are to be read."""

    dimension: int
    measurements: int
    named: bool
    index_base: int
    complex_values: bool
    ids: int  # at least so many distinct ones, or else its stated dimension
    marked: bool  # whether any measurement is exact
    counted: bool  # whether they are counts, or none at all
    independent: int
    beyond: str = ""  # where it has a number that is too large for an index

    @classmethod
    def of(cls, share: Measurements) -> "Extent":
        ends, operator = share.ends, share.operator
        named, base = (ends.named, ends.index_base) if ends else (False, 0)
        ids = int(operator.dimension)
        if ends and not ends.sized:
            ids = max(len(each.cells) for each in ends.ids)
        marked = bool(share.binding.any())
        counted = isinstance(share, Counts) or not len(share.y)
        values = np.iscomplexobj(share.y), ids, marked, counted, share.independent
        beyond = ends.beyond if ends else ""
        return cls(int(operator.dimension), int(operator.count), named, base, *values, beyond)

    @classmethod
    def of_all(cls, extents: list["Extent"], nodes: Nodes) -> "Extent":
        _, sizes, named, _, complex_values, ids, marked, counted, independent, _ = zip(
            *extents, strict=True
        )
        flags = any(complex_values), max(ids), any(marked), all(counted)
        return cls(
            nodes.dimension, sum(sizes), any(named), nodes.index_base, *flags, sum(independent)
        )


def names_in(shares: Iterable[Measurements]) -> set[tuple[int, str]]:
    """Each with its side: 0 for `i`, and 1 for `j`."""
    ends = (share.ends for share in shares if share.ends)
    return {(side, name) for each in ends for side in range(2) for name in each.names([side])}


def common_nodes(
    data: Data, indexed: bool, extents: list[Extent], found: Iterable[tuple[int, str]]
) -> Nodes:
    """Indices can only bound d from below. Elsewhere the majority is taken to be right.

    Numbers among the names `found` are indices, unless they would leave most rows empty.
    """
    sided, base = set(found), max(extent.index_base for extent in extents)
    base = max(base, data.index_base)
    names = {name for _, name in sided}
    if data.shape:
        sides = [[name for side, name in sided if side == place] for place in range(2)]
        return common_table(data, extents, sides)
    if any(extent.named for extent in extents) or _are_addresses(names):
        nodes, stated = named_nodes(names), data.dimension
        if stated not in (None, nodes.dimension):
            raise InputError(
                f"the data name {nodes.dimension:,} nodes, but data.dimension is {stated}. Remove "
                "that key, since names tell it. If they are indices, raise it, or set "
                "data.index_base."
            )
        return nodes
    dimensions = [extent.dimension for extent in extents]
    if indexed:
        return Nodes(max(dimensions), index_base=base)
    told = Counter(each.dimension for each in extents if each.measurements) or Counter(dimensions)
    return Nodes(told.most_common(1)[0][0], index_base=base)


def common_table(data: Data, extents: Sequence[Extent], names: Sequence[Collection[str]]) -> Nodes:
    """From the ids of its rows and its columns. `shape: auto` takes numbers with gaps for names."""
    base, shape = max(data.index_base, *(each.index_base for each in extents)), data.shape or "auto"
    if any(extent.named for extent in extents):
        return table_nodes(shape, names, base)
    if shape == "auto":
        shape = [max(map(int, own), default=base - 1) + 1 - base for own in names]
        if any(size > max(2 * len(own), FEW_ROWS) for size, own in zip(shape, names, strict=True)):
            return table_nodes("auto", names, base)
    return table_nodes(shape, [(), ()], base)


def with_gaps(data: Data, extents: list[Extent]) -> Nodes | None:
    """The nodes that indices would give, if no size is stated and most rows may stay empty."""
    size, ids = max(each.dimension for each in extents), max(each.ids for each in extents)
    open_size = not (data.shape or data.dimension)
    return Nodes(size, (), data.index_base) if open_size and size >= 2 * ids else None


def common_values(extents: list[Extent]) -> Values:
    return Values(in_parts=any(extent.complex_values for extent in extents))


def _are_addresses(numbers: set[str]) -> bool:
    """Whether most rows would stay empty, were these taken for indices."""
    whole = all(number.isascii() and number.isdigit() for number in numbers)
    return whole and max(map(float, numbers), default=0) > 2 * len(numbers)
