"""The problem of a map: ranges between nodes, of which the anchors have known positions."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from dmsense_mpi.arrays import Array, components
from dmsense_mpi.errors import Diagnostic, InputError, listed
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.sensing.nodes import Nodes, loosely
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.sensing.problem import Problem

_REWEIGHTINGS = 30
_THIN = 3.0  # in units of the noise: ranges cannot tell the two sides of thinner anchors apart
_ROUNDING = 1e-4  # of their extent: as thin as typed coordinates on one line are
_TIE = 1e-9  # of the points' spread: where anchors leave a turn open, this leaves the map as it is


@dataclass(frozen=True, eq=False)
class Anchors:
    """There may be none. A factor's rows are positions relative to `origin`, to keep all digits."""

    names: tuple[str, ...]
    rows: Array  # (a,)
    known: Array  # (a, s), in the user's frame

    @classmethod
    def among(cls, nodes: Nodes, given: Mapping[str, Sequence[float]], space: int) -> "Anchors":
        """Those of the given anchors that are nodes."""
        rows = nodes.rows_of(given)
        found = [name for name, row in zip(given, rows, strict=True) if row >= 0]
        known = np.array([given[name] for name in found]).reshape(len(found), space)
        return cls(tuple(found), rows[rows >= 0], known)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def space(self) -> int:
        """s."""
        return self.known.shape[1]

    @cached_property
    def origin(self) -> Array:
        return self.known.sum(axis=0) / max(len(self), 1)

    @cached_property
    def positions(self) -> Array:
        return self.known - self.origin

    def only(self, chosen: Array) -> "Anchors":
        names = tuple(name for name, kept in zip(self.names, chosen, strict=True) if kept)
        return Anchors(names, self.rows[chosen], self.known[chosen])

    def unknowns(self, nodes: int, space: int) -> int:
        """Of a map of so many nodes: their coordinates, but for those held or for a motion."""
        return space * nodes - max(self.known.size, space * (space + 1) // 2)

    def leave_open(self, noise: float) -> list[Diagnostic]:
        """A warning if these anchors do not fix the map's frame, with ranges of this noise."""
        count, space = self.known.shape
        shape = "on one line" if space == 2 else "in one plane"
        remedy = f"It takes {space + 1} that are not {shape}."
        if count <= space:
            moves = "shifted, turned or" if not count else "turned or" if count < space else ""
            return [
                Diagnostic(
                    "too_few_anchors",
                    f"too few anchors: with {count} that ranges reach, the map may be "
                    f"{moves} mirrored. {remedy}".replace("  ", " "),
                )
            ]
        flat = Diagnostic(
            "flat_anchors",
            f"the anchors {listed(self.names)} are {'collinear' if space == 2 else 'coplanar'}, "
            f"or nearly so, and the map may be mirrored about them. {remedy}",
        )
        return [flat] if is_flat(self.known, _THIN * noise) else []

    def held(self, factor: Array) -> Array:
        """The factor with the anchors in their places."""
        if len(self):
            factor = factor.copy()
            factor[self.rows] = self.positions
        return factor

    def in_frame(self, factors: Array) -> Array:
        """The points of a factor, or of each in a stack, in the user's frame."""
        points = factors + self.origin
        points[..., self.rows, :] = self.known
        return points

    def aligned(self, factor: Array, pieces: Array) -> Array:
        """Each connected piece turned, mirrored and shifted onto the anchors that it holds."""
        factor = factor.copy()
        for piece in np.unique(pieces[self.rows]):
            own, nodes = pieces[self.rows] == piece, pieces == piece
            turn, shift = best_motion(factor[self.rows[own]], self.positions[own])
            factor[nodes] = factor[nodes] @ turn + shift
        return factor


def unreached(given: Sequence[str], reached: Anchors, nodes: Nodes) -> list[Diagnostic]:
    """A warning of the anchors that no range reaches."""
    found, known = set(reached.names), set(nodes.names)
    missing = [name for name in given if name not in found]
    spelled = {loosely(name): name for name in nodes.names}
    unknown = [name for name in missing if name not in known]
    alike = [spelled[key] for key in map(loosely, unknown) if key in spelled]
    hint = " Check the spelling." * bool(unknown)
    hint += f" The ranges have {listed(alike)}." * bool(alike)
    warning = Diagnostic(
        "unreached_anchors",
        f"no range reaches the anchor{'s' * (len(missing) > 1)} {listed(missing)}, which so "
        f"cannot place the map.{hint}",
    )
    return [warning] if missing else []


def is_flat(points: Array, thickness: float) -> bool:
    """Whether the points are this close to one line, or in space to one plane."""
    if len(points) <= points.shape[1]:
        return True
    lengths = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return bool(lengths[-1] <= max(thickness, _ROUNDING * lengths[0]))


def best_motion(points: Array, targets: Array, scaling: bool = False) -> tuple[Array, Array]:
    """R and t that bring `points` R + t close to the targets. R is orthogonal, or a multiple.

    It is the sum of the gaps that is least, and not of their squares, so that one wrong target
    moves nothing.
    """
    weights = np.ones(len(points))
    for _ in range(_REWEIGHTINGS):
        centre, aim = (np.average(each, axis=0, weights=weights) for each in (points, targets))
        spread = weights @ np.square(points - centre).sum(axis=1) or 1.0
        cross = (points - centre).T * weights @ (targets - aim) / spread
        left, sizes, right = np.linalg.svd(np.nan_to_num(cross) + _TIE * np.eye(len(cross)))
        turn = left @ right * (sizes.sum() if scaling else 1)
        gaps = np.linalg.norm((points - centre) @ turn + aim - targets, axis=1)
        if not np.median(gaps) > 0:
            break
        weights = 1 / np.maximum(gaps / np.median(gaps), 1)
    return turn, aim - centre @ turn


class Ranges(Operator):
    """y = ‖U[i] − U[j]‖, the root of what `squares` measures, and so not linear in Z.

    While it is `holding`, the anchors' rows count as their known positions, and have no gradient.
    """

    dtype = np.dtype(np.float64)

    def __init__(
        self, squares: Operator, pairs: Array, anchors: Anchors, holding: bool = True
    ) -> None:
        self.squares, self.pairs, self.anchors, self.holding = squares, pairs, anchors, holding
        self.count, self.dimension = squares.count, squares.dimension

    @classmethod
    def of(cls, squares: Operator, anchors: Anchors) -> "Ranges":
        if not hasattr(squares, "pairs"):
            raise InputError(
                f"data.space needs pairs of points, and {type(squares).__name__} has none."
            )
        return cls(squares, squares.pairs, anchors)

    def measure(self, factor: Array) -> Array:
        return np.sqrt(self.squares.measure(self._held(factor)))

    def product(self, weights: Array, block: Array) -> Array:
        return self.squares.product(weights, block)

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        def of_squares(squares: Array) -> tuple[float, Array]:
            lengths = np.sqrt(squares)
            value, slopes = loss(lengths)
            return value, slopes / np.where(lengths > 0, 2 * lengths, np.inf)

        held = self._held(factor)
        value, gradient = self.squares.loss_and_gradient(held, loss.through(of_squares))
        if self.holding:
            gradient[self.anchors.rows] = 0
        return value, gradient

    def select(self, indices: Array) -> "Ranges":
        part = self.squares.select(indices)
        return Ranges(part, self.pairs[indices], self.anchors, self.holding)

    def components(self, used: Array) -> Array:
        return components(self.pairs[used], self.dimension)

    def released(self) -> "Ranges":
        return Ranges(self.squares, self.pairs, self.anchors, holding=False)

    def _held(self, factor: Array) -> Array:
        return self.anchors.held(factor) if self.holding else factor


@dataclass(frozen=True)
class Positions(Model):
    """The factor's rows are the nodes' positions, and those of the anchors are constant."""

    anchors: Anchors

    def unknowns(self, rank: int, complex_valued: bool) -> int:
        return self.anchors.unknowns(self.dimension, max(rank, self.anchors.space))


class Lengths(Measurements):
    """Measurements whose operator is `Ranges`."""

    @classmethod
    def of(cls, squares: Measurements, anchors: Anchors) -> "Lengths":
        """Synthetic noise may have left a square negative."""
        operator, y = Ranges.of(squares.operator, anchors), np.sqrt(squares.y.clip(0))
        return cls(operator, y, squares.weight, unit=squares.unit, exact=squares.exact)

    def resampled(
        self, predicted: Array, noise: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Ranges also trade their residuals.

        A node with few ranges meets those too well, and would seem the better placed for it.
        """
        noise = super().resampled(predicted, noise, rng)[0] - predicted
        used = np.flatnonzero(self.weight)
        roots = np.sqrt(self.weight[used])
        noise[used] = rng.choice(noise[used] * roots, len(used)) / roots
        return predicted + noise, self.weight

    def fingerprint(self) -> str:
        """Without the anchors, which a resume compares by themselves."""
        return Measurements(
            cast(Ranges, self.operator).released(), self.y, self.weight
        ).fingerprint()


def released(problem: Problem) -> Problem:
    """The same ranges, with their anchors free to move."""
    other = copy(problem)
    other.operators = [cast(Ranges, operator).released() for operator in problem.operators]
    return other
