"""What a run adds to the peak memory of its ranks, on Linux."""

import re
import warnings
from pathlib import Path
from typing import Any

from mpi4py import MPI

import dmsense_mpi as dm


def added(small: str, large: str) -> dict[str, Any]:
    """What the `large` experiment adds on each rank, once the `small` one has imported all."""
    peaks = []
    for config in small, large:
        with warnings.catch_warnings(action="ignore"):
            dm.run(config, comm=MPI.COMM_WORLD, out=Path(config).with_suffix(""), overwrite=True)
        status = Path("/proc/self/status").read_text()
        peaks.append(1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0]))
    return {"bytes": MPI.COMM_WORLD.allgather(peaks[1] - peaks[0])}
