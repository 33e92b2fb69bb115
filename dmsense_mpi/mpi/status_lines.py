"""Status lines: what ranks tell their supervisor, in their output, which comes from any host.

launch/slurm.sbatch reads the exit status too.
"""

import json
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dmsense_mpi.mpi.environment import RECOVERS, SUPERVISED

Fate = Literal["watched", "killed", "frozen", "silent", "crashed"]
_LINE = re.compile(
    r"dmsense: (?:running|(?P<saving>saving)|begun in (?P<out>\".*\")|exit status (?P<status>\d+)"
    r"|rank (?P<rank>\d+) (?P<fate>watched|killed|frozen|silent|crashed): (?P<how>.*))\n"
)


def tell(text: str) -> bool:
    """Whether anyone listens."""
    if supervised := bool(os.getenv(SUPERVISED)):
        sys.stdout.write(f"dmsense: {text}\n")
        sys.stdout.flush()
    return supervised


def tell_running() -> None:
    """From now on all ranks can take a signal to stop."""
    tell("running")


def tell_begun(out: Path) -> None:
    """From now on the checkpoints there are this run's."""
    tell(f"begun in {json.dumps(str(out))}")


def tell_saving() -> None:
    """The run has come to a checkpoint."""
    if os.getenv(RECOVERS):
        tell("saving")


def tell_status(status: int) -> bool:
    """The run has ended, for a cause of which it has spoken."""
    return tell(f"exit status {status}")


def tell_fate(rank: int, fate: Fate, how: str = "") -> None:
    """`how` completes a sentence that begins with the rank's name."""
    tell(f"rank {rank} {fate}: {how}")


@dataclass
class LaunchStatus:
    """All that one launch has told. Its first ending counts, since others may follow from that."""

    watched: bool = False  # whether any rank has a watchdog
    running: bool = False
    out: Path | None = None
    saved: bool = False
    status: int | None = None
    fate: str = ""
    ranks: dict[int, str] = field(default_factory=dict)  # that met it, and how

    @property
    def ended(self) -> bool:
        return self.status is not None or bool(self.fate)

    def take(self, lines: str) -> str:
        """Note what is told in these, and give the rest."""
        for line in _LINE.finditer(lines):
            if line["out"]:
                self.out = Path(json.loads(line["out"]))
            elif line["saving"]:
                self.saved = True
            elif line["status"]:
                self.status = self.status if self.ended else int(line["status"])
            elif line["fate"] == "watched":
                self.watched = True
            elif not line["fate"]:
                self.running = True
            elif not self.ended or self.fate == line["fate"]:
                self.fate = line["fate"]
                self.ranks.setdefault(int(line["rank"]), line["how"])
        return _LINE.sub("", lines)
