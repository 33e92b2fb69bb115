"""What rank 0 shows while a run goes: nothing, plain lines for a batch log, or a bar."""

import sys
import time
from collections.abc import Mapping

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0  # between lines, in seconds


class Progress:
    """Shows nothing."""

    def say(self, message: str) -> None:
        """Show a line of text."""

    def start(self, iteration: int, limit: int) -> None:
        """The agents begin."""

    def update(self, row: Mapping[str, float]) -> None:
        """Show the latest row of metrics."""

    def close(self) -> None:
        """The agents have stopped."""


class Lines(Progress):
    """A line now and then, ever more rarely, so that a long job leaves a short log."""

    def say(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def start(self, iteration: int, limit: int) -> None:
        self._limit, self._pause, self._due = limit, _FIRST_PAUSE, 0.0

    def update(self, row: Mapping[str, float]) -> None:
        if time.monotonic() >= self._due:
            self.say(f"iteration {row['iteration']} of {self._limit}: {_figures(row)}")
            self._due = time.monotonic() + self._pause
            self._pause = min(1.25 * self._pause, _LONGEST_PAUSE)


class Bar(Lines):
    """A bar for a terminal."""

    def start(self, iteration: int, limit: int) -> None:
        import shutil

        from tqdm import tqdm

        # A rank writes to a pipe, so the width comes from COLUMNS, which the launcher sets.
        width = shutil.get_terminal_size().columns
        shape = "{bar} {n}/{total} {elapsed}{postfix}"
        self._bar = tqdm(initial=iteration, total=limit, ncols=width, bar_format=shape, leave=False)

    def update(self, row: Mapping[str, float]) -> None:
        self._bar.set_postfix_str(_figures(row), refresh=False)
        self._bar.update(row["iteration"] - self._bar.n)

    def close(self) -> None:
        self._bar.close()


STYLES: dict[str, type[Progress]] = {"bar": Bar, "lines": Lines, "none": Progress}


def _figures(row: Mapping[str, float]) -> str:
    labels = {"loss": "loss", "consensus_error": "consensus", "relative_error": "error"}
    return ", ".join(f"{label} {row[key]:.2e}" for key, label in labels.items() if key in row)
