"""The leader's choice of `solver.coarse`, which the run then stores with its experiment."""

import socket
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dmsense_mpi import memory
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.models import against_coarse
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
    asked, largest = plan.experiment.solver.coarse, max(need.size for need in needs)
    if asked and not (largest or plan.lost):
        raise InputError("solver.coarse needs dense measurements. Remove it.")
    if asked is not None or largest < _WORTH_IT or against_coarse(plan.experiment, plan.method):
        return asked
    by_host = Counter[str]()
    for need in needs:
        by_host[need.host] += need.size
    return all(_ROOM * by_host[need.host] <= need.ceiling for need in needs)
