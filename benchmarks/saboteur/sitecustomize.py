"""On PYTHONPATH, this makes one rank signal itself at a moment too short to hit from outside.

SABOTAGE names a file with "RANK SIGNAL CALLS module:owner attribute", which is used only once.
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
    target = pkgutil.resolve_name(owner)
    original, left = getattr(target, name), iter(range(1, int(calls)))

    def sabotaged(*arguments: Any, **keywords: Any) -> Any:
        if not next(left, 0) and order.exists():
            order.unlink()
            os.kill(os.getpid(), int(number))
        return original(*arguments, **keywords)

    setattr(target, name, sabotaged)


if "dmsense_mpi.mpi.warden" not in sys.orig_argv and Path(os.getenv("SABOTAGE", "")).is_file():
    _arm(Path(os.environ["SABOTAGE"]))
