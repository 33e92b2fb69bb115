"""All that the agents' ranges say of a finished map, and the warnings that follow from it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.applications.maps.anchors import Anchors
from dmsense_mpi.applications.maps.graph import RangeGraph
from dmsense_mpi.applications.maps.misfit import Misfit
from dmsense_mpi.applications.maps.residuals import OUTLIER, TIE
from dmsense_mpi.applications.maps.rigidity import Frame, Rivals, mirrorable
from dmsense_mpi.applications.maps.trilateration import WORTH, gain
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic, listed
from dmsense_mpi.sensing.losses import Cauchy, Robust
from dmsense_mpi.settings import Solver

_GROUP = 4  # so many loose nodes together are a part of the map
_SMALL = 0.1  # of all nodes: the side on which a larger part lies is not left to non-edges
_FAR = 0.5  # of a mean range: a loose node's other place matters by itself beyond this
_CREASE = 0.025  # of a mean range: a fold shows even beside so much noise
_CLOSE = 2.0  # nats, within which the ranges do not choose between two places
_OPEN = 3.0  # and within which they do not if one of them must be an outlier
_MATERIAL = 5.0  # in units of the noise: the RMS doubt over all nodes that is worth a warning

_WELL_ABOVE = 3.0  # times `loss_scale`
_PULLING = 2.0  # the outliers' squares over the sound ranges', under a loss that they rule
_SQUARED_PULL = 0.5  # the same beyond chance under the squared loss, which spreads them over all


class Findings(NamedTuple):
    """Each array has an entry for each node."""

    residual_rms: float
    spread: float  # of a sound range
    noise: float  # the same, but no less than the loss or rounding allow
    tolerated: float  # the largest residual that is no outlier
    ranges: int
    outliers: int
    pull: float  # the outliers' squared pull on the map, over that of all other ranges
    ranged: Array  # whether it has any range
    loose: Array  # whether the ranges that the map meets leave it another place
    unfixed: Array  # and whether nothing else speaks against that one
    scarce: Array  # and whether that is for want of ranges, wherever those may end
    gathered: Array  # the share of outliers around it, where that is beyond chance
    crowded: Array  # whether it has no range to several nodes beside it
    creased: Array  # whether it has ranges that are far too short, as few others have
    heavy_tailed: bool  # whether there are more outliers than noise gives
    mirrorable: bool  # the whole map, in its anchors
    narrow: bool  # whether most nodes could change sides and make no outlier

    @classmethod
    def of(cls, misfit: Misfit, rng: Generator) -> "Findings":
        graph, points, outlying = misfit.graph, misfit.points, misfit.outlying
        plain = graph.length - misfit.offset - graph.lengths(points)
        loss = graph.problem.losses[0]
        scale = loss.scale if isinstance(loss, Robust) else np.inf
        fading = 2 if isinstance(loss, Cauchy) else 1
        pulls = misfit.residuals**2 / (1 + (plain / scale) ** 2) ** fading
        squares, wrong, sound = graph.overall(plain**2, pulls * outlying, pulls * ~outlying)

        frame = Frame(graph, points, ~outlying, misfit.noise / 2)
        loose = frame.loose()
        whole = Frame(graph, points, np.ones_like(outlying), misfit.rounding)
        unfixed = whole.dangling() | _adrift(misfit, frame, loose)
        unfixed |= Rivals.of(misfit, loose, _FAR * graph.typical, rng).nats < WORTH
        unfixed |= Rivals.of(misfit, misfit.outvoted, _FAR / 2 * graph.typical, rng).nats < _OPEN
        torn, material = _torn(misfit, rng)
        unfixed = (unfixed | (torn & material)) & (graph.degree > 0)
        free = (graph.degree > graph.space) & ~graph.fixed
        blurred = frame.mirror_errors()[free] < OUTLIER * misfit.spread
        rough = misfit.resolving(_CREASE * graph.typical)
        creased = rough.creased | (misfit.outvoted & (rough.too_short > 0) & ~unfixed)
        return cls(
            residual_rms=float(np.sqrt(squares / max(2 * graph.ranges, 1))),
            spread=misfit.spread,
            noise=misfit.noise,
            tolerated=OUTLIER * misfit.most_noise,
            ranges=graph.ranges,
            outliers=int(misfit.outliers.sum()) // 2,
            pull=float(wrong / (sound or 1)),
            ranged=graph.degree > 0,
            loose=loose | unfixed | torn,
            unfixed=unfixed,
            scarce=unfixed & _scarce(graph, unfixed),
            gathered=misfit.gathered,
            crowded=misfit.crowded & (loose.any() or not misfit.noiseless),
            creased=creased & (misfit.too_short > 0),
            heavy_tailed=misfit.heavy_tailed,
            mirrorable=mirrorable(misfit),
            narrow=bool(2 * blurred.sum() > len(blurred)),
        )


def _adrift(misfit: Misfit, frame: Frame, loose: Array) -> Array:
    """The groups of loose nodes, but for those that could only flip over onto non-edges."""
    groups = misfit.graph.clusters(loose)
    sizes = np.bincount(groups)[groups]
    if not (large := sizes >= _GROUP).any():
        return large
    points, braced = frame.mirrored(large, groups)
    nats = gain(misfit, misfit.at(points), np.where(large, groups, -1), misfit.noise)
    return large & ~(braced & (nats < -TIE) & (sizes <= _SMALL * len(sizes)))


def _scarce(graph: RangeGraph, unfixed: Array) -> Array:
    """Which groups of these nodes have ranges to at most s others, or no more than ways to move."""
    nodes, space = np.flatnonzero(unfixed), graph.space
    groups, group = np.unique(graph.clusters(unfixed)[nodes], return_inverse=True)
    arcs, slots = graph.leaving(nodes)
    outward = ~unfixed[graph.head[arcs]]
    arcs, bins = arcs[outward], group[slots[outward]]
    bars, ends = graph.sums(bins, len(groups), np.ones(len(arcs)), arcs), np.zeros(len(groups))
    last = np.full(len(groups), graph.nodes)
    for _ in range(space + 1):  # each group's ends, from the highest down
        own, below = np.full((graph.stacked, len(groups)), -1), graph.head[arcs] < last[bins]
        np.maximum.at(own, (graph.owner[arcs][below], bins[below]), graph.head[arcs][below])
        last = graph.largest(own)
        ends += last >= 0
    few = (ends <= space) | ((np.bincount(group) > 1) & (bars <= space * (space + 1) // 2))
    scarce = graph.degree <= space
    scarce[nodes] |= few[group]
    return scarce


def _torn(misfit: Misfit, rng: Generator) -> tuple[Array, bool]:
    """The nodes that fit about as well across their neighbours, and whether that spoils the map."""
    graph, (places, nats) = misfit.graph, Rivals.across(misfit, rng)
    torn, free = nats < _CLOSE, np.count_nonzero(graph.degree * ~graph.fixed)
    doubt = np.square(places - misfit.points)[torn].sum()
    return torn, bool(graph.agreed(np.array(doubt > free * (_MATERIAL * misfit.noise) ** 2)))


def warnings_of_fit(
    found: Findings, labels: Array, anchors: Anchors, solver: Solver
) -> Iterator[Diagnostic]:
    if found.gathered.any():
        worst = np.argsort(-found.gathered, kind="stable")[: np.count_nonzero(found.gathered)]
        near = [labels[row] for row in worst[np.isin(worst, anchors.rows)]]
        yield Diagnostic(
            "misfit_gathers",
            "the misfit gathers in one region, as it does at a fold: up to "
            f"{found.gathered.max():.0%} of the ranges around {listed(labels[worst].tolist())} "
            "do not fit. The map may be folded there, or many of those ranges are wrong"
            + (f", or the position of the anchor {listed(near)} is." if near else "."),
        )
    if found.crowded.any():
        yield Diagnostic(
            "non_edge_violations",
            f"the map may be folded around {listed(labels[found.crowded].tolist())}: these lie "
            "beside nodes to which they have no range, and elsewhere such neighbours have one. "
            "Unless something blocks their view, measure those pairs.",
        )
    if found.creased.any() and not (found.gathered.any() or found.crowded.any()):
        near = labels[anchors.rows[found.creased[anchors.rows]]].tolist()
        yield Diagnostic(
            "ranges_too_short",
            f"the map may be folded around {listed(labels[found.creased].tolist())}: some of their "
            "ranges are far shorter than the map has them, which no blocked path explains. Check "
            "those ranges in residuals/"
            + (f", and the position of the anchor {listed(near)}." if near else "."),
        )
    if solver.stated_scale and found.spread > _WELL_ABOVE * solver.stated_scale:
        yield Diagnostic(
            "misfit_above_scale",
            f"a typical range misses the map by {found.spread:.2g}, well above "
            f"solver.loss_scale = {solver.loss_scale:g}. Unless the ranges are that rough, the "
            "map is wrong. Check data.space, and that ranges, anchors and loss_scale have one "
            "unit.",
        )
    spreading = solver.loss == "squared" and found.heavy_tailed
    if found.pull > (_SQUARED_PULL if spreading else _PULLING):
        remedy = f"set solver.loss: {'auto' if solver.method == 'auto' else 'soft_l1'}"
        if solver.loss == "auto":
            remedy = "remove them"
        elif solver.loss == "soft_l1":
            lower = f", or lower solver.loss_scale to {found.spread:.2g} or less"
            remedy = "remove them" + lower * bool(solver.stated_scale)
        yield Diagnostic(
            "outliers_pull",
            f"{found.outliers:,} of the {found.ranges:,} ranges miss the map by far more than "
            f"the rest. If they are wrong, they bend it: {remedy}.",
        )


def warnings_of_geometry(
    found: Findings, labels: Array, anchors: Anchors, space: int
) -> Iterator[Diagnostic]:
    nodes = found.ranged.sum()
    shape = "line" if space == 2 else "plane"
    unknowns = anchors.unknowns(nodes, space)
    if found.unfixed.any():
        causes = []
        if scarce := labels[found.scarce].tolist():
            causes.append(f"too few ranges fix {listed(scarce)}: other places would fit as well")
        if torn := labels[found.unfixed & ~found.scarce].tolist():
            causes.append(f"other places would fit the ranges of {listed(torn)} about as well")
        yield Diagnostic(
            "loose_nodes",
            f"{'. Also, '.join(causes)}. A node or a group needs ranges that agree, to {space + 1} "
            f"others that are not near one {shape}. The summary lists them as loose_nodes.",
        )
    elif found.narrow:
        flatter = "data.space: 2, or " * (space == 3 and not len(anchors))
        yield Diagnostic(
            "narrow_map",
            f"most nodes lie so near the {shape} of their neighbours that ranges of this noise "
            "fix them poorly across it, and parts of the map may be mirrored. Use "
            f"{flatter}anchors far from that {shape}.",
        )
    elif nodes > space + 1 and found.ranges <= unknowns:
        yield Diagnostic(
            "too_few_ranges",
            f"there are no more ranges ({found.ranges:,}) than unknowns ({unknowns:,}), so "
            "other maps may fit as well. Measure more.",
        )
