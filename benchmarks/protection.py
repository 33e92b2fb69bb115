"""What `on_failure` costs an iteration when nothing fails. It measures, and checks nothing.

It uses the MPI of the environment that it runs in: `python -m benchmarks.protection [TURNS]`.
"""

import sys

import numpy as np

from benchmarks.processes import dmsense
from dmsense_mpi.mpi.library import launcher_name, mpiexec

_AGENTS, _ITERATIONS, _BLOCK = 2, 12_000, 100  # some seconds, in which early checkpoints weigh most


def microseconds(mode: str, flags: list[str]) -> np.ndarray:
    """Of an iteration, in each block. The problem is so small that any overhead shows."""
    experiment = {
        "data": {"synthetic": {"dimension": 10, "rank": 2, "measurements": 200}},
        "network": {"topology": {"generator": "path", "agents": _AGENTS}},
        "solver": {"rank": 4, "iterations": _ITERATIONS, "tolerance": 0},
        "log": {"every": _BLOCK},
        "on_failure": mode,
    }
    result = dmsense(experiment, ranks=(_AGENTS + 1) * bool(flags), flags=flags).value
    return 1e6 * np.diff(result.metrics["seconds"]) / _BLOCK


def main(turns: int = 6) -> None:
    ways = {mode: (mode, list[str]()) for mode in ("stop", "restart", "continue")}
    if (library := launcher_name(mpiexec(1)[0])).startswith("Open MPI"):
        ways["continue, in place"] = "continue", ["--with-ft", "ulfm"]
    print(f"An iteration of dgd2 under {library}: {turns} turns, each with every mode")
    times = np.array([[microseconds(*way) for way in ways.values()] for _ in range(turns)])
    means, quiet = times.mean(axis=(0, 2)), np.quantile(times, 0.1, axis=(0, 2))
    for name, mean, low in zip(ways, means, quiet, strict=True):
        print(
            f"  {name:<19} mean {mean:5.1f} µs ({mean / means[0]:.3f} of stop), "
            f"lowest decile of the blocks {low:5.1f} µs ({low / quiet[0]:.3f})"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
