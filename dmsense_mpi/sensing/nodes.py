"""What the rows of U are called."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import listed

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
