"""`space: auto`: a map in the plane, unless the ranges fit far better in space."""

from dataclasses import replace

from dmsense_mpi.applications.maps.graph import RangeGraph
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.unfolding import unfolding
from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.starts import leading_axes
from dmsense_mpi.methods.strategies import Descent, Search, Strategy, Verdict

# A third axis also absorbs noise, which lowers the spread of a flat map by up to about a quarter.
_FAR_BETTER = 0.5
_NO_MAP = 0.05  # of a typical range: a larger spread is no noise


def in_either_space(search: Search, first: Descent) -> Strategy[Verdict]:
    pooled = search.pooled(first.problem)

    def unfolded(space: int, start: Array | None = None) -> Strategy[tuple[Verdict, Misfit]]:
        settings = replace(search.settings, rank=space)
        geometry = search.geometry(first.problem, search.mix, settings, search.seed)
        start = geometry.start_and_gain(None)[0] if start is None else start
        verdict = yield from unfolding(search, replace(first, start=start, scales=None))
        return verdict, Misfit(RangeGraph(pooled, space), pooled.mean(verdict.factors), settings)

    plane, flat = yield from unfolded(2)
    if flat.noiseless:
        return plane
    space, solid = yield from unfolded(3)
    if _far_better(solid, flat):  # but a flat map unfolds more easily in space
        points = solid.points - solid.points.mean(axis=0)
        axes = leading_axes(points, 2, search.shared_stream)
        plane, flat = yield from unfolded(2, pooled.stack(points @ axes))
    return space if _far_better(solid, flat) else plane


def _far_better(solid: Misfit, flat: Misfit) -> bool:
    if flat.noiseless:
        return False
    if solid.spare <= 0:  # then ranges with any noise can be met in space
        return solid.noiseless and flat.spread > _NO_MAP * flat.graph.typical
    return solid.noiseless or solid.spread < _FAR_BETTER * flat.spread
