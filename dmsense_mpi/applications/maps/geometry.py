"""Where a descent on a map starts, and its preconditioner: each node's curvature, and a grid.

Alone, the nodes' blocks leave the smooth bends of the whole map slow. So the preconditioner adds
an exact solve over the motions that are multilinear on a grid: a two-level additive Schwarz method.
"""

import math
from itertools import product
from typing import NamedTuple, cast

import numpy as np
import scipy
from numpy.random import Generator

from dmsense_mpi.applications.maps import kernels
from dmsense_mpi.applications.maps.graph import Messages, RangeGraph, symmetric
from dmsense_mpi.applications.maps.kernels import SPAN, axes_of, plain
from dmsense_mpi.applications.maps.landmarks import first_map
from dmsense_mpi.applications.maps.ranges import Ranges
from dmsense_mpi.arrays import Array, compiled, norm
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.geometry import Geometry
from dmsense_mpi.methods.lbfgs import Coordinates

_GAIN = 0.7  # two nodes that both correct their range would overshoot

_NODES_IN_A_CELL = {2: 6, 3: 40}  # with so many, the coarse matrix is as long as a few gradients
_REACH = 1.5  # in mean lengths: in a cell no narrower, few ranges skip a cell
_WIDER = 1.15  # the least by which a cell that is too small grows
_BAND = 50, 10_000  # numbers of the coarse factor: so many for each node, and so many besides
_BITS = 16  # of a grid point's key, for each axis

_COARSE_SHARE = 0.7  # of its step, since the blocks repeat the sharpest bends of the grid
_STIFFENING = 0.01  # of a node's curvature, for the directions that its ranges leave open
_ACROSS = 1e-7, 0.1  # bounds on the curvature across a range, as a share of that along it
_SHIFT = 1e-8  # of a node's curvature, on the coarse diagonal: the map may be free to move
_OFFSET_LEFT = 0.3  # of the offset's curvature, once the nodes have given way to it


class MapGeometry(Geometry):
    """Its `scales` are the whole preconditioner, which every descent of `auto` brings along."""

    memory = 5  # under this preconditioner more pairs save no iterations

    def scales_at(self, factor: Array, streams: list[Generator]) -> "TwoLevel":
        return TwoLevel(Pooled.of(self.problem, self.mix), factor)

    def coordinates(self, factor: Array, misfit: Array | float, gain: Array) -> Coordinates:
        return cast(TwoLevel, self.scales)

    def start_and_step(self, given: Array | None) -> tuple[Array, float]:
        """The automatic step is always safe."""
        pooled, step = Pooled.of(self.problem, self.mix), self.settings.step_size
        graph = RangeGraph(pooled, self.settings.columns)
        points = first_map(graph, self.seed, None if given is None else pooled.mean(given))
        # The loss is curved at most like half the weighted Laplacian, and so like its diagonal.
        curvature = graph.at_nodes(graph.weight).max() / max(graph.ranges, 1)
        return pooled.stack(points), 1 / (curvature or 1) if step == "auto" else step

    def start_and_gain(
        self, given: Array | None, accuracy: float | None = None
    ) -> tuple[Array, Array]:
        assert given is not None
        return given, np.full(len(given), _GAIN)

    def local_curvature(self, start: Array) -> float:
        return self._steepest(start)

    def start_near(self, factor: Array, noise: float) -> Array:
        return factor


class Grid(NamedTuple):
    """The cells that hold nodes, and their corners. All agents have the same but for `shares`."""

    keys: Array  # of the grid points, in order along the longest axis and then along the others
    cells: Array  # (d, s)
    corners: Array  # (d, 2^s): indices of the keys
    shares: Array  # (d, 2^s): the corners' weights in each node's motion

    @classmethod
    def over(cls, points: Array, moving: Array, least: float, messages: Messages) -> "Grid":
        """Cells are at least so wide, and as much wider as keeps the work linear in the nodes."""
        nodes, space = points.shape
        points = np.nan_to_num(points - points.min(axis=0))
        order = messages.agreed(np.argsort(-points.max(axis=0), kind="stable"))
        points, width = points[:, order], max(least, points.max() / 2 ** (_BITS - 1))
        digits, cube = _digits(space), np.array([*product((0, 1), repeat=space)])
        while True:
            cells = messages.agreed((points / width).astype(np.intp, order="C"))
            held, cell = np.unique(cells @ digits, return_inverse=True)
            room = _NODES_IN_A_CELL[space] * (len(held) - len(cube)) / nodes
            if room <= 1:
                keys, corners = np.unique(held[:, None] + cube @ digits, return_inverse=True)
                band = np.searchsorted(keys, keys + 2 * digits[0]) - np.arange(len(keys))
                if space**2 * len(keys) * band.max() <= _BAND[0] * nodes + _BAND[1]:
                    break
            width *= max(room ** (1 / space), _WIDER)
        within, shares = points / width - cells, 1.0 * moving[:, None]
        for along in within.T:
            shares = np.stack([shares * (1 - along)[:, None], shares * along[:, None]], axis=2)
            shares = shares.reshape(nodes, -1)
        return cls(keys, cells, corners.reshape(len(held), -1).take(cell, axis=0), shares)

    def band(self, coarse: Array) -> Array:
        """In LAPACK's lower form, the matrix of these blocks, shape (points, neighbours, s, s)."""
        count, neighbours, space, _ = coarse.shape
        steps = np.array([*product(range(-2, 3), repeat=space)])[-neighbours:] @ _digits(space)
        wanted = self.keys[:, None] + steps
        found = np.searchsorted(self.keys, wanted).clip(max=count - 1)
        a, k = np.nonzero(self.keys[found] == wanted)
        blocks, below = coarse[a, k], space * (found[a, k] - a)
        # Row r of a column holds the entry that lies r below the diagonal.
        band = np.zeros((space * count, below.max() + space))
        for p, q in product(range(space), repeat=2):
            lower = slice(None) if p >= q else below > 0
            band[space * a[lower] + q, below[lower] + p - q] = blocks[lower, p, q]
        return band.T


def _digits(space: int) -> Array:
    return 1 << _BITS * np.arange(space)[::-1]


class TwoLevel:
    """The `Coordinates` of a descent from this factor, in which steps are the map's own."""

    def __init__(self, pooled: Pooled, factor: Array) -> None:
        problem, messages = pooled.problem, Messages(pooled)
        operators = cast(list[Ranges], problem.operators)
        points = operators[0].points_of(factor)
        (self._nodes, space), self._axes = points.shape, axes_of(points)

        fits = [*zip(problem.losses, pooled.measure(factor), strict=True)]
        weights = [np.nan_to_num(loss.curvature(p)) / pooled.agents for loss, p in fits]
        own = zip(weights, fits, strict=True)
        sums = [(w.sum(), w @ np.abs(f.observed), w @ (p - f.observed) ** 2) for w, (f, p) in own]
        weight, length, square = np.nan_to_num(pooled.total(np.array(sums))).tolist()
        # A range that misses by r resists a turn by r / l, of either sign. The square of that
        # damps large turns while the map is rough, and leaves a long strip free to bend later.
        across = float(np.clip(square * weight / (length**2 or 1), *_ACROSS))
        self._offset = 1 / (_OFFSET_LEFT * weight or 1)

        typical = length / weight if length else 1.0
        self._size = max(float(np.linalg.norm(points - points.mean(axis=0))), typical / 2)

        moving = np.ones(self._nodes, bool)
        moving[operators[0].anchors.rows] = not operators[0].holding
        grid = self._grid = Grid.over(points, moving, _REACH * typical, messages)
        entries = space * (space + 1) // 2
        blocks = np.zeros((len(fits), self._nodes, entries))
        coarse = np.zeros((len(fits), len(grid.keys), math.ceil(SPAN**space / 2), entries))
        offset = operators[0].offset_of(factor)
        for k, (operator, loss) in enumerate(zip(operators, problem.losses, strict=True)):
            turning = np.where(loss.observed > offset, across, 1.0)  # 0 has no direction
            ranges = self._axes, operator.pairs, points, weights[k], turning
            compiled(kernels.add_curvature)(*ranges, *grid[1:], blocks[k], coarse[k])

        blocks = symmetric(messages.total(blocks), space)
        self._blocks = _inverses(blocks + ridge_for(blocks, _STIFFENING))
        band = grid.band(symmetric(messages.total(coarse) / _COARSE_SHARE, space))
        band[0] += _SHIFT * (weight / self._nodes or 1)
        self._factor, failed = scipy.linalg.lapack.dpbtrf(band, lower=1, overwrite_ab=1)
        if failed:  # only after an overflow
            self._factor = np.full((1, band.shape[1]), np.inf)

    def precondition(self, gradient: Array) -> Array:
        step, layout = self._offset * plain(gradient), (self._axes, *self._grid[2:])
        for own, moved in zip(plain(gradient), step, strict=True):
            forces = np.zeros((len(self._grid.keys), len(self._axes)))
            compiled(kernels.restrict)(*layout, own, forces)
            bend = scipy.linalg.lapack.dpbtrs(self._factor, forces.ravel(), lower=1)[0]
            compiled(kernels.combine)(*layout, bend.reshape(forces.shape), self._blocks, own, moved)
        return step

    def of_step(self, step: Array) -> Array:
        return step

    def to_step(self, block: Array) -> Array:
        return block

    def of_gradient(self, gradient: Array) -> Array:
        return gradient

    def length(self, step: Array) -> Array:
        """As a share of the map's size."""
        return norm(step) / self._size

    def reach(self, step: Array) -> Array:
        return self.length(step)

    def growth(self, gradient: Array) -> Array:
        return np.zeros(len(gradient))


def ridge_for(matrices: Array, share: Array | float) -> Array:
    """For each matrix, I times this share of its trace; or I itself if that is 0."""
    size = np.einsum("...aa->...", matrices)[..., None, None]
    return np.where(size > 0, share * size, 1) * np.eye(matrices.shape[-1])


def _inverses(blocks: Array) -> Array:
    """Of symmetric 2×2 or 3×3 matrices, by their cofactors. LAPACK is slow on so small ones."""
    if blocks.shape[-1] == 2:
        cofactors = blocks[..., ::-1, ::-1] * [[1, -1], [-1, 1]]
    else:
        cofactors = np.cross(blocks[..., [1, 2, 0], :], blocks[..., [2, 0, 1], :])
    determinants = np.einsum("...a,...a->...", blocks[..., 0, :], cofactors[..., 0, :])
    return plain(cofactors / determinants[..., None, None])
