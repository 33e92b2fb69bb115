"""`space: auto`: a map in the plane, unless the ranges fit far better in space."""

from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.unfolding import NO_MAP, Unfolded, unfolding
from dmsense_mpi.methods.starts import leading_axes
from dmsense_mpi.methods.strategies import Search, Strategy
from dmsense_mpi.sensing.problem import Problem

# A third axis also absorbs noise, which lowers the spread of a flat map by up to about a quarter.
_FAR_BETTER = 0.5


def in_either_space(search: Search, problem: Problem) -> Strategy[Unfolded]:
    plane = yield from unfolding(search, problem, 2, None)
    if plane.misfit.noiseless:
        return plane
    space = yield from unfolding(search, problem, 3, None)
    if _far_better(space.misfit, plane.misfit):  # but a flat map unfolds more easily in space
        points = space.misfit.points - space.misfit.points.mean(axis=0)
        axes = leading_axes(points, 2, search.shared_stream)
        plane = yield from unfolding(search, problem, 2, points @ axes)
    return space if _far_better(space.misfit, plane.misfit) else plane


def _far_better(solid: Misfit, flat: Misfit) -> bool:
    if flat.noiseless:
        return False
    if solid.spare <= 0:  # then ranges with any noise can be met in space
        return solid.noiseless and flat.spread > NO_MAP * flat.graph.typical
    return solid.noiseless or solid.spread < _FAR_BETTER * flat.spread
