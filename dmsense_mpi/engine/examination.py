"""Whether one more column would fit far better, as part of the final collection."""

from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.problem import Problem
from dmsense_mpi.engine.team import Team
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.methods.pooled import Pooled, rank_too_low
from dmsense_mpi.seeds import stream


@np.errstate(all="ignore")
def examine_rank(team: Team, plan: Plan, problem: Problem | None, estimate: Array) -> list[str]:
    """The warning if so, on the leader. The sums go through it, and change no iterate."""

    def total(own: Array) -> Array:
        parts = team.collect([own.sum(axis=0, keepdims=True)])
        return team.share(np.sum(parts, axis=0) if team.leads else None)

    if not problem:  # this rank only adds up, until the agents send their findings
        while not isinstance((parts := team.collect(list[Any]()))[0], list):
            team.share(np.sum(parts, axis=0))
        return parts[0]
    pooled = Pooled(problem.objective, total, plan.topology.agents)
    column = pooled.best_column(estimate, stream(plan.experiment.seed, "examination"))
    clear = pooled.evidence(estimate, column.added_to(estimate)).beyond_noise
    rank = estimate.shape[1]
    findings = team.collect([[rank_too_low(rank, rank + 1, column.gain)] if clear else []])
    return findings[0] if findings else []
