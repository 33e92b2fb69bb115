"""What the rows of U are called."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic, InputError, listed

SIDES = "row", "column"
_STRAY = 0.02  # the share of all names
_DIGITS = re.compile(r"([0-9]+)")


class Nodes(NamedTuple):
    """The d rows, as all agents number them."""

    dimension: int
    names: tuple[str, ...] = ()  # none if the data hold indices
    index_base: int = 0
    table: "tuple[Nodes, Nodes] | None" = None  # under `data.shape`: its rows, then its columns

    @property
    def sides(self) -> "tuple[Nodes, Nodes]":
        """What `i` and `j` refer to."""
        return self.table or (self, self)

    @property
    def shape(self) -> tuple[int, int]:
        """Of Z."""
        return self.sides[0].dimension, self.sides[1].dimension

    @property
    def size(self) -> str:
        """In words."""
        return "a {} × {} table".format(*self.shape) if self.table else f"d = {self.dimension}"

    @property
    def named(self) -> bool:
        return bool(self.sides[0].names)

    def labels(self) -> list[str]:
        """A side of a table may end in rows that have none."""
        return list(self.names) or [str(row + self.index_base) for row in range(self.dimension)]

    def named_at(self, rows: Array) -> list[Any]:
        """The names of those of these rows that have one, or else their indices."""
        if not self.names:
            return (rows + self.index_base).tolist()
        return [self.names[row] for row in rows[rows < len(self.names)]]

    def rows_of(self, names: Iterable[str]) -> Array:
        """The row of each name, or −1."""
        rows = {name: row for row, name in enumerate(self.labels())}
        spelled = names if self.names else map(_as_index, names)
        return np.array([rows.get(name, -1) for name in spelled], np.intp)

    def lookalikes(self) -> Iterator[Diagnostic]:
        """A warning of names that a spreadsheet or a typist may have made from one."""
        groups = defaultdict(list)
        for place, side in enumerate(self.table or [self]):
            for name in side.names:
                groups[place, loosely(name)].append(name)
        if alike := [" and ".join(names) for names in groups.values() if len(names) > 1]:
            yield (
                Diagnostic(
                    "similar_names",
                    "names that differ only in letter case or leading zeros count as different "
                    f"nodes: {listed(alike)}. If they are one node, spell it one way.",
                )
            )

    def strays(self) -> Iterator[Diagnostic]:
        """A warning if a few words, such as a typing error, have turned indices into names."""
        names = [name for side in self.table or [self] for name in side.names]
        words = [name for name in names if not _DIGITS.fullmatch(name)]
        if 0 < len(words) <= max(_STRAY * len(names), 2) and 2 * len(words) < len(names):
            yield (
                Diagnostic(
                    "stray_names",
                    f"i and j count as names and not as indices, because of {listed(words)}. The "
                    "factor's rows are in the order of the names. Correct any typing error.",
                )
            )


def named_nodes(names: Iterable[str]) -> Nodes:
    """In the order of a file manager: n2 comes before n10."""
    ordered = tuple(sorted(set(names), key=_natural))
    return Nodes(max(len(ordered), 1), ordered)


def table_nodes(shape: Sequence[int], names: Sequence[Iterable[str]], index_base: int) -> Nodes:
    """The rows of U = [L; R], given the names in `i` and those in `j`, if they hold any."""
    sides = []
    for size, own, what in zip(shape, names, SIDES, strict=True):
        sides.append(Nodes(size, named_nodes(own).names, index_base))
        if (count := len(sides[-1].names)) > size:
            raise InputError(
                f"the data name {count:,} {what}s, but data.shape allows {size:,}. Correct that, "
                "or look for a name that is misspelt."
            )
    return Nodes(sum(shape), index_base=index_base, table=(sides[0], sides[1]))


def loosely(name: str) -> str:
    """The same for names that differ only in their letter case or their leading zeros."""
    return name.casefold().lstrip("0")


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
