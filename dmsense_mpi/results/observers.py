"""What watches a run. It is told how the run goes, and has no say in it."""

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.formats.writing import Forgiving
from dmsense_mpi.results.membership import Membership
from dmsense_mpi.results.result import Outcome, parse_columns

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0  # between lines, in seconds
_BAR = "{bar} {n}/{total} {elapsed}{postfix}"


class Observer:
    """Does nothing. Only the leader's observers are called."""

    def begin(self, plan: Plan, header: str, checkpoint: int | None) -> None:
        """The agents begin, perhaps at a checkpoint's iteration. `header` is that of the log."""

    def say(self, message: str) -> None:
        """A line for people."""

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")

    def log(self, rows: str, last: Mapping[str, float]) -> None:
        """More rows of the log, as text, and the last one by column."""

    def finished(self, count: int) -> None:
        """The fit has ended, and so have this many of the bootstrap's refits."""

    def sync(self) -> None:
        """A checkpoint is about to vouch for the rows so far."""

    def end(self, outcome: Outcome) -> None:
        """The run is over."""


@dataclass(kw_only=True)
class Record(Observer):
    """Keeps the log in memory. A `Folder` keeps it on disk, with all else."""

    resume: bool = False
    without: Sequence[str] = ()  # the agents to leave out, as the user calls them
    membership: Membership = field(default_factory=Membership)
    notices: Sequence[str] = field(default=(), init=False)  # warnings that are none of the result
    out: Path = field(default=Path(), init=False)  # once a folder is open

    def planned(self, plan: Plan) -> Plan:
        """The plan for the run as it stands. It refuses to replace anything unasked."""
        if self.resume:
            raise InputError("resume needs the `out` of the earlier run")
        return self._for_its_members(plan)

    def _for_its_members(self, plan: Plan) -> Plan:
        known = (name for name in self.membership.lost if name in plan.founding.names)
        if not (names := [*known, *self.without]):
            return plan
        from dmsense_mpi.experiment.planning import without

        return without(plan, names)

    def again(self, begun: Path | None = None) -> Self:
        """A record for the same run after a fault, which came when it had `begun` in a folder."""
        return replace(self)

    def lose(self, names: Sequence[str]) -> None:
        """Go on without these agents as well."""
        self.without = [*self.without, *names]

    def open(self) -> Path | None:
        """Where checkpoints go, if anywhere. No other run may write there until `close`."""
        return None

    def close(self) -> None:
        """The run has ended, in whatever way."""

    def begin(self, plan: Plan, header: str, checkpoint: int | None) -> None:
        self._text = [header]

    def log(self, rows: str, last: Mapping[str, float]) -> None:
        self._text.append(rows)

    def metrics(self) -> dict[str, Array]:
        """The whole log, by column."""
        return parse_columns("".join(self._text))

    def first_row(self) -> dict[str, float]:
        """That of the log which a resumed run goes on with, unless it is missing or damaged."""
        return {}


class Quiet(Observer):
    """No progress, and only the warnings."""

    def warn(self, message: str) -> None:
        Lines().warn(message)


class Lines(Observer):
    """A line now and then, ever more rarely, so that a long job leaves a short log."""

    _pause, _due = _FIRST_PAUSE, 0.0

    def begin(self, plan: Plan, header: str, checkpoint: int | None) -> None:
        self._limit, self._resamples = plan.experiment.solver.iterations, _resamples(plan)

    def say(self, message: str) -> None:
        print(message, file=Forgiving(sys.stderr), flush=True)

    def say_if_due(self, message: str) -> None:
        if time.monotonic() >= self._due:
            self.say(message)
            self._due = time.monotonic() + self._pause
            self._pause = min(1.25 * self._pause, _LONGEST_PAUSE)

    def log(self, rows: str, last: Mapping[str, float]) -> None:
        self.say_if_due(f"iteration {last['iteration']} of {self._limit}: {_figures(last)}")

    def finished(self, count: int) -> None:
        self.say_if_due(f"bootstrap: {min(count, self._resamples)} of {self._resamples} resamples")


class Bar(Observer):
    """A bar for a terminal."""

    def begin(self, plan: Plan, header: str, checkpoint: int | None) -> None:
        self._resamples, self._refitting = _resamples(plan), False
        self._open(checkpoint or 0, plan.experiment.solver.iterations)

    def _open(self, done: int, total: int | None) -> None:
        import shutil

        from tqdm import tqdm

        # A rank writes to a pipe, so the width comes from COLUMNS, which the launcher sets.
        self._bar = tqdm(
            initial=done,
            total=total,
            leave=False,
            ncols=shutil.get_terminal_size().columns,
            bar_format=_BAR,
            file=Forgiving(sys.stderr),
        )

    def say(self, message: str) -> None:
        if hasattr(self, "_bar"):
            self._bar.write(message, self._bar.fp)
        else:
            Lines().say(message)

    def log(self, rows: str, last: Mapping[str, float]) -> None:
        if not self._refitting:
            self._bar.set_postfix_str(_figures(last), refresh=False)
            self._bar.update(last["iteration"] - self._bar.n)

    def finished(self, count: int) -> None:
        count = min(count, self._resamples)  # a resumed run may have more than it now asks for
        if not self._refitting:
            self._bar.close()
            self._refitting = True
            self._open(count, self._resamples)
            self._bar.set_postfix_str("resamples")
        self._bar.update(count - self._bar.n)

    def end(self, outcome: Outcome) -> None:
        self._bar.close()


def _resamples(plan: Plan) -> int:
    return plan.experiment.uncertainty.resamples if plan.experiment.uncertainty else 0


def _figures(row: Mapping[str, float]) -> str:
    labels = {"loss": "loss", "consensus_error": "consensus", "relative_error": "error"}
    return ", ".join(f"{label} {row[key]:.2e}" for key, label in labels.items() if key in row)
