"""Running a contender in processes of its own, so that its start-up and memory can be measured."""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import psutil
import yaml

from benchmarks.problems import Problem, Synthetic
from dmsense_mpi import Result, load
from dmsense_mpi.mpi.environment import launched_as
from dmsense_mpi.mpi.library import mpiexec

ROOT = Path(__file__).parents[1]
TIMEOUT = 600.0  # seconds, for any one command
_MARK = "DMSENSE_BENCHMARK"
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024

T = TypeVar("T")


class Finished(NamedTuple, Generic[T]):
    """What a command found, and what it cost from its start to its exit."""

    value: T
    seconds: float
    peak_bytes: int  # the resident memory of its largest process


def dmsense(
    experiment: Mapping[str, Any],
    backend: str = "mpi",
    threads: int | None = 1,
    ranks: int = 0,
    flags: Sequence[str] = (),
) -> Finished[Result]:
    """`dmsense run`, as a user types it. By default each agent gets a rank, as does a logger."""
    with tempfile.TemporaryDirectory() as folder:
        config, out = Path(folder, "experiment.yaml"), Path(folder, "out")
        config.write_text(yaml.safe_dump(dict(experiment), sort_keys=False))
        arguments = ["run", str(config), "--out", str(out), "--backend", backend]
        python = [*(mpiexec(ranks) if ranks else []), *flags, sys.executable]
        finished = execute([*python, "-m", "dmsense_mpi", *arguments], threads)
        return finished._replace(value=load(out))


def work(
    function: str, *arguments: Any, ranks: int = 0, threads: int = 1
) -> Finished[dict[str, Any]]:
    """Call `module:function` of `workers` in one process, or on MPI ranks with rank 0's result.

    It takes problems, tuples and scalars, and returns numbers and arrays by name.
    """
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "result.npz")
        call = function, json.dumps(arguments, default=asdict), str(out)
        # Under `-m mpi4py` an exception on one rank ends all.
        python = [*mpiexec(ranks), sys.executable, "-m", "mpi4py"] if ranks else [sys.executable]
        finished = execute([*python, "-m", __name__, *call], threads)
        with np.load(out) as result:
            return finished._replace(value={name: result[name][()] for name in result})


def execute(command: Sequence[str], threads: int | None) -> Finished[Any]:
    """With so many BLAS threads, or as many as it chooses. Nothing that it starts outlives it."""
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS") if threads else ()
    mark = uuid.uuid4().hex
    environment = os.environ | dict.fromkeys(names, str(threads)) | {_MARK: mark}
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        (deadline := threading.Timer(TIMEOUT, _end_all, [mark])).start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
        finally:
            deadline.cancel()
            _end_all(mark)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            cause = f"exit status {process.returncode}" if seconds < TIMEOUT else "out of time"
            sys.exit(f"{log.read()}error: {cause}: {' '.join(command)}")
    return Finished(None, seconds, usage.ru_maxrss * _RSS_UNIT)


def _end_all(mark: str) -> None:
    """Launchers give ranks sessions of their own, so a command's are known by their variables."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == mark:
                process.kill()


def _from_json(argument: Any) -> Any:
    if isinstance(argument, dict):
        return Problem(Synthetic(**argument.pop("synthetic")), **argument)
    return tuple(argument) if isinstance(argument, list) else argument


def _serve(function: str, arguments: str, out: str) -> None:
    worker = pkgutil.resolve_name(f"benchmarks.workers.{function}")
    result = worker(*map(_from_json, json.loads(arguments)))
    rank, *_ = launched_as() or (0,)
    if rank == 0:
        np.savez(out, **result)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
