"""What the rows of U are called. `i` and `j` are indices, unless any agent's file has a name."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, listed
from dmsense_mpi.formats.table import labels_of
from dmsense_mpi.sensing.operator import Operator

_DIGITS = re.compile(r"([0-9]+)")


class Nodes(NamedTuple):
    """The d rows, as all agents number them."""

    dimension: int
    names: tuple[str, ...] = ()  # none if the data hold indices
    index_base: int = 0

    def labels(self) -> list[str]:
        return list(self.names) or [str(row + self.index_base) for row in range(self.dimension)]

    def rows_of(self, names: Iterable[str]) -> Array:
        """The row of each name, or −1."""
        rows = {name: row for row, name in enumerate(self.labels())}
        spelled = names if self.names else map(_as_index, names)
        return np.array([rows.get(name, -1) for name in spelled], np.intp)

    def lookalikes(self) -> Iterator[str]:
        """A warning of names that a spreadsheet or a typist may have made from one."""
        groups = defaultdict(list)
        for name in self.names:
            groups[name.casefold().lstrip("0")].append(name)
        if alike := [" and ".join(names) for names in groups.values() if len(names) > 1]:
            yield (
                f"names that differ only in letter case or leading zeros count as different nodes: "
                f"{listed(alike)}. If they are one node, spell it one way."
            )


@dataclass(frozen=True, eq=False)
class Ends:
    """One agent's columns `i` and `j` as it gave them, until all agents know what they are."""

    columns: tuple[Array, ...]
    operator: Callable[[Array, int], Operator]  # of pairs, in a dimension
    index_base: int
    named: bool = False  # whether any cell is no number
    objection: str = ""  # why numbers cannot be indices, which is no fault if others have names

    def names(self) -> set[str]:
        return {name for column in self.columns for name in labels_of(column)[0]}

    def pairs(self, nodes: Nodes) -> Array:
        rows = [nodes.rows_of(names)[codes] for names, codes in map(labels_of, self.columns)]
        return np.column_stack(rows)

    def numbered(self, nodes: Nodes) -> Operator:
        return self.operator(self.pairs(nodes), nodes.dimension)

    def require_indices(self) -> None:
        if self.objection:
            raise InputError(self.objection)

    def select(self, indices: Array) -> "Ends":
        return replace(self, columns=tuple(column[indices] for column in self.columns))


def named_nodes(names: Iterable[str]) -> Nodes:
    """In the order of a file manager: n2 comes before n10."""
    ordered = tuple(sorted(set(names), key=_natural))
    return Nodes(max(len(ordered), 1), ordered)


def _natural(name: str) -> tuple[Sequence[object], str]:
    parts = _DIGITS.split(name.casefold())
    return [
        (len(p := part.lstrip("0")), p) if k % 2 else part for k, part in enumerate(parts)
    ], name


def _as_index(name: str) -> str:
    with suppress(ValueError):
        if float(name).is_integer():
            return str(int(float(name)))
    return name
