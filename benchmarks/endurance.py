"""Each rank's memory over a long run, and a run with far more ranks than cores."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

import dmsense_mpi
from benchmarks.faults import rank_processes, rows_in
from benchmarks.tables import check, exit_status
from dmsense_mpi.mpi.library import launcher_name, mpiexec

_ITERATIONS = 100_000
_MARKS = (0.1, 0.5, 0.9)  # of the run, at which memory is read
_LEVEL = 2.5  # MB between the first and the last mark: one Python float kept in each iteration
_TIMEOUT = 900


def _start(folder: str, agents: int, solver: dict[str, object]) -> subprocess.Popen[bytes]:
    """A small problem on a ring, with every iteration logged and frequent checkpoints."""
    experiment = {
        "data": {"synthetic": {"dimension": 20, "rank": 2, "measurements": 400, "noise": 0.01}},
        "network": {"topology": {"generator": "ring", "agents": agents}},
        "solver": {"rank": 4, **solver},
        "checkpoint": {"seconds": 1},
    }
    config = Path(folder, "experiment.yaml")
    config.write_text(yaml.safe_dump(experiment))
    flags = ["--out", folder, "--progress", "none"]
    command = [sys.executable, "-m", "dmsense_mpi", "run", str(config), *flags]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def memory(method: str) -> None:
    solver = {"method": method, "iterations": _ITERATIONS, "tolerance": 0}
    with tempfile.TemporaryDirectory() as folder, _start(folder, 2, solver) as job:
        readings = []
        for mark in _MARKS:
            while rows_in(Path(folder)) < mark * _ITERATIONS:
                if job.poll() is not None:
                    raise RuntimeError(f"the run ended early, with status {job.returncode}")
                time.sleep(0.2)
            ranks = sorted(rank_processes(job.pid).items())
            readings.append([process.memory_info().rss / 1e6 for _, process in ranks])
        job.wait(_TIMEOUT)
    for rank, sizes in enumerate(zip(*readings, strict=True)):
        role = f"agent {rank - 1}" if rank else "logger"
        print(f"  {method:<9}{role:<8}", *(f"{size:7.1f}" for size in sizes), flush=True)
        check(f"{method}: the memory of {role} stays level", sizes[-1] - sizes[0] < _LEVEL)


def crowd(agents: int) -> None:
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        with _start(folder, agents, {"method": "auto", "rank": 2}) as job:
            job.wait(_TIMEOUT)
        summary = dmsense_mpi.load(folder).summary
    check(f"{agents + 1} ranks converge", summary["status"] == "converged")
    print(
        f"{agents + 1} ranks: {summary['status']} after {summary['gossip_rounds']:,} rounds, in "
        f"{summary['seconds']:.1f} s, or {time.perf_counter() - began:.1f} s with start-up"
    )


def main() -> int:
    marks = ", ".join(f"{mark * _ITERATIONS:,.0f}" for mark in _MARKS)
    print(f"{launcher_name(mpiexec(1)[0])}: resident MB at iterations {marks} of {_ITERATIONS:,}")
    for method in ("dgd2", "auto"):
        memory(method)
    crowd(32)
    return exit_status()


if __name__ == "__main__":
    sys.exit(main())
