"""The kinds of panel in a figure, each drawn on one matplotlib `Axes`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.writing import literal
from dmsense_mpi.network.files import as_graph
from dmsense_mpi.results.stored import Run
from dmsense_mpi.studies.runs import Band, band_of, distinct, grouped, seeds_joined, short, visible

_LINEAR = ("singular_ratio", "misalignment", "fidelity", "purity", "effective_rank")
_STYLES = ("-", "--", "-.", ":")  # so that curves which coincide can all be seen
_GUARD = " "  # before a label, since matplotlib hides one that begins with _
_MOST_NAMED = 30  # agents


class Curve(NamedTuple):
    """Runs that differ only in their seed."""

    label: str
    style: int  # the same number gives the same colour and dashes
    runs: Sequence[Run]


def curves_of(runs: Sequence[Run], y: str) -> list[Curve]:
    """One for each setting that logs `y`, which may be a method's own column."""
    runs = seeds_joined(runs)
    having = {run for run in runs if y in run.metrics} or {*runs}
    return [
        Curve(label, index, distinct(own))
        for index, (label, group) in enumerate(grouped(runs).items())
        if (own := [run for run in group if run in having])
    ]


def curves(axes: Axes, drawn: Sequence[Curve], x: str, y: str) -> None:
    """A metric along each run, or its median and band over seeds. A cross marks divergence."""
    bands: list[tuple[Band, str]] = []
    for label, index, runs in drawn:
        colour = f"C{index}"
        if len(runs) == 1:
            xs, ys = visible(runs[0], x, y)
            if runs[0].diverged and len(ys):
                axes.plot(xs[-1], ys[-1], "x", color=colour)
        else:
            bands.append((band := band_of(runs, x, y), colour))
            xs, ys = band.x, np.where(np.isinf(band.median), np.nan, band.median)
            if band.lost:
                _crosses(axes, band.lost, color=colour)
        dashes = _STYLES[index % len(_STYLES)]
        axes.plot(xs, ys, label=in_legend(label), color=colour, linestyle=dashes)
    runs = [run for curve in drawn for run in curve.runs]
    if len(runs) == 1 and x == "iteration":
        _mark_phases(axes, runs[0])
    if x != "iteration" and _spans_decades([run.column(x).max(initial=0) for run in runs], 1):
        axes.set_xscale("log", nonpositive="mask")
    _finish(axes, x, y, *(edge for band, _ in bands for edge in (band.low, band.high)))
    if bands:
        _shade(axes, bands)


def caption(drawn: Sequence[Curve]) -> str:
    """What the lines and the bands are, if there is a band."""
    counts = sorted({len(curve.runs) for curve in drawn})
    if counts in ([], [1]):
        return ""
    seeds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    runs = [run for curve in drawn for run in curve.runs]
    return (
        f"Lines: the median of {seeds} seeds. Bands: from the lowest seed to the highest."
        + " A run that has come to rest keeps its last value." * any(run.at_rest for run in runs)
        + " ×: a run diverged." * any(run.diverged for run in runs)
    )


def singular_values(axes: Axes, runs: Sequence[Run], x: str) -> None:
    """Every singular value of the agents' mean factor."""
    for index, (label, group) in enumerate(grouped(runs).items()):
        for run in group:
            names = [name for name in run.metrics if name.startswith("singular_value_")]
            values = np.column_stack([run.column(name) for name in names])
            colour = f"C{index}" if len(runs) > 1 else None
            lines = axes.plot(run.column(x), values, color=colour)
            lines[0].set_label(in_legend(label if run is group[0] else ""))
    _finish(axes, x, "singular values of U")


def outcomes(axes: Axes, runs: Sequence[Run], key: str, y: str) -> None:
    """A final value against a swept key: a dot for each seed, and a line through the medians."""
    ticks = _values(runs, key)
    numbers = _as_numbers(ticks)
    places = dict(
        zip(ticks, map(literal, ticks) if numbers is None else numbers.tolist(), strict=True)
    )
    for index, (label, group) in enumerate(grouped(runs, key).items()):
        colour = f"C{index}"
        medians = {
            tick: np.median(np.fmin(found, np.inf))  # a diverged run counts as the worst
            for tick in ticks
            if (found := _at(group, y, {key: tick}))
        }
        axes.plot(
            [places[tick] for tick in medians],
            list(medians.values()),
            color=colour,
            label=in_legend(label),
        )
        dots = [places[run.labels[key]] for run in group]
        axes.plot(dots, [run.outcome(y) for run in group], ".", color=colour)
        if lost := [places[run.labels[key]] for run in group if np.isnan(run.outcome(y))]:
            _crosses(axes, lost, color=colour, label="diverged")
    if numbers is not None and _spans_decades(numbers.tolist(), 2):
        axes.set_xscale("log")
    elif numbers is not None and (numbers % 1 == 0).all():
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    _finish(axes, short(key), y)


def success(axes: Axes, runs: Sequence[Run], x: str, y: str, threshold: float) -> AxesImage:
    """The share of runs that end with a relative error below `threshold`, over two swept keys."""
    xs, ys = _values(runs, x), _values(runs, y)
    cells = [[_at(runs, "relative_error", {x: a, y: b}) for a in xs] for b in ys]
    rates = [
        [np.mean(np.less(cell, threshold)) if cell else np.nan for cell in row] for row in cells
    ]
    axes.set_xticks(range(len(xs)), [*map(literal, xs)], rotation=90 if len(xs) > 8 else 0)
    axes.set_yticks(range(len(ys)), [*map(literal, ys)])
    axes.set(xlabel=_title(short(x)), ylabel=_title(short(y)))
    return axes.imshow(
        np.array(rates), origin="lower", aspect="auto", vmin=0, vmax=1, cmap="cividis"
    )


def network(axes: Axes, run: Run) -> None:
    """The run's graph."""
    topology = run.topology()
    graph, few = as_graph(topology), topology.agents <= _MOST_NAMED
    places = nx.kamada_kawai_layout(graph) if few else nx.spring_layout(graph, seed=0)
    lost, usual = run.summary.get("lost_agents", ()), "lightsteelblue" if few else "C0"
    colours = ["salmon" if name in lost else usual for name in graph]
    nx.draw_networkx(
        graph,
        places,
        ax=axes,
        with_labels=few,
        font_size=8,
        arrows=few and topology.directed,
        labels={name: literal(name) for name in graph},
        node_size=260 if few else 12,
        node_color=colours,
        edge_color="grey",
        width=1 if few else 0.3,
    )
    which = f" ({len(lost)} lost, in red)" * bool(lost)
    axes.set_title(
        f"{topology.agents} agents{which}, rho = {run.summary.get('rho', topology.rho):.3g}"
    )
    axes.set_aspect("equal", "datalim")  # or agents on a line would leave the panel no width
    axes.margins(0.12)
    axes.set_axis_off()


def _crosses(axes: Axes, places: Sequence[Any], **style: Any) -> None:
    """On the panel's upper edge."""
    edge = axes.get_xaxis_transform()
    axes.plot(places, [1] * len(places), "x", transform=edge, clip_on=False, **style)


def _shade(axes: Axes, bands: Sequence[tuple[Band, str]]) -> None:
    """Past a seed's divergence its band is open, and reaches the top of the panel."""
    for band, _ in bands:
        for edge in band.low, band.high:
            axes.update_datalim(np.column_stack([band.x, edge]))
    axes.autoscale_view()
    bottom, top = axes.set_ylim(axes.get_ylim())
    for band, colour in bands:
        low, high = np.clip([band.low, band.high], bottom, top)
        axes.fill_between(band.x, low, high, color=colour, alpha=0.18, linewidth=0)


def _mark_phases(axes: Axes, run: Run) -> None:
    if "spectral_phase_end" in run.summary:
        end = run.summary["spectral_phase_end"]
        axes.axvline(end, color="grey", linestyle=":", label="end of the spectral phase")
    if "low_error_interval" in run.summary:
        axes.axvspan(*run.summary["low_error_interval"], color="C2", alpha=0.12, label="low error")


def _finish(axes: Axes, x: str, y: str, *shaded: Array) -> None:
    axes.set(xlabel=_title(x), ylabel=_title(y))
    values = np.concatenate([[], *shaded, *(np.ravel(line.get_ydata()) for line in axes.lines)])
    if y not in _LINEAR and (values > 0).any() and not (values < 0).any():
        axes.set_yscale("log", nonpositive="mask")
    if x == "iteration":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.grid(alpha=0.25)


def _at(runs: Sequence[Run], name: str, labels: dict[str, str]) -> list[float]:
    return [run.outcome(name) for run in runs if labels.items() <= run.labels.items()]


def _values(runs: Sequence[Run], key: str) -> list[str]:
    values = list(dict.fromkeys(run.labels[key] for run in runs))
    return values if _as_numbers(values) is None else sorted(values, key=float)


def _as_numbers(values: list[str]) -> Array | None:
    try:
        return np.array(values, float)
    except ValueError:
        return None


def _spans_decades(values: Sequence[float], decades: int) -> bool:
    return bool(min(values) > 0 and max(values) >= 10**decades * min(values))


def _title(name: str) -> str:
    return literal(re.sub(r"(?<=[^\W_])_(?=[^\W_])", " ", name))


def in_legend(text: str) -> str | None:
    """The label of a curve that is to stand in the legend, unless it has no text."""
    return _GUARD + text if text.startswith(("_", _GUARD)) else text or None


def legend_entries(axes: Axes) -> Iterator[tuple[str, Artist]]:
    """Each label as it was given, and its curve."""
    for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
        yield label.removeprefix(_GUARD), handle
