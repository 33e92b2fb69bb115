"""`data.shape`: a rectangular Z = L R^H, such as a table of ratings.

Under `auto`, real entries are fitted with the rows eliminated, so that they stay at their sites.
The planned experiment then has `data.rows`. Otherwise every agent holds the whole factor [L; R].
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np

from dmsense_mpi.applications.tables import findings
from dmsense_mpi.applications.tables.rectangle import Rectangle
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic, InputError, refuse_first
from dmsense_mpi.experiment.application import Answers, Application, Solution
from dmsense_mpi.methods.method import Method
from dmsense_mpi.results import result
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.reading import by_agent
from dmsense_mpi.sensing.totals import Extent, Totals
from dmsense_mpi.settings import Experiment

_NOW_BAYESIAN = (
    "this run had stopped in its path of ridges. It goes on as the Bayesian fit, which is what "
    "ridge: auto now means for a table."
)


class TableCompletion(Application):
    """A rectangular Z, from entries or from dense measurements."""

    defaults: ClassVar = {"method": "auto"}
    files: ClassVar = result.LEFT, result.RIGHT
    eliminating: ClassVar = f"{__name__}.at_sites:RowsAtSites"

    @property
    def procedure(self) -> str:
        return self.eliminating if self.experiment.data.rows else f"{__name__}.whole:WholeTable"

    @property
    def needs_names(self) -> bool:
        return self.experiment.data.shape == "auto"

    @property
    def bayesian(self) -> bool:
        return bool(self.experiment.data.rows) and self.experiment.solver.ridge == "auto"

    @property
    def unmeasured(self) -> str:
        """What becomes of the entries of a row or column that has none."""
        return "predicted from the offsets" if self.bayesian else "predicted as 0"

    @classmethod
    def implied(cls, experiment: Experiment) -> Experiment:
        data, solver = experiment.data, experiment.solver
        data = replace(data, shape=data.shape or "auto")
        solver = replace(solver, loss=solver.loss or "auto")
        return replace(experiment, data=data, solver=solver)

    def planned(self, method: type[Method[Any]], folder: Path) -> Experiment:
        data, solver = self.experiment.data, self.experiment.solver
        others = {
            "data.dimension, whose place it takes": data.dimension,
            "data.synthetic, whose problems are square": data.synthetic,
            "solver.floor: a rectangular Z has no identity to add": solver.floor,
            "log.theory, which is about a positive semidefinite Z": self.experiment.log.theory,
            "solver.loss: likelihood, which is for counts": solver.loss == "likelihood",
        }
        refuse_first(*((used, f"data.shape does not go with {k}.") for k, used in others.items()))
        experiment = super().planned(method, folder)
        gossip, named = experiment.network.gossip, solver.method or ""
        obstacles = {
            f"the operator {self.kind.name}": self.kind.name not in ("entries", "table"),
            f"solver.method: {named}": named != "auto",
            f"gossip: {gossip}, or keys of the network that rule out a relay": gossip != "relay",
            "solver.loss: soft_l1": solver.loss == "soft_l1",
            "uncertainty": experiment.uncertainty,
        }
        if obstacle := next(filter(obstacles.get, obstacles), ""):
            return self._whole(obstacle, solver.ridge)
        ridge = "auto" if solver.ridge is None else solver.ridge
        solver = replace(solver, ridge=ridge, loss=solver.loss if ridge == "auto" else "squared")
        return replace(experiment, data=replace(data, rows=data.rows or "collected"), solver=solver)

    def resumed(self, stored: Experiment, at_rest: bool) -> tuple[Experiment, str]:
        """A run that held the whole factor keeps it, unless it was still choosing its ridge."""
        if stored.data.rows or self.experiment.data.rows != "collected":
            return self.experiment, ""
        if self.bayesian and stored.solver.ridge == "auto" and not at_rest:
            return self.experiment.with_solver(loss="auto"), _NOW_BAYESIAN
        ridge = self.experiment.solver.ridge
        return self._whole("", stored.solver.ridge if ridge == "auto" else ridge), ""

    def for_values(self, extents: Sequence[Extent], unnamed: Sequence[str]) -> Experiment:
        data, solver = self.experiment.data, self.experiment.solver
        one_list = data.predict and not by_agent(data.predict)
        if data.rows == "private" and one_list and len(extents) > 1:
            raise InputError(
                "under rows: private each site predicts its own rows, so data.predict needs "
                "{agent} or {name}."
            )
        for cause, found in ("complex values", "complex_values"), ("exact entries", "marked"):
            if data.rows and any(getattr(extent, found) for extent in extents):
                return self._whole(cause, None if "ridge" in unnamed else solver.ridge)
        return self.experiment

    def _whole(self, cause: str, ridge: Any) -> Experiment:
        """The experiment in which every agent holds all rows, as this `cause` requires."""
        data, solver = self.experiment.data, self.experiment.solver
        if data.rows == "private":
            raise InputError(
                f"data.rows: private does not go with {cause}: every agent would hold all rows."
            )
        loss = "squared" if solver.loss == "auto" else solver.loss
        solver = replace(solver, ridge=ridge, loss=loss)
        return replace(self.experiment, data=replace(data, rows=None), solver=solver)

    def dealt(self, pooled: Measurements, agents: int) -> list[Measurements]:
        """A private row goes to one agent."""
        if self.experiment.data.rows != "private" or not pooled.ends:
            return super().dealt(pooled, agents)
        ids = pooled.ends.ids[0]
        owners = np.unique(ids.names, return_inverse=True)[1][ids.codes] % agents
        return [pooled.select(np.flatnonzero(owners == agent)) for agent in range(agents)]

    def model(self, nodes: Nodes) -> Model:
        return Rectangle(nodes.dimension, nodes.shape)

    def diagnose(self, totals: Totals, components: list[Array]) -> Iterator[Diagnostic]:
        yield from totals.nodes.strays()
        yield from self.underdetermined(totals, self.experiment.solver.columns)
        yield from findings.unmeasured(totals, self.unmeasured)
        yield from findings.in_pieces(components, totals.coverage)

    def underdetermined(self, totals: Totals, rank: int) -> Iterator[Diagnostic]:
        """Rows and columns that nobody measured are no unknowns."""
        measured = totals._replace(model=replace(totals.model, dimension=totals.measured))
        yield from (too_few := [*super().underdetermined(measured, rank)])
        if not (too_few or self.experiment.solver.ridge):
            yield from findings.thin(totals, rank)

    def answers(self, solution: Solution) -> Answers:
        totals = solution.totals
        return self.of_sides(totals, *self.sides(totals, solution.estimate), solution.mean_square)

    def of_sides(self, totals: Totals, left: Array, right: Array, mean_square: float) -> Answers:
        warnings = []
        if self.kind.indexed and not self.experiment.solver.ridge:
            warnings = findings.between_entries(totals, left, right, mean_square)
        tables = {result.LEFT: left, result.RIGHT: right}
        return Answers({"shape": list(totals.nodes.shape)}, tables, warnings)

    def sides(self, totals: Totals, estimate: Array) -> tuple[Array, Array]:
        model, (rows, columns) = cast(Rectangle, totals.model), totals.unmeasured
        if totals.coverage is not None:
            estimate = (totals.coverage > 0)[:, None] * estimate
        left, right = model.sides(model.balanced(estimate))
        left[rows] = right[columns] = 0  # and not only to rounding
        return left, right
