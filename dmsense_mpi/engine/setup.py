"""From the agents' own measurements to their problems. Only counts and names are exchanged."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from copy import copy
from functools import partial
from typing import cast

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, copies
from dmsense_mpi.engine import states
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.experiment.application import Site
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.gauss_newton import NewtonState
from dmsense_mpi.methods.method import State
from dmsense_mpi.methods.strategies import Choices, Search, Strategy, Verdict
from dmsense_mpi.results.facts import Goodness
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.losses import Cauchy, SoftL1, build_loss
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.problem import Problem
from dmsense_mpi.sensing.reading import by_agent, file_of, load_shares
from dmsense_mpi.sensing.totals import (
    FEW_ROWS,
    Extent,
    Totals,
    Values,
    common_nodes,
    with_gaps,
)
from dmsense_mpi.settings import FILE_KEYS

InMemory = Measurements | list[Measurements | None] | None  # this process's data


class Holding:
    """The agents in this process, with their data and their problem."""

    def __init__(
        self, plan: Plan, totals: Totals, agents: Sequence[int], sites: list[Site]
    ) -> None:
        self.plan, self.totals, self.agents, self.sites = plan, totals, agents, sites
        solver, fitted = plan.experiment.solver, [site.fitted for site in sites]
        self.require_memory(solver.columns)
        self.problem = self._problem_of(fitted, totals.weight)
        self.problem.design, self.problem.work.groups = totals.design, totals.groups
        if solver.ridge and solver.ridge != "auto":
            self.problem = self.problem.with_ridge(solver.ridge)
        for operator in self.problem.operators if totals.coarse else ():
            if operator.jacobian_bytes():  # its kernel is compiled now, while no neighbour waits
                none = operator.select(np.arange(0))
                none.linearized(np.ones((totals.dimension, 1), totals.dtype), np.zeros(0))
        self.given = plan.given  # (k, d, r)
        if plan.given is not None:
            shape = (plan.founding.agents, totals.dimension, solver.columns)
            given = np.broadcast_to(plan.given, shape)[[site.number for site in sites]]
            self.given = totals.model.joined(given.astype(totals.dtype))

    def strategy(self, search: Search, inherited: Array | None) -> Strategy[Verdict]:
        """That of the whole fit. It goes on from any factors of a search that could not."""
        return self.plan.application.fitting(search, self.problem, self.given, inherited)

    def last_state(self, arrays: dict[str, Array]) -> State:
        """That of a fit which has ended, from its checkpoint."""
        if arrays.keys() == NewtonState.__dataclass_fields__.keys():
            return State(arrays["factor"], arrays["loss"])
        return states.restored(self.plan.method, arrays)

    def state_at(self, factors: Array | None, state: State, search: Search) -> State:
        """The last `state`, with the factors that are the answer if those are not its own."""
        if factors is None:
            return state
        state, loss = copy(state), self.problem_under(search.choices).value(factors)
        vars(state).update(factor=factors, loss=loss)
        return state

    def report(self, state: State, mix: Mix) -> Array:
        """What the logger gets of a state: factors of `Totals.logged`."""
        return state.factor

    def problem_under(self, choices: Choices) -> Problem:
        """The experiment's own, with any ridge and scale that have been chosen for it."""
        problem = self.problem.with_scale(choices.loss_scale)
        return problem if choices.ridge is None else problem.with_ridge(choices.ridge)

    @np.errstate(all="ignore")
    def goodness(self, estimate: Array, choices: Choices) -> Goodness:
        """How well the common estimate fits the data held here."""
        problem, factors = self.problem_under(choices), copies(estimate, len(self.sites))
        pairs = list(zip(problem.losses, problem.measure(factors), strict=True))
        # The weights of exact measurements mean nothing, unless there are no others.
        free = self.totals.free > 0
        marked = zip(problem.exact, pairs, strict=True)
        judged = [(~(exact & free) * loss.weights, loss, p) for exact, (loss, p) in marked]
        penalty, held_loss = float(problem.penalty(estimate)), 0.0
        if held := [site.held_out for site in self.sites if site.held_out]:
            unseen = self._problem_of(held, self.totals.held_weight).with_scale(choices.loss_scale)
            held_loss = float(unseen.value(factors).sum())
        tests = [site.fitted.pearson(p) for site, (_, p) in zip(self.sites, pairs, strict=True)]
        chi_squared, counts_tested, events = map(sum, zip(*tests, strict=True))
        return Goodness(
            sum(loss(predicted)[0] + penalty for loss, predicted in pairs),
            held_loss,
            float(sum(w @ (p - loss.observed) ** 2 for w, loss, p in judged)),
            float(sum(w @ loss.observed**2 for w, loss, _ in judged)),
            float(sum(w.sum() for w, _, _ in judged)),
            chi_squared,
            counts_tested,
            events,
            [
                (site.fitted.size, residual_rms(site.fitted, p))
                for site, (_, p) in zip(self.sites, pairs, strict=True)
            ],
        )

    def require_memory(self, columns: int) -> None:
        copies = len(self.sites) * (1 + self.totals.complex_valued)
        limits.require_iterates(self.totals.dimension, columns, self.plan.method.searches, copies)

    def _problem_of(self, shares: list[Measurements], weight: float) -> Problem:
        solver, scale = self.plan.experiment.solver, self.plan.topology.agents / weight
        mean_weight = scale * self.totals.weight / max(self.totals.independent, 1)
        return Problem(
            [self.totals.model.wrapped(share.operator) for share in shares],
            [build_loss(solver.loss, solver.stated_scale, s.y, s.weight * scale) for s in shares],
            self.totals.complex_valued,
            [share.grouping for share in shares],
            self.totals.model,
            [share.binding for share in shares],
            constrained=bool(self.totals.exact),
            ridge_unit=1 / (4 * weight),  # as the loss is the sum of squares over that
            robust=partial(Cauchy, unit=mean_weight) if solver.loss == "auto" else SoftL1,
        )


def residual_rms(share: Measurements, predicted: Array) -> float:
    """By the weights. It is NaN for an agent with no measurements."""
    return float(np.sqrt(share.weight @ (predicted - share.y) ** 2 / share.weight.sum()))


def own_shares(plan: Plan, agents: Sequence[int], data: InMemory = None) -> list[Measurements]:
    """A share for each of these agents: of the `data` in memory, or else of the experiment's."""
    if data is None:
        spec, seed, names = plan.experiment.data, plan.experiment.seed, plan.founding.names
        numbers = [*map(plan.topology.number, agents)]
        return (
            load_shares(plan.application.kind, spec, seed, numbers, names, plan.folder)
            if agents
            else []
        )
    shares = [] if not agents else data if isinstance(data, list) else [data]
    if len(shares) != len(agents):
        where = f"a graph of {len(agents)} nodes" if agents[1:] else plan.topology.label(agents[0])
        raise InputError(f"{where} needs {len(agents)} Measurements, but got {len(shares)}")
    for agent in (agent for agent, share in zip(agents, shares, strict=True) if share is None):
        raise InputError(f"{plan.topology.label(agent)} has no Measurements, and is not left out")
    return cast(list[Measurements], shares)


def dealt_out(plan: Plan, data: InMemory) -> InMemory:
    """The members' shares of data that are all in one process, and may include lost agents'."""
    agents = plan.founding.agents
    if isinstance(data, Measurements) and agents > 1:
        for key in FILE_KEYS:
            if key != "predict" and by_agent(getattr(plan.experiment.data, key)):
                raise InputError(
                    f"{key} names a file for each agent, but pooled measurements do not say which "
                    "agent took them. Pass a list with each agent's Measurements."
                )
        data = [*plan.application.dealt(data, agents)]
    if isinstance(data, list) and len(data) == agents:
        return [data[plan.topology.number(agent)] for agent in range(plan.topology.agents)]
    return data


def for_data(plan: Plan, extents: list[Extent], nodes: Nodes) -> Plan:
    """With the defaults that depend on the data."""
    return plan.with_defaults(plan.application.defaults_for(Extent.of_all(extents, nodes)))


def names_needed(plan: Plan, extents: list[Extent], before: Nodes | None = None) -> bool:
    """Whether the ids are names, or may be: numbers with gaps, such as the addresses of radios.

    Those stay indices if they are few, or if an array or the run `before` has fixed the rows.
    """
    if any(extent.named for extent in extents) or plan.application.needs_names:
        return True
    application = plan.application
    if not (indexed := application.kind.indexed and with_gaps(plan.experiment.data, extents)):
        return False
    fixed = plan.given is not None or (plan.truth is not None and not plan.truth_names)
    harmless = application.linear and (fixed or indexed.dimension <= FEW_ROWS)
    return not (harmless or before == indexed)


def nodes_of(plan: Plan, extents: list[Extent], names: Iterable[tuple[int, str]]) -> Nodes:
    """Refused before any array of their size is made, if a fit could not hold them."""
    causes = (f"{plan.topology.label(a)}, {e.beyond}" for a, e in enumerate(extents) if e.beyond)
    with located(cause) if (cause := next(causes, "")) else nullcontext():
        nodes = common_nodes(plan.experiment.data, plan.application.kind.indexed, extents, names)
    limits.require_iterates(nodes.dimension, plan.experiment.solver.columns, plan.method.searches)
    return nodes


def prepared(plan: Plan, agent: int, share: Measurements, nodes: Nodes, values: Values) -> Site:
    """An agent's measurements in the terms that all have agreed on, with any held out."""
    experiment, application = plan.experiment, plan.application
    number, label = plan.topology.number(agent), plan.topology.label(agent)
    name_of = partial(file_of, experiment.data, number, plan.founding.names)
    with located(name_of("files") if experiment.data.files else label):
        share = share.numbered(nodes).in_parts() if values.in_parts else share.numbered(nodes)
        share = share.as_counts() if experiment.solver.loss == "likelihood" else share.in_full()
    with located(label):
        model = application.model(nodes)
        share = application.prepared(share, model, lambda key: plan.folder / name_of(key))
        return weighed(plan, agent, share)


def weighed(plan: Plan, agent: int, share: Measurements) -> Site:
    """Under `data.balance` and `data.holdout`."""
    data, number = plan.experiment.data, plan.topology.number(agent)
    share = share.balanced() if data.balance else share
    if not data.holdout:
        return Site(number, share, None)
    rng = stream(plan.experiment.seed, "holdout", number)
    return Site(number, *share.hold_out(data.holdout, rng))
