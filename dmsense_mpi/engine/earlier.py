"""`solver.init` from earlier results, whose rows and columns are matched by their names."""

from pathlib import Path

import numpy as np

from dmsense_mpi.arrays import Array, adjoint, gaussian
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results.result import Result, load
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.nodes import Nodes

_NEW = 0.1  # the size of a new row or component, beside the others: a zero one might stay zero


def earlier_result(plan: Plan) -> Result | None:
    with located("solver.init"):
        return load(plan.earlier) if isinstance(plan.earlier, Path) else plan.earlier


def places_in(earlier: Result, nodes: Nodes, side: int) -> Array:
    """For each row (side 0) or column (1) of these nodes, its place in the result, or −1."""
    if bool(earlier.nodes.table) != bool(nodes.table):
        forms = "is a table, and this run has none", "is no table"
        raise InputError(f"solver.init: that result {forms[bool(nodes.table)]}.")
    own, places = nodes.sides[side], np.full(nodes.shape[side], -1)
    found = earlier.nodes.sides[side].rows_of(own.labels())
    places[: len(found)] = found
    return places


def require_a_match(places: Array) -> None:
    if not (places >= 0).any():
        raise InputError("solver.init: that result has no name in common with these data.")


def matched_start(earlier: Result, nodes: Nodes, rank: int | str | None, seed: int) -> Array:
    """The factor (d, r), with the earlier rank unless another is named."""
    old, places = earlier.estimate, places_in(earlier, nodes, 0)
    if nodes.table:
        columns = places_in(earlier, nodes, 1)
        places = np.append(places, np.where(columns < 0, -1, columns + earlier.nodes.shape[0]))
    require_a_match(places)
    rank = rank if isinstance(rank, int) else max(old.shape[1], 1)
    if old.shape[1] > rank:
        old = old @ adjoint(np.linalg.svd(old, full_matrices=False).Vh[:rank])
    size = _NEW * np.linalg.norm(old) / max(old.size, 1) ** 0.5
    start = size * gaussian(stream(seed, "earlier"), (len(places), rank), old.dtype)
    start[places >= 0, : old.shape[1]] = old[places[places >= 0]]
    return start
