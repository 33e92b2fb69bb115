"""Validating an experiment, and forecasting its cost, without running it."""

import pickle
from collections.abc import Iterator

import numpy as np

from dmsense_mpi.engine import problem
from dmsense_mpi.engine.ballot import HEADER_WIDTH
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.limits import readable_size
from dmsense_mpi.methods.dgd2 import Dgd2
from dmsense_mpi.results import theory
from dmsense_mpi.results.facts import Totals
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.settings import Network, Synthetic

_BATCHES = 16  # in which the agents' data are loaded, so that all are never in memory at once


def forecast(plan: Plan) -> tuple[dict[str, str], tuple[str, ...]]:
    """Read and check all that a run would. Gives what it would be and cost, and its warnings."""
    solver, synthetic = plan.experiment.solver, plan.experiment.data.synthetic
    if synthetic:
        dimension = synthetic.dimension
    else:
        sizes = [(share.operator.dimension, share.operator.count) for share in _shares(plan)]
        dimension = problem.common_dimension(plan, sizes)
    summaries, data_bytes = [], 0
    for agent, share in enumerate(_shares(plan)):
        summaries.append(problem.summarized(*problem.prepared(plan, agent, share, dimension)))
        data_bytes = max(data_bytes, _size_in_memory(share))
    totals = problem.add_up(plan, dimension, summaries)

    topology, schedule, agents = plan.topology, plan.schedule, plan.topology.agents
    rho, bound = float(np.abs(schedule.spectrum()).max(initial=0)), agents**-6.0
    needed = Dgd2.schedule(topology, Network(gossip=schedule.gossip)).rounds
    block = dimension * solver.rank * totals.dtype.itemsize
    rounds = plan.method.mixes * schedule.rounds * (agents > 1)
    per_link = rounds * (8 * HEADER_WIDTH + plan.method.blocks * block)
    rows = {
        "method": f"{solver.method}, rank {solver.rank}, at most {solver.iterations:,} iterations",
        "data": f"{totals.measurements:,} measurements, d = {totals.dimension}, "
        + ("complex" if totals.complex_valued else "real"),
        "network": f"{agents} agents, {len(topology.links)} links, diameter {topology.diameter}, "
        f"rho = {topology.rho:.4g}",
        "mixing step": f"K = {schedule.rounds:,} ({schedule.gossip}), rho = {rho:.3g}",
        "condition (12)": f"rho <= m^-6 = {bound:.3g} is "
        + ("met" if rho <= bound else f"not met; dgd2 needs K = {needed:,} for it"),
        "traffic per iteration": f"{rounds:,} rounds; "
        f"{readable_size(per_link * topology.degrees.max())} from the busiest agent, "
        f"{readable_size(per_link * topology.degrees.sum())} in all",
        "memory per agent": f"{readable_size(data_bytes)} of data and at most "
        f"{readable_size(problem.WORKING_BLOCKS * block)} of iterates, besides Python "
        "and MPI",
    }
    return rows | (_guarantees(plan, synthetic, totals, rho) if synthetic else {}), totals.warnings


def _guarantees(plan: Plan, synthetic: Synthetic, totals: Totals, rho: float) -> dict[str, str]:
    """How a synthetic problem stands to the conditions of the two papers."""
    size, rank = totals.dimension, min(2 * plan.experiment.solver.rank, totals.dimension)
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
        yield from problem.own_shares(plan, batch.tolist())


def _size_in_memory(share: Measurements) -> int:
    """The bytes in all the arrays of any operator. Pickle only finds them, and copies none."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(share, protocol=5, buffer_callback=buffers.append)
    return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)
