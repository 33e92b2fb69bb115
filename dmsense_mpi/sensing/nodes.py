"""The rows of U: what they are called, and which of them the measured pairs connect."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, components
from dmsense_mpi.errors import Diagnostic, InputError, listed
from dmsense_mpi.ids import INDEX

SIDES = "row", "column"
_STRAY = 0.02  # the share of all names
_DIGITS = re.compile(r"([0-9]+)")
_NUMERAL = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_YEAR = re.compile(r"(19|20)\d\d")
_DATE = re.compile(rf"({_YEAR.pattern}([-/.]\d\d?){{2}}|(\d\d?[-/.]){{2}}{_YEAR.pattern})\b")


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
        return any(side.names for side in self.sides)

    def labels(self) -> list[str]:
        """A side of a table may end in rows that have none."""
        return list(self.names) or [str(row + self.index_base) for row in range(self.dimension)]

    def named_at(self, rows: Array) -> list[Any]:
        """The names of those of these rows that have one, or else their indices."""
        if not self.names:
            return (rows + self.index_base).tolist()
        return [self.names[row] for row in rows[rows < len(self.names)]]

    def rows_of(self, ids: Iterable[str]) -> Array:
        """The row of each, or −1."""
        if self.names:
            rows = {name: row for row, name in enumerate(self.names)}
            return np.array([rows.get(name, -1) for name in ids], np.intp)
        numbers = [int(name) if INDEX.fullmatch(name) else -1 for name in ids]
        places = np.array(numbers, np.intp) - self.index_base
        return np.where((places >= 0) & (places < self.dimension), places, -1)

    def lookalikes(self) -> Iterator[Diagnostic]:
        """A warning of names that a spreadsheet or a typist may have made from one."""
        groups, dates = defaultdict(list), defaultdict[int, dict[str, str]](dict)
        for place, side in enumerate(self.table or [self]):
            for name in side.names:
                groups[place, loosely(name)].append(name)
                if date := _DATE.match(name):
                    dates[place].setdefault(re.sub(r"\d+", "0", _YEAR.sub("Y", date[0])), name)
        spellings = *groups.values(), *(each.values() for each in dates.values())
        if alike := [" and ".join(names) for names in spellings if len(names) > 1]:
            yield Diagnostic(
                "similar_names",
                "names count as different nodes if they differ in letter case, leading zeros or "
                f"the spelling of a date: {listed(alike)}. Spell each node one way.",
            )

    def strays(self, words: bool = True) -> Iterator[Diagnostic]:
        """A warning if a few ids, such as a typing error, have turned indices into names.

        They are odd numbers, those beyond a table's shape, or with `words` anything else.
        """
        sides = self.table or [self]
        if not (words or all(_NUMERAL.fullmatch(name) for side in sides for name in side.names)):
            return
        odd, count = [], sum(len(side.names) for side in sides)
        for side in sides:
            most = side.dimension if self.table else np.inf
            odd += [
                name for name in side.names if not _DIGITS.fullmatch(name) or float(name) > most
            ]
        if 0 < len(odd) <= max(_STRAY * count, 2) and 2 * len(odd) < count:
            yield Diagnostic(
                "stray_names",
                f"i and j count as names and not as indices, because of {listed(odd)}. The "
                "factor's rows are in the order of the names. Correct any typing error.",
            )


def named_nodes(names: Iterable[str]) -> Nodes:
    """In the order of a file manager: n2 comes before n10."""
    ordered = tuple(sorted(set(names), key=_natural))
    return Nodes(max(len(ordered), 1), ordered)


def table_nodes(
    shape: Sequence[int] | str, names: Sequence[Iterable[str]], index_base: int
) -> Nodes:
    """The rows of U = [L; R], given the names in `i` and those in `j`, if they hold any.

    Under the shape `auto` it has just those.
    """
    sides = []
    for place, (own, what) in enumerate(zip(map(named_nodes, names), SIDES, strict=True)):
        size = len(own.names) if isinstance(shape, str) else shape[place]
        sides.append(Nodes(size, own.names, index_base))
        if (count := len(sides[-1].names)) > size:
            raise InputError(
                f"the data name {count:,} {what}s, but data.shape allows {size:,}. Correct that, "
                "or look for an id that is misspelt."
            )
    return table_of(sides[0], sides[1])


def table_of(rows: Nodes, columns: Nodes) -> Nodes:
    return Nodes(rows.dimension + columns.dimension, (), columns.index_base, (rows, columns))


def loosely(name: str) -> str:
    """The same for names that differ only in their letter case or their leading zeros."""
    return name.casefold().lstrip("0")


def _natural(name: str) -> str:
    """A number is ordered by its length first. No name holds the character that ends each part."""
    parts = _DIGITS.split(name.casefold())
    parts[1::2] = [chr(1 + len(number := each.lstrip("0"))) + number for each in parts[1::2]]
    return "\0".join([*parts, "", name])


def pattern(pairs: Array, shape: tuple[int, int]) -> Any:
    """The sparse matrix with a 1 for each pair, in their order."""
    from scipy.sparse import coo_array

    return coo_array((np.ones(len(pairs)), pairs.T.copy()), shape)


def paired(labels: Sequence[Array]) -> Array:
    """Which points any agent has in a pair, given each one's `Operator.components()`."""
    return np.any([np.bincount(own)[own] > 1 for own in labels], axis=0)


def pieces(labels: Sequence[Array], tied: Array | None = None) -> Array:
    """A label for each point, by all agents' pairs together. Those at `tied` count as one."""
    points = np.arange(len(labels[0]))
    joined = points if tied is None else np.where(np.isin(points, tied), -1, points)
    for own in labels:
        pairs = [np.column_stack([points, first_of_each(each)]) for each in (joined, own)]
        joined = components(np.concatenate(pairs), len(points))
    return joined


def disconnected(labels: Sequence[Array], tied: Array | None = None) -> Iterator[Diagnostic]:
    """A warning if the points are in several `pieces`."""
    if labels and len(sizes := np.bincount(pieces(labels, tied))) > 1:
        yield Diagnostic(
            "disconnected",
            f"the measured pairs leave the {sizes.sum()} points in {len(sizes)} disconnected "
            f"pieces, the largest with {sizes.max()}. The data do not say how the pieces lie "
            "to each other. Measure pairs between them, and check data.index_base and "
            "data.dimension.",
        )


def first_of_each(labels: Array) -> Array:
    """For each point, the first point with the same label."""
    unique = np.unique_all(labels)
    return unique.indices[unique.inverse_indices]
