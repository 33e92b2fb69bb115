"""`data.space` and `data.anchors`: a map in a plane or in space, from the ranges between nodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np

from dmsense_mpi.applications.maps import RESIDUALS, Embedding, kernels, on_principal_axes
from dmsense_mpi.applications.maps.anchors import Anchors, unreached
from dmsense_mpi.applications.maps.findings import Findings, warnings_of_fit, warnings_of_geometry
from dmsense_mpi.applications.maps.geometry import MapGeometry
from dmsense_mpi.applications.maps.graph import RangeGraph
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.ranges import Lengths, Positions, Ranges, WithOffset
from dmsense_mpi.applications.maps.unfolding import in_either_space, unfolding
from dmsense_mpi.arrays import Array, adjoint, distance
from dmsense_mpi.errors import Diagnostic, InputError, located, refuse_first
from dmsense_mpi.experiment.application import Answers, Site, Solution
from dmsense_mpi.formats.headings import POINT, Headings, plain
from dmsense_mpi.formats.table import Table, Wanted, in_range, read_table
from dmsense_mpi.ids import id_of
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.starts import STARTS
from dmsense_mpi.methods.strategies import Search, Strategy, Verdict
from dmsense_mpi.results import result
from dmsense_mpi.results.result import write_answer
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.sensing.nodes import Nodes, disconnected, paired
from dmsense_mpi.sensing.problem import Problem
from dmsense_mpi.sensing.totals import Totals
from dmsense_mpi.settings import Experiment

_AXES = "x", "y", "z"
_Places = dict[str, list[float]]


class Localization(Embedding):
    """It fits the lengths themselves. Its rank is its space, which the anchors may tell."""

    defaults: ClassVar = {"rank": "auto", "method": "auto"}
    starts = ("landmarks",)
    geometry = MapGeometry
    linear = False

    @classmethod
    def implied(cls, experiment: Experiment) -> Experiment:
        """`loss: auto` stays, until `planned` knows the method."""
        solver = experiment.solver
        return experiment.with_solver(loss=solver.loss or "auto")

    def planned(self, method: type[Method[Any]], folder: Path) -> Experiment:
        """With its anchors spelled out."""
        data, solver = self.experiment.data, self.experiment.solver
        key = "data.space" if data.space else "data.anchors"
        if "space" not in self.kind.keys:
            raise InputError(
                f"{key} goes with data.operator: {self.KIND.name} only, not with {self.kind.name}."
            )
        anchors = None if data.anchors is None else _anchors(data.anchors, folder)
        told = len(next(iter(anchors.values()))) if anchors else None
        choosing = data.space == "auto" and not told
        space: Any = 2 if choosing else told if data.space in (None, "auto") else data.space
        refuse_first(
            (not space, "data.anchors lists no anchor. Add some, or give data.space."),
            (
                told and told != space,
                f"data.space is {space}, but the anchors have {told} coordinates. Correct one of "
                "them.",
            ),
            (
                isinstance(solver.rank, int) and solver.rank < (space or 0),
                f"solver.rank is {solver.rank}, but the points have {space} coordinates. Leave it "
                "out.",
            ),
            (
                solver.init in STARTS or solver.init_scale,
                f"with {key} the start comes from landmarks, or from a .npy file. Remove "
                f"solver.{'init_scale' if solver.init_scale else 'init'}.",
            ),
            (
                choosing and not (method.searches and solver.init in (None, *self.starts)),
                "data.space: auto goes with solver.method: auto and its own start only. Give 2 or "
                "3.",
            ),
            (data.balance, f"data.balance does not go with {key}: all ranges need one unit."),
            (
                solver.ridge,
                "solver.ridge does not go with data.space or data.anchors, since it would shrink "
                "the map.",
            ),
            (
                not method.iterative,
                f"{solver.method} does not go with data.space or data.anchors: lengths are not "
                "linear in Z.",
            ),
        )
        data = replace(data, space="auto" if choosing else space, anchors=anchors or None)
        solver = replace(solver, rank=space, init=solver.init or self.starts[0])
        if solver.loss == "auto" and not method.searches:
            solver = replace(solver, loss="squared")
        return replace(self.experiment, data=data, solver=solver)

    def identity(self) -> dict[str, Any]:
        unmarked = {name: place for name, place in self._given.items() if name[:1] != "#"}
        return {"the anchors": unmarked or self.experiment.data.anchors}

    def model(self, nodes: Nodes) -> Model:
        anchors = Anchors.among(nodes, self._given, self.experiment.solver.columns)
        kind = WithOffset if self.experiment.solver.loss == "auto" else Positions
        return kind(nodes.dimension, anchors)

    def prepared(
        self, share: Measurements, model: Model, file: Callable[[str], Path]
    ) -> Measurements:
        space = self.experiment.data.space
        kernels.load((2, 3) if space == "auto" else [self.experiment.solver.columns])
        return Lengths.of(share, _anchors_of(model))

    def diagnose(self, totals: Totals, components: list[Array]) -> Iterator[Diagnostic]:
        if totals.exact:
            raise InputError(
                "`exact` ranges do not go with data.space or data.anchors. Give them a large "
                "weight."
            )
        anchors = _anchors_of(totals.model)
        if self._given:
            reached = anchors.only(paired(components)[anchors.rows])
            yield from unreached(_meant(list(self._given), totals.nodes), reached, totals.nodes)
            yield from reached.leave_open(self.experiment.solver.stated_scale or 0)
        yield from disconnected(components, anchors.rows)

    def fitting(
        self, search: Search, problem: Problem, given: Array | None, inherited: Array | None
    ) -> Strategy[Verdict]:
        """Under `auto`, the search for the map also finds any scale of the loss."""
        if not search.method.searches:
            return (yield from super().fitting(search, problem, given, inherited))
        if self.experiment.data.space == "auto":
            found = yield from in_either_space(search, problem)
        else:
            start = given if inherited is None else inherited
            if start is not None:
                start = search.pooled(problem).mean(problem.model.low_rank(start))
            found = yield from unfolding(search, problem, search.settings.columns, start)
        search.choices.loss_scale = found.loss_scale
        return found.verdict

    def examine(
        self,
        pooled: Pooled,
        sites: Sequence[Site],
        totals: Totals,
        estimate: Array,
        target: Array | None,
        out: Path | None,
    ) -> tuple[Array, Findings]:
        """The map, and the findings on it. Each agent writes its own ranges beside the map's."""
        # Principal axes may differ by processor, so all take those of the first agent.
        model, numbers = totals.model, [site.number for site in sites]
        own = _coordinates(model.low_rank(estimate), _anchors_of(model))
        offset = float(model.values(estimate).get("range_offset", 0))
        first = -pooled.largest(-np.array(numbers))
        points = pooled.total(np.array([own * (number == first) for number in numbers]))
        graph = RangeGraph(pooled, points.shape[1])
        rng = stream(self.experiment.seed, "examination")
        found = Findings.of(Misfit(graph, points, self.experiment.solver, offset), rng)
        unit = graph.mean_weight * totals.weight / pooled.agents  # the mean weight, as given
        for site in sites:
            if out:
                table = _residuals(site, totals.nodes, points, offset, found.tolerated * unit**0.5)
                write_answer(out / RESIDUALS / f"agent{site.number}.csv", table)
        return points, found

    def answers(self, solution: Solution) -> Answers:
        if not solution.findings:
            return super().answers(solution)
        (points, found), nodes = solution.findings, solution.totals.nodes
        anchors, solver = _anchors_of(solution.totals.model), self.experiment.solver
        labels = np.array(nodes.labels(), object)
        placed = found.ranged | np.isin(np.arange(len(points)), anchors.rows)
        values = {
            "residual_rms": found.residual_rms,
            "range_noise": found.spread,
            "outliers": found.outliers,
            "loose_nodes": labels[found.loose].tolist(),
        }
        if solution.truth is not None:
            ours, true = points[placed], solution.truth[placed].real
            framed = true.shape == ours.shape and not anchors.leave_open(0, found.mirrorable)
            centred = map(self.comparable, (ours, true))
            apart = np.linalg.norm(ours - true) if framed else distance(*centred)
            values["rmsd"] = float(apart / np.sqrt(len(ours)))
        table = {"name": labels} if len(anchors) or nodes.names else {}
        table |= dict(zip(_AXES, np.where(placed, points.T, np.nan), strict=False))
        warnings = [
            *warnings_of_fit(found, labels, anchors, solver),
            *warnings_of_geometry(found, labels, anchors, points.shape[1]),
        ]
        if len(anchors) and not anchors.leave_open(solver.stated_scale or 0):  # or that was said
            warnings += anchors.leave_open(0, found.mirrorable)
        return Answers(values, {result.COORDINATES: table}, warnings, bool(found.gathered.any()))

    def error_bars(
        self, solution: Solution, answers: Answers, others: Array
    ) -> tuple[Answers, Array]:
        """Each node's error, from the other maps laid onto this one."""
        table, anchors = answers.tables[result.COORDINATES], _anchors_of(solution.totals.model)
        points = np.column_stack([table[axis] for axis in _AXES if axis in table])
        placed = np.isfinite(points[:, 0])
        if len(anchors):
            others = anchors.in_frame(others)
        else:
            centre = points[placed].mean(axis=0)
            others = others - others[:, placed].mean(axis=1, keepdims=True)
            left, _, right = np.linalg.svd(adjoint(others[:, placed]) @ (points[placed] - centre))
            others = others @ (left @ right) + centre
        others[:, ~placed] = np.nan
        errors = np.sqrt(np.square(others - points).sum(axis=2).mean(axis=0))
        errors[placed & solution.findings[1].unfixed] = np.inf
        median = float(np.median(errors[errors > 0])) if errors.any() else 0.0
        tables = {result.COORDINATES: table | {result.ERROR: errors}}
        return Answers({"median_node_error": median}, tables), others

    @property
    def _given(self) -> _Places:
        return cast(_Places, self.experiment.data.anchors or {})


def _meant(anchors: list[str], nodes: Nodes) -> list[str]:
    """Where no node's name begins with #, a row of anchors that does is commented out."""
    marked = any(name.startswith("#") for name in nodes.names)
    return [name for name in anchors if marked or not name.startswith("#")]


def _anchors_of(model: Model) -> Anchors:
    return cast(Positions, model).anchors


def _coordinates(estimate: Array, anchors: Anchors) -> Array:
    """In the anchors' frame, or with none centred and on the principal axes."""
    if not len(anchors):
        axes = on_principal_axes(estimate)
        return np.pad(axes, [(0, 0), (0, estimate.shape[1] - axes.shape[1])])
    return anchors.in_frame(estimate)


def _residuals(
    site: Site, nodes: Nodes, points: Array, offset: float, tolerated: float
) -> dict[str, Array]:
    """A row for each of its ranges. `tolerated` is for a range of weight 1."""
    parts = [part for part in (site.fitted, site.held_out) if part]
    i, j = np.concatenate([cast(Ranges, part.operator).pairs for part in parts]).T
    measured, weight = np.concatenate([(part.y, part.weight) for part in parts], axis=1)
    fitted = np.linalg.norm(points[i] - points[j], axis=1) + offset * (i != j)
    # Numbers are written faster than text, of which each cell is searched for a formula.
    labels = np.array(nodes.named_at(np.arange(len(points))), object if nodes.names else int)
    return {
        "i": labels[i],
        "j": labels[j],
        "distance": measured,
        "fitted": fitted,
        "residual": measured - fitted,
        "outlier": (np.abs(measured - fitted) * np.sqrt(weight) > tolerated).astype(int),
        "used": ((np.arange(len(i)) < len(site.fitted.y)) & (weight > 0)).astype(int),
    }


def _anchors(given: str | Mapping[Any, Any], folder: Path) -> _Places:
    if not isinstance(given, Mapping):
        return _read_anchors(folder / given)
    with located("data.anchors"):
        positions = {id_of(name): _position(name, given[name]) for name in given}
        refuse_first(
            (len(positions) < len(given), "a name is repeated."),
            (len({*map(len, positions.values())}) > 1, "some have 2 coordinates, and some 3."),
        )
    return positions


def _read_anchors(path: Path) -> _Places:
    """From the columns or arrays `name`, `x`, `y` and perhaps `z`."""

    def header(cells: list[str]) -> list[str]:
        complete = {"name", "x", "y"} <= set(map(plain, cells))
        return [cell for cell in cells if complete and plain(cell) in ("name", *_AXES)]

    wanted = Wanted(header, "name,x,y", ("name", *_AXES), labels=("name",))
    table = read_table(path, replace(wanted, headings=Headings([POINT]), is_id=bool))
    with located(path):
        return _positions_in(table)


def _positions_in(table: Table) -> _Places:
    if missing := [name for name in ("name", "x", "y") if not table.key(name)]:
        raise InputError(f"anchors need name, x and y, but there is no {missing[0]}.")
    names = table.ids("name").by_row()
    points = np.column_stack([table.reals(a, len(names)) for a in _AXES if table.key(a)]).tolist()
    places: _Places = {}
    moved = [places.setdefault(name, p) != p for name, p in zip(names, points, strict=True)]
    table.refuse("name", np.array(moved), "which an earlier row puts elsewhere. Remove one.")
    return places


def _position(name: Any, given: Any) -> list[float]:
    try:
        position = np.array(given, float)
    except (TypeError, ValueError):
        position = np.zeros(0)
    if position.shape not in ((2,), (3,)) or not in_range(position).all():
        raise InputError(f"{name} needs 2 or 3 finite numbers, such as [10.5, 3].")
    return position.tolist()
