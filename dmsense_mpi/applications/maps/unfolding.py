"""The search of `auto` for a map without folds, and the check of the anchors against it.

An attempt is a few rough descents, between which the nodes that fit worst are placed again. The
first starts from landmarks, and each further one grows the whole map anew from one patch. The
anchors are free until a map is confirmed, so that they can be checked against it, and then held.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmsense_mpi.applications.maps.geometry import curvatures
from dmsense_mpi.applications.maps.graph import RangeGraph
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.ranges import best_motion, released
from dmsense_mpi.applications.maps.rigidity import flipped, other_sides
from dmsense_mpi.applications.maps.trilateration import gain, mended, regrown
from dmsense_mpi.errors import Diagnostic, listed
from dmsense_mpi.methods.strategies import Descent, Search, Strategy, Verdict
from dmsense_mpi.sensing.problem import Problem

_FIRST, _PATIENCE = 10, 40  # iterations of the first descent, which has no blocks, and of others
_DESCENTS = 4  # at most, in one attempt
_ATTEMPTS = 6  # at most, with the anchors free and again with them held
_AGREEING = 2  # that must come to a map again, to end the search while there are signs of a fold
_ROUGH = 1e-2  # in units of the noise: a rough descent ends at steps of this size
_SAME = 0.01  # two attempts agree if their losses differ by less than this share
_AS_STATED = 1.5  # a spread of up to so many times `loss_scale` needs no second attempt to agree

_UNFINISHED = Diagnostic(
    "map_unfinished",
    "the map may be folded: the search for it had not ended. Raise solver.iterations, and resume.",
)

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


class _Best(NamedTuple):
    """The best map of several attempts."""

    misfit: Misfit
    attempts: int
    agreed: int  # those that came to it again

    @property
    def confirmed(self) -> bool:
        stated = self.misfit.settings.stated_scale or 0
        return self.misfit.noiseless or self.agreed > 0 or self.misfit.spread <= _AS_STATED * stated


def unfolding(search: Search, first: Descent) -> Strategy[Verdict]:
    """Find the map with free anchors, then with held ones, and descend on that to the tolerance."""
    problem, free = released(first.problem), None
    fit = yield replace(first, problem=problem, patience=_FIRST, unfinished=[_UNFINISHED])
    start = Misfit(RangeGraph(fit.pooled, fit.factor.shape[1]), fit.factor, search.settings)
    best = yield from _best_map(search, problem, start, _DESCENTS - 1, None)

    if len(anchors := start.graph.anchors):
        problem, free = first.problem, best
        points = anchors.held(free.misfit.points)
        start = Misfit(RangeGraph(search.pooled(problem), anchors.space), points, search.settings)
        best = yield from _best_map(search, problem, start, _DESCENTS, free)

    # A fresh descent forgets its curvature, so these grow longer.
    misfit, patience, warnings = best.misfit, _PATIENCE, _warnings(best, free)
    while True:
        patience *= 2
        descent = _descent(search, problem, misfit, misfit.scale, search.tolerance)
        fit = yield replace(descent, patience=patience, unfinished=warnings)
        misfit = misfit.at(fit.factor)
        if fit.at_rest:
            break
    warnings = _warnings(best._replace(misfit=misfit), free)
    return Verdict(
        fit.pooled.stack(misfit.points),
        "stalled" if warnings else "converged",
        "global" if misfit.noiseless else "local",
        warnings,
    )


def _best_map(
    search: Search, problem: Problem, start: Misfit, descents: int, free: _Best | None
) -> Strategy[_Best]:
    """Attempts until the best map is sound. `free` is the best one before anchors were held."""
    graph, best = start.graph, None
    while True:
        new = yield from _attempt(search, problem, start, descents, best)
        if not graph.holding:
            new = new.at(graph.anchors.aligned(new.points, graph.pieces))
        best = _better(best, new) if best else _Best(new, attempts=1, agreed=0)

        misfit, descents = best.misfit, _DESCENTS
        if not misfit.noiseless and best.attempts <= len(sides := other_sides(misfit)):
            start = misfit.at(sides[best.attempts - 1])
        elif not _sound(best, free) and best.attempts < _ATTEMPTS:
            start = misfit.at(regrown(misfit, search.shared_stream))
        else:
            return best


def _attempt(
    search: Search, problem: Problem, misfit: Misfit, descents: int, best: _Best | None
) -> Strategy[Misfit]:
    """Descend roughly and mend the map, until that changes nothing."""
    kept = best and search.pooled(problem).stack(best.misfit.points)
    for _ in range(descents):
        extent = np.sqrt(misfit.points.var(axis=0).sum()) + misfit.graph.typical
        rough = float(misfit.graph.agreed(np.array(_ROUGH * misfit.noise / extent)))
        tolerance = max(rough, search.tolerance)
        descent = _descent(search, problem, misfit, max(misfit.scale, misfit.spread), tolerance)
        fit = yield replace(descent, best=kept)
        misfit = descended = misfit.at(fit.factor)
        for remedy in mended, flipped:
            misfit = misfit.at(remedy(misfit, search.shared_stream))
        if fit.at_rest and misfit is descended:
            break
    return misfit


def _descent(
    search: Search, problem: Problem, misfit: Misfit, scale: float, tolerance: float
) -> Descent:
    """From this map, under a loss that turns linear at `scale` if it is robust."""
    if search.settings.loss == "soft_l1":
        problem = problem.with_scale(scale)
    start, blocks = search.pooled(problem).stack(misfit.points), curvatures(misfit, scale)
    return Descent(problem, start, tolerance, _PATIENCE, blocks, unfinished=[_UNFINISHED])


def _better(best: _Best, new: Misfit) -> _Best:
    """After one more attempt. A clearly better map is one that no attempt has confirmed yet."""
    nats = gain(best.misfit, new, np.zeros(new.graph.nodes, int))[0]
    same = abs(nats) <= _SAME * new.graph.ranges + 1
    agreed = int(best.agreed * (same or nats <= 0) + same)
    return _Best(new if nats > 0 else best.misfit, best.attempts + 1, agreed)


def _sound(best: _Best, free: _Best | None) -> bool:
    """Whether no further attempt is needed."""
    misfit = best.misfit
    if misfit.noiseless or best.agreed >= _AGREEING:
        return True
    tested = best.attempts > 1 and best.confirmed
    borne_out = free and free.confirmed and not _strained(misfit, free.misfit)
    return bool(tested or borne_out) and not (misfit.gathered.any() or misfit.crowded.any())


def _warnings(best: _Best, free: _Best | None) -> list[Diagnostic]:
    warnings = _contradiction(free.misfit) if free and _strained(best.misfit, free.misfit) else []
    if warnings or best.confirmed or (free and free.confirmed):
        return warnings
    unconfirmed = (
        f"the map may be folded: {best.attempts} attempts from different starts did not come to it "
        "twice. Add ranges or anchors, or try another seed. If you know the error of a sound "
        "range, give it as solver.loss_scale."
    )
    return [Diagnostic("map_unconfirmed", unconfirmed)]


def _strained(held: Misfit, free: Misfit) -> bool:
    """Whether holding the anchors costs more than the noise of the ranges explains."""
    allowed = _STRAIN * held.graph.anchors.known.size + _ALLOWANCE
    noise = max(min(held.noise, _APART * free.noise), free.most_noise)
    return held.loss - free.loss > allowed * noise**2


def _contradiction(free: Misfit) -> list[Diagnostic]:
    """The warning for a strained map. The one with free anchors shows what is wrong with them."""
    graph, anchors = free.graph, free.graph.anchors
    if free.spare <= anchors.known.size:
        return [_UNDECIDED]
    gaps, stretch, pieces = np.zeros(len(anchors)), 1.0, graph.pieces[anchors.rows]
    for piece in np.unique(pieces):
        own = np.flatnonzero(pieces == piece)
        found, known = free.points[anchors.rows[own]], anchors.positions[own]
        turn, shift = best_motion(found, known, scaling=len(own) > graph.space + 1)
        gaps[own] = np.linalg.norm(found @ turn + shift - known, axis=1)
        stretch = max(stretch, float(np.linalg.norm(turn[0])), key=lambda ratio: abs(ratio - 1))
    gaps, (stretch,) = graph.agreed(gaps), graph.agreed(np.array([stretch]))
    displaced = gaps > _DISPLACED * free.noise * stretch
    stretched = abs(stretch - 1) * graph.typical > _BIAS * free.noise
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
