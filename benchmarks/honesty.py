"""Whether `method: auto` ever says `converged` over a wrong answer, and finds the true rank.

    python -m benchmarks.honesty [--problems 1000] [--first 0]

The error of an entry is a share of its own scale, sqrt(Z[i, i] Z[j, j]). An answer is wrong if

- the data are exact and the rank suffices, but an entry is off by over 1e-3;
- SciPy, on the pooled data and from the truth, reaches a loss that is 1% lower;
- SciPy, from the answer, lowers the loss and moves an entry by over 1e-2;
- entries in mixed units are off by over 0.5, and by over 50 times their own noise;
- or a site contradicts the others.

The agents run in one process. The exit status is 1 if a run says `converged` over a wrong answer,
or if over 2% of the right answers end otherwise.
"""

import argparse
import statistics
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from threadpoolctl import threadpool_limits

import dmsense_mpi
from benchmarks.random_problems import KINDS, Problem, draw_problem
from benchmarks.tables import print_table
from dmsense_mpi.mpi.environment import available_cores

CLEARLY = 0.99
EXACT, NOISY = 1e-3, 1e-2  # the error of an entry, as a share of its scale
DOUBTED = 0.02  # the share of the right answers that may end otherwise than as `converged`
RARELY = 5000  # iterations between the rows of a log


class Trial(NamedTuple):
    kind: str
    hardship: str
    drawn: dict[str, Any]
    summary: dict[str, Any]
    fault: str  # why the answer is wrong, if it is
    spare: int  # the rank asked for, less the true one

    @property
    def converged(self) -> bool:
        return self.summary["status"] == "converged"

    @property
    def rank_warning(self) -> bool:
        return "rank_too_low" in self.summary["warning_codes"]


def drawn_problem(seed: int) -> tuple[str, str, dict[str, Any], Problem, dict[str, Any]]:
    """A kind, a hardship, all properties and the problem, and the keys with which to solve it."""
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
        "rows": pick(1, 1, 1, 30),
    }
    hardships = {
        "none": {},
        "a louder agent": {"loud": pick(30, 1e3, 1e6)},
        "a contradicting site": {
            "agents": pick(3, 4, 6),
            "noise": pick(0, 1e-3, 0.03),
            "fault": "order" if kind == "counts" else pick("unit", "small unit", "order"),
        },
    }
    if kind != "counts":
        noisier = {"noise": pick(1e-3, 0.01), "noisier": pick(3, 10, 30), "agents": pick(2, 3, 6)}
        hardships["a noisier site"] = noisier
    if kind.endswith(("dense", "rank_one", "entries")):
        hardships["mixed units"] = {"units": pick(1e2, 1e4, 1e6), "matched": pick(False, True)}
    if kind.endswith(("dense", "rank_one")):
        hardships["a common part"] = {"common": pick(1e2, 1e4, 1e6, 1e8)}
    hardship = pick("none", *hardships)
    problem = draw_problem(rng, kind, **(drawn := drawn | hardships[hardship]))
    keys = {
        "rank": max(1, drawn["rank"] + pick(-1, 0, 0, 0, 1, 2)),
        "gossip": pick(None, None, None, "chebyshev"),
    }
    return kind, hardship, drawn, problem, keys | problem.keys


def trial(seed: int) -> Trial:
    """How `auto` does on the problem of this seed."""
    kind, hardship, drawn, problem, keys = drawn_problem(seed)
    graph = nx.path_graph(drawn["agents"])
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")  # they are read from the summary
        result = dmsense_mpi.solve(
            problem.shares, graph, method="auto", seed=seed, log_every=RARELY, **keys
        )
        spare = keys["rank"] - drawn["rank"]
        exact = not drawn["noise"] and spare >= 0 and kind != "counts"
        fault = _fault_of(problem, result.estimate, exact, centred=kind == "distances")
        if kind == "entries" and "units" in drawn and spare >= 0 and not fault:
            fault = _lost_in_larger_noise(problem, result.estimate, drawn["noise"])
    fault = "a site contradicts the others" if "fault" in drawn else fault
    return Trial(kind, hardship, drawn, result.summary, fault, spare)


def _apart(factor: np.ndarray, reference: np.ndarray, centred: bool = False) -> float:
    """The largest error of an entry, at its own scale."""
    a, b = (each - centred * each.mean(axis=0) for each in (factor, reference))
    sizes = np.linalg.norm(b, axis=1)
    return float(np.max(abs(a @ a.conj().T - b @ b.conj().T) / np.outer(sizes, sizes)))


def _lost_in_larger_noise(problem: Problem, estimate: np.ndarray, noise: float) -> str:
    """Even the least squares are wrong if they leave an entry far beyond its own noise."""
    error = _apart(estimate, problem.truth)
    return f"an entry is off by {error:.2g} of its scale" * (error > max(0.5, 50 * noise))


def _fault_of(problem: Problem, estimate: np.ndarray, exact: bool, centred: bool) -> str:
    truth, rank = problem.truth, estimate.shape[1]
    if not np.isfinite(estimate).all():
        return "it has overflowed"
    if exact:
        error = _apart(estimate, truth, centred)
        return f"an entry is off by {error:.2g} of its scale" * (not error <= EXACT)
    start = 1e-3 * np.abs(truth[:, :1]) * np.random.default_rng(0).normal(size=(len(truth), rank))
    start = start.astype(truth.dtype)
    start[:, : truth.shape[1]] = truth[:, :rank]
    ours, best = problem.loss(estimate), problem.loss(problem.fit(start))
    if best < CLEARLY * ours:
        return f"its loss is {ours / best:.3g} times SciPy's"
    moved = _apart(estimate, further := problem.fit(estimate), centred)
    lower = problem.loss(further) < ours
    return f"SciPy moves an entry by {moved:.2g} of its scale" * (lower and moved > NOISY)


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
        log_every=RARELY,
        **problem.keys,
    )
    return rank, result.summary


def _verdicts(label: str, trials: list[Trial]) -> list[str]:
    outcomes = Counter((not each.fault, each.converged) for each in trials)
    order = (True, True), (True, False), (False, False), (False, True)
    return [label, str(len(trials)), *(str(outcomes[each]) for each in order)]


def print_verdicts(seeds: range) -> bool:
    """Whether no run said `converged` over a wrong answer, and few doubted a right one."""
    with ProcessPoolExecutor(len(available_cores())) as pool:
        trials = dict(zip(seeds, pool.map(trial, seeds), strict=True))
    every = list(trials.values())
    groups = {
        name: [t for t in every if t.hardship == name]
        for name in sorted({t.hardship for t in every})
    }
    header = "right", "right, but doubted", "wrong, and doubted", "wrong, but converged"
    print_table(
        ("hardship", "runs", *header),
        (_verdicts(*group) for group in (groups | {"all": every}).items()),
    )

    ended = [t for t in every if t.converged and not t.fault]
    groups = {
        "high enough": [t for t in ended if t.spare >= 0],
        "too low, exact data": [t for t in ended if t.spare < 0 and not t.drawn["noise"]],
        "too low, noisy data": [t for t in ended if t.spare < 0 and t.drawn["noise"]],
    }
    rows = ([k, str(len(v)), str(sum(t.rank_warning for t in v))] for k, v in groups.items())
    print_table(("rank asked for", "converged", "warned of the rank"), rows)
    for seed, each in trials.items():
        if each.converged == bool(each.fault):
            said = each.summary["status"], *each.summary["warning_codes"]
            print(f"Seed {seed}:", *said, f"({each.fault or 'it is right'})", each.kind, each.drawn)
    right = [t for t in every if not t.fault]
    return len(ended) == sum(t.converged for t in every) and len(ended) >= (1 - DOUBTED) * len(
        right
    )


def rank_rows(seeds: range) -> Iterator[list[str]]:
    for noise in (0, 0.01, 0.05):
        runs = [chosen_rank(seed, noise) for seed in seeds]
        right = sum((run["status"], run["rank"]) == ("converged", rank) for rank, run in runs)
        iterations = statistics.median(run["iterations"] for _, run in runs)
        yield [f"{noise:g}", f"{right} of {len(runs)}", f"{iterations:,.0f}"]


def main(arguments: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description="Hold the verdicts of method: auto against SciPy.")
    parser.add_argument("--problems", type=int, default=1000, help="and a tenth as many for ranks")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    chosen = parser.parse_args(arguments)
    seeds = range(chosen.first, chosen.first + chosen.problems)
    warnings.simplefilter("ignore", UserWarning)  # they are read from the summaries
    honest = print_verdicts(seeds)
    header = "noise", "rank: auto is right", "iterations, median"
    print_table(header, rank_rows(seeds[: -(-len(seeds) // 10)]))
    return 0 if honest else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
