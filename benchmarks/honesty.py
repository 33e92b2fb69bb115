"""Whether `method: auto` ever says `converged` over a wrong answer, and finds the true rank.

    python -m benchmarks.honesty [--problems 400] [--first 0]

A fit is worse if SciPy, on the pooled data and from the truth, reaches a loss that is 1% lower and
the difference is more than rounding. The agents run in one process.
"""

from typing import Any, NamedTuple

import networkx as nx
import numpy as np

import dmsense_mpi
from benchmarks.random_problems import KINDS, draw_problem

CLEARLY = 0.99
ROUNDING = 1e-12  # of the faintest agent's loss at Z = 0, and so a misfit of 1e-6
ITERATIONS = 5000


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
        return any("rank is too low" in warning for warning in self.summary["warnings"])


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
        problem.shares, nx.path_graph(drawn["agents"]), rank, method="auto", seed=seed,
        gossip=pick(None, None, None, "chebyshev"), iterations=ITERATIONS, log_every=ITERATIONS,
        **problem.keys,
    )  # fmt: skip

    start = 1e-3 * np.abs(problem.truth).mean() * rng.standard_normal((len(problem.truth), rank))
    start = start.astype(problem.truth.dtype)
    start[:, : drawn["rank"]] = problem.truth[:, :rank]
    ours, best = problem.loss(result.estimate), problem.loss(problem.fit(start))
    worse = best < CLEARLY * ours and not _met(problem, result.estimate)
    return Trial(kind, drawn, result.summary, worse, rank - drawn["rank"], ours / (best or 1e-300))


def _met(problem: Any, factor: Any) -> bool:
    """Whether every agent's data are met to rounding, in its own units."""
    misses = problem.weight * (problem.predict(factor) - problem.y) ** 2
    sizes = problem.weight * problem.y**2
    return bool(
        (np.bincount(problem.owners, misses) <= ROUNDING * np.bincount(problem.owners, sizes)).all()
    )
