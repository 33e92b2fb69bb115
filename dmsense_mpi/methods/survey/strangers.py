"""Strangers: nodes that lie side by side on the map, and have no range between them.

Where near nodes almost always measure each other, strangers betray a fold that few ranges cross.
"""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.survey.mesh import Mesh

_NEAR = 1.2  # mean ranges. A radio's reach is 1.5 of them in a plane, and 1.33 in space.
_NEAREST = 8  # the most that are looked at


def strangers_at(
    mesh: Mesh, points: Array, among: Array, nodes: Array, places: Array
) -> tuple[Array, Array]:
    """How many nodes `among` these are near a place, and how many of them are strangers.

    `places` has the shape (n, c, s), with c for each of the `nodes`. Both counts are (n, c).
    """
    from scipy.spatial import KDTree

    others = np.flatnonzero(among)
    gaps, found = KDTree(np.nan_to_num(points[others])).query(
        np.nan_to_num(places), _NEAREST + 1, distance_upper_bound=_NEAR * mesh.typical
    )
    found = np.append(others, -1)[found]
    near = np.isfinite(gaps) & (found != nodes[:, None, None])
    keys = np.append(mesh.keys, np.iinfo(np.int64).max)
    wanted = nodes[:, None, None] * mesh.nodes + found
    met = near & (keys[np.searchsorted(keys, wanted)] == wanted)
    # Each count is the same on all agents, whatever their own processors make of `near`.
    marks = mesh.agreed(mesh.padded(near.astype(int) + met))[: len(nodes)]
    return (marks > 0).sum(axis=-1), (marks == 1).sum(axis=-1)
