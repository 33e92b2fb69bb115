"""The dense gradient on one thread, beside one bare pass over the packed data."""

from collections.abc import Iterator

from benchmarks.problems import Problem, Synthetic
from benchmarks.processes import work
from benchmarks.tables import Comparison, print_comparisons

REPEATS = 41


def comparisons() -> Iterator[Comparison]:
    for dimension in (100, 200):
        problem = Problem(Synthetic(dimension, rank=5, measurements=2000), rank=5)
        seconds = work("gradient:seconds_per_pass", problem, REPEATS).value
        row = f"dense gradient, d={dimension}, n=2000", seconds["dmsense"]
        yield Comparison(*row, "one bare pass", seconds["bare"], slowdown=1.3)
        yield Comparison(*row, "two BLAS passes, packed", seconds["BLAS"])


def main() -> None:
    print_comparisons(comparisons())
