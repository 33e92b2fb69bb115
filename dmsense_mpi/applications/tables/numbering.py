"""How the sites of a table number their rows and columns, with none told of another's rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmsense_mpi.applications.tables.elimination import Rows
from dmsense_mpi.applications.tables.rectangle import Cells
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.ids import Ids
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes


class Coded(NamedTuple):
    """One side of a site's entries."""

    names: list[str]  # distinct
    codes: Array  # for each entry, the place of its name

    @classmethod
    def of(cls, ids: Ids) -> "Coded":
        places = {name: place for place, name in enumerate(dict.fromkeys(ids.names))}
        if len(places) == len(ids.names):
            return cls(ids.names, ids.codes)
        return cls([*places], np.array([*map(places.get, ids.names)], np.intp)[ids.codes])


def sides_of(share: Measurements) -> tuple[Coded, Coded]:
    if share.ends:
        return Coded.of(share.ends.ids[0]), Coded.of(share.ends.ids[1])
    if len(share.y):
        raise InputError("these measurements are no entries of a table.")
    return Coded([], np.zeros(0, int)), Coded([], np.zeros(0, int))


class Sharing(NamedTuple):
    """What the leader tells one site of its own rows."""

    slots: Array  # each one's among the rows that several sites have, or −1
    holders: Array  # how many have it

    @classmethod
    def alone(cls, rows: int) -> "Sharing":
        return cls(np.full(rows, -1), np.ones(rows, int))

    @classmethod
    def of_all(cls, places: Sequence[Array]) -> tuple[list["Sharing"], int, int]:
        """From the places of each site's rows. With the counts of all rows, and of shared ones."""
        _, rows, holders = np.unique(
            np.concatenate(places), return_inverse=True, return_counts=True
        )
        slots = np.where(holders > 1, np.cumsum(holders > 1) - 1, -1)
        parts = np.split(rows, np.cumsum([*map(len, places)])[:-1])
        return (
            [cls(slots[own], holders[own]) for own in parts],
            len(holders),
            int(np.sum(holders > 1)),
        )


class Layout(NamedTuple):
    """What all sites learn of the table."""

    nodes: Nodes  # without the names of its rows
    fitted: list[int]  # the places of the columns that any site has
    height: int  # likewise, the count of such rows
    shared: int  # and of those that several have


def grouped(rows: Array, height: int) -> tuple[Array, Array]:
    """Where each row's entries start, and the order that sorts them by row and is otherwise stable.

    SciPy transposes a matrix by a counting sort, which is far faster than `argsort`.
    """
    from scipy.sparse import csc_array

    count = len(rows)
    index = np.int32 if max(count, height) < 2**31 else np.int64  # as SciPy has them in `Rows`
    one_in_each_column = np.ones(count, bool), rows.astype(index), np.arange(count + 1, dtype=index)
    matrix = csc_array(one_in_each_column, (height, count)).tocsr()
    return matrix.indptr, matrix.indices


def by_row(share: Measurements, sharing: Sharing) -> tuple[Rows, Array]:
    """The entries that have a weight, and the sequence of their rows."""
    assert isinstance(share.operator, Cells)
    sequence = np.argsort(sharing.slots >= 0, kind="stable")
    rows, columns = share.operator.pairs.T
    places = np.argsort(sequence)[rows]
    places[share.weight == 0] = len(sequence)  # one more row, which is cut off
    starts, order = grouped(places, len(sequence) + 1)
    starts, order = starts[:-1], order[: starts[-2]]
    del places
    last = sequence[np.sum(sharing.slots < 0) :]
    entries = columns.astype(starts.dtype)[order], share.y[order], share.weight[order]
    return Rows(starts, *entries, sharing.slots[last], sharing.holders[last]), sequence
