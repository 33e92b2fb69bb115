"""Kill a random rank at a random moment, resume, and compare with the undisturbed run.

It uses the MPI of the environment that it runs in: `python -m benchmarks.faults [TRIALS [SEED]]`.
"""

import contextlib
import itertools
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import yaml

import dmsense_mpi
from dmsense_mpi.mpi.library import launcher_name, mpiexec

METHODS = ("dgd2", "tracking", "auto")
_AGENTS, _ITERATIONS, _TIMEOUT = 3, 160, 120
_CLOCKS = ("seconds", "seconds_by_process")


class Trial(NamedTuple):
    method: str
    rank: int  # that was killed
    row: int  # of metrics.csv, that had been written by then
    resumed_from: str
    identical: bool


def rank_processes(launcher: int) -> dict[int, psutil.Process]:
    """The ranks that run below a process."""
    ranks = {}
    for process in psutil.Process(launcher).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            variables = process.environ()
            if rank := variables.get("OMPI_COMM_WORLD_RANK") or variables.get("PMI_RANK"):
                ranks[int(rank)] = process
    return ranks


def rows_in(out: Path) -> int:
    """How many iterations a run has logged so far."""
    metrics = out / "metrics.csv"
    return metrics.read_bytes().count(b"\n") - 1 if metrics.exists() else -1


def outcome(out: Path) -> dict[str, object]:
    """All that a results folder says, but for the times."""
    result = dmsense_mpi.load(out)
    columns = {
        f"column {key}": v.tobytes() for key, v in result.metrics.items() if key != "seconds"
    }
    summary = {key: value for key, value in result.summary.items() if key not in _CLOCKS}
    return summary | columns | {"factors": result.factors.tobytes()}


def trial(method: str, folder: Path, rng: random.Random) -> Trial:
    """One kill. Checkpoints come so often that it has a fair chance of hitting a write."""
    config, reference = folder / f"{method}.yaml", folder / method
    if not reference.exists():
        config.write_text(yaml.safe_dump(_experiment(method)))
        _run(config, reference)
    while True:
        out = Path(tempfile.mkdtemp(dir=folder))
        rank, row = rng.randrange(_AGENTS + 1), rng.randrange(rows_in(reference) * 3 // 4)
        _kill(config, out, rank, row, delay=rng.uniform(0, 0.02))
        if not (out / "summary.json").exists():  # or else the kill came too late to count
            break
    killed_at, printed = rows_in(out), _run(config, out, "--resume")
    start = printed.partition("resuming from ")[2].partition("\n")[0] or "the start"
    return Trial(method, rank, killed_at, start, outcome(out) == outcome(reference))


def _experiment(method: str) -> dict[str, object]:
    problem = {"dimension": 20, "rank": 2, "measurements": 200, "noise": 0.1}
    return {
        "data": {"synthetic": problem},
        "network": {"topology": {"generator": "path", "agents": _AGENTS}, "link_failure": 0.1},
        "solver": {"method": method, "rank": 8, "iterations": _ITERATIONS, "tolerance": 0},
        "checkpoint": {"every": 3},
    }


def _command(config: Path, out: Path, *flags: str) -> list[str]:
    program = [sys.executable, "-m", "dmsense_mpi", "run", str(config), "--out", str(out)]
    return [*mpiexec(_AGENTS + 1), *program, *flags]


def _run(config: Path, out: Path, *flags: str) -> str:
    command = _command(config, out, *flags)
    done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout + done.stderr


def _kill(config: Path, out: Path, rank: int, row: int, delay: float) -> None:
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(_command(config, out), **quiet) as launcher:
        try:
            deadline = time.monotonic() + _TIMEOUT
            while rows_in(out) < row and launcher.poll() is None and time.monotonic() < deadline:
                time.sleep(0.002)
            time.sleep(delay)
            with contextlib.suppress(KeyError, psutil.NoSuchProcess):
                ranks = rank_processes(launcher.pid)
                ranks[rank].kill()
                if psutil.wait_procs(ranks.values(), _TIMEOUT)[1]:
                    raise RuntimeError("ranks outlived the one that was killed")
            launcher.wait(_TIMEOUT)
        finally:
            launcher.terminate()


def main(trials: int = 50, seed: int = 0) -> None:
    print(f"{trials} kills under {launcher_name(mpiexec(1)[0])}")
    rng, identical = random.Random(seed), 0
    with tempfile.TemporaryDirectory() as folder:
        for method in itertools.islice(itertools.cycle(METHODS), trials):
            done = trial(method, Path(folder), rng)
            identical += done.identical
            print(
                f"  {method:<9} rank {done.rank} killed after {done.row:>3} rows, resumed from "
                f"{done.resumed_from}: {'identical' if done.identical else 'DIFFERENT'}",
                flush=True,
            )
    print(f"{identical} of {trials} ended bit for bit as the undisturbed run")
    if identical < trials:
        sys.exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
