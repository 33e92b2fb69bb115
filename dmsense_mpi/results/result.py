"""A results folder, and the object that it loads into."""

import csv
import io
import json
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from dmsense_mpi.arrays import Array, adjoint, slices
from dmsense_mpi.errors import InputError, reading
from dmsense_mpi.formats.rows import inert, restored, write_rows
from dmsense_mpi.formats.table import Table, is_numeric
from dmsense_mpi.formats.writing import replacing
from dmsense_mpi.ids import id_of
from dmsense_mpi.results import format1
from dmsense_mpi.results.posterior import Posterior
from dmsense_mpi.results.predictions import Asked, Misses, Predictor
from dmsense_mpi.sensing.nodes import SIDES, Nodes, table_of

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
POSTERIOR, COMPONENTS = "posterior.npz", "components.csv"
# These are a run's only if its summary lists them.
LISTED = LEFT, RIGHT, *NAMES, PREDICTIONS, POSTERIOR, COMPONENTS
SITE = "sites/agent{}"  # a folder that this agent writes on its own host
MEASURED, OUTLIERS, SCORES, IMPUTED = "measured.npz", "outliers.csv", "scores.csv", "imputed.csv"
OF_A_SITE = SUMMARY, *LISTED, MEASURED, OUTLIERS, SCORES, IMPUTED
ERROR = "error"  # a column of the coordinates
COUNT_COLUMNS = ("iteration", "gossip_rounds", "gradient_evaluations", "bytes_sent")

Columns = dict[str, Array]
TEXT = "name", "i", "j"  # the columns that hold the names of nodes
_CHUNK = 2**12


@dataclass(frozen=True, eq=False)
class Result:
    """What a run found, and what it cost."""

    summary: dict[str, Any]  # summary.json
    estimate: Array  # (d, r): the factor U of Z = U U^H
    factors: Array | None  # (m, d, r): each agent's own, unless too large
    metrics: dict[str, Array]  # the columns of metrics.csv
    state: Array | None = None  # the factor of the trace-1 state
    coordinates: Array | None = None  # from distances
    names: list[str] | None = None  # of their rows, or of Z's, if any
    resamples: Array | None = None  # (resamples, d, r): the refits
    errors: Array | None = None  # of each row of `coordinates`
    left: Array | None = None  # L of Z = L R^H, with `shape`
    right: Array | None = None  # and R
    column_names: list[str] | None = None  # of R's rows
    predictions: Array | None = None  # of the entries in `predict`
    prediction_std: Array | None = None  # of those, by the Bayesian fit
    components: Columns | None = None  # the columns of that file
    # A site's own: the columns of those files, and its scores as an array.
    outliers: Columns | None = None
    imputed: Columns | None = None
    scores: Array | None = None
    sites: "dict[int, Result]" = field(default_factory=dict)  # by agent, if at hand
    posterior: Posterior | None = None
    measured: Columns | None = None  # a site's entries, row by row

    def __repr__(self) -> str:
        return f"Result(summary={self.summary!r})"

    @property
    def status(self) -> str:
        """Why the run stopped: converged, stalled, iteration_limit, diverged or interrupted."""
        return self.summary["status"]

    def matrix(self) -> Array:
        """The whole estimate Z: U U^H with any floor on its diagonal, or L R^H."""
        self._require_rows()
        left, right = self._sides
        matrix = left @ adjoint(right)
        if floor := self.summary.get("floor"):
            matrix[np.diag_indices_from(matrix)] += floor
        return matrix

    def predict(self, i: ArrayLike, j: ArrayLike) -> Any:
        """The entries Z[i, j], for indices or names as the data had them. They are broadcast.

        A row or a column that nobody measured draws a warning. Its entries are what the offsets of
        the Bayesian fit say, or else 0.
        """
        asked, shape = self._asked(i, j)
        values = self._predictor.values(*asked.places)
        self._warn_of_unseen(asked, values)
        return values.reshape(shape)[()]

    def std(self, i: ArrayLike, j: ArrayLike) -> Any:
        """The standard deviations of sound measurements about these predictions."""
        asked, shape = self._asked(i, j)
        if not self.posterior:
            raise InputError("only the Bayesian fit of a table has a std: see solver.ridge: auto.")
        return self.posterior.deviations(*asked.places).reshape(shape)[()]

    def top(self, row: Any, n: int = 10) -> list[tuple[Any, float]]:
        """The `n` columns that this row has no entry in, with the highest predictions first."""
        if self.right is None or np.iscomplexobj(self.right) or np.ndim(row) or n < 0:
            raise InputError("top takes one row of a real table, and a count from 0 up.")
        columns = self.nodes.sides[1]
        (place,) = self._asked(row, columns.labels()[:1])[0].places[0]
        (blind,), _ = self._predictor.blind(np.array([place]), np.zeros(1, int))
        seen = [site._columns_of(row) for site in (self, *self.sites.values())]
        if not (blind or any(map(len, seen))):
            raise InputError(
                f"only the site of row {row} knows which columns it has. Ask that rank's result, "
                f"or load its folder {SITE.format('N')}."
            )
        known = np.concatenate([self._predictor.unmeasured[1], *seen])
        places = np.setdiff1d(np.arange(len(columns.labels())), known)
        values = self._predictor.values(np.full(len(places), place), places)
        best = np.argsort(-values, kind="stable")[:n]
        names = columns.named_at(places[best])
        if blind and len(best):
            self._warn_of_unseen(self._asked(row, names)[0], values[best])
        return list(zip(names, values[best].tolist(), strict=True))

    @cached_property
    def nodes(self) -> Nodes:
        base, labelled = self.summary.get("index_base", 0), (self.names, self.column_names)
        rows, columns = (
            Nodes(len(side), tuple(names or ()), base)
            for side, names in zip(self._sides, labelled, strict=True)
        )
        return rows if self.right is None else table_of(rows, columns)

    def _require_rows(self) -> None:
        if self.left is None and self.right is not None:
            raise InputError(
                "the rows are private, so only their sites predict. Ask result.sites[agent], or "
                f"load the folder {SITE.format('N')}."
            )

    def _warn_of_unseen(self, asked: Asked, values: Array) -> None:
        named = "site" not in self.summary  # or else another site may have those rows
        for warning in Misses.of(asked, self._predictor, values, named).warnings():
            warnings.warn(warning.message, stacklevel=3)

    def _asked(self, i: ArrayLike, j: ArrayLike) -> tuple[Asked, tuple[int, ...]]:
        try:
            rows, columns = np.broadcast_arrays(i, j)
        except ValueError:
            raise InputError(
                "i and j must have the same shape, or shapes that broadcast."
            ) from None
        self._require_rows()
        asked = Asked.of(Table({"i": rows.ravel(), "j": columns.ravel()}), self.nodes)
        sides = zip(self.nodes.sides, SIDES, asked.labels, asked.places, strict=True)
        for side, what, ids, places in sides:
            for beyond in () if side.names or not side.dimension else ids[places < 0]:
                raise InputError(
                    f"there is no {what} {beyond}: the indices run from {side.index_base} to "
                    f"{side.dimension - 1 + side.index_base}."
                )
        return asked, rows.shape

    @cached_property
    def _predictor(self) -> Predictor:
        nodes, summary = self.nodes, self.summary
        keys = [f"unmeasured_{what}s" for what in (SIDES if nodes.table else SIDES[:1] * 2)]
        unmeasured = [
            side.rows_of(map(str, summary[key])) if key in summary else np.zeros(0, int)
            for side, key in zip(nodes.sides, keys, strict=True)
        ]
        return Predictor(*self._sides, summary.get("floor", 0.0), unmeasured, self.posterior)

    @cached_property
    def _own_rows(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names or ())}

    def _columns_of(self, row: Any) -> Array:
        """Those in which this site has an entry of that row."""
        place = self._own_rows.get(id_of(row)) if self.measured else None
        if place is None or not self.measured:
            return np.zeros(0, int)
        return self.measured["columns"][slice(*self.measured["starts"][place : place + 2])]

    @property
    def _sides(self) -> tuple[Array, Array]:
        if self.right is None:
            return self.estimate, self.estimate
        return self.right[:0] if self.left is None else self.left, self.right


class Outcome(NamedTuple):
    """All that a run concludes: its summary, and arrays or named columns by their files' names."""

    summary: dict[str, Any]
    tables: dict[str, Any]
    sites: Mapping[int, "Outcome"] = {}  # the own answers of the agents in this process, by number
    whole: bool = True  # whether its tables are for all agents to see

    @classmethod
    def of_a_site(cls, number: int, summary: dict[str, Any], tables: dict[str, Any]) -> "Outcome":
        own: dict[str, Any] = {"site": number, "files": sorted(tables)}
        if IMPUTED in tables:
            own["text"] = [name for name, each in tables[IMPUTED].items() if not is_numeric(each)]
        return cls(summary | own, tables)

    @property
    def private(self) -> bool:
        """Whether it is of a table whose rows only their sites have."""
        return RIGHT in self.tables and LEFT not in self.tables

    def result(self, metrics: dict[str, Array]) -> Result:
        tables, axes = self.tables, dict(self.tables.get(COORDINATES, {}))
        names, column_names = (tables[n]["name"].tolist() if n in tables else None for n in NAMES)
        names = axes.pop("name").tolist() if "name" in axes else names
        errors, predictions = axes.pop(ERROR, None), tables.get(PREDICTIONS, {})
        sides = [tables[name] for name in (LEFT, RIGHT) if name in tables] or [np.zeros((0, 0))]
        scores = [*tables.get(SCORES, {}).values()][1:]
        return Result(
            summary=self.summary,
            estimate=tables[ESTIMATE] if ESTIMATE in tables else np.vstack(sides),
            factors=tables.get(FACTORS),
            metrics=metrics,
            state=tables.get(STATE),
            coordinates=np.column_stack([*axes.values()]) if axes else None,
            names=names,
            resamples=tables.get(RESAMPLES),
            errors=errors,
            left=tables.get(LEFT),
            right=tables.get(RIGHT),
            column_names=column_names,
            predictions=predictions.get("value"),
            prediction_std=predictions.get("std"),
            components=tables.get(COMPONENTS),
            outliers=tables.get(OUTLIERS),
            imputed=tables.get(IMPUTED),
            scores=np.column_stack(scores) if scores else None,
            sites={number: own.result(metrics) for number, own in self.sites.items()},
            posterior=Posterior(**tables[POSTERIOR]) if POSTERIOR in tables else None,
            measured=tables.get(MEASURED),
        )


def load(folder: str | os.PathLike[str]) -> Result:
    """The result in a folder that `dmsense run` or `solve` wrote, or in a site's own."""
    folder = Path(folder)
    if "site" in (summary := read_summary(folder)):
        return _of_a_site(folder, summary).result({})
    answers = [
        name for name in (FACTORS, STATE, COORDINATES, RESAMPLES) if (folder / name).exists()
    ]
    tables = {n: _read_table(folder / n) for n in (ESTIMATE, *answers, *files_listed(summary))}
    found = [
        (path.parent, read_summary(path.parent))
        for path in folder.glob(f"{SITE}/{SUMMARY}".format("*"))
    ]
    sites = {own["site"]: _of_a_site(path, own) for path, own in found if "site" in own}
    outcome = Outcome(summary, tables, dict(sorted(sites.items())))
    return outcome.result(read_columns(folder / METRICS))


def _of_a_site(folder: Path, summary: dict[str, Any]) -> Outcome:
    names = [name for name in OF_A_SITE if name in summary["files"]]
    return Outcome(summary, {name: _read_table(folder / name) for name in names})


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
    return {name: as_count(v) if name in COUNT_COLUMNS else v for name, v in columns}


def as_count(values: ArrayLike) -> Array:
    """Integers, unless a mini-batch or a sleeping agent has made a share of a gradient."""
    values = np.asarray(values)
    return values if (values % 1).any() else values.astype(np.int64)


def _read_table(path: Path) -> Array | dict[str, Array]:
    if path.suffix == ".npz":
        with reading(path, "a .npz file"), np.load(path) as archive:
            return dict(archive)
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
        if path.suffix == ".npz":
            np.savez(file, **cast(Any, table))
            return
        with io.TextIOWrapper(file, "utf-8", newline="") as text:
            write_rows(text, [[*map(inert, table)]])
            for chunk in slices(len(next(iter(table.values()))), _CHUNK):
                write_rows(
                    text, zip(*(_cells(each[chunk]) for each in table.values()), strict=True)
                )


def _cells(column: Array) -> Iterable[Any]:
    return column.tolist() if is_numeric(column) else map(inert, map(str, column.tolist()))


def read_answer(path: Path) -> Columns:
    with reading(path, "a table of results"), path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
        cells = np.array(rows, object).reshape(len(rows), len(header)).T
        text = read_json(path.with_name(SUMMARY))["text"] if path.name == IMPUTED else TEXT
        return {
            name: np.array([*map(restored, each)], object) if name in text else _numbers(each)
            for name, each in zip(map(restored, header), cells, strict=True)
        }


def _numbers(cells: Array) -> Array:
    return cells.astype(complex if any("j" in cell for cell in cells[:1]) else float)
