"""A table whose rows are eliminated: given the columns, each site solves the rows that it holds.

A row that several sites measure is *shared*, and solved by all from one sum. Only that sum, and
sums for each column, ever leave a site. `kernels` has the layout of moments and sums.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dmsense_mpi.applications.tables import kernels
from dmsense_mpi.arrays import Array, compiled
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.results.posterior import means_in, width_of
from dmsense_mpi.sensing.losses import Squared
from dmsense_mpi.sensing.problem import Problem, Work

_NUMBERS, _ENTRIES = 2**16, 2**15  # of the moments and the entries of a block, to stay in the cache
_WIDTH = 2**13  # columns. A block's `scatter` visits all, so blocks grow with a wider table.


@dataclass(frozen=True, eq=False)
class Rows:
    """One site's entries by row, with the shared rows last. All weights are positive."""

    starts: Array  # (rows + 1,)
    columns: Array
    values: Array
    weights: Array
    slots: Array  # of its shared rows, among all that are shared
    holders: Array  # and how many sites measure each

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    @property
    def alone(self) -> int:
        """The rows that no other site measures."""
        return self.height - len(self.slots)

    @cached_property
    def portions(self) -> Array:
        """What each row counts for in a sum over all sites."""
        return np.concatenate([np.ones(self.alone), 1 / self.holders])

    def sparse(self, numbers: Array, width: int) -> Any:
        """The matrix with these numbers at its entries."""
        from scipy.sparse import csr_array

        return csr_array((numbers, self.columns, self.starts), (self.height, width))


@dataclass(frozen=True, eq=False)
class Columns:
    """All that the rows are solved from. An entry is x·v + centre, for a row x and a column v."""

    moments: Array  # of each v
    size: int  # D
    prior: Array  # (D,): the precisions of a row's coordinates, whose means are 0
    # Those of the Bayesian fit, in which the last coordinate of x is 1.
    centres: Array | None = None
    noise: Array | None = None  # the variance of an entry of weight 1

    @cached_property
    def means(self) -> Array:
        return means_in(self.moments, self.size).copy()

    @property
    def vectors(self) -> Array:
        """V of the table X V^T: the means with their centres."""
        vectors = self.means.copy()
        vectors[:, -1] += 0 if self.centres is None else self.centres
        return vectors


class Block:
    """Consecutive rows of the k-th site held here, with their entries."""

    moments: Array  # these three once it is `solved`
    means: Array
    residuals: Array

    def __init__(
        self, k: int, site: Rows, rows: slice, columns: Columns, credence: Sequence[Array] | None
    ) -> None:
        self.site, self.rows, self.size, self._given = k, rows, columns.size, columns
        self.entries = entries = slice(site.starts[rows.start], site.starts[rows.stop])
        self.starts = site.starts[rows.start : rows.stop + 1] - entries.start
        self.columns, self.portions = site.columns[entries], site.portions[rows]
        self.values = site.values[entries]  # less their centres
        self.weights = self.precisions = site.weights[entries]  # the latter are over the noise
        self.credence = np.ones(len(self.values)) if credence is None else credence[k][entries]
        if columns.centres is not None and columns.noise is not None:
            places = self.columns.astype(np.intp)  # or each `take` would convert them
            self.values = self.values - columns.centres.take(places)
            self.precisions = self.weights / columns.noise.take(places)

    def gathered(self, prior: Array) -> Array:
        """Each row's sums, which begin as the `prior`."""
        sums = np.tile(prior, (len(self.portions), 1))
        entries = self.starts, self.columns, self.values, self.precisions * self.credence
        compiled(kernels.gather)(*entries, read_only(self._given.moments), self.size, sums)
        return sums

    def solved(self, sums: Array) -> Self:
        fixed, spread = (-1, 0.0) if self._given.noise is None else (self.size - 1, 1.0)
        self.moments = solve(sums, self.size, fixed, spread)
        self.means = np.ascontiguousarray(means_in(self.moments, self.size))
        self.residuals = np.empty(len(self.values))
        entries = self.starts, self.columns, self.values
        compiled(kernels.subtract)(*entries, self.means, self._given.means, self.residuals)
        return self

    @property
    def gram(self) -> Array:
        """What these rows' means add to X^T X."""
        return self.means.T * self.portions @ self.means

    def scatter(self, weights: Array, sums: Array) -> None:
        """Add these rows to the sums of their columns.

        Sorted by column, the entries pass once through those sums, which are too large for a cache.
        """
        ends, rows = np.zeros(len(sums) + 2, self.starts.dtype), np.empty_like(self.columns)
        entries, numbers = (self.starts, self.columns, self.values), np.empty((2, len(rows)))
        compiled(kernels.transpose)(*entries, weights, ends, rows, numbers, sums)
        by_column = ends[:-1], rows, *numbers
        compiled(kernels.gather)(*by_column, read_only(self.moments), self.size, sums)


class Elimination(Problem):
    """The problem of the columns alone, for the sites in this process."""

    def __init__(
        self,
        sites: Sequence[Rows],
        width: int,
        shared: int,
        height: int,
        weight: float,
        agents: int,
    ) -> None:
        """All `agents` have `height` rows, of which some are `shared`, and this total `weight`."""
        self.sites, self.dimension, self.shared, self.height = sites, width, shared, height
        self.losses = [Squared(site.values, site.weights) for site in sites]
        self.dtype, self.ridge, self.work = np.dtype(np.float64), 0.0, Work()
        self.weight, self.ridge_unit, self.constrained = weight, 1.0, False
        self.loss_unit = agents / (4 * weight)  # from a site's sum of squares to its f_i

    @cached_property
    def held(self) -> Array:
        """For each site here, its count of entries in each column."""
        return np.array([np.bincount(s.columns, minlength=self.dimension) for s in self.sites])

    def counts(self, mix: Mix) -> Array:
        """Each column's entries at all sites."""
        return mix.total(self.held.astype(float))[0]

    def solved(
        self, mix: Mix, columns: Columns, credence: Sequence[Array] | None = None
    ) -> Iterator[Block]:
        """All rows held here. An entry's weight is multiplied by its `credence`."""
        self.work.add()
        prior = np.zeros(width_of(columns.size))
        prior[diagonal(columns.size)] = columns.prior
        growth = max(self.dimension // _WIDTH, 1)
        limits = growth * _NUMBERS // len(prior), growth * _ENTRIES
        shared = []
        for k, site in enumerate(self.sites):
            for rows in _cuts(site.starts[: site.alone + 1], *limits):
                block = Block(k, site, rows, columns, credence)
                yield block.solved(block.gathered(prior))
            if self.shared:
                shared.append(Block(k, site, slice(site.alone, site.height), columns, credence))
        totals = self.over_holders(mix, [block.gathered(0 * prior) for block in shared])
        for block, sums in zip(shared, totals, strict=True):
            yield block.solved(sums + prior)

    def over_holders(self, mix: Mix, parts: Sequence[Array]) -> Sequence[Array]:
        """Each site's array by row, whose last rows are the shared ones, with those summed."""
        if not self.shared:
            return parts
        own = np.zeros((len(parts), self.shared, *parts[0].shape[1:]))
        tails = [
            part[len(part) - len(s.slots) :] for part, s in zip(parts, self.sites, strict=True)
        ]
        for stack, site, tail in zip(own, self.sites, tails, strict=True):
            stack[site.slots] = tail
        total = mix.total(own)[0]
        for site, tail in zip(self.sites, tails, strict=True):
            tail[:] = total[site.slots]
        return parts

    def residuals(
        self, mix: Mix, columns: Columns, credence: Sequence[Array] | None = None
    ) -> list[Array]:
        """Those of each site's entries, with its rows solved."""
        found = self.empty()
        for block in self.solved(mix, columns, credence):
            found[block.site][block.entries] = block.residuals
        return found

    def matrix(self, mix: Mix, numbers: Sequence[Array]) -> "SparseTable":
        """The table with each site's `numbers` at its entries."""
        pairs = zip(self.sites, numbers, strict=True)
        return SparseTable(self, mix, [site.sparse(own, self.dimension) for site, own in pairs])

    def by_column(self, mix: Mix, numbers: Sequence[Array]) -> Array:
        """Each column's sum of a number for each entry, over all sites."""
        pairs = zip(self.sites, numbers, strict=True)
        return mix.total(np.array([np.bincount(s.columns, n, self.dimension) for s, n in pairs]))[0]

    def ones(self) -> list[Array]:
        """A 1 for each entry of each site."""
        return [np.ones(len(site.values)) for site in self.sites]

    def empty(self) -> list[Array]:
        """Room for a number for each."""
        return [np.empty(len(site.values)) for site in self.sites]

    def squares(self) -> Array:
        """Each site's weighted sum of squared values."""
        return np.array([site.weights @ site.values**2 for site in self.sites])

    def about_means(self, mix: Mix, weights: Sequence[Array], totals: Array) -> tuple[Array, Array]:
        """Each column's mean and its sum of squares about that, under weights of these `totals`."""
        pairs = [*zip(self.sites, weights, strict=True)]
        means = self.by_column(mix, [w * site.values for site, w in pairs]) / totals
        squares = [w * (site.values - means.take(site.columns)) ** 2 for site, w in pairs]
        return means, self.by_column(mix, squares)


class SparseTable(NamedTuple):
    """A sparse matrix E whose rows lie at the sites."""

    problem: Elimination
    mix: Mix
    parts: list[Any]

    def times(self, block: Array) -> Sequence[Array]:
        """Each site's rows of E V."""
        return self.problem.over_holders(self.mix, [part @ block for part in self.parts])

    def transposed_times(self, rows: Sequence[Array]) -> Array:
        """E^T U, given each site's rows of U."""
        self.problem.work.add()
        own = [part.T @ block for part, block in zip(self.parts, rows, strict=True)]
        return self.mix.total(np.array(own))[0]


def solve(sums: Array, size: int, fixed: int = -1, spread: float = 0.0) -> Array:
    moments = np.empty((len(sums), width_of(size)))
    sums = np.require(sums, requirements=("C", "W"))  # or it would be compiled a second time
    compiled(kernels.solve)(sums, size, fixed, spread, moments)
    return moments


def read_only(array: Array) -> Array:
    """A state's arrays may be so. If all are, a kernel is compiled only once."""
    view = array.view()
    view.flags.writeable = False
    return view


def compile_kernels(index: np.dtype[Any]) -> None:
    """In the set-up, where a rank may take its time. Its indices have this type."""
    import scipy.sparse  # noqa: F401

    starts, places = np.zeros(1, index), np.zeros(0, index)
    none, table = np.zeros(0), np.zeros((0, 0))
    fixed = read_only(table)
    compiled(kernels.gather)(starts, places, none, none, fixed, 0, table)
    compiled(kernels.transpose)(starts, places, none, none, starts, places, table, table)
    compiled(kernels.subtract)(starts, places, none, table, table, none)
    compiled(kernels.leave_out)(starts, places, none, none, none, table, fixed, 0, none, none, none)
    compiled(kernels.reweigh)(starts, none, none, 0.0, none, none)
    compiled(kernels.cauchy_sums)(places, none, none, none, table)
    compiled(kernels.count_modes)(places, none, np.zeros(0, np.intp), table)
    solve(table, 0)


def diagonal(size: int) -> Array:
    """Its places in a lower triangle that is stored by rows."""
    return np.arange(size) * (np.arange(size) + 3) // 2


def _cuts(starts: Array, rows: int, entries: int) -> Iterator[slice]:
    """Runs of at most so many rows, and of about so many entries unless one row has more."""
    first, height = 0, len(starts) - 1
    while first < height:
        last = min(int(starts[first]) + entries, starts[-1])
        full = int(starts.searchsorted(starts.dtype.type(last)))  # another type would copy them
        yield slice(first, first := max(min(full, first + rows), first + 1))
