"""Each agent's ranges beside the map. The agent writes the file itself, on its own host."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.results.result import RESIDUALS
from dmsense_mpi.results.tables import write_answer
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.ranges import Ranges


def write_residuals(
    out: Path, agent: int, parts: Sequence[Measurements | None], nodes: Nodes, points: Array,
    tolerated: float,
) -> None:  # fmt: skip
    """`parts` are those fitted and any held out. `tolerated` is for a range of weight 1."""
    present = [part for part in parts if part]
    i, j = np.concatenate([cast(Ranges, part.operator).pairs for part in present]).T
    measured, weight = np.concatenate([(part.y, part.weight) for part in present], axis=1)
    fitted, labels = np.linalg.norm(points[i] - points[j], axis=1), np.array(nodes.labels(), object)
    columns = {
        "i": labels[i],
        "j": labels[j],
        "distance": measured,
        "fitted": fitted,
        "residual": measured - fitted,
        "outlier": (np.abs(measured - fitted) * np.sqrt(weight) > tolerated).astype(int),
        "used": ((np.arange(len(i)) < len(present[0].y)) & (weight > 0)).astype(int),
    }
    write_answer(out / RESIDUALS / f"agent{agent}.csv", columns)
