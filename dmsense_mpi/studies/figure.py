"""A figure of runs: which panels it has, and how they are laid out."""

import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.application import all_applications
from dmsense_mpi.formats.writing import literal, replacing
from dmsense_mpi.results.stored import PANEL_INCHES, Panel, Run
from dmsense_mpi.studies import FIGURE_FORMATS, SIMULATED, panels
from dmsense_mpi.studies.runs import COLUMNS, grouped, require_a_clock, swept_key

_PLOTS = [*map(import_module, dict.fromkeys(app.plots for app in all_applications() if app.plots))]
_PICTURES: dict[str, list[Panel]] = {"network": [Panel(panels.network)]}
_PICTURES |= {name: parts for module in _PLOTS for name, parts in module.PANELS.items()}
_UNDER: Any = "outside lower center"
_LETTERS_PER_INCH = 14  # of a caption
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.usetex": False,
    "text.parse_math": True,  # users' text is escaped for just these
}


def save_figure(
    runs: Sequence[Run], xs: Sequence[str], ys: Sequence[str], threshold: float, path: Path
) -> None:
    """Draw a panel for each pair of an x and a y, and write the figure."""
    if _format_of(path) not in FIGURE_FORMATS:
        raise InputError(f"{path}: a figure's name must end in .{', .'.join(FIGURE_FORMATS)}")
    with styled():
        write(draw(runs, xs or ["iteration"], ys or _default_ys(runs, xs), threshold), path)


def styled() -> AbstractContextManager[None]:
    """The project's style, for a figure that is drawn and written inside."""
    return rc_context(_STYLE)


def write(figure: Figure, path: Path) -> None:
    """In the one of the `FIGURE_FORMATS` that `path` ends in."""
    with replacing(path) as file:
        figure.savefig(file, format=_format_of(path), dpi=130)


def _format_of(path: Path) -> str:
    return path.suffix.lower().lstrip(".")


def draw(runs: Sequence[Run], xs: Sequence[str], ys: Sequence[str], threshold: float) -> Figure:
    """Two swept keys give maps of success, one gives final values, and none gives curves."""
    key, second = swept_key(runs, xs[0]), swept_key(runs, ys[0])
    if key and second:
        groups = grouped([run for run in runs if {key, second} <= run.labels.keys()], key, second)
        figure, row = layout(len(groups))
        for axes, (label, group) in zip(row, groups.items(), strict=True):
            image = panels.success(axes, group, key, second, threshold)
            axes.set_title(literal(label))
        figure.colorbar(image, ax=row, label=f"share of runs with error below {threshold:g}")
        return figure

    wanted: list[Panel | tuple[str, str]] = []
    for y in ys:
        picture = y in _PICTURES and y not in runs[0].metrics
        wanted += _PICTURES[y] if picture else [(x, y) for x in xs]
    inches = max([PANEL_INCHES, *(each.inches for each in wanted if isinstance(each, Panel))])
    figure, row = layout(len(wanted), inches)
    drawn = []
    for axes, each in zip(row, wanted, strict=True):
        if isinstance(each, Panel):
            each.draw(axes, runs[0])
        else:
            drawn += _panel(axes, runs, *each)
    explain(figure, row, panels.caption(drawn))
    return figure


def _panel(axes: Axes, runs: Sequence[Run], x: str, y: str) -> list[panels.Curve]:
    """Gives the curves that it drew, if it is that kind of panel."""
    drawn = []
    if x == SIMULATED:
        require_a_clock(runs)
    if not any(y in run.metrics for run in runs):
        y = COLUMNS.get(y, y)
    if key := swept_key(runs, x):
        final = "iterations" if y == "iteration" else y
        panels.outcomes(axes, [run for run in runs if key in run.labels], key, final)
    elif y == "singular_values":
        panels.singular_values(axes, runs, COLUMNS.get(x, x))
    else:
        drawn = panels.curves_of(runs, y)
        panels.curves(axes, drawn, COLUMNS.get(x, x), y)
    return drawn


def _default_ys(runs: Sequence[Run], xs: Sequence[str]) -> list[str]:
    error = "relative_error" if all("relative_error" in run.metrics for run in runs) else "loss"
    if xs:
        return [error]
    relayed = all(run.summary.get("gossip") == "relay" for run in runs)
    apart = [] if relayed else ["consensus_error"]  # a relay leaves only rounding to draw
    if len(runs) > 1:
        return [error, *apart]
    usual = [error, *apart, "singular_values", "network"]
    return next(filter(None, (module.default_panels(runs[0], usual) for module in _PLOTS)), usual)


def layout(count: int, inches: tuple[float, float] = PANEL_INCHES) -> tuple[Figure, list[Axes]]:
    """A figure of so many panels."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    width, height = inches
    figure = Figure((max(width * columns, 6), height * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def explain(figure: Figure, row: Sequence[Axes], caption: str) -> None:
    """Any caption above all panels, and one legend under them."""
    if caption:
        lines = textwrap.fill(caption, int(_LETTERS_PER_INCH * figure.get_figwidth()))
        figure.suptitle(literal(lines), fontsize=9, color="0.3")
    entries = {label: handle for axes in row for label, handle in panels.legend_entries(axes)}
    if entries:
        fitting = int(figure.get_figwidth() / (0.6 + 0.075 * max(map(len, entries))))
        for columns in range(max(1, fitting), 0, -1):
            legend = figure.legend(
                entries.values(), [" "] * len(entries), loc=_UNDER, ncols=columns
            )
            for text, label in zip(legend.get_texts(), entries, strict=True):
                text.set_text(literal(label))
            if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
                return
            legend.remove()
