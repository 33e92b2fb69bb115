"""What `on_failure` costs an iteration when nothing fails.

It uses the MPI of the environment that it runs in: `python -m benchmarks.protection [TURNS]`.
"""

import statistics
import sys

from benchmarks.processes import dmsense
from dmsense_mpi.mpi.library import launcher_name, mpiexec

_AGENTS, _ITERATIONS = 2, 4000  # some seconds, in which the early checkpoints weigh most


def microseconds(mode: str, flags: list[str]) -> float:
    """Of an iteration on the paper's problem. With `flags`, under a launcher of one's own."""
    experiment = {
        "data": {"synthetic": {"dimension": 50, "rank": 2, "measurements": 1000}},
        "network": {"topology": {"generator": "path", "agents": _AGENTS}},
        "solver": {"rank": 4, "iterations": _ITERATIONS, "tolerance": 0},
        "log": {"every": 100},
        "on_failure": mode,
    }
    ranks = (_AGENTS + 1) * bool(flags)
    return (
        1e6 * dmsense(experiment, ranks=ranks, flags=flags).value.summary["seconds"] / _ITERATIONS
    )


def main(turns: int = 5) -> None:
    ways = {mode: (mode, list[str]()) for mode in ("stop", "restart", "continue")}
    if (library := launcher_name(mpiexec(1)[0])).startswith("Open MPI"):
        ways["continue, in place"] = "continue", ["--with-ft", "ulfm"]
    print(f"An iteration of dgd2 under {library}: {turns} turns, each with every mode")
    times = [{name: microseconds(*way) for name, way in ways.items()} for _ in range(turns)]
    for name in ways:
        ratios = sorted(turn[name] / turn["stop"] for turn in times)
        print(
            f"  {name:<19} {statistics.median(turn[name] for turn in times):6.1f} µs; beside stop "
            f"{statistics.median(ratios):.3f}, from {ratios[0]:.3f} to {ratios[-1]:.3f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
