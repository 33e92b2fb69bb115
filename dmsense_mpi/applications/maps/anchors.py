"""The nodes whose positions are known, and whether they fix a map's frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic, listed
from dmsense_mpi.sensing.nodes import Nodes, loosely

_REWEIGHTINGS, _ROUGHLY = 30, 6
THIN = 0.25  # of their length: points of a smaller width lie near a line or plane
_BLURRED = 3.0  # in units of the noise: ranges cannot tell the two sides of thinner anchors apart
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

    def leave_open(self, noise: float, mirrorable: bool = False) -> list[Diagnostic]:
        """A warning if these anchors do not fix the map's frame, with ranges of this noise.

        A map is `mirrorable` if it has been found to fit about as well on their other side.
        """
        count, space = self.known.shape
        shape = "line" if space == 2 else "plane"
        remedy = f"It takes {space + 1} that are well away from one {shape}."
        if count <= space:
            moves = "shifted, turned or " if not count else "turned or " if count < space else ""
            cause = f"with {count} that ranges reach, the map may be {moves}mirrored"
            return [Diagnostic("too_few_anchors", f"too few anchors: {cause}. {remedy}")]
        _, lengths, axes = np.linalg.svd(self.positions, full_matrices=False)
        if not (mirrorable or is_flat(self.known, min(_BLURRED * noise, THIN * lengths[0]))):
            return []
        place = f"lie within {np.abs(self.positions @ axes[-1]).max():.2g} of one {shape}"
        if is_flat(self.known, 0):
            place = "are collinear" if space == 2 else "are coplanar"
        flat = Diagnostic(
            "flat_anchors",
            f"the anchors {listed(self.names)} {place}, and the ranges would fit a map that is "
            f"mirrored in it about as well. {remedy}",
        )
        return [flat]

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

    def aligned(self, factor: Array, pieces: Array, roughly: bool = False) -> Array:
        """Each connected piece turned, mirrored and shifted onto the anchors that it holds."""
        factor = factor.copy()
        for piece in np.unique(pieces[self.rows]):
            own, nodes = pieces[self.rows] == piece, pieces == piece
            turn, shift = best_motion(factor[self.rows[own]], self.positions[own], roughly=roughly)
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


def best_motion(
    points: Array, targets: Array, scaling: bool = False, roughly: bool = False
) -> tuple[Array, Array]:
    """R and t that bring `points` R + t close to the targets. R is orthogonal, or a multiple.

    It is the sum of the gaps that is least, and not of their squares, so that one wrong target
    moves nothing.
    """
    weights = np.ones(len(points))
    for _ in range(_ROUGHLY if roughly else _REWEIGHTINGS):
        centre, aim = (weights @ each / weights.sum() for each in (points, targets))
        spread = weights @ np.square(points - centre).sum(axis=1) or 1.0
        cross = (points - centre).T * weights @ (targets - aim) / spread
        left, sizes, right = np.linalg.svd(np.nan_to_num(cross) + _TIE * np.eye(len(cross)))
        turn = left @ right * (sizes.sum() if scaling else 1)
        gaps = np.linalg.norm((points - centre) @ turn + aim - targets, axis=1)
        if not np.median(gaps) > 0:
            break
        weights = 1 / np.maximum(gaps / np.median(gaps), 1)
    return turn, aim - centre @ turn
