"""One dgd2 iteration with K=1: beside DISROPT, a plain script, one agent, and logging off."""

from collections.abc import Iterator
from itertools import chain

from benchmarks.problems import PAPER, Problem, large
from benchmarks.processes import work
from benchmarks.tables import Comparison, print_comparisons

REPEATS = 9


def medians(problem: Problem, iterations: int, *names: str, ranks: int = 2) -> dict[str, float]:
    arguments = problem, iterations, ("dmsense", "logging off", *names), REPEATS
    return work("dgd2:seconds_per_iteration", *arguments, ranks=ranks).value


def logging_costs(task: str, seconds: dict[str, float]) -> Comparison:
    return Comparison(task, seconds["dmsense"], "logging off", seconds["logging off"], slowdown=1.1)


def in_cache() -> Iterator[Comparison]:
    task, iterations = "a dgd2 iteration, d=50, N=1000", 2048
    seconds = medians(PAPER, iterations, "DISROPT", "reading")
    yield Comparison(task, seconds["dmsense"], "DISROPT", seconds["DISROPT"], speedup=4)
    yield Comparison(task, seconds["dmsense"], "one bare pass on each rank", seconds["reading"])
    yield logging_costs(task, seconds)
    yield logging_costs("the same, with a logger: 3 ranks", medians(PAPER, iterations, ranks=3))


def bound_by_memory() -> Iterator[Comparison]:
    task, iterations = "a dgd2 iteration, d=100, N=4000", 60
    seconds = medians(large(), iterations, "1 agent", "reading alone", "reading", "script")
    row, reading = (task, seconds["dmsense"]), seconds["reading"]
    yield Comparison(*row, "a plain mpi4py script", seconds["script"], speedup=1.6)
    yield Comparison(*row, "1 agent on 1 core", seconds["1 agent"], speedup=1.7)
    yield Comparison(*row, "one bare pass on each rank", reading)
    yield Comparison("that bare pass", reading, "the same on 1 core", seconds["reading alone"])
    yield logging_costs(task, seconds)


def main() -> None:
    print_comparisons(chain(in_cache(), bound_by_memory()))
