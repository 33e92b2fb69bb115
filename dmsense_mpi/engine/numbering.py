"""How agents come to number the rows of U alike: by the largest index, or by all their names."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results.facts import Values
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes, named_nodes, table_nodes


class Extent(NamedTuple):
    """What one agent's data say of the rows, and of how all agents' values are to be read."""

    dimension: int
    measurements: int
    named: bool
    index_base: int
    complex_values: bool
    sound_marks: bool  # whether any column `exact` holds only 0 and 1

    @classmethod
    def of(cls, share: Measurements) -> "Extent":
        ends, operator = share.ends, share.operator
        named, base = (ends.named, ends.index_base) if ends else (False, 0)
        values = np.iscomplexobj(share.y), share.exact.sound if share.exact else True
        return cls(int(operator.dimension), int(operator.count), named, base, *values)


def names_needed(plan: Plan, extents: list[Extent]) -> bool:
    data = plan.experiment.data
    return any(extent.named for extent in extents) or bool(data.space and not data.dimension)


def names_in(shares: Iterable[Measurements]) -> set[tuple[int, str]]:
    """Each with its side: 0 for `i`, and 1 for `j`."""
    ends = (share.ends for share in shares if share.ends)
    return {(side, name) for each in ends for side in range(2) for name in each.names([side])}


def common_nodes(plan: Plan, extents: list[Extent], found: Iterable[tuple[int, str]]) -> Nodes:
    """Indices can only bound d from below. Elsewhere the majority is taken to be right."""
    sided, base = set(found), max(extent.index_base for extent in extents)
    base = max(base, plan.experiment.data.index_base)
    names = {name for _, name in sided}
    if shape := plan.experiment.data.shape:
        return table_nodes(shape, [[n for s, n in sided if s == side] for side in range(2)], base)
    if any(extent.named for extent in extents) or _are_addresses(names):
        nodes, stated = named_nodes(names), plan.experiment.data.dimension
        if stated not in (None, nodes.dimension):
            raise InputError(
                f"the data name {nodes.dimension:,} nodes, but data.dimension is {stated}. Remove "
                "that key: the names tell it."
            )
        return nodes
    dimensions = [extent.dimension for extent in extents]
    if plan.kind.indexed:
        return Nodes(max(dimensions), index_base=base)
    told = Counter(each.dimension for each in extents if each.measurements) or Counter(dimensions)
    return Nodes(told.most_common(1)[0][0], index_base=base)


def common_values(extents: list[Extent]) -> Values:
    in_parts = any(extent.complex_values for extent in extents)
    return Values(in_parts, marks_count=all(extent.sound_marks for extent in extents))


def _are_addresses(numbers: set[str]) -> bool:
    """Whether most rows would stay empty, were these taken for indices."""
    whole = all(number.isascii() and number.isdigit() for number in numbers)
    return whole and max(map(float, numbers), default=0) > 2 * len(numbers)
