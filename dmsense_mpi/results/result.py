"""A results folder, and the object that it loads into."""

import csv
import io
import json
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dmsense_mpi.arrays import Array, adjoint, slices
from dmsense_mpi.errors import InputError, reading
from dmsense_mpi.formats.rows import inert, restored, write_rows
from dmsense_mpi.formats.table import Table
from dmsense_mpi.formats.writing import replacing
from dmsense_mpi.results import format1
from dmsense_mpi.results.predictions import Asked, Predictor
from dmsense_mpi.sensing.nodes import SIDES, Nodes

FORMAT = 1
SUMMARY = "summary.json"
METRICS = "metrics.csv"
ESTIMATE = "estimate.npy"
FACTORS = "factors.npy"
CONFIG = "config.yaml"
TOPOLOGY = "network.yaml"
ROUNDS = "network-rounds"
START = "initial.npy"
CHECKPOINTS = "checkpoints"
MEMBERS = "dmsense-members.json"
PLOT = "plot.png"
STATE = "state.npy"
COORDINATES = "coordinates.csv"
RESAMPLES = "resamples.npy"
LEFT, RIGHT = "left.npy", "right.npy"
NAMES = "rows.csv", "columns.csv"
PREDICTIONS = "predictions.csv"
LISTED = LEFT, RIGHT, *NAMES, PREDICTIONS  # which are a run's only if its summary lists them
ERROR = "error"  # a column of the coordinates
COUNT_COLUMNS = ("iteration", "gossip_rounds", "gradient_evaluations", "bytes_sent")

Columns = dict[str, Array]
TEXT = "name", "i", "j"  # the columns that hold the names of nodes
_CHUNK = 2**12


@dataclass(frozen=True, eq=False)
class Result:
    """What a run found, and what it cost."""

    summary: dict[str, Any]  # summary.json
    estimate: Array = field(repr=False)  # (d, r): the factor U of Z = U U^H
    factors: Array = field(repr=False)  # (m, d, r): each agent's own
    metrics: dict[str, Array] = field(repr=False)  # the columns of metrics.csv
    state: Array | None = field(default=None, repr=False)  # the factor of the trace-1 state
    coordinates: Array | None = field(default=None, repr=False)  # from distances
    names: list[str] | None = field(default=None, repr=False)  # of their rows, or of Z's, if any
    resamples: Array | None = field(default=None, repr=False)  # (resamples, d, r): the refits
    errors: Array | None = field(default=None, repr=False)  # of each row of `coordinates`
    left: Array | None = field(default=None, repr=False)  # L of Z = L R^H, with `shape`
    right: Array | None = field(default=None, repr=False)  # and R
    column_names: list[str] | None = field(default=None, repr=False)  # of R's rows
    predictions: Array | None = field(default=None, repr=False)  # of the entries in `predict`

    @property
    def status(self) -> str:
        """Why the run stopped: converged, stalled, iteration_limit, diverged or interrupted."""
        return self.summary["status"]

    def matrix(self) -> Array:
        """The whole estimate Z: U U^H with any floor on its diagonal, or L R^H."""
        left, right = self._sides
        matrix = left @ adjoint(right)
        if floor := self.summary.get("floor"):
            matrix[np.diag_indices_from(matrix)] += floor
        return matrix

    def predict(self, i: ArrayLike, j: ArrayLike) -> Any:
        """The entries Z[i, j], for indices or names as the data had them. They are broadcast.

        An entry in a row or column that nobody measured is 0, with a warning.
        """
        try:
            rows, columns = np.broadcast_arrays(i, j)
        except ValueError:
            raise InputError(
                "i and j must have the same shape, or shapes that broadcast."
            ) from None
        nodes, summary = self._nodes, self.summary
        keys = [f"unmeasured_{what}s" for what in (SIDES if nodes.table else SIDES[:1] * 2)]
        unmeasured = [
            side.rows_of(map(str, summary[key])) if key in summary else np.zeros(0, int)
            for side, key in zip(nodes.sides, keys, strict=True)
        ]
        predictor = Predictor(*self._sides, summary.get("floor", 0.0), unmeasured)
        asked = Asked.of(Table({"i": rows.ravel(), "j": columns.ravel()}), nodes)
        for side, what, ids, places in zip(nodes.sides, SIDES, *asked, strict=True):
            for beyond in () if side.names else ids[places < 0]:
                raise InputError(
                    f"there is no {what} {beyond}: the indices run from {side.index_base} to "
                    f"{side.dimension - 1 + side.index_base}."
                )
        for warning in predictor.warnings(asked):
            warnings.warn(warning.message, stacklevel=2)
        return predictor.values(asked).reshape(rows.shape)[()]

    @property
    def _sides(self) -> tuple[Array, Array]:
        if self.left is None or self.right is None:
            return self.estimate, self.estimate
        return self.left, self.right

    @property
    def _nodes(self) -> Nodes:
        base, labelled = self.summary.get("index_base", 0), (self.names, self.column_names)
        rows, columns = (
            Nodes(len(side), tuple(names or ()), base)
            for side, names in zip(self._sides, labelled, strict=True)
        )
        return rows if self.left is None else Nodes(len(self.estimate), (), base, (rows, columns))


class Outcome(NamedTuple):
    """All that a run concludes: its summary, and arrays or named columns by their files' names."""

    summary: dict[str, Any]
    tables: dict[str, Any]

    def result(self, metrics: dict[str, Array]) -> Result:
        tables, axes = self.tables, dict(self.tables.get(COORDINATES, {}))
        names, column_names = (tables[n]["name"].tolist() if n in tables else None for n in NAMES)
        names = axes.pop("name").tolist() if "name" in axes else names
        errors = axes.pop(ERROR, None)
        return Result(
            summary=self.summary,
            estimate=tables[ESTIMATE],
            factors=tables[FACTORS],
            metrics=metrics,
            state=tables.get(STATE),
            coordinates=np.column_stack([*axes.values()]) if axes else None,
            names=names,
            resamples=tables.get(RESAMPLES),
            errors=errors,
            left=tables.get(LEFT),
            right=tables.get(RIGHT),
            column_names=column_names,
            predictions=tables[PREDICTIONS]["value"] if PREDICTIONS in tables else None,
        )


def load(folder: str | os.PathLike[str]) -> Result:
    """The result in a folder that `dmsense run` or `solve` wrote."""
    folder = Path(folder)
    summary = read_summary(folder)
    answers = [name for name in (STATE, COORDINATES, RESAMPLES) if (folder / name).exists()]
    answers += files_listed(summary)
    tables = {name: _read_table(folder / name) for name in (ESTIMATE, FACTORS, *answers)}
    return Outcome(summary, tables).result(read_columns(folder / METRICS))


def files_listed(summary: dict[str, Any]) -> list[str]:
    return [name for name in LISTED if name in summary.get("files", ())]


def read_summary(folder: Path) -> dict[str, Any]:
    """The summary of a finished run."""
    if not (folder / SUMMARY).exists():
        raise InputError(f"{folder} holds no finished run: it has no {SUMMARY}")
    with reading(folder / SUMMARY, "a summary"):
        return format1.summary(read_json(folder / SUMMARY))


def read_json(path: Path) -> dict[str, Any]:
    """What a run wrote, unless that has a later `format`."""
    saved = json.loads(path.read_bytes())
    if saved["format"] > FORMAT:
        raise InputError("was written by a newer version of dmsense-mpi. Upgrade.")
    return saved


def read_columns(path: Path) -> dict[str, Array]:
    """The columns of a table of numbers that a run wrote."""
    with reading(path, "a table of numbers"):
        return parse_columns(path.read_text("utf-8"))


def parse_columns(text: str) -> dict[str, Array]:
    header, *rows = text.splitlines()
    names = header.split(",")
    table = np.loadtxt(rows, delimiter=",", ndmin=2) if rows else np.empty((0, len(names)))
    columns = zip(names, table.T, strict=True)
    return {name: v.astype(np.int64) if name in COUNT_COLUMNS else v for name, v in columns}


def _read_table(path: Path) -> Array | dict[str, Array]:
    return read_answer(path) if path.suffix == ".csv" else read_array(path)


def read_array(path: Path) -> Array:
    with reading(path, "a .npy file"):
        return np.load(path)


def write_answer(path: Path, table: Array | Columns) -> None:
    """Numbers keep all their digits, and names never turn into a spreadsheet's formulas."""
    with replacing(path) as file:
        if not isinstance(table, dict):
            np.save(file, table)
            return
        with io.TextIOWrapper(file, "utf-8", newline="") as text:
            write_rows(text, [[*table]])
            for chunk in slices(len(next(iter(table.values()))), _CHUNK):
                cells = {name: column[chunk].tolist() for name, column in table.items()}
                columns = (map(inert, map(str, v)) if k in TEXT else v for k, v in cells.items())
                write_rows(text, zip(*columns, strict=True))


def read_answer(path: Path) -> Columns:
    with reading(path, "a table of results"), path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
        cells = np.array(rows, object).reshape(len(rows), len(header)).T
        return {
            name: np.array([*map(restored, each)], object) if name in TEXT else _numbers(each)
            for name, each in zip(header, cells, strict=True)
        }


def _numbers(cells: Array) -> Array:
    return cells.astype(complex if any("j" in cell for cell in cells[:1]) else float)
