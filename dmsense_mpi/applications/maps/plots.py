"""The panels of a localization: its map, and how its ranges fit."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from dmsense_mpi.applications.maps import RESIDUALS
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.writing import literal
from dmsense_mpi.results import result
from dmsense_mpi.results.result import Columns, read_answer
from dmsense_mpi.results.stored import Panel, Run
from dmsense_mpi.sensing.nodes import Nodes

_WORST = 25  # outliers of each sign that are drawn
_MOST_NAMED = 30
_ELLIPSE = 0.4  # of the nodes' spacing: errors are enlarged until a typical one is up to this long
_SIGNS = (1, "C1", "too long"), (-1, "C3", "too short")


def default_panels(run: Run, usual: list[str]) -> list[str] | None:
    """Those of a lone run, if it has a map. The `usual` ones begin with its error or loss."""
    if "residual_rms" not in run.summary:
        return None
    return ["map", "residuals" if _residual_files(run) else usual[0]]


def _residual_files(run: Run) -> list[Path]:
    """Those of the agents that ran on this host, or that were copied here."""
    return sorted((run.folder / RESIDUALS).glob("agent*.csv"))


def _map(axes: Axes, run: Run) -> None:
    """The nodes seen from above, with the anchors, the loose nodes and the worst ranges."""
    if not run.has(result.COORDINATES):
        raise InputError(f"{run.folder} has no map: {result.COORDINATES} is not there")
    table, data = read_answer(run.folder / result.COORDINATES), run.experiment.data
    places = np.column_stack([table["x"], table.get("y", 0 * table["x"])])
    nodes = Nodes(len(places), tuple(table.get("name", ())), data.index_base)
    axes.plot(*places.T, ".", color="C0", markersize=np.clip(90 / len(places) ** 0.5, 1, 7))
    if _residual_files(run):
        _worst_ranges(axes, _ranges(run), places, nodes)

    if run.has(result.RESAMPLES) and result.ERROR in table:
        _error_ellipses(axes, run, places, table[result.ERROR])

    loose = nodes.rows_of(run.summary.get("loose_nodes", ()))
    anchors = nodes.rows_of(data.anchors or ())
    anchors = anchors[anchors >= 0]
    if len(loose):
        axes.plot(*places[loose].T, "o", color="C4", fillstyle="none", label="loose node")
    if len(anchors):
        axes.plot(*places[anchors].T, "k^", label="anchor")
    labels = nodes.labels()
    for rows in (range(len(places)),) if len(places) <= _MOST_NAMED else (anchors, loose):
        for row in rows if len(rows) <= _MOST_NAMED else ():
            offset: dict[str, Any] = {"xytext": (4, 4), "textcoords": "offset points"}
            axes.annotate(literal(labels[row]), places[row], fontsize=8, **offset)

    status, count = run.summary.get("status"), len(run.summary.get("warnings", ()))
    verdict = f", {count} warning{'s' * (count > 1)}" * bool(count)
    view = ", seen along z" * ("z" in table)
    axes.set_title(f"{len(places):,} nodes{view}: {status}{verdict}".replace("_", " "))
    axes.set(xlabel="x", ylabel="y")
    axes.set_aspect("equal", "datalim")
    axes.ticklabel_format(useOffset=False, style="plain")


def _residuals(axes: Axes, run: Run) -> None:
    """Each range's residual against its length on the map."""
    if not (files := _residual_files(run)):
        raise InputError(
            f"{run.folder} has no {RESIDUALS}/. Under data.space each agent writes a file "
            "into it on its own host: copy those here."
        )
    ranges = _ranges(run)
    fitted, residual, outlier = ranges["fitted"], ranges["residual"], ranges["outlier"] > 0
    size = np.clip(120 / max(len(fitted), 1) ** 0.5, 1, 6)
    groups = [(~outlier, "grey"), *((outlier & (sign * residual > 0), c) for sign, c, _ in _SIGNS)]
    for chosen, colour in groups:
        axes.plot(fitted[chosen], residual[chosen], ".", color=colour, ms=size, rasterized=True)
    agents = run.topology().agents
    whose = f" of {len(files)} of the {agents} agents" * (len(files) < agents)
    axes.set_title(f"{len(fitted):,} ranges{whose}; likely outliers: {outlier.sum():,}")
    offset = ", plus the offset" * ("range_offset" in run.summary)
    axes.set(xlabel=f"length on the map{offset}", ylabel="measured less that length")
    axes.grid(alpha=0.25)


def _ranges(run: Run) -> Columns:
    tables = [read_answer(path) for path in _residual_files(run)]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _error_ellipses(axes: Axes, run: Run, places: Array, errors: Array) -> None:
    """Each holds the share `level` of a normal distribution with the scatter of a node's refits."""
    drawn, level = np.isfinite(errors) & (errors > 0), run.summary["bootstrap"]["level"]
    if not drawn.any():
        return
    shifts = result.read_array(run.folder / result.RESAMPLES)[:, drawn, :2] - places[drawn]
    squares, turns = np.linalg.eigh(np.einsum("bna,bnc->nac", shifts, shifts) / len(shifts))
    radii = np.sqrt(-2 * np.log1p(-level) * squares.clip(0))
    spacing = np.ptp(places[np.isfinite(errors)], axis=0).max() / len(places) ** 0.5
    room = _ELLIPSE * spacing / (np.median(radii[:, 1]) or np.inf)
    times = max(n * 10**k for k in range(12) for n in (1, 2, 5) if n * 10**k <= max(room, 1))
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    outlines = places[drawn, None] + (times * radii[:, None] * circle) @ turns.mT
    label = f"{100 * level:g}% error ellipse" + f", {times:,} times as large" * (times > 1)
    axes.add_collection(PolyCollection(list(outlines), color="C0", alpha=0.25, lw=0.5, label=label))


def _worst_ranges(axes: Axes, ranges: Columns, places: Array, nodes: Nodes) -> None:
    for sign, colour, words in _SIGNS:
        excess = sign * ranges["residual"] * ranges["outlier"]
        worst = np.argsort(-excess)[: min(_WORST, np.count_nonzero(excess > 0))]
        if len(worst):
            ends = np.column_stack([nodes.rows_of(ranges[end][worst]) for end in "ij"])
            label = f"worst ranges: {words} by up to {excess.max():.2g}"
            axes.add_collection(LineCollection(list(places[ends]), color=colour, label=label))


PANELS = {"map": [Panel(_map, inches=(5.6, 5.0))], "residuals": [Panel(_residuals)]}
