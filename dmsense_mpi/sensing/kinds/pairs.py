"""Measurements of pairs of indices: entries of Z, and squared distances between points."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.batches import slices
from dmsense_mpi.sensing.kinds.rank_one import Quadratic
from dmsense_mpi.sensing.operator import Operator

CHUNK = 2**12  # pairs whose rows of the factor are gathered at once, and stay in the cache


class Pairs(Operator):
    """One measurement of a real Z for each pair (i, j)."""

    dtype = np.dtype(np.float64)

    def __init__(self, pairs: Array, dimension: int) -> None:
        self.pairs = pairs  # (n, 2)
        self.count, self.dimension = len(pairs), dimension

    def select(self, indices: Array) -> Self:
        return type(self)(self.pairs[indices], self.dimension)

    def widened(self, dimension: int) -> Self:
        return type(self)(self.pairs, dimension)

    def components(self, used: Array) -> Array:
        return _components(self.pairs[used], self.dimension)


class Entries(Pairs):
    """y = Z[i, j]."""

    kind = "entries"

    def __init__(self, pairs: Array, dimension: int) -> None:
        super().__init__(pairs, dimension)
        self._pattern = _pattern(pairs, dimension)
        self._mirrored = self._pattern.T

    def measure(self, factor: Array) -> Array:
        entries, conjugate = np.empty(self.count), factor.conj()
        for chunk in slices(self.count, CHUNK):
            left = factor.take(self._pattern.row[chunk], axis=0)
            right = conjugate.take(self._pattern.col[chunk], axis=0)
            entries[chunk] = np.einsum("kr,kr->k", left, right).real
        return entries

    def product(self, weights: Array, block: Array) -> Array:
        self._pattern.data = self._mirrored.data = weights / 2
        return self._pattern @ block + self._mirrored @ block


class Distances(Pairs, Quadratic):
    """y = Z[i,i] + Z[j,j] − 2 Z[i,j] = ‖U[i] − U[j]‖^2, which is a^T Z a for a = e_i − e_j."""

    kind = "distances"

    def __init__(self, pairs: Array, dimension: int) -> None:
        super().__init__(pairs, dimension)
        signs, starts = np.tile([1.0, -1.0], self.count), np.arange(0, pairs.size + 1, 2)
        self._vectors = sparse.csr_array((signs, pairs.flatten(), starts), (self.count, dimension))
        self._transposed = self._vectors.T

    def _project(self, block: Array) -> Array:
        return self._vectors @ block

    def _combine(self, rows: Array) -> Array:
        return self._transposed @ rows


def joined_components(labels: Sequence[Array]) -> Array:
    """The labels 0, 1, ... of the points' components, when several agents' pairs are pooled."""
    points = np.arange(len(labels[0]))
    joined = points
    for own in labels:
        pairs = [np.column_stack([points, _first_of_each(each)]) for each in (joined, own)]
        joined = _components(np.concatenate(pairs), len(points))
    return joined


def _first_of_each(labels: Array) -> Array:
    """For each point, the first point with the same label."""
    unique = np.unique_all(labels)
    return unique.indices[unique.inverse_indices]


def _components(pairs: Array, dimension: int) -> Array:
    return connected_components(_pattern(pairs, dimension), directed=False)[1]


def _pattern(pairs: Array, dimension: int) -> sparse.coo_array:
    """The sparse d×d matrix with a 1 for each pair, in their order."""
    return sparse.coo_array((np.ones(len(pairs)), pairs.T.copy()), (dimension, dimension))
