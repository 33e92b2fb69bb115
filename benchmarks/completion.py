"""The default fit of a table: its errors, its traffic, and its growth.

python -m benchmarks.completion [TABLE ...]
"""

import json
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

import dmsense_mpi as dm
from benchmarks import textbook
from benchmarks.low_rank import RIDGES, on_ranks
from benchmarks.processes import work
from benchmarks.races import CORES, site_files
from benchmarks.tables import Rows, check, duration, megabytes, print_chosen
from benchmarks.textbook import Cells
from benchmarks.timing import in_turn

SITES, FIRST_SEED, TABLES = 4, 500, 20
COVERED = 0.90, 0.97  # the shares of sound values that 1.96 standard deviations are to hold
LARGE, ENTRIES, RANK, NOISE = (50_000, 5_000), 2_700_000, 12, 0.7


class Fresh(NamedTuple):
    """A random table. Its held-out values are sound."""

    kind: str
    shape: tuple[int, int]
    rank: int
    seen: Cells
    unseen: Cells
    units: np.ndarray  # of each column

    @classmethod
    def of(cls, seed: int) -> "Fresh":
        rng, kind = np.random.default_rng(seed), ("plain", "outliers", "plain", "units")[seed % 4]
        shape = (int(rng.integers(200, 1000)), int(rng.integers(30, 300)))
        rank = int(rng.integers(2, 7))
        count = int(min(rng.uniform(4, 12) * (rank + 1) * sum(shape), 0.25 * shape[0] * shape[1]))
        seen, unseen = textbook.ratings(shape, count, rank, rng.uniform(0.1, 0.8), seed)
        units = 10 ** rng.uniform(-2, 3, shape[1]) if kind == "units" else np.ones(shape[1])
        struck = rng.random(len(seen.i)) < rng.uniform(0.01, 0.05) * (kind == "outliers")
        faults = struck * rng.uniform(10, 100, len(struck))
        seen = seen._replace(value=(seen.value + faults) * units[seen.j])
        return cls(
            kind, shape, rank, seen, unseen._replace(value=unseen.value * units[unseen.j]), units
        )

    def error_of(self, predictions: np.ndarray) -> float:
        """The root mean square, with each column in its own unit."""
        misses = (predictions - self.unseen.value) / self.units[self.unseen.j]
        return float(np.sqrt(np.mean(misses**2)))

    def solved(self) -> tuple[float, float]:
        """The default's error, and the share of the values within 1.96 of its `std`."""
        own = (self.seen.only(self.seen.i % SITES == site) for site in range(SITES))
        sites = [dm.measurements("entries", shape=self.shape, **each._asdict()) for each in own]
        with warnings.catch_warnings(action="ignore"):  # of rows that nobody measured
            result = dm.solve(sites, dm.topology("ring", SITES))
            values, std = (f(self.unseen.i, self.unseen.j) for f in (result.predict, result.std))
        return self.error_of(values), float(
            np.mean(np.abs(values - self.unseen.value) < 1.96 * std)
        )

    def of_column_means(self) -> float:
        sums, counts = (np.bincount(self.seen.j, w, self.shape[1]) for w in (self.seen.value, None))
        means = np.where(counts, sums / counts.clip(1), self.seen.value.mean())
        return self.error_of(means[self.unseen.j])

    def of_least_squares(self) -> float:
        """Pooled, at the true rank and at the ridge that hindsight picks."""
        fit = partial(textbook.least_squares_with_offsets, self.seen, self.shape, self.rank)
        sides = map(fit, RIDGES)
        return min(self.error_of(np.vecdot(a[self.unseen.i], b[self.unseen.j])) for a, b in sides)


def fresh() -> Rows:
    """Random tables with offsets and uneven rows, on 4 sites: the error on held-out entries."""
    yield "table", "entries", "column means", "tuned ALS", "default", "within 1.96 std"
    figures = []
    for table in map(Fresh.of, range(FIRST_SEED, FIRST_SEED + TABLES)):
        figures.append(own := (table.of_column_means(), table.of_least_squares(), *table.solved()))
        name = "{} × {}, ".format(*table.shape) + f"rank {table.rank}, {table.kind}"
        yield name, f"{len(table.seen.i):,}", *(f"{x:.4f}" for x in own[:3]), f"{own[3]:.1%}"
    means, tuned, default, covered = np.transpose(figures)
    check("never worse than column means", (default <= means).all())
    check("no worse than tuned ALS in the median", np.median(default / tuned) <= 1)
    check(
        "each table's intervals hold 90 to 97%",
        COVERED[0] <= covered.min() <= covered.max() <= COVERED[1],
    )
    yield (
        "median",
        "",
        *(f"{np.median(x):.4f}" for x in (means, tuned, default)),
        f"{np.median(covered):.1%}",
    )


def traffic() -> Rows:
    """100,000 whole ratings of 1,700 items by 950 readers, on a ring of 4."""
    yield "dealt", "rank", "sweeps", "sent"
    cells = textbook.ratings(shape := (950, 1700), 100_000, 10, 0.8, 0)[0]
    cells = cells._replace(value=cells.value.round().clip(1, 5))
    for name, owners in ("by reader", cells.i), ("in turn", np.arange(len(cells.i))):
        own = (cells.only(owners % SITES == site)._asdict() for site in range(SITES))
        with warnings.catch_warnings(action="ignore"):
            sites = [dm.measurements("entries", shape=shape, **each) for each in own]
            summary = dm.solve(sites, dm.topology("ring", SITES)).summary
        check(f"dealt {name}, under 400 MB", summary["bytes_sent"] < 400e6)
        yield (
            name,
            str(summary["rank"]),
            str(summary["iterations"]),
            megabytes(summary["bytes_sent"]),
        )


def growth() -> Rows:
    """Ten times the private rows and their entries, at rank 5 on 2 agents: medians of 3 runs."""
    yield "rows", "entries", "sweeps", "the solve", "the most bytes in a sweep"
    runs = {}
    for rows in 10_000, 100_000:
        columns = textbook.ratings((rows, 1000), 50 * rows, 5, 0.5, 0)[0]._asdict()
        runs[str(rows)] = partial(on_ranks, columns, {"rows": "private"}, CORES, rank=5)
    figures = []
    for rows, each in in_turn(runs, 3).items():
        result, seconds = each[0].value, median(run.value.summary["seconds"] for run in each)
        figures.append((seconds, sweep := np.diff(result.metrics["bytes_sent"])[-1]))
        counts = int(rows), result.summary["measurements"], result.summary["iterations"]
        yield *(f"{n:,}" for n in counts), duration(seconds), f"{sweep:,}"
    check("a sweep sends no more for more rows", figures[1][1] <= figures[0][1])
    yield "ratio", "10", "", *(f"{big / small:.1f}" for small, big in zip(*figures, strict=True))


def memory() -> Rows:
    """What the large table adds to a rank's peak, above a run on 2,000 entries."""
    yield "rows", "one site", "the largest of four", "ratio", "their logger"
    sizes = ((100, 50), 2000), (LARGE, ENTRIES)
    tables = [textbook.ratings(shape, count, RANK, NOISE, 0)[0] for shape, count in sizes]
    for rows in "private", "collected":
        (_, one), (logger, *four) = (_added_memory(tables, rows, sites) for sites in (1, SITES))
        yield (
            rows,
            megabytes(one),
            megabytes(max(four)),
            f"{max(four) / one:.2f}",
            megabytes(logger),
        )


def _added_memory(tables: list[Cells], rows: str, sites: int) -> list[int]:
    with ExitStack() as stack:
        configs = []
        for cells in tables:
            own = (cells.only(cells.i % sites == n)._asdict() for n in range(sites))
            configs.append(stack.enter_context(site_files(own)) / "experiment.json")
            data = {"operator": "entries", "files": "site{agent}.npz", "rows": rows}
            network = {"topology": {"generator": "ring", "agents": sites}}
            configs[-1].write_text(
                json.dumps({"data": data, "network": network, "solver": {"rank": RANK}})
            )
        return work("memory:added", *map(str, configs), ranks=sites + 1).value["bytes"].tolist()


def main(arguments: Sequence[str] = ()) -> int:
    return print_chosen([fresh, traffic, growth, memory], arguments, __doc__)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
