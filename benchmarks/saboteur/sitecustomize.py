"""On PYTHONPATH, this makes one rank signal itself at a moment too short to hit from outside.

SABOTAGE names a file with "RANK SIGNAL CALLS module:owner attribute", which is used only once.
The calls are counted from the end of the set-up.
"""

import os
import pkgutil
import sys
from pathlib import Path
from typing import Any


def _arm(order: Path) -> None:
    rank, number, calls, owner, name = order.read_text().split()
    if rank != os.getenv("OMPI_COMM_WORLD_RANK", os.getenv("PMI_RANK")):
        return
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True  # the command is to start MPI itself
    from dmsense_mpi.mpi.team import MpiTeam

    target = pkgutil.resolve_name(owner)
    original, start, left = getattr(target, name), MpiTeam.start, iter(range(1, int(calls)))

    def sabotaged(*arguments: Any, **keywords: Any) -> Any:
        if not next(left, 0) and order.exists():
            order.unlink()
            os.kill(os.getpid(), int(number))
        return original(*arguments, **keywords)

    def started(*arguments: Any) -> Any:
        channel = start(*arguments)
        setattr(target, name, sabotaged)
        return channel

    MpiTeam.start = started


if "dmsense_mpi.mpi.watchdog" not in sys.orig_argv and Path(os.getenv("SABOTAGE", "")).is_file():
    _arm(Path(os.environ["SABOTAGE"]))
