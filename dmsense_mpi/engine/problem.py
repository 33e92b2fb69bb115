"""From the agents' own measurements to their objectives. Only counts and sizes are exchanged."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results.rank import too_few_measurements
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.answers import disconnection_warning
from dmsense_mpi.sensing.holdout import hold_out
from dmsense_mpi.sensing.losses import build_loss, require_loss_suits
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.objective import Objective
from dmsense_mpi.sensing.source import describe, left_over

WORKING_BLOCKS = 64  # of d×r, a generous bound on what any method holds for one agent


@dataclass(frozen=True)
class Totals:
    """What all agents' data amount to."""

    dimension: int
    complex_valued: bool
    measurements: int
    independent: int  # of those that are fitted
    weight: float
    held_weight: float
    warnings: tuple[str, ...]  # all that is doubtful before the run

    @property
    def dtype(self) -> np.dtype[np.inexact]:
        return np.dtype(np.complex128 if self.complex_valued else np.float64)


@dataclass(frozen=True, eq=False)
class Problem:
    """The part of the problem that the agents in this process hold."""

    objective: Objective
    held_out: Objective | None
    given: Array | None  # (k, d, r)
    fingerprints: list[str]


@dataclass(frozen=True, eq=False)
class ShareSummary:
    """What rank 0 learns of one agent's data."""

    dtype: np.dtype[np.inexact]
    measurements: int
    independent: int
    weight: float
    held_weight: float
    components: Array | None
    unit: str


def assemble(
    team: Team, plan: Plan, shares: Sequence[Measurements]
) -> tuple[Totals, Problem | None]:
    """The totals, and the problem of the agents held here if there are any."""
    own = [(s.operator.dimension, s.operator.count) for s in shares]
    dimension = team.decide(own, lambda sizes: common_dimension(plan, sizes))
    pairs = zip(team.agents, shares, strict=True)
    parts = team.together(lambda: [prepared(plan, *pair, dimension) for pair in pairs])
    summaries = [summarized(*part) for part in parts]
    totals = team.decide(summaries, lambda everyone: add_up(plan, dimension, everyone))
    return totals, team.together(lambda: _problem(plan, team.agents, totals, parts))


def common_dimension(plan: Plan, sizes: list[tuple[int, int]]) -> int:
    """Indices can only bound d from below. Elsewhere the majority is taken to be right."""
    data, dimensions = plan.experiment.data, [dimension for dimension, _ in sizes]
    if data.operator in ("entries", "distances"):
        return max(dimensions)
    told = Counter(dimension for dimension, count in sizes if count) or Counter(dimensions)
    return told.most_common(1)[0][0]


def prepared(
    plan: Plan, agent: int, share: Measurements, dimension: int
) -> tuple[Measurements, Measurements | None]:
    """An agent's checked measurements: those to fit, and any that are held out."""
    experiment = plan.experiment
    source = describe(experiment.data, agent, plan.topology.names)
    with located(source if experiment.data.files else plan.topology.label(agent)):
        share = replace(share, operator=share.operator.widened(dimension))
        require_loss_suits(experiment.solver.loss, share)
        if not experiment.data.holdout:
            return share, None
        return hold_out(share, experiment.data.holdout, stream(experiment.seed, "holdout", agent))


def summarized(kept: Measurements, held: Measurements | None) -> ShareSummary:
    """What an agent tells of its measurements."""
    return ShareSummary(
        kept.operator.dtype,
        kept.operator.count,
        kept.independent,
        float(kept.weight.sum()),
        float(held.weight.sum()) if held else 0.0,
        kept.operator.components(kept.weight > 0),
        kept.unit,
    )


def add_up(plan: Plan, dimension: int, shares: list[ShareSummary]) -> Totals:
    """The totals, once the truth and the start have been checked against them."""
    experiment, truth, given = plan.experiment, plan.truth, plan.given
    labels = [share.components for share in shares if share.components is not None]
    complex_valued = any(np.dtype(share.dtype).kind == "c" for share in shares)
    independent = sum(share.independent for share in shares)
    scarce = too_few_measurements(independent, dimension, experiment.solver.rank, complex_valued)
    totals = Totals(
        dimension,
        complex_valued,
        sum(share.measurements for share in shares),
        independent,
        sum(share.weight for share in shares),
        sum(share.held_weight for share in shares),
        (
            *plan.method.doubts(plan.schedule, experiment.solver),
            *left_over(experiment.data, plan.topology.names, plan.folder),
            *_mixed_units(plan, shares),
            *scarce,
            *filter(None, [disconnection_warning(labels)]),
        ),
    )
    if not totals.weight:
        raise InputError("no agent has any measurement to fit")
    if experiment.data.holdout and not totals.held_weight:
        raise InputError("data.holdout is too small to hold back any measurement")
    if truth is not None and len(truth) != dimension:
        raise InputError(f"the truth has dimension {len(truth)}, but the data have {dimension}")
    shape = (len(shares), dimension, experiment.solver.rank)
    if given is not None and given.shape not in (shape, shape[1:]):
        raise InputError(
            f"solver.init has shape {given.shape}, but this run needs {shape[1:]} or {shape}"
        )
    if given is not None and np.iscomplexobj(given) and not complex_valued:
        raise InputError("solver.init is complex, but the measurements are real")
    return totals


def _mixed_units(plan: Plan, shares: list[ShareSummary]) -> list[str]:
    users = {share.unit: agent for agent, share in enumerate(shares) if share.unit}
    listed = ", ".join(f"{plan.topology.label(agent)} in {unit}" for unit, agent in users.items())
    mixed = f"the files state different units ({listed}), and none is converted. Use one for all."
    return [mixed] if len(users) > 1 else []


def _problem(
    plan: Plan,
    agents: Sequence[int],
    totals: Totals,
    parts: list[tuple[Measurements, Measurements | None]],
) -> Problem | None:
    if not agents:
        return None
    solver, everyone = plan.experiment.solver, plan.topology.agents
    shape = (everyone, totals.dimension, solver.rank)
    block = totals.dtype.itemsize * totals.dimension * solver.rank
    limits.require_memory(
        WORKING_BLOCKS * len(agents) * block, f"iterates of {shape[1]}×{shape[2]} (solver.rank)"
    )

    def objective(shares: list[Measurements], weight: float) -> Objective:
        losses = [
            build_loss(solver.loss, solver.loss_scale, s.y, s.weight * (everyone / weight))
            for s in shares
        ]
        return Objective([s.operator for s in shares], losses, totals.complex_valued)

    kept, held = [part[0] for part in parts], [part[1] for part in parts if part[1]]
    given = plan.given
    return Problem(
        objective(kept, totals.weight),
        objective(held, totals.held_weight) if held else None,
        None if given is None else np.broadcast_to(given, shape)[list(agents)].astype(totals.dtype),
        [_fingerprint(plan, share) for share in kept],
    )


def _fingerprint(plan: Plan, share: Measurements) -> str:
    """Synthetic values follow from the settings, but each processor rounds them in its own way."""
    return (
        f"{np.linalg.norm(share.y):.6g}" if plan.experiment.data.synthetic else share.fingerprint()
    )
