"""A results folder: what in it may be replaced, and writing it as an observer of the run."""

import itertools
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.formats.writing import write_text, writing
from dmsense_mpi.results import result
from dmsense_mpi.results.observers import Record
from dmsense_mpi.results.tables import write_answer
from dmsense_mpi.sensing.kinds import shipped
from dmsense_mpi.settings import GossipName

_ANSWERS = [name for kind in shipped().values() for name in kind.files]
# The summary comes first: once it is gone, the folder no longer claims to hold a finished run.
_OUTCOMES = (result.SUMMARY, result.ESTIMATE, result.FACTORS, *_ANSWERS)
_FILES = (*_OUTCOMES, result.METRICS, result.CONFIG, result.TOPOLOGY, result.START)
_CHECKPOINTS = f"{result.CHECKPOINTS}/agent*-iteration*.npz*"


@dataclass
class Folder(Record):
    """With no `path`, a fresh folder under runs/ that is called after `name`."""

    path: Path | None = None
    name: str = "run"
    resume: bool = False
    overwrite: bool = False

    def flags(self) -> list[str]:
        """The options of `dmsense run` that stand for this folder."""
        out = ["--out", str(self.path)] if self.path else []
        return out + ["--resume"] * self.resume + ["--overwrite"] * self.overwrite

    def require_free(self) -> None:
        if self.resume and (self.overwrite or self.path is None):
            raise InputError("--resume needs the --out of the earlier run, and no --overwrite")
        if self.path is None:
            return
        with writing(self.path, InputError):
            taken = [name for name in _FILES if (self.path / name).exists()]
            holds_a_run = _holds_a_run(self.path)
        if taken and not holds_a_run:
            raise InputError(
                f"{self.path} holds a {taken[0]} that no run wrote, and results would replace it. "
                "Choose another --out."
            )
        if holds_a_run and not (self.resume or self.overwrite):
            raise InputError(
                f"{self.path} already holds a run. Choose another --out, continue with --resume, "
                "or replace the results with --overwrite."
            )

    def earlier_gossip(self) -> GossipName | None:
        if not (self.resume and self.path and (self.path / result.CONFIG).exists()):
            return None
        from dmsense_mpi.experiment.validation import read_experiment

        with suppress(InputError):  # the checkpoints will tell if the guess was wrong
            return read_experiment(self.path / result.CONFIG, {}).network.gossip
        return None

    def open(self) -> Path:
        self.out = self.path or _fresh_folder(self.name)
        self._log = self.out / result.METRICS
        with writing(self.out, InputError):
            self.out.mkdir(parents=True, exist_ok=True)
        return self.out

    def begin(self, plan: Plan, header: str, checkpoint: int | None) -> None:
        if self.resume:
            self._require_resumable(header, checkpoint, plan.experiment.solver.iterations or 0)
        clear(self.out, keep_checkpoints=self.resume)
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
            write_answer(self.out / name, table)
        write_text(self.out / result.SUMMARY, json.dumps(outcome.summary, indent=2) + "\n")

    def metrics(self) -> dict[str, Array]:
        return result.read_columns(self._log)

    def _require_resumable(self, header: str, checkpoint: int | None, limit: int) -> None:
        if checkpoint is None and (self.out / result.SUMMARY).exists():
            raise InputError(
                f"cannot resume: {self.out} holds results, but no checkpoint that is whole for all "
                "agents. Start anew with --overwrite, or with another --out."
            )
        if checkpoint is not None and self._log.exists():
            with self._log.open(encoding="utf-8", errors="replace") as file:
                if (found := file.readline()).endswith("\n") and found != header:
                    raise InputError(
                        f"cannot resume: {self._log} has other columns. Keep solver.rank, "
                        "data.truth, log.theory and the method's log_columns as they were."
                    )
        if (checkpoint or 0) > limit:
            raise InputError(
                f"cannot resume: the checkpoint is at iteration {checkpoint}, past "
                f"solver.iterations = {limit}. Raise that."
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
        for section, key in (config["solver"], "method"), (data, "operator"):
            if (code := plan.code.get(key)) and code.file:
                section[key] = f"{code.place}:{code.name}"
        if plan.given is not None:
            config["solver"]["init"] = result.START
            write_answer(self.out / result.START, plan.given)
        if not isinstance(network["topology"], dict):
            network["topology"], copy = result.TOPOLOGY, plan.topology.document()
            write_text(self.out / result.TOPOLOGY, format_yaml(copy, compact=True))
        write_text(self.out / result.CONFIG, format_yaml(config))


def clear(out: Path, keep_checkpoints: bool = False) -> None:
    """Remove what an earlier run concluded. Files that are not a run's stay."""
    with writing(out, InputError):
        for name in _OUTCOMES:
            (out / name).unlink(missing_ok=True)
        for path in out.glob(f"{result.RESIDUALS}/agent*.csv"):
            path.unlink()
        for path in () if keep_checkpoints else out.glob(_CHECKPOINTS):
            path.unlink()


def _holds_a_run(folder: Path) -> bool:
    """Going by the log, which a run starts before any other file, or by its checkpoints."""
    with suppress(FileNotFoundError), (folder / result.METRICS).open("rb") as log:
        if b"iteration,gossip_rounds,".startswith(log.read(24)):
            return True
    return any(folder.glob(_CHECKPOINTS))


def _fresh_folder(name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    with writing(Path("runs"), InputError):
        Path("runs").mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                (path := next(paths)).mkdir()
                return path
