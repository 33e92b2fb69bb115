"""A results folder, and the object that it loads into."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, adjoint
from dmsense_mpi.errors import InputError, reading
from dmsense_mpi.results.tables import read_answer

FORMAT = 1
SUMMARY = "summary.json"
METRICS = "metrics.csv"
ESTIMATE = "estimate.npy"
FACTORS = "factors.npy"
CONFIG = "config.yaml"
TOPOLOGY = "network.yaml"
START = "initial.npy"
CHECKPOINTS = "checkpoints"
STATE = "state.npy"
COORDINATES = "coordinates.csv"
RESAMPLES = "resamples.npy"
ERROR = "error"  # a column of the coordinates
RESIDUALS = "residuals"
COUNT_COLUMNS = ("iteration", "gossip_rounds", "gradient_evaluations", "bytes_sent")


@dataclass(frozen=True, eq=False)
class Result:
    """What a run found, and what it cost."""

    summary: dict[str, Any]  # summary.json
    estimate: Array = field(repr=False)  # (d, r): the factor U of Z = U U^H
    factors: Array = field(repr=False)  # (m, d, r): each agent's own
    metrics: dict[str, Array] = field(repr=False)  # the columns of metrics.csv
    state: Array | None = field(default=None, repr=False)  # the factor of the trace-1 state
    coordinates: Array | None = field(default=None, repr=False)  # from distances
    names: list[str] | None = field(default=None, repr=False)  # of their rows, if they have any
    resamples: Array | None = field(default=None, repr=False)  # (resamples, d, r): the refits
    errors: Array | None = field(default=None, repr=False)  # of each row of `coordinates`

    @property
    def status(self) -> str:
        """Why the run stopped: converged, stalled, iteration_limit, diverged or interrupted."""
        return self.summary["status"]

    def matrix(self) -> Array:
        """The d×d estimate Z = U U^H."""
        return self.estimate @ adjoint(self.estimate)


class Outcome(NamedTuple):
    """All that a run concludes: its summary, and arrays or named columns by their files' names."""

    summary: dict[str, Any]
    tables: dict[str, Any]

    def result(self, metrics: dict[str, Array]) -> Result:
        tables, axes = self.tables, dict(self.tables.get(COORDINATES, {}))
        names = axes.pop("name").tolist() if "name" in axes else None
        errors = axes.pop(ERROR, None)
        points = np.column_stack([*axes.values()]) if axes else None
        factors = tables[ESTIMATE], tables[FACTORS]
        answers = tables.get(STATE), points, names, tables.get(RESAMPLES), errors
        return Result(self.summary, *factors, metrics, *answers)


def load(folder: str | os.PathLike[str]) -> Result:
    """The result in a folder that `dmsense run` or `solve` wrote."""
    folder = Path(folder)
    summary = read_summary(folder)
    answers = [name for name in (STATE, COORDINATES, RESAMPLES) if (folder / name).exists()]
    tables = {name: _read_table(folder / name) for name in (ESTIMATE, FACTORS, *answers)}
    return Outcome(summary, tables).result(read_columns(folder / METRICS))


def read_summary(folder: Path) -> dict[str, Any]:
    """The summary of a finished run."""
    if not (folder / SUMMARY).exists():
        raise InputError(f"{folder} holds no finished run: it has no {SUMMARY}")
    with reading(folder / SUMMARY, "a summary"):
        summary = json.loads((folder / SUMMARY).read_bytes())
        if summary["format"] > FORMAT:
            raise InputError("was written by a newer version of dmsense-mpi. Upgrade.")
    return summary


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
