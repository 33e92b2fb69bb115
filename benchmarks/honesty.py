"""Whether `method: auto` ever says `converged` over a wrong answer, and finds the true rank.

    python -m benchmarks.honesty [--problems 400] [--first 0]

A fit is worse if SciPy, on the pooled data and from the truth, reaches a loss that is 1% lower and
the difference is more than rounding. The agents run in one process. The exit status is 1 if a run
says `converged` over a worse fit.
"""

import argparse
import statistics
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

import dmsense_mpi
from benchmarks.random_problems import KINDS, Problem, draw_problem
from benchmarks.tables import print_table

CLEARLY = 0.99
ROUNDING = 1e-12  # of the faintest agent's loss at Z = 0, and so a misfit of 1e-6
ITERATIONS = 5000
STATUSES = ("converged", "stalled", "iteration_limit", "diverged")


class Trial(NamedTuple):
    kind: str
    drawn: dict[str, Any]
    summary: dict[str, Any]
    worse: bool
    spare: int  # the rank asked for, less the true one
    excess: float  # the loss over SciPy's

    @property
    def wrong(self) -> bool:
        return self.worse and self.summary["status"] == "converged"

    @property
    def rank_warning(self) -> bool:
        return "rank_too_low" in self.summary["warning_codes"]


def trial(seed: int) -> Trial:
    """A problem with every property drawn from the seed, and how `auto` does on it."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]

    def pick(*values: Any) -> Any:
        return values[rng.integers(len(values))]

    drawn = {
        "rank": pick(1, 2, 3),
        "loss": pick("squared", "soft_l1", "likelihood" if kind == "counts" else "squared"),
        "kappa": pick(1, 3, 30),
        "noise": pick(0, 0, 1e-3, 0.03, 0.2),
        "oversampling": pick(3, 4, 8),
        "agents": pick(1, 3, 4, 6),
        "scale": pick(1e-4, 1, 1e5),
        "loud": pick(1, 1, 1, 1, 30, 1e3, 1e6),
        "rows": pick(1, 1, 1, 30),
    }
    problem = draw_problem(rng, kind, **drawn)
    rank = max(1, drawn["rank"] + pick(-1, 0, 0, 0, 1, 2))
    result = dmsense_mpi.solve(
        problem.shares,
        nx.path_graph(drawn["agents"]),
        rank,
        method="auto",
        seed=seed,
        gossip=pick(None, None, None, "chebyshev"),
        iterations=ITERATIONS,
        log_every=ITERATIONS,
        **problem.keys,
    )

    start = 1e-3 * np.abs(problem.truth).mean() * rng.standard_normal((len(problem.truth), rank))
    start = start.astype(problem.truth.dtype)
    start[:, : drawn["rank"]] = problem.truth[:, :rank]
    ours, best = problem.loss(result.estimate), problem.loss(problem.fit(start))
    worse = best < CLEARLY * ours and not _met(problem, result.estimate)
    return Trial(kind, drawn, result.summary, worse, rank - drawn["rank"], ours / (best or 1e-300))


def _met(problem: Problem, factor: np.ndarray) -> bool:
    """Whether every agent's data are met to rounding, in its own units."""
    misses = problem.weight * (problem.predict(factor) - problem.y) ** 2
    sizes = problem.weight * problem.y**2
    return bool(
        (np.bincount(problem.owners, misses) <= ROUNDING * np.bincount(problem.owners, sizes)).all()
    )


def chosen_rank(seed: int, noise: float) -> tuple[int, dict[str, Any]]:
    """The true rank of a problem whose components are clear, and the summary of `rank: auto`."""
    rng, kind = np.random.default_rng([seed, 1]), KINDS[seed % len(KINDS)]
    rank, loss = int(rng.integers(1, 5)), "likelihood" if kind == "counts" else "squared"
    problem = draw_problem(rng, kind, rank, loss=loss, kappa=2, noise=noise, oversampling=6)
    result = dmsense_mpi.solve(
        problem.shares,
        nx.cycle_graph(4),
        "auto",
        method="auto",
        seed=seed,
        log_every=ITERATIONS,
        **problem.keys,
    )
    return rank, result.summary


def _verdicts(label: str, trials: list[Trial]) -> list[str]:
    statuses = Counter(each.summary["status"] for each in trials)
    counts = len(trials), *(statuses[name] for name in STATUSES), sum(t.wrong for t in trials)
    return [label, *map(str, counts)]


def print_verdicts(seeds: range) -> bool:
    """Whether no run said `converged` over a worse fit."""
    trials = {seed: trial(seed) for seed in seeds}
    every = list(trials.values())
    groups = {kind: [t for t in every if t.kind == kind] for kind in KINDS}
    groups["no agent louder"] = [t for t in every if t.drawn["loud"] == 1]
    groups["all"] = every
    header = "problems", "runs", *STATUSES, "converged, but worse"
    print_table(header, (_verdicts(*group) for group in groups.items()))

    ended = [t for t in every if t.summary["status"] == "converged"]
    groups = {
        "high enough": [t for t in ended if t.spare >= 0],
        "too low, exact data": [t for t in ended if t.spare < 0 and not t.drawn["noise"]],
        "too low, noisy data": [t for t in ended if t.spare < 0 and t.drawn["noise"]],
    }
    rows = ([k, str(len(v)), str(sum(t.rank_warning for t in v))] for k, v in groups.items())
    print_table(("rank asked for", "converged", "warned of the rank"), rows)
    wrong = {seed: each for seed, each in trials.items() if each.wrong}
    for seed, each in wrong.items():
        print(f"Seed {seed} has {each.excess:.3g} times SciPy's loss: {each.kind}, {each.drawn}")
    return not wrong


def rank_rows(seeds: range) -> Iterator[list[str]]:
    for noise in (0, 0.01, 0.05):
        runs = [chosen_rank(seed, noise) for seed in seeds]
        right = sum((run["status"], run["rank"]) == ("converged", rank) for rank, run in runs)
        iterations = statistics.median(run["iterations"] for _, run in runs)
        yield [f"{noise:g}", f"{right} of {len(runs)}", f"{iterations:,.0f}"]


def main(arguments: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description="Hold the verdicts of method: auto against SciPy.")
    parser.add_argument("--problems", type=int, default=400, help="and a fifth as many for ranks")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    chosen = parser.parse_args(arguments)
    seeds = range(chosen.first, chosen.first + chosen.problems)
    warnings.simplefilter("ignore", UserWarning)  # they are read from the summaries
    honest = print_verdicts(seeds)
    header = "noise", "rank: auto is right", "iterations, median"
    print_table(header, rank_rows(seeds[: -(-len(seeds) // 5)]))
    return 0 if honest else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
