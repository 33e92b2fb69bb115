"""One round of gossip with 50×4 blocks, beside DISROPT and a bare mpi4py loop."""

from collections.abc import Iterator

from benchmarks.processes import work
from benchmarks.tables import Comparison, print_comparisons

AGENTS = 2  # DISROPT's ranks spin, so with more than cores one would time the scheduler
SHAPE = (50, 4)
ROUNDS = (20, 1)  # in one mixing step. With 1, the round bears the whole cost of the call.
REPEATS = 15


def comparisons() -> Iterator[Comparison]:
    for rounds in ROUNDS:
        seconds = work("gossip:seconds_per_round", SHAPE, rounds, REPEATS, ranks=AGENTS).value
        row = f"a 50×4 gossip round, K={rounds}", seconds["dmsense"]
        yield Comparison(*row, "DISROPT", seconds["DISROPT"], speedup=15)
        yield Comparison(*row, "a bare mpi4py loop", seconds["bare"], slowdown=1.5)


def main() -> None:
    print_comparisons(comparisons())
