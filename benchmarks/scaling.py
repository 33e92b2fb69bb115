"""How time, memory and traffic grow with N and m, and a model of a run on 1,000 ranks."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.problems import PAPER, Problem, Synthetic, large
from benchmarks.processes import dmsense, work
from benchmarks.tables import duration, megabytes, print_table, verdict
from benchmarks.timing import in_turn, require_close

DEGREE = 4
MODEL_RANKS = 1000
MODEL_SHARE = 2000  # measurements for each rank: one of two agents' part of `large`
NETWORKS = {"10 Gb Ethernet, assumed": (50e-6, 1.25e9)}  # seconds for a message, bytes per second


def growth_with_measurements() -> Iterator[list[str]]:
    """Two agents. Even the smaller problem is several times the size of a usual cache."""
    iterations, sizes = 40, (4000, 40_000)
    problems = {f"{size:,}": Problem(Synthetic(100, 5, size), rank=5) for size in sizes}
    settings = {"iterations": iterations, "step_size": 0.25, "tolerance": 0}
    runs = in_turn(
        {name: partial(dmsense, p.experiment(2, **settings)) for name, p in problems.items()}, 3
    )
    figures = []
    for (name, results), size in zip(runs.items(), sizes, strict=True):
        summaries = [result.value.summary for result in results]
        seconds = statistics.median(s["seconds"] / s["gradient_evaluations"] for s in summaries)
        data, peak = size / 2 * 8 * 100 * 101 / 2, max(result.peak_bytes for result in results)
        figures.append((seconds, data, peak))
        yield [name, duration(seconds), megabytes(data), megabytes(peak), megabytes(peak - data)]
    small, big = ((*figure, figure[2] - figure[1]) for figure in figures)
    yield ["ratio", *(f"{b / a:.1f}" for a, b in zip(small, big, strict=True))]


def on_a_regular_graph(agents: int) -> dict[str, Any]:
    """The summary of `auto` on the paper's problem, with all agents in one process."""
    experiment = PAPER.experiment(agents, method="auto")
    experiment["network"]["topology"] |= {"generator": "random_regular", "degree": DEGREE}
    result = dmsense(experiment, "local", threads=None).value
    require_close(f"{agents} agents", result.matrix(), PAPER.truth(), 1e-8)
    return result.summary


def message_bytes(summary: dict[str, Any]) -> float:
    """A sum sends one message each way over each of its tree's links."""
    sums = summary["gossip_rounds"] / summary["rounds_per_mix"]
    return float(summary["bytes_sent"] / (2 * (summary["agents"] - 1) * sums))


def traffic(summary: dict[str, Any]) -> list[str]:
    agents, message = summary["agents"], f"{message_bytes(summary) / 1e3:.1f} kB"
    sent = f"{summary['bytes_sent'] / agents / 1e6:.2f} MB"
    return [
        f"{agents:,}",
        message,
        str(summary["rounds_per_mix"]),
        str(summary["iterations"]),
        sent,
    ]


def thousand_agents_in_one_process() -> list[str]:
    start = PAPER.synthetic.dimension**-3
    experiment = PAPER.experiment(
        1000, step_size=0.25, init_scale=start, iterations=400, tolerance=0
    )
    experiment["network"]["topology"] |= {"generator": "erdos_renyi", "probability": 0.05}
    result, seconds, peak = dmsense(experiment, "local", threads=None)
    require_close("1,000 agents", result.matrix(), PAPER.truth(), 1e-5)
    met = verdict("< 30 s and < 1 GB", seconds < 30 and peak < 1e9)
    return ["dgd2, m=1000, 400 iterations", duration(seconds), megabytes(peak), met]


def model(summary: dict[str, Any]) -> Iterator[list[str]]:
    """An iteration takes at most gradient + rounds × degree × (latency + message / bandwidth).

    The rounds, and the d×r blocks in a message, are those of `summary`. Messages go one by one.
    """
    small, big = 1, 2**14  # numbers in a message
    short, long = (
        work("gossip:seconds_per_exchange", n, ranks=2).value["dmsense"] for n in (small, big)
    )
    measured = {"shared memory, measured": (short, 8 * (big - small) / (long - short))}
    share = Problem(Synthetic(100, 5, MODEL_SHARE), large().rank)
    gradient = work("gradient:seconds_per_pass", share, 21).value["dmsense"]
    rounds, message = summary["rounds_per_mix"], message_bytes(summary)
    message *= share.synthetic.dimension * share.rank / (PAPER.synthetic.dimension * PAPER.rank)
    for name, (latency, bandwidth) in (measured | NETWORKS).items():
        gossip = rounds * DEGREE * (latency + message / bandwidth)
        link = duration(latency), f"{bandwidth / 1e9:.2g} GB/s", f"{message / 1e3:.0f} kB"
        yield [name, *link, *map(duration, (gradient, gossip, gradient + gossip))]


def main() -> None:
    print_table(
        ("N, at d=100", "iteration", "a rank's data", "its peak memory", "beyond the data"),
        growth_with_measurements(),
    )
    summaries = [on_a_regular_graph(agents) for agents in (10, 100, MODEL_RANKS)]
    print_table(
        (
            f"m, at degree {DEGREE}",
            "a message",
            "rounds in an iteration",
            "iterations",
            "an agent sends in all",
        ),
        map(traffic, summaries),
    )
    print_table(
        ("local backend", "whole process", "peak memory", "target"),
        [thousand_agents_in_one_process()],
    )
    print_table(
        (
            f"a model of {MODEL_RANKS:,} ranks",
            "latency",
            "bandwidth",
            "message",
            "gradient",
            "gossip",
            "iteration",
        ),
        model(summaries[-1]),
    )
