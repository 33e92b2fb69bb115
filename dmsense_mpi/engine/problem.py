"""From the agents' own measurements to their objectives. Only counts and names are exchanged."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.numbering import Extent, common_nodes, names_in, names_needed
from dmsense_mpi.engine.shares import ShareSummary, mixed_units, of_their_kind, summarized, swamping
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.methods.method import Stage
from dmsense_mpi.results.facts import Fit, Totals
from dmsense_mpi.results.rank import too_few_measurements
from dmsense_mpi.results.uncertainty import spare_at
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing import source
from dmsense_mpi.sensing.anchors import Anchors, unreached
from dmsense_mpi.sensing.components import disconnected, paired
from dmsense_mpi.sensing.losses import build_loss
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.objective import Objective
from dmsense_mpi.sensing.split import split

WORKING_BLOCKS = 64  # of d×r, a generous bound on what any method holds for one agent
Part = tuple[Measurements, Measurements | None]  # an agent's: those to fit, and any held out


class Problem:
    """The part of the problem that the agents in this process hold."""

    def __init__(
        self, plan: Plan, agents: Sequence[int], totals: Totals, parts: list[Part]
    ) -> None:
        self.plan, self.totals, self._kept = plan, totals, [kept for kept, _ in parts]
        self.parts, self.weight_scale = parts, plan.topology.agents / totals.weight
        shape = (plan.topology.agents, totals.dimension, plan.experiment.solver.columns)
        self._require_memory(shape[2])
        held = [held for _, held in parts if held]
        self.objective = self._objective(self._kept, totals.weight)
        self._held_out = self._objective(held, totals.held_weight) if held else None
        self.given = plan.given  # (k, d, r)
        if plan.given is not None:
            self.given = np.broadcast_to(plan.given, shape)[list(agents)].astype(totals.dtype)

    def objective_for(self, stage: Stage) -> Objective:
        solver, own = replace(self.plan.experiment.solver, **stage.settings), self.objective
        self._require_memory(solver.columns)
        own = own.released() if stage.released else own
        ys = stage.arrays.get("y", [loss.observed for loss in own.losses])
        weights = stage.arrays.get("weight", [loss.weights for loss in own.losses])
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
    def fit(self, estimate: Array) -> Fit:
        """How well the common estimate fits the experiment's own objective."""
        factors = np.broadcast_to(estimate, (len(self._kept), *estimate.shape))
        pairs = list(zip(self.objective.losses, self.objective.measure(factors), strict=True))
        tests = [share.pearson(p) for share, (_, p) in zip(self._kept, pairs, strict=True)]
        return Fit(
            sum(loss(predicted)[0] for loss, predicted in pairs),
            float(self._held_out.value(factors).sum()) if self._held_out else 0.0,
            float(sum(loss.weights @ (p - loss.observed) ** 2 for loss, p in pairs)),
            float(sum(loss.weights @ loss.observed**2 for loss, _ in pairs)),
            *map(sum, zip(*tests, strict=True)),
        )

    def _require_memory(self, columns: int) -> None:
        dimension, blocks = self.totals.dimension, WORKING_BLOCKS * len(self._kept)
        size = blocks * dimension * columns * self.totals.dtype.itemsize
        limits.require_memory(size, f"iterates of {dimension}×{columns} (solver.rank)")

    def _objective(self, shares: list[Measurements], weight: float) -> Objective:
        solver, scale = self.plan.experiment.solver, self.plan.topology.agents / weight
        losses = [build_loss(solver.loss, solver.loss_scale, s.y, s.weight * scale) for s in shares]
        operators, groups = [s.operator for s in shares], [s.grouping for s in shares]
        return Objective(operators, losses, self.totals.complex_valued, groups)


def own_shares(
    plan: Plan, agents: Sequence[int], data: Measurements | list[Measurements] | None = None
) -> list[Measurements]:
    """A share for each of these agents: of the `data` in memory, or else of the experiment's."""
    if data is None:
        spec, seed, names = plan.experiment.data, plan.experiment.seed, plan.topology.names
        return source.load(plan.kind, spec, seed, agents, names, plan.folder) if agents else []
    if data and not agents:
        raise InputError(
            "with one rank more than the graph has nodes, rank 0 only logs and its data would "
            "be left out. Pass None there, or give the graph a node for every rank."
        )
    if isinstance(data, Measurements):
        if len(agents) > 1 and source.PLACEHOLDER.search(str(plan.experiment.data.readout)):
            raise InputError(
                "readout names a file for each agent, but pooled measurements do not say which "
                "agent took them. Pass a list with each agent's Measurements."
            )
        return split(data, len(agents)) if len(agents) > 1 else [data]
    if len(data) != len(agents):
        where = f"a graph of {len(agents)} nodes" if agents[1:] else plan.topology.label(agents[0])
        raise InputError(f"{where} needs {len(agents)} Measurements, but got {len(data)}")
    return data


def assemble(
    team: Team, plan: Plan, shares: Sequence[Measurements]
) -> tuple[Totals, Problem | None]:
    """What all agents' data amount to, and the problem of the agents held here if there are any."""
    extents = team.collect([Extent.of(share) for share in shares])
    named = team.share(names_needed(plan, extents))
    names = team.collect(list(names_in(shares))) if named else []
    nodes = team.share(common_nodes(plan, extents, names) if team.leads else None)
    parts = [prepared(plan, *pair, nodes) for pair in zip(team.agents, shares, strict=True)]
    summaries = team.collect([summarized(plan, *part) for part in parts])
    totals = team.share(add_up(plan, nodes, summaries) if team.leads else None)
    return totals, Problem(plan, team.agents, totals, parts) if parts else None


def anchors_among(plan: Plan, nodes: Nodes) -> Anchors | None:
    data = plan.experiment.data
    given = data.anchors if isinstance(data.anchors, dict) else {}
    return Anchors.among(nodes, given, data.space) if data.space else None


def prepared(plan: Plan, agent: int, share: Measurements, nodes: Nodes) -> Part:
    experiment, anchors = plan.experiment, anchors_among(plan, nodes)
    file = experiment.data.files and source.describe(experiment.data, agent, plan.topology.names)
    readout = source.readout_of(experiment.data, agent, plan.topology.names, plan.folder)
    with located(plan.topology.label(agent)):
        share = share if readout is None else share.with_readout(readout)
    with located(file or plan.topology.label(agent)):
        share = share.numbered(nodes)
        share = share if experiment.solver.loss == "likelihood" else share.in_full()
        share = share if anchors is None else share.as_ranges(anchors)
        share.require_suits(experiment.solver.loss)
        share = share.balanced() if experiment.data.balance else share
        if not experiment.data.holdout:
            return share, None
        return share.hold_out(experiment.data.holdout, stream(experiment.seed, "holdout", agent))


def add_up(plan: Plan, nodes: Nodes, shares: list[ShareSummary]) -> Totals:
    """The totals, once the truth and the start have been checked against them."""
    experiment, truth, given = plan.experiment, plan.for_nodes(nodes).truth, plan.given
    dimension, anchors = nodes.dimension, anchors_among(plan, nodes)
    labels = [share.components for share in shares if share.components is not None]
    complex_valued = any(np.dtype(share.dtype).kind == "c" for share in shares)
    independent = sum(share.independent for share in shares)
    scarce = too_few_measurements(independent, dimension, experiment.solver.columns, complex_valued)
    totals = Totals(
        nodes,
        anchors,
        complex_valued,
        sum(share.measurements for share in shares),
        independent,
        tuple(share.rows for share in shares),
        all(share.counted for share in shares if share.rows),
        int(paired(labels).sum()) if len(labels) == len(shares) else dimension,
        sum(share.weight for share in shares),
        sum(share.held_weight for share in shares),
        (
            *plan.method.doubts(plan.schedule, experiment.solver),
            *plan.topology.doubts,
            *source.out_of_order(experiment.data, plan.topology.names),
            *source.left_over(experiment.data, plan.topology.names, plan.folder),
            *mixed_units(plan.topology, shares),
            *(() if experiment.solver.loss == "likelihood" else swamping(plan.topology, shares)),
            *of_their_kind(plan, shares),
            *nodes.lookalikes(),
            *(scarce if anchors is None else _of_anchors(plan, nodes, anchors, labels)),
            *disconnected(labels, None if anchors is None else anchors.rows),
        ),
    )
    if not totals.weight:
        raise InputError("no agent has any measurement to fit")
    if experiment.data.holdout and not totals.held_weight:
        raise InputError("data.holdout is too small to hold back any measurement")
    if experiment.uncertainty:
        _require_resampling(totals, experiment.solver.columns, experiment.uncertainty.resamples)
    if truth is not None and len(truth) != dimension:
        raise InputError(f"the truth has dimension {len(truth)}, but the data have {dimension}")
    shape = (len(shares), dimension, experiment.solver.columns)
    if given is not None and given.shape not in (shape, shape[1:]):
        raise InputError(
            f"solver.init has shape {given.shape}, but this run needs {shape[1:]} or {shape}"
        )
    if given is not None and np.iscomplexobj(given) and not complex_valued:
        raise InputError("solver.init is complex, but the measurements are real")
    return totals


def _require_resampling(totals: Totals, rank: int, resamples: int) -> None:
    if not totals.counted and (spare := spare_at(totals, rank)) <= 0:
        raise InputError(
            f"uncertainty takes the noise from the residuals, but {totals.independent:,} "
            f"measurements leave none beside {totals.independent - spare:,} unknowns. "
            f"{'Measure' if totals.anchors is not None else 'Lower solver.rank, or measure'} more."
        )
    size = 4.0 * resamples * totals.dimension * rank * totals.dtype.itemsize
    limits.require_memory(size, "the refits (uncertainty.resamples)")


def _of_anchors(plan: Plan, nodes: Nodes, anchors: Anchors, labels: list[Array]) -> list[str]:
    given, noise = plan.experiment.data.anchors, plan.experiment.solver.loss_scale or 0
    reached = anchors.only(paired(labels)[anchors.rows])
    return [*unreached(list(given), reached, nodes), *reached.leave_open(noise)] if given else []
