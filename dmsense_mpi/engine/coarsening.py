"""The leader's choice of `solver.coarse`, which the run then stores with its experiment."""

import socket
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dmsense_mpi import memory
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.sensing.operator import Operator

_WORTH_IT = 4e6  # bytes of one agent's copy: smaller data lie in the cache anyway
_ROOM = 10  # in copies. With the data they are five, and may take half of a host's memory.


class Need(NamedTuple):
    """That of one agent's coarse copy."""

    size: int
    host: str
    ceiling: float

    @classmethod
    def of(cls, operator: Operator) -> "Need":
        size = operator.coarse_bytes()
        ceiling = memory.ceiling()[0] if size >= _WORTH_IT else float("inf")
        return cls(size, socket.gethostname(), ceiling)


def chosen(plan: Plan, needs: Sequence[Need]) -> bool | None:
    """None where there is nothing to choose."""
    asked = plan.experiment.solver.coarse
    if _ruled_out_by(plan, needs):
        return None
    if asked is not None or max(need.size for need in needs) < _WORTH_IT:
        return asked
    by_host = Counter[str]()
    for need in needs:
        by_host[need.host] += need.size
    return all(_ROOM * by_host[need.host] <= need.ceiling for need in needs)


def doubts(plan: Plan, needs: Sequence[Need]) -> list[Diagnostic]:
    """No refusal, since the key may come from the config.yaml of a run with other settings."""
    cause = plan.experiment.solver.coarse and _ruled_out_by(plan, needs)
    return (
        [Diagnostic("coarse_ignored", f"solver.coarse has no effect with {cause}.")]
        if cause
        else []
    )


def _ruled_out_by(plan: Plan, needs: Sequence[Need]) -> str:
    solver, gossip = plan.experiment.solver, plan.experiment.network.gossip
    causes = {
        f"solver.method: {solver.method} and gossip: {gossip}": not plan.method.coarsens,
        f"solver.loss: {solver.loss}": solver.loss != "squared",
        "solver.floor": solver.floor,
        "these measurements, which are no dense square matrices": not any(n.size for n in needs),
    }
    return next((cause for cause, present in causes.items() if present), "")
