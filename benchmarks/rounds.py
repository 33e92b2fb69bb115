"""The rounds and bytes that `method: auto` takes to stop by itself, and how close it then is.

    python -m benchmarks.rounds [--seeds 10] [TABLE ...]

Only `method` and `rank` are set, and every round of starting and stopping is counted. The agents
run in one process, since rounds do not depend on the backend. The rows on measured data need
DMSENSE_DATA. It fails unless every run converges, to within `CLOSE` of its reference.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from scipy.optimize import minimize

import dmsense_mpi
from benchmarks.tables import check, exit_status, print_table
from benchmarks.timing import relative_distance
from dmsense_mpi import Result

DIMENSION, TRUE_RANK, MEASUREMENTS = 50, 2, 1000  # the problem of Maros and Scutari
CLOSE = 1e-7  # the default tolerance of 1e-10, with room for the conditioning and for SciPy's error
RING = {"generator": "ring", "agents": 8}
RANDOM = {"generator": "erdos_renyi", "agents": 100, "probability": 0.05}  # drawn anew per seed
NETWORKS = {
    "ring of 8": RING,
    "G(100, 0.05)": RANDOM,
    "path of 20": {"generator": "path", "agents": 20},
}
ABILENE = Path(__file__).parents[1] / "topologies" / "abilene.yaml"

Case = Callable[[int], tuple[Result, float]]  # from a seed to a run and its error
Rows = Iterator[tuple[str, Case]]


def synthetic(
    seed: int,
    topology: dict[str, Any],
    kappa: float = 1,
    measurements: int = MEASUREMENTS,
    **network: Any,
) -> tuple[Result, float]:
    problem = {"dimension": DIMENSION, "rank": TRUE_RANK, "measurements": measurements}
    result = dmsense_mpi.run(
        {
            "seed": seed,
            "data": {"synthetic": problem | {"condition_number": kappa}},
            "network": {"topology": topology, **network},
            "solver": {"method": "auto", "rank": 4},
            "log": {"every": 10**6},
        }
    )
    return result, result.summary["relative_error"]


@lru_cache(maxsize=10)
def gaussian_problem(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The truth X, the matrices A and the exact values y."""
    rng = np.random.default_rng(seed)
    truth = np.linalg.qr(rng.normal(size=(DIMENSION, TRUE_RANK))).Q
    square = rng.normal(size=(MEASUREMENTS, DIMENSION, DIMENSION))
    matrices = (square + square.transpose(0, 2, 1)) / 2
    return truth, matrices, np.tensordot(matrices, truth @ truth.T)


def pooled_fit(matrices: np.ndarray, y: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The least-squares fit Z that SciPy's L-BFGS reaches from the factor `start`."""

    def loss_and_gradient(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        factor = numbers.reshape(start.shape)
        residual = np.tensordot(matrices, factor @ factor.T) - y
        gradient = np.tensordot(residual, matrices, 1) @ factor
        return residual @ residual / 4, gradient.ravel()

    options = {"ftol": 0, "gtol": 0}
    fit = minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    factor = fit.x.reshape(start.shape)
    return factor @ factor.T


def sorted_shares(seed: int, rank: int) -> tuple[Result, float]:
    """Noisy data sorted by y, in shares of sizes 1 : 2 : ... : 8.

    A surplus rank gives the pooled loss several minima, so there SciPy starts from the answer.
    """
    truth, matrices, y = gaussian_problem(seed)
    y = y + 0.1 * np.random.default_rng([seed, 1]).normal(size=len(y))
    ends = np.arange(1, 9).cumsum()
    parts = np.split(np.argsort(y), ends[:-1] * len(y) // ends[-1])
    shares = [dmsense_mpi.measurements("dense", A=matrices[part], y=y[part]) for part in parts]
    result = dmsense_mpi.solve(shares, nx.cycle_graph(8), rank, method="auto", seed=seed)
    start = truth if rank == TRUE_RANK else result.estimate
    return result, relative_distance(result.matrix(), pooled_fit(matrices, y, start))


def ion_sites(seed: int) -> tuple[Result, float]:
    sites = Path(os.environ["DMSENSE_DATA"], "ion3", "sites").absolute()
    result = dmsense_mpi.run(
        {
            "seed": seed,
            "data": {"files": str(sites / "agent{agent}.npz")},
            "network": {"topology": str(ABILENE)},
            "solver": {"method": "auto", "rank": 4},
        }
    )
    return result, relative_distance(result.matrix(), np.load(sites / "pooled_fit.npy"))


def in_units(seed: int, of_matrices: float, of_y: float) -> tuple[Result, float]:
    truth, matrices, y = gaussian_problem(seed)
    data = dmsense_mpi.measurements("dense", A=of_matrices * matrices, y=of_y * y)
    result = dmsense_mpi.solve(data, nx.cycle_graph(8), 4, method="auto", seed=seed)
    return result, relative_distance(result.matrix(), of_y / of_matrices * truth @ truth.T)


def exact() -> Rows:
    for name, topology in NETWORKS.items():
        for kappa in (1, 10):
            yield f"{name}, kappa {kappa}", partial(synthetic, topology=topology, kappa=kappa)


def gossip() -> Rows:
    for name, topology in NETWORKS.items():
        yield f"{name}, Chebyshev", partial(synthetic, topology=topology, gossip="chebyshev")
    yield "ring of 8, 20% of links failing", partial(synthetic, topology=RING, link_failure=0.2)


def noisy() -> Rows:
    for rank in (2, 4):
        yield f"noise 0.1, sorted unequal shares, rank {rank}", partial(sorted_shares, rank=rank)
    if "DMSENSE_DATA" in os.environ:
        yield "three ions over Abilene, rank 4", ion_sites


def units() -> Rows:
    yield "as drawn", partial(in_units, of_matrices=1, of_y=1)
    for scale in (1e-6, 1e6):
        yield f"y × {scale:.0e}", partial(in_units, of_matrices=1, of_y=scale)
        yield f"A and y × {scale:.0e}", partial(in_units, of_matrices=scale, of_y=scale)


def networks() -> Rows:
    for generator in ("star", "barbell"):
        topology = {"generator": generator, "agents": 20}
        yield f"{generator} of 20", partial(synthetic, topology=topology)
    yield "one agent", partial(synthetic, topology={"generator": "complete", "agents": 1})
    crowd = RANDOM | {"agents": MEASUREMENTS // 2}
    yield "G(500, 0.05), 2 measurements each", partial(synthetic, topology=crowd)


TABLES = {table.__name__: table for table in (exact, networks, gossip, noisy, units)}


def measured_row(label: str, case: Case, seeds: int) -> list[str]:
    results, errors = zip(*map(case, range(seeds)), strict=True)
    converged = sum(result.status == "converged" for result in results)
    iterations = [result.summary["iterations"] for result in results]
    rounds = [result.summary["gossip_rounds"] for result in results]
    counts = statistics.median(iterations), statistics.median(rounds), max(rounds)
    sent = max(result.summary["bytes_sent"] for result in results)
    cells = *(f"{n:,.0f}" for n in counts), f"{sent / 1e6:,.2f}", f"{max(errors):.0e}"
    check(f"{label}: every run converges", converged == seeds)
    check(f"{label}: every error is below {CLOSE:g}", all(error < CLOSE for error in errors))
    return [label, f"{converged} of {seeds}", *cells]


def main(arguments: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description="Count the rounds and bytes of method: auto.")
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}")
    parser.add_argument("--seeds", type=int, default=10)
    chosen = parser.parse_args(arguments)
    if unknown := set(chosen.tables) - set(TABLES):
        parser.error(f"no such table: {', '.join(sorted(unknown))}")
    header = "converged", "iterations, median", "rounds, median", "most", "MB, most", "worst error"
    for name in chosen.tables or TABLES:
        print_table((name, *header), (measured_row(*row, chosen.seeds) for row in TABLES[name]()))
    return exit_status()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
