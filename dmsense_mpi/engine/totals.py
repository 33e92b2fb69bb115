"""What all agents' data amount to, and what speaks against a run on them. The leader adds up."""

from collections.abc import Iterator

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.engine import coarsening
from dmsense_mpi.engine.shares import (
    ShareSummary,
    ignored_marks,
    mixed_units,
    of_their_kind,
    swamping,
)
from dmsense_mpi.errors import Diagnostic, InputError, refuse_first
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.methods.holding import FEWEST_GROUPS
from dmsense_mpi.results import coverage
from dmsense_mpi.results.facts import Totals, Values
from dmsense_mpi.results.rank import too_few_measurements
from dmsense_mpi.results.uncertainty import spare_at
from dmsense_mpi.sensing import source
from dmsense_mpi.sensing.anchors import Anchors, unreached
from dmsense_mpi.sensing.components import disconnected, paired
from dmsense_mpi.sensing.models import model_of
from dmsense_mpi.sensing.nodes import Nodes


def anchors_among(plan: Plan, nodes: Nodes) -> Anchors | None:
    data = plan.experiment.data
    given = data.anchors if isinstance(data.anchors, dict) else {}
    return Anchors.among(nodes, given, data.space) if data.space else None


def add_up(plan: Plan, nodes: Nodes, values: Values, shares: list[ShareSummary]) -> Totals:
    """The totals, once the settings, the truth and the start have been checked against them."""
    labels = [share.components for share in shares if share.components is not None]
    counts = [share.coverage for share in shares if share.coverage is not None]
    reached = np.sum(counts, axis=0) if len(counts) == len(shares) else None
    measured = int(paired(labels).sum()) if len(labels) == len(shares) else nodes.dimension
    totals = Totals(
        nodes=nodes,
        values=values,
        model=model_of(nodes, plan.experiment.solver.floor),
        anchors=anchors_among(plan, nodes),
        complex_valued=any(np.dtype(share.dtype).kind == "c" for share in shares),
        measurements=sum(share.measurements for share in shares),
        independent=sum(share.independent for share in shares),
        rows=tuple(share.rows for share in shares),
        counted=all(share.counted for share in shares if share.rows),
        measured=measured,
        coverage=reached,
        exact=sum(share.exact for share in shares),
        weight=sum(share.weight for share in shares),
        held_weight=sum(share.held_weight for share in shares),
        coarse=coarsening.chosen(plan, [share.coarse for share in shares]),
        warnings=(),
    )
    warnings = (*_of_the_agents(plan, shares), *_of_the_matrix(plan, totals, labels))
    _require_possible(plan, totals, shares)
    _require_matching(plan, totals)
    return totals._replace(warnings=warnings)


def _of_the_agents(plan: Plan, shares: list[ShareSummary]) -> Iterator[Diagnostic]:
    experiment, topology = plan.experiment, plan.topology
    yield from plan.method.doubts(plan.schedule, experiment.solver)
    yield from coarsening.doubts(plan, [share.coarse for share in shares])
    yield from (Diagnostic("ambiguous_topology", doubt) for doubt in topology.doubts)
    yield from source.out_of_order(experiment.data, plan.founding.names)
    yield from source.left_over(experiment.data, plan.founding.names, plan.folder)
    yield from mixed_units(topology, shares)
    yield from () if experiment.solver.loss == "likelihood" else swamping(topology, shares)
    yield from of_their_kind(plan, shares)
    yield from ignored_marks(topology, shares)


def _of_the_matrix(plan: Plan, totals: Totals, labels: list[Array]) -> Iterator[Diagnostic]:
    solver, nodes, anchors = plan.experiment.solver, totals.nodes, totals.anchors
    yield from nodes.lookalikes()
    yield from () if plan.kind.spatial else nodes.strays()
    if anchors is not None:
        yield from _of_anchors(plan, nodes, anchors, labels)
    elif not solver.ridge:  # which settles what the data leave open
        yield from too_few_measurements(totals, solver.columns)
    if nodes.table:
        yield from coverage.unmeasured(totals)
        yield from coverage.in_pieces(labels)
    else:
        yield from disconnected(labels, None if anchors is None else anchors.rows)


def _require_possible(plan: Plan, totals: Totals, shares: list[ShareSummary]) -> None:
    experiment, solver = plan.experiment, plan.experiment.solver
    refuse_first(
        (not totals.weight, "no agent has any measurement to fit"),
        (
            experiment.data.holdout and not totals.held_weight,
            "data.holdout is too small to hold back any measurement",
        ),
        (
            totals.exact and experiment.data.space,
            "`exact` ranges do not go with data.space or data.anchors. Give them a large weight.",
        ),
        (
            totals.exact and experiment.uncertainty,
            "`exact` measurements do not go with uncertainty, whose refits would not hold to "
            "them. Give them a large weight instead.",
        ),
        (
            solver.ridge == "auto" and totals.free < FEWEST_GROUPS,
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
    if experiment.uncertainty:
        _require_resampling(totals, solver.columns, experiment.uncertainty.resamples)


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


def _require_resampling(totals: Totals, rank: int, resamples: int) -> None:
    if not totals.counted and (spare := spare_at(totals, rank)) <= 0:
        raise InputError(
            f"uncertainty takes the noise from the residuals, but {totals.independent:,} "
            f"measurements leave none beside {totals.independent - spare:,} unknowns. "
            f"{'Measure' if totals.anchors is not None else 'Lower solver.rank, or measure'} more."
        )
    size = 4.0 * resamples * totals.dimension * rank * totals.dtype.itemsize
    limits.require_memory(size, "the refits (uncertainty.resamples)")


def _of_anchors(
    plan: Plan, nodes: Nodes, anchors: Anchors, labels: list[Array]
) -> list[Diagnostic]:
    given, noise = plan.experiment.data.anchors, plan.experiment.solver.loss_scale or 0
    reached = anchors.only(paired(labels)[anchors.rows])
    return [*unreached(list(given), reached, nodes), *reached.leave_open(noise)] if given else []
