"""Whether sites use the same ids for different rows, as when each numbers its own from 0.

Then many cells are measured at two sites, with values that have nothing to do with each other. The
leader learns a sample of the cells in shared rows, and of a few that two sites have, one bit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import Diagnostic

_SAMPLE, _COMPARED = 2**15, 2**10  # cells
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # odd, so that all cells keep different keys
_FEWEST = 4  # entries of a site in a column, for their mean to divide high from low
_BY_NOISE, _ODDS = 0.2, 20.0  # how often two measurements of one cell may lie on either side


class Marks(NamedTuple):
    """A sample of one site's cells, which is the same for any site that has them."""

    keys: Array  # ascending
    high: Array  # whether the value is above the site's mean of that column

    @classmethod
    def of(cls, rows: Array, columns: Array, values: Array, width: int) -> "Marks":
        """`rows` are numbered alike on all sites, and −1 where no other has them."""
        counts = np.bincount(columns, minlength=width)
        means = np.bincount(columns, values, width) / counts.clip(1)
        kept = np.flatnonzero((rows >= 0) & (counts >= _FEWEST)[columns])
        keys = (rows[kept].astype(np.int64) * width + columns[kept]).astype(np.uint64) * _SCRAMBLE
        lowest = np.argpartition(keys, _SAMPLE)[:_SAMPLE] if len(keys) > _SAMPLE else slice(None)
        keys, first = np.unique(keys[lowest], return_index=True)
        kept = kept[lowest][first]
        return cls(keys, values[kept] > means[columns[kept]])


def clashes(team: Team, sites: Sequence[Marks]) -> list[Diagnostic]:
    """The leader gets the warning, if there is one."""
    keys = np.concatenate([np.zeros(0, np.uint64), *team.collect([site.keys for site in sites])])
    keys, counts = np.unique(keys, return_counts=True)
    twice = team.share(keys[counts > 1][:_COMPARED])
    own = [Marks(*(each[np.isin(site.keys, twice)] for each in site)) for site in sites]
    high, low = np.zeros((2, len(twice)))
    for told in team.collect(own):
        high[twice.searchsorted(told.keys)] += told.high
        low[twice.searchsorted(told.keys)] += ~told.high
    pairs = (high + low) * (high + low - 1) / 2
    differing = float(np.sum(high * low / pairs.clip(1)))
    evidence = differing * np.log(0.5 / _BY_NOISE) + (len(twice) - differing) * np.log(
        0.5 / (1 - _BY_NOISE)
    )
    warning = Diagnostic(
        "rows_clash",
        f"at least {len(twice):,} cells are measured at two sites, with values that have little to "
        "do with each other. Rows with the same id have been taken for one. If each site numbers "
        "its own rows, set data.rows: private.",
    )
    return [warning] if team.leads and evidence > np.log(_ODDS) else []
