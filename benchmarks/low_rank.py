"""Tables with a ridge, and the nearest correlation matrix, beside the pooled textbook methods.

python -m benchmarks.low_rank [TABLE ...]
"""

import sys
import tracemalloc
import warnings
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import dmsense_mpi as dm
from benchmarks import textbook
from benchmarks.processes import Finished, dmsense
from benchmarks.races import site_files
from benchmarks.tables import Rows, check, duration, megabytes, print_chosen
from benchmarks.timing import in_turn

SITES, SHAPE, ENTRIES, RANK, NOISE = 4, (1000, 2000), 100_000, 5, 0.5
RIDGES = 2.0 ** np.arange(-2, 3.5, 0.5)
AS_GOOD = 1.01  # times the error of the pooled fit at the ridge that hindsight picks
NEAREST = 1e-6  # from the answer of alternating projections, whose entries are of size 1
TIMED_ITERATIONS = 90  # all in the first descent


def on_ranks(
    columns: dict[str, np.ndarray], data: dict[str, Any], sites: int = SITES, **solver: Any
) -> Finished[dm.Result]:
    """`dmsense run` on a ring, with the rows of the matrix dealt to the sites."""
    own = ({k: v[columns["i"] % sites == n] for k, v in columns.items()} for n in range(sites))
    with site_files(own) as folder:
        data = {"operator": "entries", "files": f"{folder}/site{{agent}}.npz", **data}
        network = {"topology": {"generator": "ring", "agents": sites}}
        return dmsense({"data": data, "network": network, "solver": {"method": "auto", **solver}})


def table() -> Rows:
    """1,000 × 2,000 at rank 5, with noise 0.5: the RMS error on 20,000 other entries."""
    yield (
        "seed",
        "rank",
        "best ridge",
        "alternating least squares",
        "dmsense at that ridge",
        "ridge: auto",
        "its error",
        "iterations",
        "seconds",
    )
    for seed, rank in (0, RANK), (1, RANK), (2, RANK), (0, 2 * RANK):
        seen, unseen = textbook.uneven_table(SHAPE, ENTRIES, RANK, NOISE, seed)
        pooled = partial(textbook.alternating_least_squares, seen, SHAPE, rank, sweeps=300)
        least, ridge = min((unseen.error_of(*pooled(ridge)), float(ridge)) for ridge in RIDGES)
        runs = [
            on_ranks(seen._asdict(), {"shape": list(SHAPE)}, rank=rank, ridge=each).value
            for each in (ridge, "auto")
        ]
        same, chosen = (unseen.error_of(run.left, run.right) for run in runs)
        check(f"seed {seed}, rank {rank}: ridge: auto is within 1%", chosen <= AS_GOOD * least)
        yield (
            str(seed),
            str(rank),
            f"{ridge:.2f}",
            f"{least:.5f}",
            f"{same:.5f} ({same / least - 1:+.2%}, {runs[0].status})",
            f"{runs[1].summary['ridge']:.2f}",
            f"{chosen:.5f} ({chosen / least - 1:+.2%}, {runs[1].status})",
            ", ".join(f"{run.summary['iterations']:,}" for run in runs),
            ", ".join(f"{run.summary['seconds']:.0f}" for run in runs),
        )


def correlation() -> Rows:
    """The nearest correlation matrix to a 100 × 100 one, at rank 100."""
    yield "seed", "status", "iterations", "seconds", "from alternating projections", "diagonal"
    i, j = np.triu_indices(100)
    for seed in range(3):
        given = textbook.broken_correlations(100, seed)
        run = on_ranks({"i": i, "j": j, "value": given[i, j], "exact": i == j}, {}, rank=100).value
        distance = np.linalg.norm(run.matrix() - textbook.alternating_projections(given))
        check(f"seed {seed}: within {NEAREST:g} of alternating projections", distance < NEAREST)
        summary = run.summary
        yield (
            str(seed),
            f"{run.status}, {summary.get('optimality')}",
            f"{summary['iterations']:,}",
            f"{summary['seconds']:.1f}",
            f"{distance:.0e}",
            f"{summary['worst_violation']:.0e}",
        )


def growth() -> Rows:
    """Ten times the rows and the entries, on 2 ranks: medians of 5 runs that take turns."""
    yield "table", "entries", "an iteration", "the most that a run in one process allocates"
    solver: dict[str, Any] = {"ridge": 1, "iterations": TIMED_ITERATIONS, "tolerance": 0}
    runs, allocated = {}, {}
    for times in 1, 10:
        shape = times * SHAPE[0], SHAPE[1]
        columns = textbook.uneven_table(shape, times * ENTRIES, RANK, NOISE, 0)[0]._asdict()
        name = f"{shape[0]:,} × {shape[1]:,} | {times * ENTRIES:,}"
        runs[name] = partial(on_ranks, columns, {"shape": list(shape)}, 2, rank=RANK, **solver)
        allocated[name] = _allocated(columns, shape, solver)
    figures = [
        (
            median(run.value.summary["seconds"] for run in each) / TIMED_ITERATIONS,
            allocated[name],
        )
        for name, each in in_turn(runs, 5).items()
    ]
    for name, (seconds, size) in zip(runs, figures, strict=True):
        yield name, duration(seconds), megabytes(size)
    check("memory grows no faster than the table", figures[1][1] <= 10 * figures[0][1])
    yield "ratio", "10", *(f"{large / small:.1f}" for small, large in zip(*figures, strict=True))


def _allocated(columns: dict[str, Any], shape: tuple[int, int], solver: dict[str, Any]) -> int:
    """The peak of a second run, so that neither Python nor its imports count."""
    for _ in range(2):
        tracemalloc.start()
        with warnings.catch_warnings(action="ignore"):
            data = dm.measurements("entries", shape=shape, **columns)
            dm.solve(data, dm.topology("ring", 2), RANK, **solver)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


def main(arguments: Sequence[str] = ()) -> int:
    return print_chosen([table, correlation, growth], arguments, __doc__)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
