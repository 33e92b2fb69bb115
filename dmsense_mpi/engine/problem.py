"""From the agents' own measurements to their objectives. Only counts and names are exchanged."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.numbering import Extent, common_nodes, common_values, names_in, names_needed
from dmsense_mpi.engine.shares import summarized
from dmsense_mpi.engine.team import Team
from dmsense_mpi.engine.totals import add_up, anchors_among
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.methods.method import Stage
from dmsense_mpi.methods.outer.course import Course
from dmsense_mpi.results.census import Census
from dmsense_mpi.results.facts import Fit, Totals, Values
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing import source
from dmsense_mpi.sensing.losses import build_loss
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.objective import Objective
from dmsense_mpi.sensing.split import split

WORKING_BLOCKS = 64  # of d×r, a generous bound on what any method holds for one agent
Part = tuple[Measurements, Measurements | None]  # an agent's: those to fit, and any held out
Data = Measurements | list[Measurements | None] | None  # in this process's memory


class Problem:
    """The part of the problem that the agents in this process hold."""

    def __init__(
        self, plan: Plan, agents: Sequence[int], totals: Totals, parts: list[Part]
    ) -> None:
        self.plan, self.totals, self._kept = plan, totals, [kept for kept, _ in parts]
        self.agents, self.parts = agents, parts
        self.weight_scale = plan.topology.agents / totals.weight
        shape = (plan.founding.agents, totals.dimension, plan.experiment.solver.columns)
        self._require_memory(shape[2])
        held = [held for _, held in parts if held]
        self.objective = self._objective(self._kept, totals.weight)
        if totals.coarse:
            self.objective.coarse = [share.operator.coarse_copy() for share in self._kept]
        self._held_out = self._objective(held, totals.held_weight) if held else None
        unit = 1 / (4 * totals.weight)  # as the loss is the sum of squares over that
        self.course = Course(plan.experiment.solver, self.objective, unit, bool(totals.exact))
        self.given = plan.given  # (k, d, r)
        if plan.given is not None:
            given = np.broadcast_to(plan.given, shape)[[*map(plan.topology.number, agents)]]
            self.given = totals.model.joined(given.astype(totals.dtype))

    def own(self, terms: Stage) -> Objective:
        """The experiment's objective, with the ridge that these terms have chosen."""
        ridge = terms.settings.get("ridge", self.plan.experiment.solver.ridge)
        return self.objective.with_ridge(
            0.0 if ridge in (None, "auto") else ridge * self.course.ridge_unit
        )

    def objective_for(self, terms: Stage, stage: Stage | None = None) -> Objective:
        """With what the terms change, and then the stage."""
        stage = stage or Stage()
        solver, own = replace(self.plan.experiment.solver, **stage.settings), self.own(terms)
        self._require_memory(solver.columns)
        own, arrays = own.released() if stage.released else own, {**terms.arrays, **stage.arrays}
        ys = arrays.get("y", [loss.observed for loss in own.losses])
        weights = arrays.get("weight", [loss.weights for loss in own.losses])
        pairs = zip(ys, weights, strict=True)
        return own.with_losses(
            [build_loss(solver.loss, solver.loss_scale, *pair) for pair in pairs]
        )

    def fingerprints(self, in_full: bool = False) -> list[str]:
        """Synthetic values follow from the settings, but each processor rounds them its own way."""
        if self.plan.experiment.data.synthetic:
            return [f"{np.linalg.norm(share.y):.6g}" for share in self._kept]
        return [(share.in_full() if in_full else share).fingerprint() for share in self._kept]

    @np.errstate(all="ignore")
    def fit(self, estimate: Array, terms: Stage) -> Fit:
        """How well the common estimate fits the experiment's own objective."""
        factors = np.broadcast_to(estimate, (len(self._kept), *estimate.shape))
        pairs = list(zip(self.objective.losses, self.objective.measure(factors), strict=True))
        # The weights of exact measurements mean nothing, unless there are no others.
        free = self.totals.free > 0
        marked = zip(self.objective.exact, pairs, strict=True)
        judged = [(~(exact & free) * loss.weights, loss, p) for exact, (loss, p) in marked]
        penalty = float(self.own(terms).penalty(estimate))
        tests = [share.pearson(p) for share, (_, p) in zip(self._kept, pairs, strict=True)]
        return Fit(
            sum(loss(predicted)[0] + penalty for loss, predicted in pairs),
            float(self._held_out.value(factors).sum()) if self._held_out else 0.0,
            float(sum(w @ (p - loss.observed) ** 2 for w, loss, p in judged)),
            float(sum(w @ loss.observed**2 for w, loss, _ in judged)),
            float(sum(w.sum() for w, _, _ in judged)),
            *map(sum, zip(*tests, strict=True)),
        )

    def _require_memory(self, columns: int) -> None:
        dimension, blocks = self.totals.dimension, WORKING_BLOCKS * len(self._kept)
        size = blocks * dimension * columns * self.totals.dtype.itemsize
        limits.require_memory(size, f"iterates of {dimension}×{columns} (solver.rank)")

    def _objective(self, shares: list[Measurements], weight: float) -> Objective:
        solver, scale = self.plan.experiment.solver, self.plan.topology.agents / weight
        losses = [build_loss(solver.loss, solver.loss_scale, s.y, s.weight * scale) for s in shares]
        model, groups = self.totals.model, [share.grouping for share in shares]
        operators, exact = [model.wrapped(s.operator) for s in shares], [s.binding for s in shares]
        return Objective(operators, losses, self.totals.complex_valued, groups, model, exact)


def own_shares(plan: Plan, agents: Sequence[int], data: Data = None) -> list[Measurements]:
    """A share for each of these agents: of the `data` in memory, or else of the experiment's."""
    if data is None:
        spec, seed, names = plan.experiment.data, plan.experiment.seed, plan.founding.names
        numbers = [*map(plan.topology.number, agents)]
        return source.load(plan.kind, spec, seed, numbers, names, plan.folder) if agents else []
    shares = [] if not agents else data if isinstance(data, list) else [data]
    if len(shares) != len(agents):
        where = f"a graph of {len(agents)} nodes" if agents[1:] else plan.topology.label(agents[0])
        raise InputError(f"{where} needs {len(agents)} Measurements, but got {len(shares)}")
    for agent in (agent for agent, share in zip(agents, shares, strict=True) if share is None):
        raise InputError(f"{plan.topology.label(agent)} has no Measurements, and is not left out")
    return cast(list[Measurements], shares)


def dealt_out(plan: Plan, data: Data) -> Data:
    """The members' shares of data that are all in one process, and may include lost agents'."""
    agents = plan.founding.agents
    if isinstance(data, Measurements) and agents > 1:
        if source.PLACEHOLDER.search(str(plan.experiment.data.readout)):
            raise InputError(
                "readout names a file for each agent, but pooled measurements do not say which "
                "agent took them. Pass a list with each agent's Measurements."
            )
        data = [*split(data, agents)]
    if isinstance(data, list) and len(data) == agents:
        return [data[plan.topology.number(agent)] for agent in range(plan.topology.agents)]
    return data


def assemble(
    team: Team, plan: Plan, shares: Sequence[Measurements], census: Census | None = None
) -> tuple[Totals, Problem | None]:
    """What all agents' data amount to, and the problem of the agents held here if there are any.

    After a loss, the leader's `census` keeps the rows of U as they were.
    """
    extents = team.collect([Extent.of(share) for share in shares])
    named = team.share(names_needed(plan, extents))
    names = team.collect(list(names_in(shares))) if named else []
    census = census if census and plan.lost else Census()
    nodes = team.share((census.nodes or common_nodes(plan, extents, names)) if team.leads else None)
    values = team.share((census.values or common_values(extents)) if team.leads else None)
    parts = [prepared(plan, *pair, nodes, values) for pair in zip(team.agents, shares, strict=True)]
    summaries = team.collect([summarized(plan, *part) for part in parts])
    totals = team.share(add_up(plan, nodes, values, summaries) if team.leads else None)
    return totals, Problem(plan, team.agents, totals, parts) if parts else None


def prepared(plan: Plan, agent: int, share: Measurements, nodes: Nodes, values: Values) -> Part:
    experiment, anchors = plan.experiment, anchors_among(plan, nodes)
    number, names = plan.topology.number(agent), plan.founding.names
    file = experiment.data.files and source.describe(experiment.data, number, names)
    readout = source.readout_of(experiment.data, number, names, plan.folder)
    with located(plan.topology.label(agent)):
        share = share if readout is None else share.with_readout(readout)
    with located(file or plan.topology.label(agent)):
        if share.exact and not values.marks_count:
            share = replace(share, exact=share.exact.ignored())
        share = share.numbered(nodes).in_parts() if values.in_parts else share.numbered(nodes)
        share = share if experiment.solver.loss == "likelihood" else share.in_full()
        share = share if anchors is None else share.as_ranges(anchors)
        share.require_suits(experiment.solver.loss)
        share = share.balanced() if experiment.data.balance else share
        if not experiment.data.holdout:
            return share, None
        return share.hold_out(experiment.data.holdout, stream(experiment.seed, "holdout", number))
