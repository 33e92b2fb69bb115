"""The set-up before a run's loop, and the conclusion after it, where all hold the whole factor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from dmsense_mpi.bootstrap.bars import with_error_bars
from dmsense_mpi.bootstrap.refits import bootstrap
from dmsense_mpi.engine import setup
from dmsense_mpi.engine.earlier import earlier_result, matched_start
from dmsense_mpi.engine.examination import answers_of_exact, examine, violations_in
from dmsense_mpi.engine.loop import Loop, Sequel
from dmsense_mpi.engine.setup import Holding
from dmsense_mpi.engine.team import Team
from dmsense_mpi.engine.totals import add_up, summarized
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.application import Answers
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.methods.strategies import Choices
from dmsense_mpi.results import result
from dmsense_mpi.results.facts import Ending
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.membership import Membership
from dmsense_mpi.results.predictions import Asked, Misses, Predictor
from dmsense_mpi.results.summary import Conclusion, predictor_of
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.totals import Extent, Totals, common_values, names_in

SiteTables = dict[int, dict[str, Any]]  # for the agents held here, by number: their files' contents


class SetUp(NamedTuple):
    plan: Plan
    totals: Totals
    holding: Holding | None


class Procedure:
    """All processes make the same calls. Only the leader has the truth, a start and a logger."""

    whole = True  # whether every agent gets the whole result

    def __init__(self, team: Team) -> None:
        self.team = team
        self.refutations: list[Diagnostic] = []  # of the set-up, under which no fit can be trusted
        self._asked: dict[int | None, Asked] = {}  # by agent's number; the leader's has none

    def assemble(
        self, plan: Plan, shares: list[Measurements], extents: list[Extent], membership: Membership
    ) -> SetUp:
        """The plan for these data, what they amount to, and the agents held here if there are any.

        After a loss, the leader's `membership` keeps the rows of U as they were.
        """
        team = self.team
        needed = setup.names_needed(plan, extents, membership.nodes) if team.leads else None
        names = team.collect(list(names_in(shares))) if team.share(needed) else []
        known = membership if plan.lost else Membership()
        nodes, values, chosen = known.nodes, known.values, None
        if team.leads:
            nodes = nodes or setup.nodes_of(plan, extents, names)
            values = values or common_values(extents)
            plan = with_its_start(setup.for_data(plan, extents, nodes), nodes)
            chosen = plan.experiment, plan.given
        nodes, values = team.share(nodes), team.share(values)
        experiment, given = team.share(chosen)
        plan = replace(plan, experiment=experiment, given=given)
        pairs = zip(team.agents, shares, strict=True)
        sites = [setup.prepared(plan, *pair, nodes, values) for pair in pairs]
        summaries = team.collect([summarized(plan, site) for site in sites])
        totals = team.share(add_up(plan, nodes, values, summaries) if team.leads else None)
        return SetUp(plan, totals, Holding(plan, totals, team.agents, sites) if sites else None)

    def read_lists(self, plan: Plan, totals: Totals) -> None:
        """Those of `data.predict`: the leader's one, or each agent's own."""
        numbers = [*map(plan.topology.number, self.team.agents)]
        lists = numbers if Asked.at_sites(plan) else [None] * self.team.leads
        for number in lists if plan.experiment.data.predict else ():
            self._asked[number] = Asked.by(plan, self.nodes_at(number, totals), number)

    def nodes_at(self, number: int | None, totals: Totals) -> Nodes:
        """The rows that this agent knows of, or the leader."""
        return totals.nodes

    def sequel(self, plan: Plan, holding: Holding) -> Sequel | None:
        """What the loop is to run after the fit."""
        if not (wanted := plan.experiment.uncertainty):
            return None
        linear = plan.application.linear
        return partial(bootstrap, holding.sites, holding.totals, wanted.resamples, linear)

    def conclude(
        self,
        set_up: SetUp,
        loop: Loop | None,
        endings: Sequence[Ending],
        logger: Logger | None,
        out: Path | None,
    ) -> tuple[result.Outcome | None, SiteTables]:
        """The leader's outcome, once each agent has tested the common estimate on its own data."""
        team, (plan, totals, holding) = self.team, set_up
        choices, endings = loop.search.choices if loop else Choices(), team.collect(endings)
        conclusion = Conclusion(logger, endings) if logger else None
        estimate = team.share(conclusion.estimate if conclusion else None)
        goodness = team.collect([holding.goodness(estimate, choices)] if holding else [])
        violations = team.collect(violations_in(holding, choices, estimate) if holding else [])
        due = team.share(conclusion.tests_due(goodness) if conclusion else None)
        findings = examine(team, holding, choices, estimate, due, out)
        own: SiteTables = {site.number: {} for site in (holding.sites if holding else ())}
        sides = plan.application, totals, estimate
        predictions = self.predicted({number: predictor_of(*sides) for number in self._asked}, own)
        if not conclusion:
            return None, own
        solution = conclusion.solution(findings.application)
        answers = plan.application.answers(solution)
        if plan.experiment.uncertainty:
            answers = with_error_bars(answers, plan, solution, conclusion.ending)
        iterative = plan.method.iterative
        answers += answers_of_exact(violations, totals.exact, conclusion.status, iterative)
        answers += Answers(
            warnings=findings.warnings, refuted=findings.refuted or bool(self.refutations)
        )
        return conclusion.outcome(answers, predictions, team.libraries()), own

    def predicted(self, predictors: Mapping[int | None, Predictor], own: SiteTables) -> Answers:
        """Answer each list. An agent's go into its `own` tables; the leader gets only counts."""
        tables: dict[str, Any] = {}
        misses = []
        for number, asked in self._asked.items():
            predictor = predictors[number]
            columns = asked.answered(predictor)
            (tables if number is None else own[number])[result.PREDICTIONS] = columns
            misses.append(Misses.of(asked, predictor, columns["value"], named=number is None))
        found = Misses.of_all(self.team.collect(misses))
        return Answers({"prediction_rmse": found.rmse}, tables, found.warnings())

    def summary_for_sites(self, summary: dict[str, Any]) -> dict[str, Any]:
        """The leader's, as far as every agent may know it."""
        return summary

    def forecast(self, set_up: SetUp) -> dict[str, str]:
        """For `dmsense check`, unless the result is `whole`: the traffic and the memory."""
        raise NotImplementedError


def procedure_for(
    team: Team, plan: Plan, shares: Sequence[Measurements]
) -> tuple[Plan, list[Extent], Procedure]:
    """With the plan as it suits the agents' values, and on the leader their extents."""
    extents = team.collect([Extent.of(share) for share in shares])
    suited = plan.application.for_values(extents, plan.unnamed) if team.leads else None
    plan = plan.with_experiment(team.share(suited))
    return plan, extents, resolve_name(plan.application.procedure)(team)


def with_its_start(plan: Plan, nodes: Nodes) -> Plan:
    """With any earlier result as the factor to start from."""
    if not (earlier := earlier_result(plan)):
        return plan
    solver = plan.experiment.solver
    start = matched_start(earlier, nodes, solver.rank, plan.experiment.seed)
    return replace(plan.with_solver(rank=start.shape[1]), given=start)
