"""Validating an experiment, and forecasting its cost, without running it."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dmsense_mpi.engine import problem
from dmsense_mpi.engine.ballot import HEADER_WIDTH
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results import theory
from dmsense_mpi.results.facts import Totals
from dmsense_mpi.sensing.measurements import Measurements

_BATCHES = 16  # in which the agents' data are loaded, so that all are never in memory at once


@dataclass(frozen=True)
class Guarantees:
    """How a synthetic problem stands to the conditions of the two papers."""

    talk_measurements: float  # r d kappa^2, with the kappa of Z
    rip_rank: int
    rip_lower_bound: float
    in_network_tolerance: float


@dataclass(frozen=True)
class Forecast:
    """What a run would be, and cost."""

    totals: Totals
    mixing_rho: float  # of a whole mixing step
    rounds_per_iteration: int
    message_bytes: int
    data_bytes: int  # of the agent that has the most
    working_bytes: int
    guarantees: Guarantees | None


def forecast(plan: Plan) -> Forecast:
    """Read and check all that a run would, and work out its cost."""
    experiment, synthetic = plan.experiment, plan.experiment.data.synthetic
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

    rho = float(np.abs(plan.schedule.spectrum()).max(initial=0))
    block = dimension * experiment.solver.rank * totals.dtype.itemsize
    guarantees = None
    if synthetic:
        rank = min(2 * experiment.solver.rank, dimension)
        delta = theory.sampled_rip(_shares(plan), dimension, totals.dtype, rank, experiment.seed)
        guarantees = Guarantees(
            synthetic.rank * dimension * synthetic.condition_number**4,
            rank,
            delta,
            theory.in_network_tolerance(rho, plan.topology.agents, delta),
        )
    return Forecast(
        totals,
        rho,
        plan.method.mixes * plan.schedule.rounds * (plan.topology.agents > 1),
        8 * HEADER_WIDTH + plan.method.blocks * block,
        data_bytes,
        problem.WORKING_BLOCKS * block,
        guarantees,
    )


def _shares(plan: Plan) -> Iterator[Measurements]:
    agents = np.arange(plan.topology.agents)
    for batch in np.array_split(agents, min(_BATCHES, len(agents))):
        yield from problem.load_shares(plan, batch.tolist())


def _size_in_memory(share: Measurements) -> int:
    """The bytes in all the arrays of any operator. Pickle only finds them, and copies none."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(share, protocol=5, buffer_callback=buffers.append)
    return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)
