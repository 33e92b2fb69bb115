"""Tables with a ridge, and the nearest correlation matrix, beside the pooled textbook methods.

python -m benchmarks.low_rank [TABLE ...]
"""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import dmsense_mpi as dm
from benchmarks import textbook
from benchmarks.processes import Finished, dmsense
from benchmarks.races import site_files
from benchmarks.tables import Rows, check, print_chosen

SITES, SHAPE, ENTRIES, RANK, NOISE = 4, (1000, 2000), 100_000, 5, 0.5
RIDGES = 2.0 ** np.arange(-2, 3.5, 0.5)
AS_GOOD = 1.01  # times the error of the pooled fit at the ridge that hindsight picks
NEAREST = 1e-6  # from the answer of alternating projections, whose entries are of size 1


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


def main(arguments: Sequence[str] = ()) -> int:
    return print_chosen([table, correlation], arguments, __doc__)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
