"""What each agent tells of its data before a run, and what the leader makes of it."""

import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.bootstrap.bars import require_resampling
from dmsense_mpi.errors import Diagnostic, InputError, listed, refuse_first
from dmsense_mpi.experiment.application import Site
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.remedies import with_conditions
from dmsense_mpi.methods.strategies.rank_choice import FEWEST_GROUPS
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.sensing.design import Design
from dmsense_mpi.sensing.measurements import Counts
from dmsense_mpi.sensing.models import shows_a_floor
from dmsense_mpi.sensing.nodes import Nodes, paired
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.sensing.reading import left_over, out_of_order
from dmsense_mpi.sensing.totals import Totals, Values

_WORTH_IT = (
    4e6  # bytes of one agent's Jacobian at its largest: smaller data lie in the cache anyway
)
_ROOM = 10  # in such Jacobians. With the data they are five, and may take half of a host's memory.

_SWAMPING = 1e4  # a ratio of mean squares, so values that are 100 times the others'
_MOST_NAMED = 3


class Need(NamedTuple):
    """The memory of one agent's Jacobian, under `solver.coarse`."""

    size: int
    host: str
    ceiling: float

    @classmethod
    def of(cls, operator: Operator) -> "Need":
        size = operator.jacobian_bytes()
        ceiling = limits.ceiling()[0] if size >= _WORTH_IT else float("inf")
        return cls(size, socket.gethostname(), ceiling)


def _coarse_chosen(plan: Plan, needs: Sequence[Need]) -> bool | None:
    """`solver.coarse`, which the run stores. None where there is nothing to choose."""
    asked = plan.experiment.solver.coarse
    if _ruled_out_by(plan, needs):
        return None
    if asked is not None or max(need.size for need in needs) < _WORTH_IT:
        return asked
    by_host = Counter[str]()
    for need in needs:
        by_host[need.host] += need.size
    return all(_ROOM * by_host[need.host] <= need.ceiling for need in needs)


def _coarse_ignored(plan: Plan, needs: Sequence[Need]) -> list[Diagnostic]:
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
        f"solver.loss: {solver.loss}": solver.loss not in ("auto", "squared"),
        "solver.floor": solver.floor,
        "these measurements, which are no dense square matrices": not any(n.size for n in needs),
    }
    return next((cause for cause, present in causes.items() if present), "")


class ShareSummary(NamedTuple):
    """What rank 0 learns of one agent's data."""

    dtype: np.dtype[np.inexact]
    measurements: int
    rows: int  # in which it holds them
    groups: int  # that these form
    counted: bool  # whether they are counts
    fractional: bool  # whether any of those is not whole
    independent: int
    weight: float
    mean_square: float  # of y, by the weights
    held_weight: float
    components: Array | None
    coverage: Array | None
    design: Design
    shows_a_floor: bool  # if one is asked for
    exact: int  # measurements
    unit: str
    coarse: Need
    told: list[Any]  # what the application asks for


def summarized(plan: Plan, site: Site, by_row: bool = True) -> ShareSummary:
    """What an agent tells of its measurements, with or without anything `by_row` of U."""
    _, kept, held = site
    told = (plan.application.tell(part) for part in (kept, held) if part)
    used = kept.weight > 0
    return ShareSummary(
        dtype=kept.operator.dtype,
        measurements=kept.size,
        rows=len(kept.y),
        groups=len(kept.grouping),
        counted=isinstance(kept, Counts),
        fractional=isinstance(kept, Counts) and not kept.whole,
        independent=kept.independent,
        weight=float(kept.weight.sum()),
        mean_square=kept.mean_square,
        held_weight=float(held.weight.sum()) if held else 0.0,
        components=kept.operator.components(used) if by_row else None,
        coverage=kept.operator.coverage(used) if by_row else None,
        design=Design.of(kept) if plan.application.linear and by_row else Design(),
        shows_a_floor=plan.experiment.solver.floor and shows_a_floor(kept.operator, used),
        exact=int(kept.binding[kept.grouping.starts].sum()),
        unit=kept.unit,
        coarse=Need.of(kept.operator),
        told=[each for each in told if each is not None],
    )


def _require_one_unit(topology: Topology, shares: list[ShareSummary]) -> None:
    stated = [(agent, share.unit) for agent, share in enumerate(shares) if share.unit]
    users = {normalize("NFKC", unit): (agent, unit) for agent, unit in stated}
    if len(users) > 1:
        units = listed([f"{topology.label(agent)} in {unit}" for agent, unit in users.values()])
        raise InputError(
            f"the files state different units ({units}), and none is converted. Use one unit for "
            "all, and spell it one way."
        )


def _scale_imbalance(plan: Plan, shares: list[ShareSummary]) -> list[Diagnostic]:
    """A warning if up to half of the agents have far larger values, and no weights to match."""
    topology = plan.topology
    remedy = "set data.balance: true" if plan.application.linear else "convert them to one"
    agents = [i for i, share in enumerate(shares) if share.weight and share.mean_square]
    squares = np.array([shares[i].mean_square for i in agents])
    terms = squares * [shares[i].weight / shares[i].measurements for i in agents]
    order = np.argsort(-terms, kind="stable")
    for count in range(len(agents) // 2, 0, -1):
        dominant, rest = order[:count], order[count:]
        gaps = [values[dominant].min() / values[rest].max() for values in (squares, terms)]
        if min(gaps) >= _SWAMPING:
            names = listed([topology.label(agents[i]) for i in sorted(dominant)], _MOST_NAMED)
            return [
                Diagnostic(
                    "scale_imbalance",
                    f"the measurements of {names} swamp the others': their values are about "
                    f"{gaps[0] ** 0.5:.2g} times as large. If the sites use different units, "
                    f"{remedy}.",
                )
            ]
    return []


def add_up(
    plan: Plan, nodes: Nodes, values: Values, shares: list[ShareSummary], **known: Any
) -> Totals:
    """The totals, with any that are `known` otherwise. The settings are checked against them."""
    _require_one_unit(plan.topology, shares)
    labels = [share.components for share in shares if share.components is not None]
    counts = [share.coverage for share in shares if share.coverage is not None]
    reached = np.sum(counts, axis=0) if len(counts) == len(shares) else None
    measured = int(paired(labels).sum()) if len(labels) == len(shares) else nodes.dimension
    totals = Totals(
        nodes=nodes,
        values=values,
        model=(model := plan.application.model(nodes)),
        complex_valued=any(np.dtype(share.dtype).kind == "c" for share in shares),
        measurements=sum(share.measurements for share in shares),
        independent=sum(share.independent for share in shares),
        rows=tuple(share.rows for share in shares),
        groups=tuple(share.groups for share in shares),
        counted=all(share.counted for share in shares if share.rows),
        measured=measured,
        coverage=reached,
        design=Design.joined(share.design for share in shares),
        exact=sum(share.exact for share in shares),
        weight=sum(share.weight for share in shares),
        held_weight=sum(share.held_weight for share in shares),
        coarse=_coarse_chosen(plan, [share.coarse for share in shares]),
        warnings=(),
        logged=model,
    )._replace(**known)
    warnings = (
        *_of_the_agents(plan, shares),
        *nodes.lookalikes(),
        *plan.application.diagnose(totals, labels),
    )
    _require_possible(plan, totals, shares)
    _require_matching(plan, totals)
    if plan.experiment.uncertainty:
        require_resampling(plan, totals)
    return totals._replace(warnings=tuple(with_conditions(w, plan.experiment) for w in warnings))


def _of_the_agents(plan: Plan, shares: list[ShareSummary]) -> Iterator[Diagnostic]:
    experiment, topology = plan.experiment, plan.topology
    yield from plan.method.diagnostics(plan.schedule, experiment.solver)
    yield from _coarse_ignored(plan, [share.coarse for share in shares])
    yield from (Diagnostic("ambiguous_topology", warning) for warning in topology.warnings)
    yield from out_of_order(experiment.data, plan.founding.names)
    yield from left_over(experiment.data, plan.founding.names, plan.folder)
    yield from () if experiment.solver.loss == "likelihood" else _scale_imbalance(plan, shares)
    told = [(topology.label(a), each) for a, share in enumerate(shares) for each in share.told]
    yield from plan.application.review(told) if told else ()
    if experiment.solver.loss == "squared" and all(s.counted for s in shares if s.rows):
        yield Diagnostic(
            "counts_under_squared_loss",
            "these are counts, and the squared loss weighs them as if all had the same noise, "
            "which can cost several percent of fidelity. Set solver.loss: likelihood, with "
            "solver.method: auto.",
        )
    if experiment.uncertainty and any(share.fractional for share in shares):
        yield Diagnostic(
            "fractional_counts",
            "some counts are not whole, but the error bars take each for a number of events. Give "
            "raw counts, with any time or efficiency as their exposure.",
        )


def _require_possible(plan: Plan, totals: Totals, shares: list[ShareSummary]) -> None:
    experiment, solver = plan.experiment, plan.experiment.solver
    refuse_first(
        (not totals.weight, "no agent has any measurement to fit"),
        (
            experiment.data.holdout and not totals.held_weight,
            "data.holdout is too small to hold back any measurement",
        ),
        (
            solver.ridge == "auto" and totals.free < FEWEST_GROUPS and not experiment.data.rows,
            f"solver.ridge: auto holds measurements out, and needs {FEWEST_GROUPS} that are not "
            f"exact, but there are {totals.free}. Give a number.",
        ),
        (
            solver.floor and not any(share.shows_a_floor for share in shares),
            "solver.floor cannot be fitted: no measurement changes when a multiple of the identity "
            "is added to Z. Measure some of the diagonal.",
        ),
        (
            solver.floor and solver.columns >= totals.dimension,
            f"solver.floor needs a solver.rank below the dimension {totals.dimension}, or the "
            "columns could stand in for the floor.",
        ),
    )


def _require_matching(plan: Plan, totals: Totals) -> None:
    dimension, truth, given = totals.dimension, plan.for_nodes(totals.nodes).truth, plan.given
    if truth is not None and len(truth) != dimension:
        raise InputError(f"the truth has dimension {len(truth)}, but the data have {dimension}")
    shape = (plan.founding.agents, dimension, plan.experiment.solver.columns)
    if given is not None and given.shape not in (shape, shape[1:]):
        raise InputError(
            f"solver.init has shape {given.shape}, but this run needs {shape[1:]} or {shape}"
        )
    if given is not None and np.iscomplexobj(given) and not totals.complex_valued:
        raise InputError("solver.init is complex, but the measurements are real")
