"""How agents come to number the rows of U alike: by the largest index, or by all their names."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes, named_nodes


class Extent(NamedTuple):
    """What one agent's data say of the rows."""

    dimension: int
    measurements: int
    named: bool
    index_base: int

    @classmethod
    def of(cls, share: Measurements) -> "Extent":
        ends, operator = share.ends, share.operator
        named, base = (ends.named, ends.index_base) if ends else (False, 0)
        return cls(int(operator.dimension), int(operator.count), named, base)


def names_needed(plan: Plan, extents: list[Extent]) -> bool:
    data = plan.experiment.data
    return any(extent.named for extent in extents) or bool(data.space and not data.dimension)


def names_in(shares: Iterable[Measurements]) -> set[str]:
    return {name for share in shares if share.ends for name in share.ends.names()}


def common_nodes(plan: Plan, extents: list[Extent], names: Iterable[str]) -> Nodes:
    """Indices can only bound d from below. Elsewhere the majority is taken to be right."""
    names = set(names)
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
        return Nodes(max(dimensions), index_base=max(extent.index_base for extent in extents))
    told = Counter(each.dimension for each in extents if each.measurements) or Counter(dimensions)
    return Nodes(told.most_common(1)[0][0])


def _are_addresses(numbers: set[str]) -> bool:
    """Whether most rows would stay empty, were these taken for indices."""
    whole = all(number.isascii() and number.isdigit() for number in numbers)
    return whole and max(map(float, numbers), default=0) > 2 * len(numbers)
