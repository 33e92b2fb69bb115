"""What each agent tells of its data before a run, and how the agents' shares compare."""

from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.coarsening import Need
from dmsense_mpi.errors import Diagnostic, listed
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.sensing.counts import Counts
from dmsense_mpi.sensing.exact import ELSEWHERE
from dmsense_mpi.sensing.floor import shows_a_floor
from dmsense_mpi.sensing.measurements import Measurements

_SWAMPING = 1e4  # a ratio of mean squares, so values that are 100 times the others'
_MOST_NAMED = 3


class ShareSummary(NamedTuple):
    """What rank 0 learns of one agent's data."""

    dtype: np.dtype[np.inexact]
    measurements: int
    rows: int  # in which it holds them
    counted: bool  # whether they are counts
    independent: int
    weight: float
    mean_square: float  # of y, by the weights
    held_weight: float
    components: Array | None
    coverage: Array | None
    shows_a_floor: bool  # if one is asked for
    exact: int  # measurements
    marks_doubt: str  # why its column `exact` is ignored, if that seems to be meant as marks
    unit: str
    coarse: Need
    told: list[Any]  # what its kind asks for


def summarized(plan: Plan, kept: Measurements, held: Measurements | None) -> ShareSummary:
    """What an agent tells of its measurements."""
    told = (plan.kind.tell(part, plan.experiment) for part in (kept, held) if part)
    used = kept.weight > 0
    return ShareSummary(
        dtype=kept.operator.dtype,
        measurements=kept.size,
        rows=len(kept.y),
        counted=isinstance(kept, Counts),
        independent=kept.independent,
        weight=float(kept.weight.sum()),
        mean_square=kept.mean_square,
        held_weight=float(held.weight.sum()) if held else 0.0,
        components=kept.operator.components(used),
        coverage=kept.operator.coverage(used),
        shows_a_floor=plan.experiment.solver.floor and shows_a_floor(kept.operator, used),
        exact=int(kept.binding[kept.grouping.starts].sum()),
        marks_doubt=kept.exact.doubt if kept.exact else "",
        unit=kept.unit,
        coarse=Need.of(kept.operator),
        told=[each for each in told if each is not None],
    )


def of_their_kind(plan: Plan, shares: list[ShareSummary]) -> list[Diagnostic]:
    """The warnings of counts under another loss than theirs, and those that the kind has."""
    label, experiment = plan.topology.label, plan.experiment
    told = [(label(agent), each) for agent, share in enumerate(shares) for each in share.told]
    warnings = plan.kind.review(told, experiment) if told else []
    if experiment.solver.loss == "squared" and all(s.counted for s in shares if s.rows):
        warnings.append(
            Diagnostic(
                "counts_under_squared_loss",
                "these are counts, and the squared loss weighs them as if all had the same noise, "
                "which can cost several percent of fidelity. Set solver.loss: likelihood, with "
                "solver.method: auto.",
            )
        )
    return warnings


def mixed_units(topology: Topology, shares: list[ShareSummary]) -> list[Diagnostic]:
    users = {share.unit: agent for agent, share in enumerate(shares) if share.unit}
    units = ", ".join(f"{topology.label(agent)} in {unit}" for unit, agent in users.items())
    mixed = Diagnostic(
        "mixed_units",
        f"the files state different units ({units}), and none is converted. Use one for all.",
    )
    return [mixed] if len(users) > 1 else []


def ignored_marks(topology: Topology, shares: list[ShareSummary]) -> list[Diagnostic]:
    return [
        Diagnostic(
            "exact_ignored",
            f"the column `exact` is ignored, so no measurement is held to its value. At "
            f"{topology.label(agent)}, {share.marks_doubt}. Write 1 or 0 in every row.",
        )
        for agent, share in sorted(enumerate(shares), key=lambda p: p[1].marks_doubt == ELSEWHERE)
        if share.marks_doubt
    ][:1]


def swamping(topology: Topology, shares: list[ShareSummary]) -> list[Diagnostic]:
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
                Diagnostic(
                    "scale_imbalance",
                    f"the measurements of {names} swamp the others': their values are about "
                    f"{gaps[0] ** 0.5:.2g} times as large. If the sites use different units, set "
                    "data.balance: true.",
                )
            ]
    return []
