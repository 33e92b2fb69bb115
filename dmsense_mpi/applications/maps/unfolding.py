"""The search of `auto` for a map without folds.

An attempt is a few rough descents under the Cauchy loss, whose scale follows the residuals down.
Between them, the nodes that fit worst are placed again. Further attempts are made only on evidence:
around the signs of a fold, or from one patch if the map as a whole is in doubt. The anchors are
free until a map is confirmed, so that they can be checked against it, and then held.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.applications.maps.anchor_check import AnchorCheck
from dmsense_mpi.applications.maps.calibration import (
    FinalLoss,
    as_a_scale,
    is_material,
    scale_warnings,
    with_offset,
    without_blunders,
)
from dmsense_mpi.applications.maps.descents import (
    PATIENCES,
    calm,
    descended,
    factors_of,
    roughly,
    sharper,
    under_cauchy,
)
from dmsense_mpi.applications.maps.graph import RangeGraph
from dmsense_mpi.applications.maps.landmarks import first_map
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.residuals import WIDTH
from dmsense_mpi.applications.maps.rigidity import flipped, other_sides
from dmsense_mpi.applications.maps.stars import robust, with_best_tags
from dmsense_mpi.applications.maps.trilateration import (
    creases,
    doubtful,
    mended,
    regrown,
    regrown_around,
    whole_gain,
)
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.starts import leading_axes
from dmsense_mpi.methods.strategies import Search, Strategy, Verdict
from dmsense_mpi.sensing.problem import Problem

_SLACK = 0.02  # of a shortest path: the landmarks' map is rougher than that anyway
# Of a typical range. At a finer scale a fold would pass for a few outliers, and feel no pull.
_RESOLUTION, _CLOSER = 0.01, 5  # and by what a second search divides that
_BENT = 0.25  # of a typical range: anchors that are off by less have only bent the map
_FAR_ENOUGH = 1e-6  # the tolerance of a descent with released anchors
_LAST = 60  # the patience of the first descent to the tolerance

_FEW = 0.1  # the share of near pairs with no range, below which a large fold would stand out
_ATTEMPTS = 6  # at most, with the anchors free and again with them held
_AGREEING = 2  # that must come to a map again, to end the search while there are signs of a fold
_SAME = 0.01  # two attempts agree if they differ by fewer nats than this for each range
_AS_STATED = 1.5  # a spread of up to so many times `loss_scale` needs no second attempt to agree

# A third axis also absorbs noise, which lowers the spread of a flat map by up to about a quarter.
_FAR_BETTER = 0.5


class Unfolded(NamedTuple):
    verdict: Verdict
    misfit: Misfit
    loss_scale: float | None  # if it was chosen


class _Best(NamedTuple):
    """The best map of several attempts."""

    misfit: Misfit
    checkable: bool  # whether it is settled, on so many and so good ranges that a fold would show
    creases: Array  # the nodes at which one does
    attempts: int = 1
    agreed: int = 0  # those that came to it again

    @classmethod
    def of(cls, misfit: Misfit, settled: bool) -> "_Best":
        if misfit.noiseless:
            return cls(misfit, misfit.redundant, np.zeros(misfit.graph.nodes, bool))
        rich = misfit.redundant and misfit.precise
        return cls(misfit, settled and rich and misfit.non_edge_share < _FEW, creases(misfit))

    @property
    def confirmed(self) -> bool:
        misfit, stated = self.misfit, self.misfit.settings.stated_scale or 0
        met = misfit.noiseless or misfit.spread <= _AS_STATED * stated
        return met or self.agreed > 0 or self.checkable


class _Free(NamedTuple):
    """What the search with free anchors has left for that with held ones."""

    confirmed: bool
    checkable: bool
    check: AnchorCheck
    warnings: Sequence[Diagnostic] = ()  # of the offset


def unfolding(
    search: Search, problem: Problem, space: int, given: Array | None
) -> Strategy[Unfolded]:
    """Find the map with free anchors, then with held ones, and descend on that to the tolerance."""
    graph = RangeGraph(search.pooled(problem), space).with_anchors(held=False)
    points = first_map(graph, search.seed, given, _SLACK)
    start = Misfit(graph, points, search.settings, resolution=_RESOLUTION * graph.typical)
    best = yield from _best_map(search, start, None)
    # In a flat hall a fold makes only small residuals. Precise ranges show them all the same.
    finer = best.misfit.resolving(start.resolution / _CLOSER)
    if not finer.noiseless and finer.spread < _CLOSER * finer.resolution and finer.folded.any():
        best = yield from _best_map(search, finer, None)
    if best.checkable or not len(graph.anchors):
        best = yield from _calibrated(search, best)
    best, free = (yield from _held(search, best)) if len(graph.anchors) else (best, None)
    return (yield from _finished(search, best, free))


def _best_map(search: Search, start: Misfit, free: _Free | None) -> Strategy[_Best]:
    """Attempts until the best map is sound."""
    best, rng = None, search.shared_stream
    while True:
        new = yield from _attempt(search, start, best.misfit if best else None)
        best = _better(best, new) if best else new
        misfit = best.misfit
        if not misfit.noiseless and best.attempts <= len(sides := other_sides(misfit)):
            start = misfit.at(sides[best.attempts - 1])
        elif _sound(best, free) or best.attempts >= _ATTEMPTS:
            return best
        elif best.checkable and best.creases.any():
            start = misfit.at(regrown_around(misfit, best.creases, best.attempts, rng))
        else:
            start = misfit.at(regrown(misfit, rng))


def _attempt(search: Search, misfit: Misfit, best: Misfit | None) -> Strategy[_Best]:
    """Descend roughly and mend the map, until that leaves no more than a few lone nodes to move."""
    graph, rng = misfit.graph, search.shared_stream
    misfit = with_best_tags(misfit, robust(misfit.most_noise), rng)
    cleared = np.zeros(graph.nodes, bool)  # placed again to no avail, and no neighbour moved since
    for patience in PATIENCES:
        before = misfit
        misfit, at_rest = yield from roughly(search, before, patience, best)
        if misfit.noiseless:
            return _Best.of(misfit, settled=True)
        if sharper(misfit, before) and misfit.spread > misfit.resolution:
            continue
        settled = (at_rest or calm(misfit, before)) and not sharper(misfit, before)
        tried = doubtful(misfit)
        points = _repaired(misfit, tried & ~cleared, settled, rng)
        moved = graph.agreed((points != misfit.points).any(axis=1))
        beside = graph.beside(moved)
        if settled and not (moved.any() and (misfit.folded.any() or _grouped(graph, moved))):
            found = _Best.of(misfit, settled=True)
            return found._replace(misfit=misfit.at(points))
        misfit, cleared = misfit.at(points), (cleared | tried) & ~(beside | misfit.suspect)
    return _Best.of(misfit, settled=False)


def _repaired(misfit: Misfit, nodes: Array, settled: bool, rng: Generator) -> Array:
    """The map with these nodes placed again, and if it is `settled`, with others flipped over."""
    points = mended(misfit, nodes, rng)
    if not settled:
        return points
    others = flipped(misfit, rng)
    if others is misfit.points or points is misfit.points:
        return points if others is misfit.points else others
    moved = misfit.graph.agreed((points != misfit.points).any(axis=1))
    return np.where((moved | misfit.graph.beside(moved))[:, None], points, others)


def _grouped(graph: RangeGraph, nodes: Array) -> bool:
    return bool(np.bincount(graph.clusters(nodes)).max() > graph.space + 1)


def _better(best: _Best, new: _Best) -> _Best:
    """After one more attempt. A clearly better map is one that no attempt has confirmed yet."""
    nats = whole_gain(best.misfit, new.misfit)
    same = abs(nats) <= _SAME * new.misfit.graph.ranges + 1
    agreed = int(best.agreed * (same or nats <= 0) + same)
    return (new if nats > 0 else best)._replace(attempts=best.attempts + 1, agreed=agreed)


def _sound(best: _Best, free: _Free | None) -> bool:
    """Whether no further attempt is needed."""
    misfit = best.misfit
    if misfit.noiseless or best.agreed >= _AGREEING:
        return True
    tested = best.attempts > 1 and best.confirmed
    if free is None:
        tested = tested or best.checkable
    else:
        tested = tested or (free.confirmed and not free.check.warnings(misfit))
    return tested and not best.creases.any()


def _calibrated(search: Search, best: _Best) -> Strategy[_Best]:
    meshed = best.checkable and not best.misfit.graph.holding
    misfit = yield from with_offset(search, best.misfit, meshed)
    if sharper(misfit, best.misfit):  # the larger residuals may have hidden nodes in a wrong place
        misfit = (yield from _attempt(search, misfit, None)).misfit
    return best._replace(misfit=misfit)


def _held(search: Search, best: _Best) -> Strategy[tuple[_Best, _Free]]:
    """From the best map with free anchors to the best with the anchors in their places."""
    found, check = best.misfit, AnchorCheck(best.misfit)
    free = _Free(best.confirmed, best.checkable, check)
    graph = found.graph.with_anchors(held=True)
    start = replace(found, graph=graph, points=graph.anchors.held(check.aligned))
    plain = best.checkable and not other_sides(start)
    if plain and check.in_place:
        return best._replace(misfit=start), free
    # The anchors' own ranges must pull the map over to them, while the outliers stay quiet.
    judged = under_cauchy(found.graph, found.most_noise)
    fits = zip(judged.losses, judged.measure(factors_of(found)), strict=True)
    problem = under_cauchy(graph, max(found.most_noise, WIDTH * float(np.median(check.gaps))))
    problem = problem.with_weights([2 * loss.curvature(predicted) for loss, predicted in fits])
    start, _ = yield from roughly(search, start, PATIENCES[-1], problem=problem)
    if plain and check.gaps.max() <= _BENT * graph.typical and not check.warnings(start):
        return best._replace(misfit=start), free

    best = yield from _best_map(search, start, free)
    return (best, free) if best.misfit.noiseless else (yield from _explained(search, best, free))


def _explained(search: Search, best: _Best, free: _Free) -> Strategy[tuple[_Best, _Free]]:
    """Tell an offset, a blunder, a wrong anchor and another unit apart, on the held map."""
    calibrated = yield from _calibrated(search, best)
    if (held := calibrated.misfit) is best.misfit:
        held = without_blunders(held, search.shared_stream)
        best = calibrated = best._replace(misfit=held)
    starts = [replace(held, graph=held.graph.with_anchors(held=False))] * (not free.checkable)
    if scaled := None if best.misfit.offset else as_a_scale(held):
        starts.append(scaled)
    for start in starts:  # the free map may be worse than this one, and so no measure of its strain
        # Anchors and tags move along long, flat valleys, which a rough descent would not follow.
        problem = under_cauchy(start.graph, held.most_noise)
        found, _ = yield from descended(search, problem, start, _FAR_ENOUGH, _LAST, held)
        found = (yield from _attempt(search, found, held)).misfit
        warnings = scale_warnings(held, found) if start is scaled else []
        free = free._replace(check=free.check.with_better(found), warnings=warnings)
    if free.check.warnings(held):
        return best, free._replace(warnings=[])
    return calibrated, free


def _finished(search: Search, best: _Best, free: _Free | None) -> Strategy[Unfolded]:
    """Descend to the tolerance under the final loss, and again if that shows a finer noise."""
    rng, patience = search.shared_stream, _LAST
    contradictions = free.check.warnings(best.misfit) if free else []
    warnings = contradictions or _unconfirmed(best, free)
    judged = best.misfit.resolving(0)  # the map by which the loss was chosen
    loss = FinalLoss.at(judged)
    misfit = with_best_tags(judged, loss.of, rng)
    while True:
        search.choices.loss_scale, before = loss.scale, misfit
        problem = misfit.graph.problem.with_scale(loss.scale)
        misfit, at_rest = yield from descended(
            search, problem, misfit, search.tolerance, patience, warnings=warnings
        )
        if sharper(misfit, judged) or (misfit.offset and not is_material(misfit)):
            judged, misfit = misfit, _looked_over(misfit, rng)
            earlier, loss = loss, FinalLoss.at(misfit)
            if earlier.scale or loss.scale or misfit is not judged:
                misfit = with_best_tags(misfit, loss.of, rng)
                continue
        if at_rest or (loss.scale and patience > _LAST and _creeping(before, misfit)):
            break
        patience *= 2  # a fresh descent forgets its curvature
    warnings = contradictions or _unconfirmed(best._replace(misfit=misfit), free)
    status: Literal["stalled", "converged"] = "stalled" if warnings else "converged"
    warnings = [*warnings, *(free.warnings if free else ())]
    optimality: Literal["global", "local"] = "global" if misfit.noiseless else "local"
    return Unfolded(Verdict(factors_of(misfit), status, optimality, warnings), misfit, loss.scale)


def _looked_over(misfit: Misfit, rng: Generator) -> Misfit:
    """A finer noise may show nodes in a wrong place, or that an offset has come to nothing."""
    if not misfit.noiseless:
        misfit = misfit.at(_repaired(misfit, doubtful(misfit), True, rng))
    return replace(misfit, offset=0.0) if misfit.offset and not is_material(misfit) else misfit


def _creeping(before: Misfit, after: Misfit) -> bool:
    """A part that only outliers hold feels next to no pull, and would never come to rest."""
    return before.loss(after.noise) - after.loss(after.noise) < after.noise**2


def _unconfirmed(best: _Best, free: _Free | None) -> list[Diagnostic]:
    if best.confirmed or (free and free.confirmed):
        return []
    unconfirmed = (
        f"the map may be folded: {best.attempts} attempts from different starts did not come to it "
        "twice. Add ranges or anchors, or try another seed. If you know the error of a sound "
        "range, give it as solver.loss_scale."
    )
    return [Diagnostic("map_unconfirmed", unconfirmed)]


def in_either_space(search: Search, problem: Problem) -> Strategy[Unfolded]:
    """`space: auto`: a map in the plane, unless the ranges fit far better in space."""
    plane = yield from unfolding(search, problem, 2, None)
    if plane.misfit.noiseless or (yield from _stays_flat(search, plane)):
        return plane
    space = yield from unfolding(search, problem, 3, None)
    if _far_better(space.misfit, plane.misfit):  # but a flat map unfolds more easily in space
        points = space.misfit.points - space.misfit.points.mean(axis=0)
        axes = leading_axes(points, 2, search.shared_stream)
        plane = yield from unfolding(search, problem, 2, points @ axes)
    return space if _far_better(space.misfit, plane.misfit) else plane


def _stays_flat(search: Search, plane: Unfolded) -> Strategy[bool]:
    """Whether a good map hardly gains from a third axis. That spares a slow search in space."""
    flat, graph = plane.misfit, plane.misfit.graph
    if plane.verdict.warnings or not (flat.redundant and flat.precise):
        return False
    # Heights h lengthen a range l by about h^2 / l, which is to be as much as the spread.
    heights = (flat.spread * graph.typical) ** 0.5 * search.shared_stream.normal(size=graph.nodes)
    graph = RangeGraph(search.pooled(graph.problem), 3)
    lifted = replace(flat, graph=graph, points=np.column_stack([flat.points, heights]))
    for patience in PATIENCES[:-2]:
        lifted, _ = yield from roughly(search, lifted, patience, flat)
    return not sharper(lifted, flat)


def _far_better(solid: Misfit, flat: Misfit) -> bool:
    if flat.noiseless:
        return False
    if solid.spare <= 0:  # then ranges with any noise can be met in space
        return solid.noiseless and not flat.precise
    return solid.noiseless or solid.spread < _FAR_BETTER * flat.spread
