"""SIGKILL for a run at a chosen moment. As a program, it is `dmsense` with such a death ahead.

All that outlasts a kill is on the disk, so a moment is named by the changes to the results folder
that came before it. Python's audit events announce each change.
"""

import json
import os
import runpy
import signal
import sys
from pathlib import Path
from typing import NamedTuple

LOG, CHECKPOINTS = "metrics.csv", "checkpoints"


class Moment(NamedTuple):
    every: int  # iterations between checkpoints
    rows: int | None  # changes count once a checkpoint is begun with so long a log; None: at once
    place: str  # what changes: the log, or a file among the checkpoints
    changes: int  # how many of those the run survives


def die_at(moment, out):
    """From now on. A file that was about to get its name is left half written."""
    counting, left = moment.rows is None, moment.changes

    def watch(event, arguments):
        nonlocal counting, left
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (writes or event in ("os.rename", "os.remove")):
            return
        path = Path(str(arguments[0]))
        if not path.is_relative_to(out):
            return
        if not counting and CHECKPOINTS in path.parts:
            counting = not moment.rows or (out / LOG).read_bytes().count(b"\n") > moment.rows
        if counting and moment.place in path.parts:
            left -= 1
            if left < 0:
                if event == "os.rename":
                    os.truncate(path, path.stat().st_size // 2)
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


if __name__ == "__main__":
    victim, moment = json.loads(sys.argv.pop(1))
    if str(victim) == os.environ.get("OMPI_COMM_WORLD_RANK", os.environ.get("PMI_RANK")):
        die_at(Moment(*moment), Path(sys.argv[sys.argv.index("--out") + 1]))
    runpy.run_module("dmsense_mpi", run_name="__main__")
