"""The results folder: where it is, and what in it may be replaced."""

import itertools
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.writing import writing
from dmsense_mpi.results import result
from dmsense_mpi.sensing.kinds import shipped

_ANSWERS = [name for kind in shipped().values() for name in kind.files]
# The summary comes first: once it is gone, the folder no longer claims to hold a finished run.
_OUTCOMES = (result.SUMMARY, result.ESTIMATE, result.FACTORS, *_ANSWERS)
_FILES = (*_OUTCOMES, result.METRICS, result.CONFIG, result.TOPOLOGY, result.START)
_CHECKPOINTS = f"{result.CHECKPOINTS}/agent*-iteration*.npz*"


@dataclass(frozen=True)
class Destination:
    """Where the results go. With no `path`, to a fresh folder under runs/ called after `name`."""

    path: Path | None = None
    name: str = "run"
    resume: bool = False
    overwrite: bool = False

    def flags(self) -> list[str]:
        """The options of `dmsense run` that stand for this destination."""
        out = ["--out", str(self.path)] if self.path else []
        return out + ["--resume"] * self.resume + ["--overwrite"] * self.overwrite

    def require_free(self) -> None:
        """Refuse to replace anything unasked."""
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

    def create(self) -> Path:
        """The folder, made if need be."""
        if self.path is None:
            return fresh_folder(self.name)
        with writing(self.path, InputError):
            self.path.mkdir(parents=True, exist_ok=True)
        return self.path

    def clear(self, out: Path) -> None:
        """Remove what an earlier run concluded. Files that are not a run's stay."""
        with writing(out, InputError):
            for name in _OUTCOMES:
                (out / name).unlink(missing_ok=True)
            if not self.resume:
                for path in out.glob(_CHECKPOINTS):
                    path.unlink()


def _holds_a_run(folder: Path) -> bool:
    """Going by the log, which a run starts before any other file, or by its checkpoints."""
    with suppress(FileNotFoundError), (folder / result.METRICS).open("rb") as log:
        if b"iteration,gossip_rounds,".startswith(log.read(24)):
            return True
    return any(folder.glob(_CHECKPOINTS))


def fresh_folder(name: str) -> Path:
    """A new folder under runs/."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    with writing(Path("runs"), InputError):
        Path("runs").mkdir(exist_ok=True)
        for attempt in itertools.count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                path.mkdir()
            except FileExistsError:
                continue
            break
    return path
