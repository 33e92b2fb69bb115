"""Sums, maxima and flags over all agents, of any length and in few bytes."""

import math
import zlib
from functools import cache

import numpy as np

from dmsense_mpi.arrays import Array, copies
from dmsense_mpi.methods.certificate import Pooled

_EXACT_BITS = 52  # of a whole number that is summed as a float


class Messages:
    """All agents make the same calls, and get the same results.

    `own` is a stack, with an array for each of the agents held here.
    """

    def __init__(self, pooled: Pooled) -> None:
        self._pooled, self.stacked = pooled, len(pooled.problem.operators)

    def total(self, own: Array) -> Array:
        return _unpadded(self._pooled.total(_padded(own)), own) if own.size else own[0]

    def largest(self, own: Array) -> Array:
        return _unpadded(self._pooled.largest(_padded(own)), own) if own.size else own[0]

    def anywhere(self, own: Array) -> Array:
        """Which flags any agent has set. They travel as digits that no sum can overflow."""
        bits = self._pooled.agents.bit_length()
        shifts, count = np.arange(0, _EXACT_BITS - bits + 1, bits), own[0].size
        digits = np.zeros((len(own), math.ceil(count / len(shifts)) * len(shifts)))
        digits[:, :count] = own.reshape(len(own), count)
        words = self.total(digits.reshape(len(own), -1, len(shifts)) @ 2.0**shifts)
        masks = ((1 << bits) - 1) << shifts
        return (words.astype(np.int64)[:, None] & masks > 0).ravel()[:count].reshape(own.shape[1:])

    def agreed(self, values: Array) -> Array:
        """Values that every agent has computed, made the same on all: the largest.

        Only other processors can have rounded them otherwise, so mostly a checksum is enough.
        """
        values = np.asarray(values)
        checksum = float(zlib.crc32(np.ascontiguousarray(values).data))
        highest, lowest = self._pooled.largest(np.array([[checksum, -checksum]])) * [1, -1]
        if highest == lowest:
            return values
        return self.largest(copies(values.astype(float), self.stacked)).astype(values.dtype)


def _padded(own: Array) -> Array:
    """A transport keeps buffers for each length, so there are only four between two powers of 2."""
    count = own[0].size
    step = 1 << max((count - 1).bit_length() - 3, 0)
    rows = np.zeros((len(own), math.ceil(count / step) * step))
    rows[:, :count] = own.reshape(len(own), count)
    return rows


def _unpadded(row: Array, own: Array) -> Array:
    return row[: own[0].size].reshape(own.shape[1:])


def symmetric(triangles: Array, size: int) -> Array:
    """The matrices of these lower triangles, which is how they travel."""
    return triangles[..., _places(size)]


@cache
def _places(size: int) -> Array:
    row, column = np.indices((size, size))
    lower = np.maximum(row, column)
    return lower * (lower + 1) // 2 + np.minimum(row, column)
