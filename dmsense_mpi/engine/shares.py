"""What each agent tells of its data before a run, and how the agents' shares compare."""

from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import listed
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.sensing.measurements import Measurements

_SWAMPING = 1e4  # a ratio of mean squares, so values that are 100 times the others'
_MOST_NAMED = 3


class ShareSummary(NamedTuple):
    """What rank 0 learns of one agent's data."""

    dtype: np.dtype[np.inexact]
    measurements: int
    independent: int
    weight: float
    mean_square: float  # of y, by the weights
    held_weight: float
    components: Array | None
    unit: str


def summarized(kept: Measurements, held: Measurements | None) -> ShareSummary:
    """What an agent tells of its measurements."""
    return ShareSummary(
        kept.operator.dtype,
        int(kept.operator.count),
        kept.independent,
        float(kept.weight.sum()),
        kept.mean_square,
        float(held.weight.sum()) if held else 0.0,
        kept.operator.components(kept.weight > 0),
        kept.unit,
    )


def mixed_units(topology: Topology, shares: list[ShareSummary]) -> list[str]:
    users = {share.unit: agent for agent, share in enumerate(shares) if share.unit}
    listed = ", ".join(f"{topology.label(agent)} in {unit}" for unit, agent in users.items())
    mixed = f"the files state different units ({listed}), and none is converted. Use one for all."
    return [mixed] if len(users) > 1 else []


def swamping(topology: Topology, shares: list[ShareSummary]) -> list[str]:
    """A warning if up to half of the agents have far larger values, and no weights to match."""
    agents = [i for i, share in enumerate(shares) if share.weight and share.mean_square]
    squares = np.array([shares[i].mean_square for i in agents])
    terms = squares * [shares[i].weight / shares[i].measurements for i in agents]
    order = np.argsort(-terms, kind="stable")
    for count in range(len(agents) // 2, 0, -1):
        loud, rest = order[:count], order[count:]
        gaps = [values[loud].min() / values[rest].max() for values in (squares, terms)]
        if min(gaps) >= _SWAMPING:
            names = listed([topology.label(agents[i]) for i in sorted(loud)], _MOST_NAMED)
            return [
                f"the measurements of {names} swamp the others': their values are about "
                f"{gaps[0] ** 0.5:.2g} times as large. If the sites use different units, set "
                "data.balance: true."
            ]
    return []
