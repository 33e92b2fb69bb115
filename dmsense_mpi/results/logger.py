"""The logger, which writes metrics.csv as the run goes. Nothing flows back from it."""

import os
from collections import deque
from pathlib import Path

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.reports import SYNC, Counters, Layout, Reports
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.writing import writing
from dmsense_mpi.results.metrics import Metrics
from dmsense_mpi.results.progress import Progress

_LARGEST = 1e60  # an iterate beyond this has diverged, and its fourth power is still finite
_LEVEL = 1e-4  # a loss that changes by less than this share per iteration has levelled off


class Logger:
    """Turns batches of reports into rows, and remembers only the last."""

    def __init__(self, path: Path, layout: Layout, metrics: Metrics, progress: Progress) -> None:
        self._path, self._layout, self._metrics, self._progress = path, layout, metrics, progress
        zeros = np.zeros((1, layout.agents, layout.dimension, layout.rank), layout.dtype)
        blank = Reports(np.array([Counters()], float), np.zeros((1, layout.agents)), zeros)
        self._header = ",".join(metrics.columns(blank)) + "\n"
        self.last_row: dict[str, float] = {}
        self.last_factors: Array = zeros[0]  # the last that were finite
        self._last_losses: deque[tuple[int, float]] = deque(maxlen=2)

    @property
    def levelled_off(self) -> bool:
        """Whether more iterations would hardly lower the loss."""
        if len(self._last_losses) < 2:
            return False
        (then, before), (now, after) = self._last_losses
        return abs(after - before) <= _LEVEL * (now - then) * abs(after)

    def require_same_columns(self) -> None:
        """Refuse to continue a log that has other columns."""
        if self._path.exists():
            with self._path.open(encoding="utf-8", errors="replace") as file:
                header = file.readline()
            if header.endswith("\n") and header != self._header:
                raise InputError(
                    f"cannot resume: {self._path} has other columns. Keep solver.rank, "
                    "data.truth and log.theory as they were."
                )

    def start(self, iteration: int) -> None:
        """Begin the log, keeping the whole rows before `iteration`."""
        with writing(self._path), self._path.open("a+b") as file:
            file.seek(0)
            kept = len(file.readline()) if iteration else 0
            for row in file if kept else ():
                first = row.partition(b",")[0]
                if not (row.endswith(b"\n") and first.isdigit() and int(first) < iteration):
                    break
                kept += len(row)
            file.truncate(kept)
            if not kept:
                file.write(self._header.encode())

    def deliver(self, batch: Array) -> None:
        """Take one batch from all agents."""
        head = batch[0, 0]
        rows = self._rows(self._layout.read(batch)) if head > 0 else ""
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(rows)
            if head == SYNC:
                os.fsync(file.fileno())

    def _rows(self, reports: Reports) -> str:
        sizes = np.abs(reports.factors.view(np.float64)).max(axis=(1, 2, 3))
        sound = (sizes < _LARGEST) & np.isfinite(reports.losses).all(axis=1)
        if not sound.any():
            return ""
        if not sound.all():
            reports = Reports(*(part[sound] for part in reports))
        with np.errstate(all="ignore"):
            columns = self._metrics.columns(reports)
        rows = list(zip(*(column.tolist() for column in columns.values()), strict=True))
        self.last_row = dict(zip(columns, rows[-1], strict=True))
        self._last_losses.extend(zip(columns["iteration"][-2:], columns["loss"][-2:], strict=True))
        self.last_factors = reports.factors[-1].copy()
        self._progress.update(self.last_row)
        line = ",".join("%d" if v.dtype.kind == "i" else "%.10g" for v in columns.values()) + "\n"
        return "".join(line % row for row in rows)
