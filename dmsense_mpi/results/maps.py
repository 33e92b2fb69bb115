"""The answer under `data.space`: the map, and what says whether to trust it."""

from collections.abc import Iterator

import numpy as np

from dmsense_mpi.arrays import Array, distance, on_principal_axes
from dmsense_mpi.errors import Diagnostic, listed
from dmsense_mpi.methods.survey.findings import Findings
from dmsense_mpi.results.result import COORDINATES
from dmsense_mpi.sensing.anchors import Anchors
from dmsense_mpi.sensing.kind import Answers
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.settings import Solver

_WELL_ABOVE = 3.0  # times `loss_scale`
_PULLING = 2.0  # the outliers' squares over the sound ranges', under a loss that they rule


def coordinates_of(estimate: Array, anchors: Anchors) -> Array:
    """In the anchors' frame, or with none centred and on the principal axes."""
    if not len(anchors):
        axes = on_principal_axes(estimate)
        return np.pad(axes, [(0, 0), (0, estimate.shape[1] - axes.shape[1])])
    return anchors.in_frame(estimate)


def answers(
    points: Array, found: Findings, nodes: Nodes, anchors: Anchors, solver: Solver,
    truth: Array | None,
) -> Answers:  # fmt: skip
    labels = np.array(nodes.labels(), object)
    placed = found.ranged | np.isin(np.arange(len(points)), anchors.rows)
    values = {
        "residual_rms": found.residual_rms,
        "range_noise": found.spread,
        "outliers": found.outliers,
        "loose_nodes": labels[found.loose].tolist(),
    }
    if truth is not None:
        ours, true = points[placed], truth[placed].real
        framed = true.shape == ours.shape and not anchors.leave_open(found.noise)
        centred = (each - each.mean(axis=0) for each in (ours, true))
        apart = np.linalg.norm(ours - true) if framed else distance(*centred)
        values["rmsd"] = float(apart / np.sqrt(len(ours)))
    table = {"name": labels} if len(anchors) else {}
    table |= dict(zip("xyz", np.where(placed, points.T, np.nan), strict=False))
    warnings = [*_of_fit(found, labels, anchors, solver), *_of_geometry(found, labels, anchors)]
    if len(anchors) and not anchors.leave_open(solver.loss_scale or 0):  # or that has been said
        warnings += anchors.leave_open(np.inf if found.mirrorable else found.noise)
    return Answers(
        values, {COORDINATES: table}, warnings, bool(found.gathered.any()), found.unfixed
    )


def _of_fit(
    found: Findings, labels: Array, anchors: Anchors, solver: Solver
) -> Iterator[Diagnostic]:
    if found.gathered.any():
        worst = np.argsort(-found.gathered, kind="stable")[: np.count_nonzero(found.gathered)]
        near = [labels[row] for row in worst[np.isin(worst, anchors.rows)]]
        yield (
            Diagnostic(
                "misfit_gathers",
                "the misfit gathers in one region, as it does at a fold: up to "
                f"{found.gathered.max():.0%} of the ranges around {listed(labels[worst].tolist())} "
                "do not fit. The map may be folded there, or many of those ranges are wrong"
                + (f", or the position of the anchor {listed(near)} is." if near else "."),
            )
        )
    if found.crowded.any():
        yield (
            Diagnostic(
                "non_edge_violations",
                f"the map may be folded around {listed(labels[found.crowded].tolist())}: these lie "
                "beside nodes to which they have no range, and elsewhere such neighbours have one. "
                "Unless something blocks their view, measure those pairs.",
            )
        )
    if solver.loss_scale and found.spread > _WELL_ABOVE * solver.loss_scale:
        yield (
            Diagnostic(
                "misfit_above_scale",
                f"a typical range misses the map by {found.spread:.2g}, well above "
                f"solver.loss_scale = {solver.loss_scale:g}. Unless the ranges are that rough, the "
                "map is wrong. Check data.space, and that ranges, anchors and loss_scale have one "
                "unit.",
            )
        )
    if found.pull > _PULLING:
        remedy = (
            "set solver.loss: soft_l1, and" if solver.loss != "soft_l1" else "remove them, or set"
        )
        yield (
            Diagnostic(
                "outliers_pull",
                f"{found.outliers:,} of the {found.ranges:,} ranges miss the map by far more than "
                f"the rest. If they are wrong, they bend it: {remedy} solver.loss_scale to the "
                f"error of a sound range, at most {found.spread:.2g}.",
            )
        )


def _of_geometry(found: Findings, labels: Array, anchors: Anchors) -> Iterator[Diagnostic]:
    space, nodes = anchors.space, found.ranged.sum()
    shape = "line" if space == 2 else "plane"
    unknowns = anchors.unknowns(nodes)
    if found.unfixed.any():
        yield (
            Diagnostic(
                "loose_nodes",
                f"too few ranges fix {listed(labels[found.unfixed].tolist())}: other places would "
                f"fit as well. A node or a group needs sound ranges to {space + 1} others that are "
                f"not near one {shape}. The summary lists them as loose_nodes.",
            )
        )
    elif found.narrow:
        flatter = "data.space: 2, or " * (space == 3)
        yield (
            Diagnostic(
                "narrow_map",
                f"most nodes lie so near the {shape} of their neighbours that ranges of this noise "
                "fix them poorly across it, and parts of the map may be mirrored. Use "
                f"{flatter}anchors far from that {shape}.",
            )
        )
    elif nodes > space + 1 and found.ranges <= unknowns:
        yield (
            Diagnostic(
                "too_few_ranges",
                f"there are no more ranges ({found.ranges:,}) than unknowns ({unknowns:,}), so "
                "other maps may fit as well. Measure more.",
            )
        )
