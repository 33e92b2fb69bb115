"""The Jacobian of dense measurements, J_j = A_j U, kept in single precision.

It takes r/d of the memory of the packed matrices, so it mostly lies in the cache, and a product
with J^T J is far quicker than a pass over the data. Forming it takes two or three passes' time.
"""

import numpy as np

from dmsense_mpi.applications.dense.packing import Packing
from dmsense_mpi.arrays import Array, compiled

_LANES = 8  # measurements that lie side by side, so that one vector instruction serves them all
_BAND = 5  # columns of the A_j that are multiplied at once; more would not stay in the cache
_LANE_GROUP = np.dtype([(f"pair{i}", np.uint64) for i in range(_LANES // 2)])  # moved as one


class Jacobian:
    """Its rows are sqrt(w_j) A_j U, over a `size` that single precision could not hold."""

    def __init__(
        self, packed: Array, packing: Packing, factor: Array, weights: Array, size: float
    ) -> None:
        dimension, length = packing.dimension, np.linalg.norm(factor) or 1.0
        # The real and the imaginary part of A[i, k] multiply the rows U[k] and i U[k].
        parts = [factor, 1j * factor] if packing.dtype.kind == "c" else [factor]
        block = np.stack(parts, axis=1).reshape(len(parts) * dimension, -1).view(np.float64)
        # The tile holds a row's numbers, then their negatives, and then a zero.
        signed = packing.source + packing.width * (packing.sign < 0)
        places = np.where(packing.sign, signed, 2 * packing.width).reshape(dimension, -1).T

        spare = (0, -len(block) % _BAND), (0, 0)
        block = np.ascontiguousarray(np.pad(block / length, spare).T, np.float32)
        places = np.ascontiguousarray(np.pad(places, spare), np.uint64)
        scales = np.pad(np.sqrt(weights) * (length / size), (0, -len(packed) % _LANES))
        tile = np.zeros((2 * packing.width + 1) * _LANES, np.float32)
        band = np.empty((_BAND, dimension * _LANES), np.float32)
        rows = np.empty((len(scales), len(block), dimension), np.float32)
        groups = tile.view(_LANE_GROUP), band.view(_LANE_GROUP)
        compiled(_multiply)(packed, scales, places, block, len(parts), tile, band, *groups, rows)
        self._rows, self._size = rows.reshape(len(rows), len(block) * dimension), size

    def __call__(self, direction: Array) -> Array:
        """The Gauss-Newton matrix times D, which is sum_j 2 w_j <A_j U, D> A_j U."""
        length = np.linalg.norm(direction) or 1.0
        numbers = np.ascontiguousarray(direction / length).view(np.float64).T
        product = (self._rows @ numbers.astype(np.float32).ravel()) @ self._rows
        product = product.reshape(numbers.shape).T.astype(np.float64, order="C")
        return 2 * length * self._size**2 * product.view(direction.dtype)


def _multiply(
    packed: Array,
    scales: Array,
    places: Array,
    block: Array,
    parts: int,
    tile: Array,
    band: Array,
    tile_groups: Array,
    band_groups: Array,
    rows: Array,
) -> None:
    """Eight packed rows are interleaved in the `tile`, and unpacked into the `band` piece by piece.

    A triangle's own rows are too short and ragged for vector instructions. Those of the band are
    8 d long. The `groups` are views of the two, with the eight lanes of a number as one item.
    """
    (count, width), dimension = packed.shape, places.shape[1]
    sums = np.empty((len(block), dimension * _LANES), np.float32)
    for first in range(0, count, _LANES):
        for t in range(width):
            for lane in range(_LANES):  # the last row stands in for any past the end
                number = packed[min(first + lane, count - 1), t]
                tile[_LANES * t + lane] = number * scales[first + lane]
        negatives = tile[_LANES * width :]
        for t in range((parts - 1) * _LANES * width):
            negatives[t] = -tile[t]
        sums[:] = 0
        for left in range(0, len(places), _BAND):
            for k in range(_BAND):
                for i in range(dimension):
                    band_groups[k, i] = tile_groups[places[left + k, i]]
            for column in range(len(block)):
                factors, own = block[column, left:], sums[column]
                for t in range(len(own)):
                    total = own[t]
                    for k in range(_BAND):
                        total += band[k, t] * factors[k]
                    own[t] = total
        for column in range(len(block)):
            for i in range(dimension):
                for lane in range(_LANES):
                    rows[first + lane, column, i] = sums[column, _LANES * i + lane]
