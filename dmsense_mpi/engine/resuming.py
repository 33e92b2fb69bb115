"""Where a run begins: at the newest checkpoint that all its members have, or at the start."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmsense_mpi.engine.checkpoints import Checkpoints, Snapshot, whole_generations
from dmsense_mpi.engine.problem import Problem
from dmsense_mpi.engine.team import Team
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results.logger import Logger


class Beginning(NamedTuple):
    plan: Plan
    out: Path | None
    checkpoints: Checkpoints | None
    saved: Snapshot | None


def go_back(team: Team, plan: Plan, problem: Problem | None, logger: Logger | None) -> Beginning:
    """Open the leader's record, and cut all that lies beyond that point from every host."""
    out, resume = team.share((logger.record.open(), logger.record.resume) if logger else None)
    checkpoints = Checkpoints(out, plan, team.agents, problem) if out else None
    readable = team.collect(checkpoints.readable() if checkpoints and resume else [])
    whole = team.share(whole_generations(readable, plan.topology) if readable else [])
    edited = team.collect(checkpoints.edited(whole) if checkpoints else [])
    damaged = team.collect(checkpoints.damaged if checkpoints else [])
    newest = team.collect(checkpoints.newest(whole) if checkpoints else [])
    unclaimed = 0
    if logger:
        iteration, earlier = newest[0][:2] if newest else (None, {})
        lost = earlier | {name: iteration or 0 for name in plan.lost if name not in earlier}
        logger.begin(iteration, lost, list(dict.fromkeys(edited)), damaged)
        if iteration and lost != earlier:  # only the log knows what the lost agents had sent
            logged = logger.record.metrics()["bytes_sent"].max(initial=0)
            unclaimed = max(int(logged) - sum(each.bytes_sent for each in newest), 0)
    lost, unclaimed = team.share((lost, unclaimed) if logger else None)
    saved = checkpoints.go_back(whole, lost) if checkpoints and problem else None
    if saved:
        sent = saved.counters.bytes_sent + unclaimed * np.equal(team.agents, 0)
        saved = saved._replace(counters=saved.counters._replace(bytes_sent=sent))
    return Beginning(plan.after_a_loss_at(max(lost.values(), default=0)), out, checkpoints, saved)
