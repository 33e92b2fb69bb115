"""`data.space` and `data.anchors`: the anchors read, and the keys checked against each other."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dmsense_mpi.errors import InputError, located, refuse_first
from dmsense_mpi.formats.table import Table, Wanted, in_range, labels_of, plain, read_table
from dmsense_mpi.methods.starts import STARTS
from dmsense_mpi.sensing.kind import Kind
from dmsense_mpi.sensing.kinds import shipped
from dmsense_mpi.settings import Experiment

_AXES = "x", "y", "z"
_Positions = dict[str, list[float]]


def in_space(experiment: Experiment, kind: Kind, folder: Path) -> Experiment:
    """The experiment with its anchors spelled out, and with its space as its rank."""
    data, solver = experiment.data, experiment.solver
    key = "data.space" if data.space else "data.anchors"
    if not kind.spatial:
        suited = " or ".join(each.name for each in shipped().values() if each.spatial)
        raise InputError(f"{key} goes with data.operator: {suited} only, not with {kind.name}.")
    anchors = None if data.anchors is None else _anchors(data.anchors, folder)
    told = len(next(iter(anchors.values()))) if anchors else None
    space: Any = data.space or told
    refuse_first(
        (not space, "data.anchors lists no anchor. Add some, or give data.space."),
        (
            told and told != space,
            f"data.space is {space}, but the anchors have {told} coordinates. Correct one of them.",
        ),
        (
            solver.rank != "auto" and solver.rank < (space or 0),
            f"solver.rank is {solver.rank}, but the points have {space} coordinates. Leave it out.",
        ),
        (
            solver.init in STARTS or solver.init_scale,
            f"with {key} the start comes from landmarks, or from a .npy file. Remove "
            f"solver.{'init_scale' if solver.init_scale else 'init'}.",
        ),
        (data.balance, f"data.balance does not go with {key}: all ranges need one unit."),
    )
    data = replace(data, space=space, anchors=anchors or None)
    return replace(experiment, data=data, solver=replace(solver, rank=space))


def _anchors(given: str | Mapping[Any, Any], folder: Path) -> _Positions:
    if not isinstance(given, Mapping):
        return read_anchors(folder / given)
    with located("data.anchors"):
        positions = {
            labels_of(np.array([name]))[0][0]: _position(name, given[name]) for name in given
        }
        refuse_first(
            (len(positions) < len(given), "a name is repeated."),
            (len({*map(len, positions.values())}) > 1, "some have 2 coordinates, and some 3."),
        )
    return positions


def read_anchors(path: Path) -> _Positions:
    """From the columns or arrays `name`, `x`, `y` and perhaps `z`."""

    def axes(cells: list[str]) -> list[str]:
        complete = {"name", "x", "y"} <= set(map(plain, cells))
        return [cell for cell in cells if complete and plain(cell) in _AXES]

    table = read_table(path, Wanted(axes, "name,x,y", ("name", *_AXES), text=("name",)))
    with located(path):
        return _positions_in(table)


def _positions_in(table: Table) -> _Positions:
    if missing := [name for name in ("name", "x", "y") if not table.key(name)]:
        raise InputError(f"anchors need name, x and y, but there is no {missing[0]}.")
    names, codes = table.labels("name")
    points = np.column_stack([table.reals(a, len(codes)) for a in _AXES if table.key(a)])
    first = np.unique(codes, return_index=True)[1]
    moved = (points != points[first[codes]]).any(axis=1)
    table.refuse("name", moved, "which an earlier row puts elsewhere. Remove one.")
    return {names[code]: point for code, point in zip(codes, points.tolist(), strict=True)}


def _position(name: Any, given: Any) -> list[float]:
    try:
        position = np.array(given, float)
    except (TypeError, ValueError):
        position = np.zeros(0)
    if position.shape not in ((2,), (3,)) or not in_range(position).all():
        raise InputError(f"{name} needs 2 or 3 finite numbers, such as [10.5, 3].")
    return position.tolist()
