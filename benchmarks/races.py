"""`dmsense run` beside users' own scripts, on the same files: the solve, and the whole process."""

import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.processes import Finished, dmsense, execute
from benchmarks.scripts import ANSWER
from benchmarks.tables import Ratio, duration, print_table
from benchmarks.timing import Timed, in_turn
from dmsense_mpi import Result

CORES = 2  # the product's agents, and a peer's BLAS threads

Contender = Callable[[], Finished[Timed]]


class Race(NamedTuple):
    """The product beside one peer."""

    work: str
    peer: str
    solve: Ratio
    whole: Ratio  # from the start of the process to its exit

    def aiming(self, solve: float | None = None, whole: float | None = None) -> "Race":
        """With these targets, in times as fast."""
        solving, running = self.solve._replace(speedup=solve), self.whole._replace(speedup=whole)
        return self._replace(solve=solving, whole=running)

    def cells(self) -> list[str]:
        ratios = (
            f"{duration(each.ours)} against {duration(each.theirs)}: {each.found}"
            + f" ({each.verdict})" * bool(each.speedup)
            for each in (self.solve, self.whole)
        )
        return [self.work, self.peer, *ratios]


def print_races(races: Iterable[Race]) -> None:
    print_table(("work", "beside", "the solve", "the whole process"), (r.cells() for r in races))


@contextmanager
def site_files(sites: Iterable[Mapping[str, Any]], **others: np.ndarray) -> Iterator[Path]:
    """A folder with an .npz file for each site, and an .npy file for each other array."""
    with tempfile.TemporaryDirectory() as name:
        for number, arrays in enumerate(sites):
            np.savez(Path(name, f"site{number}.npz"), **arrays)
        for stem, array in others.items():
            np.save(Path(name, f"{stem}.npy"), array)
        yield Path(name)


def ours(
    folder: Path, data: Mapping[str, Any], answer: Callable[[Result], np.ndarray], **solver: Any
) -> Contender:
    """`method: auto` on MPI ranks, with a logger, and at its defaults but for these keys."""
    experiment = {
        "data": {"files": f"{folder}/site{{agent}}.npz", **data},
        "network": {"topology": {"generator": "ring", "agents": CORES}},
        "solver": {"method": "auto", **solver},
    }

    def run() -> Finished[Timed]:
        result, *costs = dmsense(experiment, threads=None)
        return Finished(Timed(result.summary["seconds"], answer(result)), *costs)

    return run


def script(name: str, folder: Path, *arguments: object) -> Contender:
    """One of `scripts`, with all the cores."""
    command = [sys.executable, "-m", f"benchmarks.scripts.{name}", *map(str, (folder, *arguments))]

    def run() -> Finished[Timed]:
        _, *costs = execute(command, CORES)
        with np.load(folder / ANSWER) as saved:
            return Finished(Timed(float(saved["seconds"]), saved["answer"]), *costs)

    return run


def race(
    work: str,
    product: Contender,
    peers: Mapping[str, Contender],
    check: Callable[[str, np.ndarray], object],
    repeats: int = 5,
) -> list[Race]:
    """The medians beside each peer, if every answer passes the `check`."""
    product()  # which compiles its kernels, if this machine has never run them
    runs = in_turn({"dmsense": product, **peers}, repeats)
    for name, results in runs.items():
        for result in results:
            check(name, result.value.answer)

    def ratio(seconds: Callable[[Finished[Timed]], float], peer: str) -> Ratio:
        return Ratio(*(statistics.median(map(seconds, runs[name])) for name in ("dmsense", peer)))

    solve, whole = (
        partial(ratio, lambda run: run.value.seconds),
        partial(ratio, lambda r: r.seconds),
    )
    return [Race(work, peer, solve(peer), whole(peer)) for peer in peers]
