"""The loops over ranges, for `arrays.compiled`. Points have shape (d, s).

`axes` is a tuple of length s, which Numba knows as it compiles, and so unrolls the loops over it.
The arcs that leave node i are those from `starts[i]` up to `starts[i + 1]`. An index that
is made unsigned spares the test for a negative one.
"""

import heapq
import math
from collections.abc import Iterable
from importlib import import_module

import numpy as np

from dmsense_mpi.arrays import Array, compiled

Axes = tuple[int, ...]
SPAN = 5  # along each axis, a grid point is coupled to itself and to two on either side


def measure(axes: Axes, pairs: Array, points: Array, lengths: Array) -> None:
    for e in range(len(pairs)):
        i, j, square = np.uintp(pairs[e, 0]), np.uintp(pairs[e, 1]), 0.0
        for axis in range(len(axes)):
            square += (points[i, axis] - points[j, axis]) ** 2
        lengths[e] = math.sqrt(square)


def pull(
    axes: Axes, pairs: Array, points: Array, lengths: Array, slopes: Array, gradient: Array
) -> None:
    """Add the gradient in the points of a loss with these slopes in the lengths."""
    for e in range(len(pairs)):
        if lengths[e] > 0:
            i, j, tension = np.uintp(pairs[e, 0]), np.uintp(pairs[e, 1]), slopes[e] / lengths[e]
            for axis in range(len(axes)):
                force = tension * (points[i, axis] - points[j, axis])
                gradient[i, axis] += force
                gradient[j, axis] -= force


def add_rows(places: Array, rows: Array, sums: Array) -> None:
    for e in range(len(places)):
        for column in range(rows.shape[1]):
            sums[places[e], column] += rows[e, column]


def add_moments(places: Array, rows: Array, weights: Array, sums: Array) -> None:
    """Add w x x^T for the rows x, shape (n, c, t), as a lower triangle that runs row by row."""
    for e in range(len(places)):
        for c in range(rows.shape[1]):
            entry = 0
            for p in range(rows.shape[2]):
                weighted = weights[e, c] * rows[e, c, p]
                for q in range(p + 1):
                    sums[places[e], c, entry] += weighted * rows[e, c, q]
                    entry += 1


def add_curvature(
    axes: Axes,
    pairs: Array,
    points: Array,
    weights: Array,
    across: Array,
    cells: Array,
    corners: Array,
    shares: Array,
    blocks: Array,
    coarse: Array,
) -> None:
    """Add each range's w (u u^T + `across` I), for its direction u, to both levels.

    A node moves with the `corners` of its cell, by its `shares`. `coarse[a, k]` couples grid point
    a to the k-th of those around it that come no earlier. Blocks are lower triangles. The two ends
    of a range whose cells do not touch are left uncoupled.
    """
    space, count, entries = len(axes), 1 << len(axes), len(axes) * (len(axes) + 1) // 2
    block, span = np.empty(entries), np.empty(space)
    code = np.zeros(count, np.intp)  # of each corner: its place in the cell, in base `SPAN`
    grid, place = np.empty(2 * count, np.intp), np.empty(2 * count, np.intp)
    share = np.empty(2 * count)
    for corner in range(count):
        for axis in range(space):
            code[corner] = SPAN * code[corner] + (corner >> (space - 1 - axis) & 1)
    for e in range(len(pairs)):
        i, j, square, shift, farthest = pairs[e, 0], pairs[e, 1], 0.0, 0, 0
        for axis in range(space):
            span[axis] = points[i, axis] - points[j, axis]
            square += span[axis] ** 2
            shift = SPAN * shift + cells[j, axis] - cells[i, axis]
            farthest = max(farthest, abs(cells[j, axis] - cells[i, axis]))
        if i == j or weights[e] == 0:
            continue
        along, entry = weights[e] / square if square > 0 else 0.0, 0
        for p in range(space):
            for q in range(p + 1):
                block[entry] = along * span[p] * span[q] + (p == q) * across[e] * weights[e]
                blocks[i, entry] += block[entry]
                blocks[j, entry] += block[entry]
                entry += 1

        for corner in range(count):
            other = count + corner
            grid[corner], grid[other] = corners[i, corner], corners[j, corner]
            place[corner], place[other] = code[corner], code[corner] + shift
            share[corner], share[other] = shares[i, corner], -shares[j, corner]
            if farthest == 0:
                share[corner] += share[other]
        moving = count if farthest == 0 else 2 * count
        for a in range(moving):
            for b in range(moving):
                k = place[b] - place[a]
                if k >= 0 and (farthest <= 1 or (a < count) == (b < count)):
                    point, both = np.uintp(grid[a]), share[a] * share[b]
                    for entry in range(entries):
                        coarse[point, np.uintp(k), entry] += both * block[entry]


def restrict(axes: Axes, corners: Array, shares: Array, gradient: Array, forces: Array) -> None:
    """Add the nodes' gradients to the grid's."""
    for i in range(len(corners)):
        for corner in range(1 << len(axes)):
            for axis in range(len(axes)):
                forces[np.uintp(corners[i, corner]), axis] += shares[i, corner] * gradient[i, axis]


def combine(
    axes: Axes,
    corners: Array,
    shares: Array,
    bend: Array,
    blocks: Array,
    gradient: Array,
    step: Array,
) -> None:
    """Each node's step: its block times its gradient, and its share of the grid's `bend`."""
    for i in range(len(corners)):
        for axis in range(len(axes)):
            total = 0.0
            for other in range(len(axes)):
                total += blocks[i, axis, other] * gradient[i, other]
            for corner in range(1 << len(axes)):
                total += shares[i, corner] * bend[np.uintp(corners[i, corner]), axis]
            step[i, axis] = total


def shorten(starts: Array, heads: Array, lengths: Array, shortened: Array, paths: Array) -> None:
    """Dijkstra's method, from the nodes whose paths are `shortened`."""
    waiting = [(paths[i], i) for i in range(len(paths)) if shortened[i]]
    heapq.heapify(waiting)
    while waiting:
        path, i = heapq.heappop(waiting)
        for e in range(starts[i], starts[i + 1] if path == paths[i] else 0):
            if path + lengths[e] < paths[heads[e]]:
                paths[heads[e]] = path + lengths[e]
                heapq.heappush(waiting, (path + lengths[e], heads[e]))


def plain(array: Array, dtype: type = np.float64) -> Array:
    """As the loops take it. For any other layout Numba would compile them again."""
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])


def axes_of(points: Array) -> Axes:
    return tuple(range(points.shape[-1]))


def load(spaces: Iterable[int]) -> None:
    """Have all the loops compiled for maps in these dimensions, or read from the cache.

    With them come the parts of SciPy that only agents need, and that take as long as a solve.
    """
    for part in "linalg", "spatial", "special":
        import_module(f"scipy.{part}")
    line, table, stack = (np.zeros((0, 2, 2)[:count]) for count in (1, 2, 3))
    places, pairs = line.astype(np.intp), table.astype(np.intp)
    for axes in (tuple(range(space)) for space in spaces):
        compiled(measure)(axes, pairs, table, line)
        compiled(pull)(axes, pairs, table, line, line, table)
        compiled(add_curvature)(axes, pairs, table, line, line, pairs, pairs, table, table, stack)
        compiled(restrict)(axes, pairs, table, table, table)
        compiled(combine)(axes, pairs, table, table, stack, table, table)
    compiled(add_rows)(places, table, table)
    compiled(add_moments)(places, stack, table, stack)
    compiled(shorten)(places, places, line, line > 0, line)
