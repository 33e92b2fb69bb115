"""`space: auto`: a map in the plane, unless the ranges fit far better in space."""

from dataclasses import replace

import numpy as np

from dmsense_mpi.applications.maps.descents import PATIENCES, roughly, sharper
from dmsense_mpi.applications.maps.graph import RangeGraph
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.unfolding import Unfolded, unfolding
from dmsense_mpi.methods.starts import leading_axes
from dmsense_mpi.methods.strategies import Search, Strategy
from dmsense_mpi.sensing.problem import Problem

# A third axis also absorbs noise, which lowers the spread of a flat map by up to about a quarter.
_FAR_BETTER = 0.5


def in_either_space(search: Search, problem: Problem) -> Strategy[Unfolded]:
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
