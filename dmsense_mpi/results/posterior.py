"""What the Bayesian fit of a table knows of each row and column, and the predictions from it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import CHUNK, Array, gathered, slices


class Posterior(NamedTuple):
    """An entry is x·v, for its row's D numbers x and its column's v, plus the column's centre.

    Each array ends in one more row or column, at the place −1, that stands for any unseen one.
    A spread is the lower triangle of a covariance, row by row.
    """

    rows: Array
    row_spreads: Array
    columns: Array
    column_spreads: Array
    centres: Array
    noise: Array  # by column: the variance of a sound measurement of the mean weight
    outlying: Array  # the share of the entries that were taken for outliers
    leeway: Array  # residuals were divided by this before they were judged

    @property
    def row_offsets(self) -> Array:
        """Their variance. The last numbers of x are the offset and 1."""
        return np.array(unpacked(self.row_spreads[-1], self.rows.shape[1])[-2, -2], float)

    def at(self, places: Array) -> "Posterior":
        """With these columns alone, which are zeros at the place −1, and only the unseen row."""
        own: dict[str, Any] = {
            name: (getattr(self, name)[places].T * (places >= 0)).T
            for name in ("columns", "column_spreads", "centres", "noise")
        }
        return self._replace(rows=self.rows[-1:], row_spreads=self.row_spreads[-1:], **own)

    def values(self, i: Array, j: Array) -> Array:
        return gathered(self.rows, self.columns, i, j) + self.centres[j]

    def deviations(self, i: Array, j: Array) -> Array:
        """The standard deviations of new measurements of these entries."""
        first, second = triangle(self.rows.shape[1])
        twice, variances = 2.0 - (first == second), self.noise[j]
        for chunk in slices(len(i), CHUNK):
            x, v = self.rows[i[chunk]], self.columns[j[chunk]]
            of_x, of_v = self.row_spreads[i[chunk]], self.column_spreads[j[chunk]]
            terms = of_x * (v[:, first] * v[:, second] + of_v) + of_v * x[:, first] * x[:, second]
            variances[chunk] += (terms @ twice).clip(0)
        return np.sqrt(variances)


@cache
def triangle(size: int) -> tuple[Array, Array]:
    """The row and the column of each number in a lower triangle."""
    first, second = np.tril_indices(size)
    return first, second


@cache
def _places(size: int) -> Array:
    places, (first, second) = np.zeros((size, size), np.intp), triangle(size)
    places[first, second] = places[second, first] = np.arange(len(first))
    return places


def width_of(size: int) -> int:
    """Of the moments of so many numbers x: the lower triangle of E[x x^T], and then E[x]."""
    return size * (size + 3) // 2


def means_in(moments: Array, size: int) -> Array:
    return moments[..., width_of(size) - size : width_of(size)]


def spreads_in(moments: Array, size: int) -> Array:
    (first, second), means = triangle(size), means_in(moments, size)
    return moments[..., : len(first)] - means.take(first, axis=-1) * means.take(second, axis=-1)


def moments_of(means: Array, spreads: Array | float = 0.0) -> Array:
    first, second = triangle(means.shape[-1])
    outer = means.take(first, axis=-1) * means.take(second, axis=-1)
    return np.concatenate([outer + spreads, means], axis=-1)


def unpacked(triangles: Array, size: int) -> Array:
    """The symmetric matrices with which these rows begin."""
    return triangles.take(_places(size), axis=-1)


def packed(matrices: Array) -> Array:
    return matrices[..., *triangle(matrices.shape[-1])]
