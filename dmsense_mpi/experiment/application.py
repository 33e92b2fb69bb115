"""What an application owns, and what it does by default. The engine knows only this class."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.catalog import APPLICATIONS, OPERATORS, PROCEDURE
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.geometry import Geometry
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.starts import STARTS
from dmsense_mpi.methods.strategies import Descent, Search, Strategy, Verdict
from dmsense_mpi.methods.strategies.fitting import fitting
from dmsense_mpi.methods.strategies.minimum_search import minimum_search
from dmsense_mpi.sensing.kind import Kind
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.models import Model, WithFloor
from dmsense_mpi.sensing.nodes import Nodes, disconnected
from dmsense_mpi.sensing.problem import Problem
from dmsense_mpi.sensing.split import split
from dmsense_mpi.sensing.totals import Extent, Totals
from dmsense_mpi.settings import Data, Experiment, LossName


@dataclass(frozen=True)
class Answers:
    """Numbers for the summary, an array or named columns for each file, and warnings."""

    values: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Any] = field(default_factory=dict)
    warnings: list[Diagnostic] = field(default_factory=list)
    refuted: bool = False  # whether a fit at rest has only stalled

    def __add__(self, other: "Answers") -> "Answers":
        return Answers(
            self.values | other.values,
            self.tables | other.tables,
            self.warnings + other.warnings,
            self.refuted or other.refuted,
        )


class Solution(NamedTuple):
    """What the leader knows at the end of a run."""

    totals: Totals
    estimate: Array  # the whole factor
    truth: Array | None
    mean_square: float  # of y
    events: float  # the sum of any counts
    findings: Any  # what `examine` gave, unless the run diverged


class Site(NamedTuple):
    """One agent's data."""

    number: int  # in the experiment's topology
    fitted: Measurements
    held_out: Measurements | None


@dataclass(frozen=True, eq=False)
class Application:
    """By default: a positive semidefinite Z, of which nothing more is known."""

    kind: Kind
    experiment: Experiment

    KIND: ClassVar[Kind]  # if a `data.operator` names it
    defaults: ClassVar[Mapping[str, Any]] = {}  # for keys of `solver`
    starts: ClassVar[tuple[str, ...]] = STARTS  # that `solver.init` can name
    geometry: ClassVar[type[Geometry]] = Geometry
    # Whether the measurements are linear in Z, as the tests of rank and of uniqueness assume.
    linear: ClassVar[bool] = True

    files: ClassVar[tuple[str, ...]] = ()  # patterns of those that it may write
    # Of the values of its answers, those that get error bars, with the most that each can be.
    uncertain: ClassVar[Mapping[str, float]] = {}
    figures: ClassVar[Mapping[str, tuple[str, str]]] = {}  # values to print: label and format
    plots: ClassVar[str] = ""  # the module with its `PANELS` and `default_panels`

    @property
    def procedure(self) -> str:
        """The class that sets its runs up and concludes them."""
        return PROCEDURE

    @property
    def needs_names(self) -> bool:
        """Whether only all agents' ids tell the rows, even if they are numbers."""
        return False

    # Before a run.

    @classmethod
    def implied(cls, experiment: Experiment) -> Experiment:
        """With the defaults that depend on other keys, but not on the data."""
        solver = experiment.solver
        loss: LossName = solver.loss if solver.loss and solver.loss != "auto" else "squared"
        return experiment.with_solver(loss=loss)

    def planned(self, method: type[Method[Any]], folder: Path) -> Experiment:
        """The experiment, checked and completed. Its paths are relative to `folder`."""
        if self.experiment.solver.stated_scale and self.experiment.solver.loss != "soft_l1":
            raise InputError("solver.loss_scale goes with loss: soft_l1 only, or with data.space")
        return self.experiment

    def resumed(self, stored: Experiment, at_rest: bool) -> tuple[Experiment, str]:
        """The experiment as the `stored` run goes on, which may be `at_rest`, and any notice."""
        return self.experiment, ""

    def for_values(self, extents: Sequence[Extent], unnamed: Sequence[str]) -> Experiment:
        """As it suits all agents' values. The user has left the `unnamed` keys of `solver` open."""
        return self.experiment

    def dealt(self, pooled: Measurements, agents: int) -> list[Measurements]:
        return split(pooled, agents)

    def defaults_for(self, extent: Extent) -> dict[str, Any]:
        """For keys of `solver` that the experiment has left open, given all agents' data."""
        return {}

    def identity(self) -> dict[str, Any]:
        """Its own input that a resumed run must not change, by a name that begins with "the"."""
        return {}

    def model(self, nodes: Nodes) -> Model:
        return (WithFloor if self.experiment.solver.floor else Model)(nodes.dimension)

    def prepared(
        self, share: Measurements, model: Model, file: Callable[[str], Path]
    ) -> Measurements:
        """An agent's measurements as they are fitted. `file` gives its path for a key of `data`."""
        return share

    def tell(self, share: Measurements) -> Any:
        """What the leader is to `review` of an agent's measurements, if anything."""
        return None

    def review(self, told: list[tuple[str, Any]]) -> Iterable[Diagnostic]:
        """Warnings or a refusal, from all that was told, by agent."""
        return ()

    def diagnose(self, totals: Totals, components: list[Array]) -> Iterator[Diagnostic]:
        """Warnings or a refusal, from the totals and each agent's `Operator.components`."""
        yield from totals.nodes.strays()
        yield from self.underdetermined(totals, self.experiment.solver.columns)
        yield from disconnected(components)

    def underdetermined(self, totals: Totals, rank: int) -> Iterator[Diagnostic]:
        """A warning if Z has more unknowns at this rank than there are data, and no ridge."""
        rank = min(rank, totals.model.highest_rank)
        needed = totals.model.unknowns(rank, totals.complex_valued)
        if totals.independent < needed and not self.experiment.solver.ridge:
            yield Diagnostic(
                "too_few_measurements",
                f"there are fewer measurements ({totals.independent:,}) than unknowns ({needed:,} "
                f"at rank {rank}), so other matrices may fit as well. Lower solver.rank, or "
                "measure more.",
            )

    # During a run.

    def fitting(
        self, search: Search, problem: Problem, given: Array | None, inherited: Array | None
    ) -> Strategy[Verdict]:
        """The whole fit, from the factors of `solver.init` or of a search that could not go on."""
        return fitting(search, problem, self.strategy, given, inherited)

    def strategy(self, search: Search, first: Descent) -> Strategy[Verdict]:
        """The search among minima, for a method that searches."""
        return minimum_search(search, first)

    def comparable(self, factors: Array) -> Array:
        """A factor, or a stack of them, without what these measurements cannot see."""
        return factors

    # After a run.

    def target(self, truth: Array | None) -> Array | None:
        """What the agents are to learn of the truth for `examine`, once they have ended."""
        return None

    def examine(
        self,
        pooled: Pooled,
        sites: Sequence[Site],
        totals: Totals,
        estimate: Array,
        target: Array | None,
        out: Path | None,
    ) -> Any:
        """What all agents find alike at the estimate. Each may write files of its own in `out`."""
        return None

    def answers(self, solution: Solution) -> Answers:
        """None are given for an estimate that has vanished or overflowed."""
        estimate = solution.totals.model.low_rank(solution.estimate)
        with np.errstate(over="ignore", invalid="ignore"):
            usable = 0 < np.linalg.norm(estimate) < np.inf
        return self.interpret(estimate, solution.truth) if usable else Answers()

    def interpret(self, estimate: Array, truth: Array | None) -> Answers:
        """What a factor U says in the user's terms."""
        return Answers()

    def sides(self, totals: Totals, estimate: Array) -> tuple[Array, Array]:
        """L and R of Z = L R^H, but for any floor."""
        return totals.model.low_rank(estimate), totals.model.low_rank(estimate)

    def unbiased(self, solution: Solution, others: Array) -> Mapping[str, tuple[float, float]]:
        """For those of its `uncertain` values that have a normal estimate with no bias.

        Each has that estimate's difference from the fit's value, and its standard deviation.
        """
        return {}

    def error_bars(
        self, solution: Solution, answers: Answers, others: Array
    ) -> tuple[Answers, Array]:
        """What to add to `answers`, given fits of `others` of such data; and those, to be saved."""
        return Answers(), others


def chosen_by(data: Data, operator: str | None = None) -> type[Application]:
    """That of the operator, unless a key of `data` asks for one that it is no form of."""
    own = of_operator(operator or data.operator)
    places = (place for key, place in APPLICATIONS.items() if getattr(data, key) is not None)
    asked = next(map(resolve_name, places), own)
    return own if issubclass(own, asked) else asked


def of_operator(name: str) -> type[Application]:
    return resolve_name(OPERATORS[name]) if name in OPERATORS else Application


def all_applications() -> list[type[Application]]:
    """Those of the operators."""
    return [*map(of_operator, OPERATORS)]
