"""Whether the anchors agree with the ranges: a map that holds them, against one that does not."""

import numpy as np

from dmsense_mpi.errors import Diagnostic, listed
from dmsense_mpi.methods.survey.misfit import Misfit
from dmsense_mpi.sensing.anchors import best_motion

# Each coordinate that is held adds the variance of one range to the sum of squares, by chance.
_STRAIN, _ALLOWANCE = 3.0, 15.0  # so many times that, and so many variances besides, are no chance
_BIAS = 0.7  # of a mean range, in units of the noise: blocked paths alone lengthen a map by less
_DISPLACED = 5.0  # in units of the noise
_APART = 3.0  # a wrong anchor is so many times as far off as most
_UNDECIDED = Diagnostic(
    "anchors_contradict",
    "the anchors contradict the ranges, and there are too few ranges to tell which is wrong. "
    "Check the anchors' positions, and the largest residuals.",
)


def strained(held: Misfit, free: Misfit) -> bool:
    """Whether holding the anchors costs more than the noise of the ranges explains."""
    allowed = _STRAIN * held.mesh.anchors.known.size + _ALLOWANCE
    noise = max(min(held.noise, _APART * free.noise), free.most_noise)
    return held.loss - free.loss > allowed * noise**2


def contradiction(free: Misfit) -> list[Diagnostic]:
    """The warning for a strained map. The one with free anchors shows what is wrong with them."""
    mesh, anchors = free.mesh, free.mesh.anchors
    if free.spare <= anchors.known.size:
        return [_UNDECIDED]
    gaps, stretch, pieces = np.zeros(len(anchors)), 1.0, mesh.pieces[anchors.rows]
    for piece in np.unique(pieces):
        own = np.flatnonzero(pieces == piece)
        found, known = free.points[anchors.rows[own]], anchors.positions[own]
        turn, shift = best_motion(found, known, scaling=len(own) > mesh.space + 1)
        gaps[own] = np.linalg.norm(found @ turn + shift - known, axis=1)
        stretch = max(stretch, float(np.linalg.norm(turn[0])), key=lambda ratio: abs(ratio - 1))
    gaps, (stretch,) = mesh.agreed(gaps), mesh.agreed(np.array([stretch]))
    displaced = gaps > _DISPLACED * free.noise * stretch
    stretched = abs(stretch - 1) * mesh.typical > _BIAS * free.noise
    if (few := displaced & (gaps > _APART * np.median(gaps))).any():
        displaced = few
    elif stretched:
        return [
            Diagnostic(
                "anchors_contradict",
                f"the anchors contradict the ranges: they lie {stretch:.4g} times as far apart as "
                "the ranges say. Give both in one unit. If they are, the ranges have a bias.",
            )
        ]
    worst = [k for k in np.argsort(-gaps, kind="stable") if displaced[k]]
    names = listed([f"{anchors.names[k]} by {gaps[k]:.3g}" for k in worst])
    contradicting = Diagnostic(
        "anchors_contradict",
        f"the anchors contradict the ranges, which would move anchor {names}. Check their names "
        "and positions. They are held all the same, and bend the map.",
    )
    return [contradicting] if worst else []
