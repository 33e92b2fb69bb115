"""How the sites of a table number their rows and columns, with none told of another's rows.

Sites may use the same ids for different rows, as when each numbers its own from 0. `clashes` warns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmsense_mpi.applications.tables.elimination import Rows
from dmsense_mpi.applications.tables.rectangle import Cells
from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.ids import Ids
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes

_SAMPLE, _COMPARED = 2**15, 2**10  # cells
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # odd, so that all cells keep different keys
_FEWEST = 4  # entries of a site in a column, for their mean to divide high from low
_BY_NOISE, _ODDS = 0.2, 20.0  # how often two measurements of one cell may lie on either side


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
        _, _, rows, holders = np.unique_all(np.concatenate(places))
        shared = holders > 1
        slots = np.where(shared, shared.cumsum() - 1, -1)
        parts = np.split(rows, np.cumsum([*map(len, places)])[:-1])
        return [cls(slots[own], holders[own]) for own in parts], len(holders), int(shared.sum())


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


class CellSample(NamedTuple):
    """A sample of one site's cells, which is the same for any site that has them."""

    keys: Array  # ascending
    high: Array  # whether the value is above the site's mean of that column

    @classmethod
    def of(cls, rows: Array, columns: Array, values: Array, width: int) -> "CellSample":
        """`rows` are numbered alike on all sites, and −1 where no other has them."""
        counts = np.bincount(columns, minlength=width)
        means = np.bincount(columns, values, width) / counts.clip(1)
        kept = np.flatnonzero((rows >= 0) & (counts >= _FEWEST)[columns])
        keys = (rows[kept].astype(np.int64) * width + columns[kept]).astype(np.uint64) * _SCRAMBLE
        lowest = np.argpartition(keys, _SAMPLE)[:_SAMPLE] if len(keys) > _SAMPLE else slice(None)
        keys, first = np.unique(keys[lowest], return_index=True)
        kept = kept[lowest][first]
        return cls(keys, values[kept] > means[columns[kept]])


def clashes(team: Team, sites: Sequence[CellSample]) -> list[Diagnostic]:
    """On the leader, a warning if many cells have unrelated values at two sites.

    It learns a sample of the cells in shared rows, and of a few that two sites have, one bit.
    """
    keys = np.concatenate([np.zeros(0, np.uint64), *team.collect([site.keys for site in sites])])
    keys, counts = np.unique(keys, return_counts=True)
    twice = team.share(keys[counts > 1][:_COMPARED])
    own = [CellSample(*(each[np.isin(site.keys, twice)] for each in site)) for site in sites]
    high, low = np.zeros((2, len(twice)))
    for told in team.collect(own):
        high[twice.searchsorted(told.keys)] += told.high
        low[twice.searchsorted(told.keys)] += ~told.high
    pairs = (high + low) * (high + low - 1) / 2
    differing = float(np.sum(high * low / pairs.clip(1)))
    alike = len(twice) - differing
    evidence = differing * np.log(0.5 / _BY_NOISE) + alike * np.log(0.5 / (1 - _BY_NOISE))
    warning = Diagnostic(
        "rows_clash",
        f"at least {len(twice):,} cells are measured at two sites, with values that have little to "
        "do with each other. Rows with the same id have been taken for one. If each site numbers "
        "its own rows, set data.rows: private.",
    )
    return [warning] if team.leads and evidence > np.log(_ODDS) else []
