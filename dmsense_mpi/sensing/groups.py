"""Runs of consecutive measurements that belong together, such as a setting's outcomes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmsense_mpi.arrays import Array


@dataclass(frozen=True, eq=False)
class Groups:
    """The units in which measurements are shared out, held out or drawn."""

    size: int | Array  # of all groups, or of each
    measurements: int
    outcomes: bool = True  # whether they are a setting's, and not the parts of a complex value

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def single(self) -> bool:
        """Whether each measurement stands alone."""
        return bool(np.ndim(self.size) == 0 and self.size == 1)

    @cached_property
    def sizes(self) -> Array:
        count = np.size(self.size) if np.ndim(self.size) else self.measurements // int(self.size)
        return np.broadcast_to(self.size, count)

    @cached_property
    def starts(self) -> Array:
        return self.sizes.cumsum() - self.sizes

    def rows(self, chosen: Array) -> Array:
        """The measurements of these groups, in this order."""
        if self.single:
            return chosen
        sizes = self.sizes[chosen]
        shifts = self.starts[chosen] - sizes.cumsum() + sizes
        return np.repeat(shifts, sizes) + np.arange(sizes.sum())

    def numbers(self, rows: Array) -> Array:
        """The whole groups that these measurements make up: the inverse of `rows`."""
        return np.searchsorted(self.starts, rows[np.isin(rows, self.starts)])

    def among(self, rows: Array) -> int | Array:
        """The `size` of the whole groups that these measurements make up."""
        if not np.ndim(self.size):
            return self.size
        return self.sizes[self.numbers(rows)]

    def spread(self, values: Array) -> Array:
        """Each group's value, for each of its measurements."""
        return np.repeat(values, self.size)

    def sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)

    def independent(self, y: Array, weight: Array) -> int:
        """At most so many independent numbers are among these measurements.

        All settings' outcomes sum to the same trace, and those never seen count as one.
        """
        if self.single or not (self.outcomes and weight.any()):
            return int(np.count_nonzero(weight))
        return int(np.minimum(self.sums((weight * y != 0).astype(int)), self.sizes - 1).sum()) + 1
