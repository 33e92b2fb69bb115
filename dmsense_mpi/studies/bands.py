"""The median and the range of a metric over seeds, whose runs differ in length and in their x."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.studies.runs import Run

_HIGHEST = 1e3  # times a curve's start: what a diverging run may show before it leaves the panel
_MOST_POINTS = 4000


class Band(NamedTuple):
    """Every seed counts at every x. One that has diverged counts as infinite."""

    x: Array
    median: Array
    low: Array
    high: Array
    lost: list[float]  # the x at which each seed that diverged did so


def visible(run: Run, x: str, y: str) -> tuple[Array, Array]:
    """A run's curve; if it diverged, up to where it leaves the panel."""
    xs, ys = run.column(x), run.column(y)
    if run.diverged and len(ys):
        end = np.flatnonzero(ys <= _HIGHEST * max(ys[0], 1)).max(initial=-1) + 1
        return xs[:end], ys[:end]
    return xs, ys


def band_of(runs: Sequence[Run], x: str, y: str) -> Band:
    """At each x, a seed has the value that it logged last.

    So one that came to rest keeps its final value. Nobody knows how one would have gone on that
    a limit or an interruption cut short, and the band ends there.
    """
    curves = [visible(run, x, y) for run in runs]
    first = max((xs[0] for xs, _ in curves if len(xs)), default=0)
    last = min(_known_until(run, xs) for run, (xs, _) in zip(runs, curves, strict=True))
    grid = np.unique(np.concatenate([run.column(x) for run in runs]))
    grid = _thinned(grid[(first <= grid) & (grid <= last)])
    values, lost = np.full((len(runs), len(grid)), np.inf), []
    for row, run, (xs, ys) in zip(values, runs, curves, strict=True):
        if len(xs):
            row[:] = ys[np.searchsorted(xs, grid, side="right") - 1]
        if run.diverged:
            lost.append(float(xs[-1] if len(xs) else first))
            row[grid > lost[-1]] = np.inf
    return Band(grid, np.median(values, axis=0), values.min(axis=0), values.max(axis=0), lost)


def _known_until(run: Run, xs: Array) -> float:
    if run.diverged or (len(xs) and run.at_rest):
        return np.inf
    return xs[-1] if len(xs) else -np.inf


def _thinned(grid: Array) -> Array:
    """Evenly on a linear axis and on a logarithmic one."""
    if len(grid) <= _MOST_POINTS:
        return grid
    places = [space(1, len(grid), _MOST_POINTS // 2) for space in (np.linspace, np.geomspace)]
    return grid[np.unique(np.rint(places).astype(int)) - 1]
