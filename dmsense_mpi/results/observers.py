"""What watches a run. It is told how the run goes, and has no say in it."""

from collections.abc import Mapping

from dmsense_mpi.arrays import Array
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results.destination import Destination
from dmsense_mpi.results.result import Outcome, parse_columns


class Observer:
    """Does nothing. Only the leader's observers are called."""

    def begin(self, plan: Plan, header: str, checkpoint: int | None) -> None:
        """The agents begin, perhaps at a checkpoint's iteration. `header` is that of the log."""

    def say(self, message: str) -> None:
        """A line for people."""

    def log(self, rows: str, last: Mapping[str, float]) -> None:
        """More rows of the log, as text, and the last one by column."""

    def sync(self) -> None:
        """A checkpoint is about to vouch for the rows so far."""

    def end(self, outcome: Outcome) -> None:
        """The run is over."""


class Record(Observer):
    """Keeps the log in memory. A `Folder` keeps it on disk, with all else."""

    def require_free(self) -> None:
        """Refuse to replace anything unasked."""

    def open(self) -> Destination | None:
        """Where checkpoints go, if anywhere."""
        return None

    def begin(self, plan: Plan, header: str, checkpoint: int | None) -> None:
        self._text = [header]

    def log(self, rows: str, last: Mapping[str, float]) -> None:
        self._text.append(rows)

    def metrics(self) -> dict[str, Array]:
        """The whole log, by column."""
        return parse_columns("".join(self._text))
