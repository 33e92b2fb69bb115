"""The section `network` of an experiment."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, Lt

from dmsense_mpi import limits
from dmsense_mpi.network.settings import Generated

GossipName = Literal["plain", "chebyshev"]


@dataclass(frozen=True)
class Network:
    """Who talks to whom, and how much in one mixing step."""

    topology: str | Generated | None = None
    rounds: Annotated[int, Ge(1), Le(limits.ROUNDS_PER_MIX)] | Literal["auto"] = "auto"
    gossip: GossipName | None = None
    target_rho: Annotated[float, Gt(0), Lt(1)] | None = None
    link_failure: limits.Probability = 0.0
