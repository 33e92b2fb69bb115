"""Validating an experiment, and forecasting its cost, without running it."""

import gc
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.bootstrap.refits import batch_of
from dmsense_mpi.engine import states
from dmsense_mpi.engine.ballot import HEADER_WIDTH
from dmsense_mpi.engine.procedure import procedure_for, with_its_start
from dmsense_mpi.engine.setup import Holding, for_data, names_needed, nodes_of, own_shares, prepared
from dmsense_mpi.engine.team import Team
from dmsense_mpi.engine.totals import add_up, summarized
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.application import Site
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.compression import coder_for
from dmsense_mpi.gossip.schedule import Polynomial
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.limits import readable_size
from dmsense_mpi.methods.dgd2 import Dgd2
from dmsense_mpi.methods.strategies import Descent, Search
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.results import theory
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.membership import Membership
from dmsense_mpi.results.observers import Observer, Record
from dmsense_mpi.results.predictions import Asked
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.reading import file_of
from dmsense_mpi.sensing.totals import Extent, Totals, Values, common_nodes, common_values, names_in
from dmsense_mpi.settings import Network, Synthetic

_BATCHES = 16  # in which the agents' data are loaded, so that all are never in memory at once


def forecast(plan: Plan) -> tuple[dict[str, str], tuple[Diagnostic, ...]]:
    """Read and check all that a run would. Gives what it would be and cost, and its warnings."""
    synthetic, known = plan.experiment.data.synthetic, not {"rank", "loss"} & {*plan.unnamed}
    if plan.experiment.data.rows:
        team, shares = Team(), own_shares(plan, range(plan.topology.agents))
        team.assign(plan)
        plan, extents, procedure = procedure_for(team, plan, shares)
        if not procedure.whole:
            set_up = procedure.assemble(plan, shares, extents, Membership())
            procedure.read_lists(set_up.plan, totals := set_up.totals)
            return _outline(set_up.plan, totals) | procedure.forecast(set_up), totals.warnings
    if synthetic and known:
        nodes = Nodes(synthetic.dimension, index_base=plan.experiment.data.index_base)
        values = Values()
    else:
        extents = [Extent.of(share) for share in _shares(plan)]
        named = names_needed(plan, extents)
        nodes = nodes_of(plan, extents, names_in(_shares(plan)) if named else ())
        values, plan = common_values(extents), for_data(plan, extents, nodes)
    plan = with_its_start(plan, nodes)
    solver, summaries, data_bytes = plan.experiment.solver, [], 0
    for agent, share in enumerate(_shares(plan)):
        site = prepared(plan, agent, share, nodes, values)
        summaries.append(summarized(plan, site))
        data_bytes = max(data_bytes, _size_in_memory(site))
    totals = add_up(plan, nodes, values, summaries)
    data_bytes += max(each.coarse.size for each in summaries) if totals.coarse else 0
    for agent in range(plan.topology.agents if Asked.at_sites(plan) else 1):
        if plan.experiment.data.predict:
            Asked.by(plan, nodes, plan.topology.number(agent))

    topology, schedule, agents = plan.topology, plan.schedule, plan.topology.agents
    rho, bound = schedule.left(), agents**-6.0
    needed = Dgd2.schedule(topology, Network(gossip=schedule.gossip)).rounds
    block = totals.model.rows * solver.columns * totals.dtype.itemsize
    rounds = plan.method.mixes * schedule.rounds * (agents > 1)
    coded = coder_for(schedule.compression).size(block // 8) if schedule.compression else block
    message = 8 * HEADER_WIDTH + plan.method.blocks * coded
    sent = rounds * message * _degrees(topology)  # by each agent
    if schedule.gossip == "relay":
        sent = plan.method.mixes * message * topology.tree.degrees
    if plan.code["method"].file:
        fullest = max(range(agents), key=lambda agent: summaries[agent].weight)
        rounds, sent = _rehearse(plan, totals, fullest)
    parts = 1 + totals.complex_valued
    iterates = limits.iterate_bytes(totals.dimension, solver.columns, plan.method.searches, parts)
    growing = "; that is at rank 1, and grows with the rank" * (solver.rank == "auto")
    rows = _outline(plan, totals) | {
        "mixing step": f"K = {schedule.rounds:,} ({schedule.description}), rho = {rho:.3g}",
        "rho^K <= m^-6": f"{'yes' if rho <= bound else f'no; dgd2 needs K = {needed:,} for it'} "
        f"(m^-6 = {bound:.3g}). That is the rule of the paper's experiments; its condition (12) "
        "asks for more, and is not checked",
        "traffic per iteration": f"{rounds:,} rounds; "
        f"{readable_size(sent.max())} from the busiest agent, "
        f"{readable_size(sent.sum())} in all{growing}",
        "memory per agent": f"{readable_size(data_bytes)} of data and at most "
        f"{readable_size(iterates)} of iterates, besides Python "
        f"and MPI{growing}",
    }
    if wanted := plan.experiment.uncertainty:
        width, each = batch_of(totals, block, wanted.resamples)
        rows["bootstrap"] = (
            f"{wanted.resamples:,} refits, {width} at a time, with messages that many times as "
            f"long; up to {readable_size(width * each)} more on an agent, and "
            f"{readable_size(wanted.resamples * block)} of results"
        )
    if synthetic and plan.application.linear:
        rows |= _guarantees(plan, synthetic, totals, rho)
    return rows, totals.warnings


def _outline(plan: Plan, totals: Totals) -> dict[str, str]:
    solver, topology = plan.experiment.solver, plan.topology
    return {
        "method": f"{solver.method}, rank {solver.rank}, at most {solver.iterations:,} iterations",
        "data": f"{totals.measurements:,} measurements, {totals.nodes.size}, "
        + ("complex" if totals.complex_valued else "real")
        + f"; {totals.exact:,} exact" * bool(totals.exact),
        "network": f"{topology.agents} agents, {len(topology.links)} links, diameter "
        f"{topology.diameter}, rho = {topology.rho:.4g}",
    }


def check_agent(plan: Plan, agent: int) -> tuple[dict[str, str], tuple[Diagnostic, ...]]:
    """Read and check one agent's own files alone. Gives what they hold, and their warnings."""
    (share,) = own_shares(plan, [agent])
    data, extents = plan.experiment.data, [Extent.of(share)]
    plan = plan.with_experiment(plan.application.for_values(extents, plan.unnamed))
    names = names_in([share]) if names_needed(plan, extents) else ()
    # Other agents may name the nodes that this one lacks.
    alone = replace(data, dimension=None) if extents[0].named else data
    nodes = common_nodes(alone, plan.application.kind.indexed, extents, names)
    plan = for_data(plan, extents, nodes)
    if not data.anchors:  # whose names may be the others'
        prepared(plan, agent, share, nodes, common_values(extents))
    rows = {"data": f"{share.size:,} measurements, {nodes.size}"}
    if data.files:
        rows = {"file": file_of(data, agent, plan.topology.names)} | rows
    if data.predict and Asked.at_sites(plan):
        rows["to predict"] = f"{len(Asked.by(plan, nodes, agent).places[0]):,} entries"
    return rows, (*nodes.lookalikes(), *nodes.strays(plan.application.linear))


class _Echo(Transport):
    """One agent, whose neighbours all hold what it holds. It counts the bytes of one link."""

    relayed = 0  # those of a link in the tree, besides

    def gossip(
        self, header: Array, rows: Array, polynomial: Polynomial, first: int, pulled: int
    ) -> Array:
        self.bytes_sent += 8 * (len(header) + rows.shape[1]) * polynomial.rounds
        return rows.astype(np.float64, order="C")

    def exchange(self, header: Array, messages: Array, number: int, silent: Array | None) -> Array:
        self.bytes_sent += header.nbytes + messages.shape[1]
        senders = self.schedule.round(self.seed, number).arriving(self.agents).peer
        return np.resize(messages, (len(senders), messages.shape[1]))

    def relay(self, header: Array, rows: Array) -> Array:
        self.relayed += 8 * (len(header) + rows.shape[1])
        return self.schedule.topology.agents * rows.astype(np.float64, order="C")


def _rehearse(plan: Plan, totals: Totals, agent: int) -> tuple[int, Array]:
    """Try a user's start and step on one agent. Gives that step's rounds and each agent's bytes."""
    experiment, (share,) = plan.experiment, own_shares(plan, [agent])
    site = prepared(plan, agent, share, totals.nodes, totals.values)
    own = Holding(plan, totals, [agent], [site])
    plan = plan.for_nodes(totals.nodes)
    Logger(plan, totals, Record(), Observer(), plan.truth)  # it refuses what it could not log
    mix = plan.mix_over(echo := _Echo(plan.schedule, [agent], experiment.seed))
    mix.header = np.zeros(HEADER_WIDTH)
    search = Search(plan.method, plan.application.geometry, mix, experiment.solver, experiment.seed)
    method = search.method_for(Descent(own.problem, own.given, experiment.solver.tolerance))
    saving = experiment.checkpoint.every != 0
    with np.errstate(all="ignore"):
        state = states.started(method, own.given, saving)
        states.own_columns(plan.method, state)
        mix.rounds = echo.bytes_sent = echo.relayed = 0
        _, state = states.stepped(method, state, saving)
    if saving:
        states.restored(plan.method, states.arrays_of(state))
    topology = plan.topology
    return mix.rounds, echo.bytes_sent * _degrees(topology) + echo.relayed * topology.tree.degrees


def _degrees(topology: Topology) -> Array:
    """The messages that each agent sends in a round, on average."""
    return np.mean([each.degrees for each in topology.rounds], axis=0)


def _guarantees(plan: Plan, synthetic: Synthetic, totals: Totals, rho: float) -> dict[str, str]:
    """How a synthetic problem stands to the conditions of the two papers."""
    size, rank = totals.dimension, min(2 * plan.experiment.solver.columns, totals.dimension)
    delta = theory.sampled_rip(_shares(plan), size, totals.dtype, rank, plan.experiment.seed)
    tolerance = theory.in_network_tolerance(rho, plan.topology.agents, delta)
    ratio = totals.measurements / (synthetic.rank * size * synthetic.condition_number**4)
    return {
        "N / (r d kappa^2)": f"{ratio:.3g}, with the true rank and the kappa of Z",
        "RIP constant": f"at least {delta:.3g} for rank {rank}: a lower bound, from "
        f"{theory.RIP_SAMPLES} random symmetric matrices",
        "in-network tolerance": f"{tolerance:.3g} (Lemma 1, at that constant)",
    }


def _shares(plan: Plan) -> Iterator[Measurements]:
    agents = np.arange(plan.topology.agents)
    for batch in np.array_split(agents, min(_BATCHES, len(agents))):
        yield from own_shares(plan, batch.tolist())


def _size_in_memory(site: Site) -> int:
    """The bytes in all the arrays that any operator holds."""
    seen, pending, size = set(), list[object](site), 0
    while pending:
        if id(each := pending.pop()) in seen or callable(each) or isinstance(each, ModuleType):
            continue
        seen.add(id(each))
        if isinstance(each, np.ndarray) and isinstance(each.base, np.ndarray):
            pending.append(each.base)
        elif isinstance(each, np.ndarray):
            size += each.nbytes
        else:
            pending += gc.get_referents(each)
    return size
