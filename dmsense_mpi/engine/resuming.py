"""Where a run begins: at the newest checkpoint that all its members have, or at the start."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmsense_mpi.engine.checkpoints import Checkpoints, Newest, Snapshot, whole_generations
from dmsense_mpi.engine.problem import Problem
from dmsense_mpi.engine.team import Team
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.observers import Record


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
    damaged = team.collect(checkpoints.damaged if checkpoints else [])
    newest = team.collect(checkpoints.newest(whole) if checkpoints else [])
    lost = team.share(_lost_since(plan, newest) if logger else None)
    plan = plan.after_a_loss_at(max(lost.values(), default=0))

    if logger:
        edited = dict.fromkeys(warning for each in newest for warning in each.edited)
        logger.begin(plan, newest[0].iteration if newest else None, lost, [*edited], damaged)
    # No checkpoint goes before this exchange, at which all learn of a record that has refused.
    unclaimed = team.share(_sent_by_the_lost(logger.record, newest, lost) if logger else None)
    saved = checkpoints.go_back(whole, lost) if checkpoints and problem else None
    if saved:
        sent = saved.counters.bytes_sent + unclaimed * np.equal(team.agents, 0)
        saved = saved._replace(counters=saved.counters._replace(bytes_sent=sent))
    return Beginning(plan, out, checkpoints, saved)


def _lost_since(plan: Plan, newest: list[Newest]) -> dict[str, int]:
    """For each agent that is left out, the iteration from which it is."""
    iteration, earlier = (newest[0].iteration, newest[0].lost) if newest else (0, {})
    return earlier | {name: iteration for name in plan.lost if name not in earlier}


def _sent_by_the_lost(record: Record, newest: list[Newest], lost: dict[str, int]) -> int:
    """The bytes of the agents lost since the checkpoint, which only the log knows."""
    if not (newest and newest[0].iteration and lost != newest[0].lost):
        return 0
    logged = record.metrics()["bytes_sent"].max(initial=0)
    return max(int(logged) - sum(each.bytes_sent for each in newest), 0)
