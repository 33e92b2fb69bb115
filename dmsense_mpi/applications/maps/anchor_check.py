"""Whether the anchors contradict the ranges: the map that holds them, beside one that does not."""

import numpy as np

from dmsense_mpi.applications.maps.anchors import best_motion
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic, listed

# Each coordinate that is held adds the variance of one range to the sum of squares, by chance.
_STRAIN, _ALLOWANCE = 3.0, 15.0  # so many times that, and so many variances besides, are no chance
_BIAS = 0.7  # of a mean range, in units of the noise: blocked paths alone lengthen a map by less
_DISPLACED = 5.0  # in units of the noise: an anchor that is off by less does not bend the map much
_WORSE = 2.5  # nor do anchors that raise the noise by less than this factor
_APART = 3.0  # a wrong anchor is so many times as far off as most
_UNDECIDED = Diagnostic(
    "anchors_contradict",
    "the anchors contradict the ranges, and there are too few ranges to tell which is wrong. "
    "Check the anchors' positions, and the largest residuals.",
)


class AnchorCheck:
    """`free` is the best map in which the anchors could move."""

    def __init__(self, free: Misfit) -> None:
        graph = free.graph
        self._free, self._anchors = free.resolving(0), graph.anchors
        self.aligned = graph.anchors.aligned(free.points, graph.pieces, roughly=True)
        moves = self.aligned[graph.anchors.rows] - graph.anchors.positions
        self.gaps = graph.agreed(np.linalg.norm(moves, axis=1))

    def with_better(self, other: Misfit) -> "AnchorCheck":
        """By another map with free anchors, if that fits better."""
        noise = min(self._free.most_noise, other.most_noise)
        return AnchorCheck(other) if other.loss(noise) < self._free.loss(noise) else self

    @property
    def in_place(self) -> bool:
        """Whether that map has all of them about where they are."""
        return bool(self.gaps.max() <= _DISPLACED * self._free.noise)

    def _strained(self, held: Misfit) -> bool:
        """Whether holding the anchors costs more than the noise of the ranges explains."""
        free, graph, rows = self._free, self._free.graph, self._anchors.rows
        held = held.resolving(0)
        long, short = held.outliers[rows].T / graph.repeats
        if (long + 2 * short > np.maximum(graph.degree[rows] / graph.repeats / 2, 2)).any():
            return True  # the robust loss has let go of that anchor
        # Ranges are never quite as the model has them, and with many that adds up to a strain.
        allowed = (_STRAIN * self._anchors.known.size + _ALLOWANCE) * graph.repeats
        allowed += graph.degree[rows].mean()
        noise = max(min(held.noise, _APART * free.noise), free.most_noise)
        scale = max(noise, held.most_noise)
        return held.loss(scale) - free.loss(scale) > allowed * noise**2

    def warnings(self, held: Misfit) -> list[Diagnostic]:
        """One, if the anchors strain the map, and bend it well beyond its noise."""
        free, anchors = self._free, self._anchors
        few_ranges = free.spare_pairs <= anchors.known.size
        worse = held.resolving(0).noise > _WORSE * free.most_noise and not few_ranges
        if not (worse or ((few_ranges or not self.in_place) and self._strained(held))):
            return []
        if few_ranges:  # any blocked path could then be met by moving its anchor
            blocked = held.heavy_tailed and not held.outliers[:, 1].any()
            return [] if blocked else [_UNDECIDED]
        unnamed = Diagnostic(
            "anchors_contradict",
            f"the anchors contradict the ranges, which miss the map by {held.spread:.2g}, but by "
            f"only {free.spread:.2g} if the anchors may move. Check their names and positions.",
        )
        return self._naming_the_cause() or [unnamed] * worse

    def _naming_the_cause(self) -> list[Diagnostic]:
        """The warning of another unit, or of the anchors that are displaced, if there is either."""
        free, anchors, (gaps, stretch) = self._free, self._anchors, self._beside_a_stretch()
        displaced = gaps > _DISPLACED * free.noise * stretch
        if (few := displaced & (gaps > _APART * np.median(gaps))).any():
            displaced = few
        elif abs(stretch - 1) * free.graph.typical > _BIAS * free.noise:
            stretched = Diagnostic(
                "anchors_contradict",
                f"the anchors contradict the ranges: they lie {stretch:.4g} times as far apart as "
                "the ranges say. Give both in one unit. If they are, the ranges have a bias.",
            )
            return [stretched]
        worst = [k for k in np.argsort(-gaps, kind="stable") if displaced[k]]
        names = listed([f"{anchors.names[k]} by {gaps[k]:.3g}" for k in worst])
        contradicting = Diagnostic(
            "anchors_contradict",
            f"the anchors contradict the ranges, which would move anchor {names}. Check their "
            "names and positions. They are held all the same, and may bend the map.",
        )
        return [contradicting] if worst else []

    def _beside_a_stretch(self) -> tuple[Array, float]:
        """The gaps if each piece of the map may also be scaled, and the scale farthest from 1."""
        graph, anchors = self._free.graph, self._anchors
        gaps, stretches, pieces = np.zeros(len(anchors)), [], graph.pieces[anchors.rows]
        for piece in np.unique(pieces):
            own = np.flatnonzero(pieces == piece)
            found, known = self._free.points[anchors.rows[own]], anchors.positions[own]
            turn, shift = best_motion(found, known, scaling=len(own) > graph.space + 1)
            gaps[own] = np.linalg.norm(found @ turn + shift - known, axis=1)
            stretches.append(np.linalg.norm(turn[0]))
        stretch = max(stretches, key=lambda ratio: abs(ratio - 1))
        return graph.agreed(gaps), float(graph.agreed(np.array(stretch)))
