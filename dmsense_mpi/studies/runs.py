"""Stored runs as plots and comparisons see them: found, labelled, and joined over their seeds."""

import csv
import io
import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, listed, reading, suggestion
from dmsense_mpi.formats.rows import inert, restored
from dmsense_mpi.formats.text import read_lines
from dmsense_mpi.formats.writing import write_text, writing
from dmsense_mpi.results import result
from dmsense_mpi.results.stored import Run
from dmsense_mpi.studies import SIMULATED

TABLE = "sweep.csv"
UNFINISHED = "unfinished"  # an empty file beside a table that lacks rows
SHARED = "shared_machine"  # an empty file in the folder of a run that had others beside it
Labels = tuple[tuple[str, str], ...]  # keys and their values
COLUMNS = {  # short names for those of metrics.csv
    "iterations": "iteration",
    "rounds": "gossip_rounds",
    "bytes": "bytes_sent",
    "gradients": "gradient_evaluations",
    "worst": "worst_error",
    "error": "relative_error",
    "consensus": "consensus_error",
}

_HIGHEST = 1e3  # times a curve's start: what a diverging run may show before it leaves the panel
_MOST_POINTS = 4000


def find_runs(folders: Sequence[Path], where: Mapping[str, Sequence[str]]) -> list[Run]:
    """The runs in these folders whose labels have one of the values in `where`."""
    runs = []
    names_differ = len({folder.resolve().name for folder in folders}) == len(folders)
    for folder in folders:
        name = folder.resolve().name if names_differ else str(folder)
        if (folder / TABLE).exists():
            keys, rows = read_table(folder)
            runs += [
                Run(folder / row["run"], {"run": name} | {k: row[k] for k in keys}) for row in rows
            ]
        elif (folder / result.METRICS).exists():
            runs.append(Run(folder, {"run": name}))
        else:
            raise InputError(f"{folder} is not the folder of a run or a sweep")
    for key, values in where.items():
        full = swept_key(runs, key)
        if full is None:
            raise InputError(f"--where: '{key}' is not swept. {suggestion(key, runs[0].labels)}")
        runs = [run for run in runs if value_of(run.labels.get(full, "")) in map(value_of, values)]
        if not runs:
            raise InputError(f"--where: no run has {key} = {' or '.join(values)}")
    return runs


def require_a_clock(runs: Iterable[Run]) -> None:
    """It reads the logs of copies, which then go, since those of all runs may not fit."""
    if not any(np.any(run.metrics.get(SIMULATED, 0)) for run in map(replace, runs)):
        raise InputError(
            "simulated_seconds is 0 in all these runs. Run them with network.latency, "
            "network.bandwidth or network.gradient_seconds."
        )


def read_table(out: Path) -> tuple[list[str], list[dict[str, str]]]:
    """The swept keys and the rows of a sweep's table."""
    with reading(out / TABLE, "a sweep's table"):
        table = csv.reader(read_lines(out / TABLE))
        names, *rows = ([*map(restored, row)] for row in table if any(row))
        if not rows:
            raise InputError("has no finished run yet")
        return names[: names.index("run")], [dict(zip(names, row, strict=False)) for row in rows]


def write_table(out: Path, rows: Sequence[Mapping[str, Any]], whole: bool = True) -> None:
    """A sweep's tidy table: the swept keys, then `run`, then each run's summary."""
    keys = [*dict.fromkeys(key for row in rows for key in row)]
    text = csv_text([keys, *(map(row.get, keys) for row in rows)])
    write_text(out / UNFINISHED, "")
    write_text(out / TABLE, text)
    if whole:
        with writing(out):
            (out / UNFINISHED).unlink()


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Sections and lists are written as JSON, and no text as a spreadsheet's formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, dict | list):
            return json.dumps(value)
        return inert(value) if isinstance(value, str) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()


def keys_of(runs: Sequence[Run], *apart_from: str) -> list[str]:
    """Of the runs' labels, in the order in which they first appear."""
    return [*dict.fromkeys(key for run in runs for key in run.labels if key not in apart_from)]


def swept_key(runs: Sequence[Run], name: str) -> str | None:
    """The swept key that `name` is, or is the last part of."""
    keys = {key for key in keys_of(runs) if f".{key}".endswith(f".{name}")}
    if len(keys) > 1 and name not in keys:
        raise InputError(f"'{name}' could be {' or '.join(sorted(keys))}")
    return name if name in keys else next(iter(keys), None)


def grouped(runs: Sequence[Run], *apart_from: str) -> dict[str, list[Run]]:
    """Runs that differ only in their seed and these keys, under a label for a legend."""
    keys = keys_of(runs, "seed", *apart_from)
    shown = [key for key in keys if len({run.labels.get(key) for run in runs}) > 1]
    groups: dict[str, list[Run]] = {}
    for run in runs:
        labels = tuple((key, run.labels[key]) for key in shown if key in run.labels)
        groups.setdefault(described(labels, shown), []).append(run)
    return groups


def described(labels: Labels, among: Sequence[str] = ()) -> str:
    """In a line, with keys just long enough to differ from each other, or from those `among`."""
    keys = among or [key for key, _ in labels]
    return ", ".join(
        value if key in ("run", "case") else f"{short(key, keys)} = {value or 'default'}"
        for key, value in labels
    )


def seeds_joined(runs: Sequence[Run]) -> list[Run]:
    """The runs, with folders of their own that differ only in their seed under one label."""
    lone = [r for r in runs if r.labels.keys() == {"run"} and r.has(result.CONFIG)]
    alike: dict[Hashable, list[Run]] = {}
    for run in lone if len(lone) > 1 else ():
        with suppress(InputError):  # a curve needs no readable configuration
            if run.experiment.data.synthetic or run.experiment.data.files:  # or they were in memory
                inputs = map(run.copy_of, (result.TOPOLOGY, result.START))
                alike.setdefault((repr(replace(run.experiment, seed=0)), *inputs), []).append(run)
    joined: dict[Run, Run] = {}
    for group in alike.values():
        if len({run.experiment.seed for run in group}) == len(group) > 1:
            name = listed([run.labels["run"] for run in group], 2)
            joined |= {run: replace(run, labels={"run": name}) for run in group}
    return [joined.get(run, run) for run in runs]


def distinct(runs: Sequence[Run]) -> list[Run]:
    """Each folder once: a point that a grid repeats is no further seed."""
    return [*{run.folder: run for run in runs}.values()]


def short(key: str, among: Sequence[str] = ()) -> str:
    """A dotted key's last part, if that tells it from the others."""
    last = key.rpartition(".")[2]
    return key if sum(other.rpartition(".")[2] == last for other in among) > 1 else last


def value_of(label: str) -> float | str:
    """The number that a label spells, so that 1e-3 is 0.001, or else the label."""
    with suppress(ValueError):
        return float(label)
    return label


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
