"""Strategies: generators that yield descents, get their fits back, and return a verdict.

A resume runs a strategy again from its top, and answers each descent that had finished from the
journal. So a strategy may communicate and draw from the random streams, but on the same fits it
must ask for the same descents: it must not read a clock, or keep anything outside its `Search`.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from dmsense_mpi.arrays import Array, gaussian, inner
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.gauss_newton import GaussNewton
from dmsense_mpi.methods.geometry import Geometry, perturbed
from dmsense_mpi.methods.method import Method, State, streams_of
from dmsense_mpi.sensing.problem import Problem
from dmsense_mpi.settings import Solver

PATIENCE = 100  # iterations before `auto` looks at its fit; a well-posed problem needs a third
_UNSEEN = 0.01  # what the perturbation of a warm start adds to Z, in tolerances


@dataclass(frozen=True, eq=False)
class Descent:
    """A request to run the method on a problem until it comes to rest."""

    problem: Problem
    start: Array | None  # (k, d, r), whose r is the rank; or None for the method's own start
    tolerance: float
    patience: int | None = None  # it ends after so many iterations, at rest or not
    scales: Any = None  # of the preconditioner, as the `Geometry` takes them
    step_size: float | None = None  # in place of the experiment's
    warm: bool = False  # whether the start is a fit of a problem like this one
    ill_conditioned: bool = False  # whether earlier descents have shown the problem to be so
    method: Callable[..., Method[Any]] | None = None  # in place of the experiment's
    remembered: bool = False  # whether the journal keeps its last state, and not only the factors

    # For a run that ends during this descent: the factors that count, if they are not the
    # descent's own, and the warnings if it is the limit on iterations that ends the run.
    best: Array | None = None
    unfinished: Sequence[Diagnostic] = ()


class Verdict(NamedTuple):
    """What a strategy concludes. All but the factors are the same on all agents."""

    factors: Array  # (k, d, r)
    status: Literal["converged", "stalled", "diverged"] = "converged"
    optimality: Literal["global", "local"] | None = None
    warnings: Sequence[Diagnostic] = ()


@dataclass(eq=False)
class Choices:
    """What the strategies have settled so far that the results need, however the run ends."""

    ridge: float | None = None  # under `ridge: auto`, the one in use
    ridge_path: list[list[float]] | None = None  # each that was tried, with its held-out loss
    ridge_chosen: bool = False
    loss_scale: float | None = None  # of the robust loss in use, if it was chosen
    violation_scales: list[Array] | None = None  # of each agent's exact measurements


@dataclass(eq=False)
class Search:
    """All that strategies work with, for the agents in this process."""

    method: type[Method[Any]]
    geometry: type[Geometry]
    mix: Mix
    settings: Solver
    seed: int
    choices: Choices = field(default_factory=Choices)
    earlier_fit: Array | None = None  # the answer, while a restarted search catches up with it

    def __post_init__(self) -> None:
        self.tolerance = self.settings.tolerance  # a search may tighten it
        self.shared_stream, self.random_streams = streams_of(self.seed, self.mix.agents)

    def pooled(self, problem: Problem) -> Pooled:
        return Pooled.of(problem, self.mix)

    def geometry_of(self, problem: Problem, scales: Array | None = None) -> Geometry:
        return self.geometry(problem, self.mix, self.settings, self.seed, scales)

    def scales_at(self, problem: Problem, factor: Array) -> Array | None:
        """Those of the preconditioner, for descents from this common factor."""
        return self.geometry_of(problem).scales_at(factor, self.random_streams)

    def method_for(self, descent: Descent) -> Method[Any]:
        """Each descent has an instance of its own, but the random streams go on through all."""
        own, start, ridge = self.settings, descent.start, self.choices.ridge
        settings = replace(
            own,
            rank=own.columns if start is None else start.shape[2],
            tolerance=descent.tolerance,
            step_size=descent.step_size or own.step_size,
            ridge=own.ridge if ridge is None else ridge,
        )
        parts = descent.problem, self.mix, settings, self.seed
        method = (descent.method or self.method)(*parts)
        vars(method).update(
            geometry=self.geometry(*parts, descent.scales),
            shared_stream=self.shared_stream,
            random_streams=self.random_streams,
        )
        return method

    def warm_start(
        self, problem: Problem, factors: Array | None, tolerance: float, fitted: Problem
    ) -> Descent:
        """A descent from factors that solve the problem `fitted`, if there are any.

        Columns that have vanished there are perturbed, so that they can rise again.
        """
        if factors is None:
            return Descent(problem, None, tolerance)
        scales = None
        if self.method.searches:
            scales = self.scales_at(fitted, self.pooled(fitted).mean(factors))
        factors = problem.model.least(factors)
        draw = gaussian(self.shared_stream, factors.shape[1:], factors.dtype)
        sizes = (_UNSEEN * tolerance * inner(factors, factors) / inner(draw, draw)) ** 0.5
        start = perturbed(factors, sizes[:, None, None] * draw, problem.model)
        uneven = scales is not None
        method = GaussNewton if self.method.searches and problem.design.common_part else None
        return Descent(
            problem,
            start,
            tolerance,
            scales=scales,
            warm=True,
            ill_conditioned=uneven,
            method=method,
        )


@dataclass(frozen=True, eq=False)
class Fit:
    """Where a descent has ended."""

    search: Search
    descent: Descent
    factors: Array  # (k, d, r): each agent's own
    at_rest: bool
    step_size: float | None  # if the method has a fixed one
    state: State | None = None  # the method's last; in a replay only if the descent is `remembered`

    @cached_property
    def pooled(self) -> Pooled:
        return self.search.pooled(self.descent.problem)

    @cached_property
    def factor(self) -> Array:
        """The factor, shape (d, r), on which the agents agree."""
        unanimous = self.search.method.unanimous
        return self.factors[0] if unanimous else self.pooled.mean(self.factors)

    @property
    def overflowed(self) -> bool:
        return not np.isfinite(inner(self.factor, self.factor) ** 2)


T = TypeVar("T")
Strategy = Generator[Descent, Fit, T]
Minimizer = Callable[[Search, Descent], Strategy[Verdict]]  # it is given its first descent
