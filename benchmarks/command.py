"""The whole command on small problems: beside bare MPI ranks, and on cores that are kept busy."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from importlib.resources import files
from typing import Any

import yaml

from benchmarks.processes import ROOT, Finished, dmsense, execute
from benchmarks.tables import Comparison, print_comparisons
from benchmarks.timing import in_turn, require_close
from dmsense_mpi import Result
from dmsense_mpi.mpi.environment import available_cores, end_with_parent
from dmsense_mpi.mpi.library import mpiexec


def _experiment(file: Any, folder: Any) -> dict[str, Any]:
    experiment = yaml.safe_load((folder / file).read_bytes())
    experiment["network"]["topology"] = str(folder / experiment["network"]["topology"])
    return dict(experiment)


def starting() -> Iterator[Comparison]:
    """The experiment of `dmsense init`, which has 4 agents."""
    starter = _experiment("experiment.yaml", files("dmsense_mpi") / "starter")
    run = partial(dmsense, starter, threads=None)
    bare = [*mpiexec(5), sys.executable, "-c", "import numpy; from mpi4py import MPI"]
    contenders = {
        "bare": partial(execute, bare, None),
        "dmsense run": run,
        "mpiexec -n 5 dmsense run": partial(run, ranks=5),
        "dmsense run --backend local": partial(run, "local"),
    }
    runs = in_turn(contenders, 11)
    seconds = {name: statistics.median(r.seconds for r in each) for name, each in runs.items()}
    peer = "5 ranks that import NumPy and MPI", seconds.pop("bare")
    for name, ours in seconds.items():
        yield Comparison(f"the starter: {name}", ours, *peer, slowdown=2)


def crowded() -> Iterator[Comparison]:
    """The demo: `dgd2` on a ring of 8, and a logger."""
    run = partial(dmsense, _experiment("demo.yaml", ROOT / "launch"), threads=None)

    def beside_others() -> Finished[Result]:
        with ExitStack() as stack:
            for _ in available_cores():
                spinning = [sys.executable, "-c", "while True: pass"]
                process = subprocess.Popen(spinning, preexec_fn=end_with_parent)
                stack.callback(stack.enter_context(process).kill)
            return run()

    busy, idle = in_turn({"busy": beside_others, "idle": run}, 5).values()
    require_close("the run on busy cores", busy[0].value.estimate, idle[0].value.estimate, 0)
    parts = {"solve": lambda r: r.value.summary["seconds"], "whole process": lambda r: r.seconds}
    for part, seconds in parts.items():
        work = f"9 ranks on {len(available_cores())} busy cores: the {part}"
        ours, theirs = (statistics.median(map(seconds, each)) for each in (busy, idle))
        yield Comparison(work, ours, "the same on idle cores", theirs, slowdown=4)


def main() -> None:
    print_comparisons(row for rows in (starting(), crowded()) for row in rows)
