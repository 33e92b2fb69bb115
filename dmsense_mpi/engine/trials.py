"""Fits of `auto` outside the run, whose sums go through the leader. They change no iterate.

They serve the tests of the final examination, and `truth: pooled`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from dmsense_mpi.arrays import Array, copies
from dmsense_mpi.engine.setup import Holding
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.methods.auto import Auto
from dmsense_mpi.methods.strategies import PATIENCE, Descent, Fit, Search, Strategy, Verdict
from dmsense_mpi.methods.strategies.minimum_search import minimum_search
from dmsense_mpi.sensing.problem import Problem
from dmsense_mpi.sensing.totals import Totals
from dmsense_mpi.settings import Solver

_TOLERANCE = 1e-6  # enough to tell one fit from another
_MOST_DESCENTS = 3  # in a row, each with the scales of the rows that the last has shown
_BUDGET = 20 * PATIENCE  # iterations of a whole search
_WHY = "To see why, run these data with solver.method: auto."
_STALLED = Diagnostic(
    "reference_stalled",
    f"data.truth: pooled: the fit of all the data has stalled, so the errors may mislead. {_WHY}",
)

T = TypeVar("T")
Reduction = Callable[[Array], Array]  # from a stack of the agents held here, over all agents


class _Part(NamedTuple):
    reduction: Callable[..., Array]
    own: Array


class Pool(NamedTuple):
    """Sums and maxima over all agents, by way of the leader."""

    team: Team

    def total(self, own: Array) -> Array:
        return self._reduced(self.team.collect([_Part(np.sum, own.sum(axis=0))]))

    def largest(self, own: Array) -> Array:
        return self._reduced(self.team.collect([_Part(np.max, own.max(axis=0))]))

    def close(self, findings: T) -> T:
        """Hand over what all agents have found alike."""
        self.team.collect([findings])
        self.team.share(None)
        return findings

    def serve(self) -> Any:
        """In a process with no agents, take part until they send their findings to the leader."""
        while self._reduced(parts := self.team.collect(list[Any]())) is not None:
            pass
        return parts[0] if parts else []

    def _reduced(self, parts: list[Any]) -> Array:
        due = parts and isinstance(parts[0], _Part)
        return self.team.share(parts[0].reduction([p.own for p in parts], 0) if due else None)


class Trials:
    """Factors have shape (d, r). All agents make the same calls, and get the same results."""

    def __init__(self, holding: Holding, total: Reduction, largest: Reduction) -> None:
        plan, solver = holding.plan, holding.plan.experiment.solver
        self.holding = holding
        transport = _Collected(replace(plan.schedule, gossip="relay"), holding.agents, 0)
        transport.total, transport.largest = total, largest
        settings = Solver(
            solver.columns, "auto", solver.loss, solver.loss_scale, ridge=solver.ridge
        )
        self.search = Search(
            Auto, plan.application.geometry, Mix(transport), settings, plan.experiment.seed
        )

    def descended(self, problem: Problem, factor: Array) -> Array:
        """The minimum that lies near this factor, roughly."""
        search = self.search
        for _ in range(_MOST_DESCENTS):
            descent = search.warm_start(problem, self._copies(factor), _TOLERANCE, problem)
            fit, _ = _fit(search, descent, PATIENCE)
            if fit.overflowed:
                break
            factor = fit.factor
            if fit.at_rest:
                break
        return factor

    def searched(self, problem: Problem, factor: Array | None = None) -> Array | None:
        """The best minimum that the search finds, unless it takes too long.

        With no factor to start from, it also chooses the rank.
        """
        start = None if factor is None else self._copies(factor)
        settings = replace(self.search.settings, rank="auto" if start is None else start.shape[2])
        search = replace(self.search, settings=settings)
        strategy = minimum_search(search, Descent(problem, start, search.tolerance))
        verdict = _followed(search, strategy, _BUDGET)
        return verdict.factors[0] if verdict else None

    def _copies(self, factor: Array) -> Array:
        return copies(factor, len(self.search.mix.agents))


@np.errstate(all="ignore")
def pooled_truth(
    team: Team, plan: Plan, totals: Totals, holding: Holding | None
) -> tuple[Array | None, Totals]:
    """For the leader: the fit of the experiment's problem, and the totals with any warning."""
    pool = Pool(team)
    if holding:
        search = Trials(holding, pool.total, pool.largest).search
        search.settings = replace(search.settings, rank=plan.experiment.solver.rank)
        strategy = plan.application.fitting(search, holding.problem, None, None)
        verdict = pool.close(_followed(search, strategy, Auto.iterations))
        holding.problem.work.evaluations = 0  # they are no cost of the method
    else:
        verdict = pool.serve()
    if not team.leads:
        return None, totals
    if not (verdict and np.linalg.norm(truth := totals.model.low_rank(verdict.factors[0])) > 0):
        raise InputError(f"data.truth: pooled: that fit is zero, or never comes to rest. {_WHY}")
    warnings = [_STALLED] * (verdict.status != "converged")
    return truth, totals._replace(warnings=(*totals.warnings, *warnings))


def _followed(search: Search, strategy: Strategy[Verdict], left: int) -> Verdict | None:
    """Its verdict, unless that takes more iterations than are `left`."""
    descent = next(strategy)
    try:
        while left > 0:
            fit, spent = _fit(search, descent, min(descent.patience or left, left))
            descent, left = strategy.send(fit), left - spent
    except StopIteration as end:
        return end.value
    return None


def _fit(search: Search, descent: Descent, patience: int) -> tuple[Fit, int]:
    """With the iterations that it took."""
    method = search.method_for(descent)
    state, steps, at_rest = method.start(descent.start), 0, False
    while steps < patience and not at_rest:
        before, state, steps = state, method.step(state), steps + 1
        at_rest = method.settled(before, state)
    return Fit(search, descent, state.factor, at_rest, None, state), steps


class _Collected(Transport):
    """Its relays are the sums of the final collection."""

    total: Reduction
    largest: Reduction

    def relay(self, header: Array, rows: Array) -> Array:
        if len(header):
            header[:] = self.largest(header[None])
        return np.tile(self.total(rows).astype(float), (len(rows), 1))

    def gossip(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("the trials only relay")

    exchange = gossip
