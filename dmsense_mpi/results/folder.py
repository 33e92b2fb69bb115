"""Writing a results folder, as an observer of the run."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import refuse_first
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.formats.writing import replacing, write_text, writing
from dmsense_mpi.results import result
from dmsense_mpi.results.destination import Destination
from dmsense_mpi.results.observers import Record


class Folder(Record):
    """The settings at the beginning, metrics.csv as the run goes, and the summary last."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination

    def require_free(self) -> None:
        self._destination.require_free()

    def open(self) -> Destination:
        self.path = self._destination.create()
        self._log = self.path / result.METRICS
        return replace(self._destination, path=self.path)

    def begin(self, plan: Plan, header: str, checkpoint: int | None) -> None:
        if self._destination.resume:
            self._require_resumable(header, checkpoint, plan.experiment.solver.iterations or 0)
        self._destination.clear(self.path)
        self._cut_log(header, checkpoint or 0)
        self._write_config(plan)

    def log(self, rows: str, last: Mapping[str, float]) -> None:
        with writing(self._log), self._log.open("a", encoding="utf-8") as file:
            file.write(rows)

    def sync(self) -> None:
        with writing(self._log), self._log.open("a") as file:
            os.fsync(file.fileno())

    def end(self, outcome: result.Outcome) -> None:
        for name, table in outcome.tables.items():
            _write_table(self.path / name, table)
        write_text(self.path / result.SUMMARY, json.dumps(outcome.summary, indent=2) + "\n")

    def metrics(self) -> dict[str, Array]:
        return result.read_columns(self._log)

    def _require_resumable(self, header: str, checkpoint: int | None, limit: int) -> None:
        found = ""
        if checkpoint is not None and self._log.exists():
            with self._log.open(encoding="utf-8", errors="replace") as file:
                found = file.readline()
        refuse_first(
            (
                checkpoint is None and (self.path / result.SUMMARY).exists(),
                f"cannot resume: {self.path} holds results, but no checkpoint that is whole for "
                "all agents. Start anew with --overwrite, or with another --out.",
            ),
            (
                found.endswith("\n") and found != header,
                f"cannot resume: {self._log} has other columns. Keep solver.rank, data.truth and "
                "log.theory as they were.",
            ),
            (
                (checkpoint or 0) > limit,
                f"cannot resume: the checkpoint is at iteration {checkpoint}, past "
                f"solver.iterations = {limit}. Raise that.",
            ),
        )

    def _cut_log(self, header: str, iteration: int) -> None:
        """Begin the log, keeping the whole rows before `iteration`."""
        with writing(self._log), self._log.open("a+b") as file:
            file.seek(0)
            kept = len(file.readline()) if iteration else 0
            for row in file if kept else ():
                first = row.partition(b",")[0]
                if not (row.endswith(b"\n") and first.isdigit() and int(first) < iteration):
                    break
                kept += len(row)
            file.truncate(kept)
            if not kept:
                file.write(header.encode())

    def _write_config(self, plan: Plan) -> None:
        """The experiment in a form that repeats the run from inside the results folder."""
        from dmsense_mpi.formats.yaml_files import format_yaml  # which only the leader needs

        config = asdict(plan.experiment)
        data, network = config["data"], config["network"]
        paths = [(data, "files"), *((data["truth"], key) for key in data["truth"] or ())]
        for section, key in paths:
            if section[key]:
                section[key] = str(plan.folder / section[key])
        if plan.given is not None:
            config["solver"]["init"] = result.START
            _write_table(self.path / result.START, plan.given)
        if not isinstance(network["topology"], dict):
            network["topology"], copy = result.TOPOLOGY, plan.topology.document()
            write_text(self.path / result.TOPOLOGY, format_yaml(copy, compact=True))
        write_text(self.path / result.CONFIG, format_yaml(config))


def _write_table(path: Path, table: Array | dict[str, Array]) -> None:
    with replacing(path) as file:
        if isinstance(table, dict):
            rows = np.column_stack([*table.values()])
            np.savetxt(file, rows, "%.17g", ",", header=",".join(table), comments="")
        else:
            np.save(file, table)
