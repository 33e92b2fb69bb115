"""Tomography, localization, completion and sketching with `method: auto`, on MPI ranks.

    python -m benchmarks.applications [--seeds 10] [TABLE ...]

Every run is the ordinary `dmsense run`, with only the method, the rank and the loss set. All tables
but `large` read measured data from the folder that DMSENSE_DATA names.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import orthogonal_procrustes

from benchmarks.processes import ROOT, Finished, dmsense
from benchmarks.tables import megabytes, print_table
from dmsense_mpi import Result
from dmsense_mpi.arrays import Array, adjoint
from dmsense_mpi.network.files import read_topology
from dmsense_mpi.sensing.split import split_file

TOPOLOGIES = ROOT / "topologies"
ABILENE, THREE_SITES, PAIR = (TOPOLOGIES / f"{n}.yaml" for n in ("abilene", "three_sites", "pair"))
OUTLIERS = 0.05  # the share of distances that are doubled
LARGE = {
    "10 qubits, 20,000 Pauli expectations": ("pauli", 2**10, 1, 20_000),
    "d = 20,000, rank 5, 2,000,000 entries": ("entries", 20_000, 5, 2_000_000),
    "d = 1,000, rank 5, 30,000 sketches": ("rank_one", 1_000, 5, 30_000),
}

Rows = Iterator[tuple[str, ...]]  # the first holds the headings


def on_ranks(
    data: dict[str, Any], topology: Path, seed: int = 0, **solver: Any
) -> Finished[Result]:
    """`dmsense run` on one rank per agent and one that logs."""
    solver = {"method": "auto", **solver}
    network = {"topology": str(topology)}
    return dmsense({"seed": seed, "data": data, "network": network, "solver": solver})


def from_pooled_file(file: Path, operator: str, topology: Path, **settings: Any) -> Result:
    """Deal a file out as `dmsense split` does, and fit the shares."""
    with tempfile.TemporaryDirectory() as folder:
        split_file(file, read_topology(topology).agents, Path(folder), overwrite=False)
        data = {"operator": operator, "files": f"{folder}/agent{{agent}}{file.suffix}"}
        return on_ranks(data, topology, **settings).value


def measured(name: str) -> Path:
    return Path(os.environ["DMSENSE_DATA"], name)


def fidelity(state: Array, target: Array) -> float:
    """Of the states U U^H and X X^H, given their factors."""
    return float(np.linalg.norm(adjoint(target) @ state, "nuc") ** 2)


def ions(seeds: int) -> Rows:
    """Ten measured states of three ions over Abilene: the likelihood fit at rank 8."""
    reference = np.load(measured("ion3/reference.npz"))
    kets, roots = reference["target_kets"].T, np.sqrt(reference["weights"])
    yield "state", "status", "iterations", "rounds", "distance to the authors' fit", "fidelity"
    states = []
    for number, published in enumerate(reference["authors_rho"]):
        file = measured(f"ion3/counts/state{number}.csv")
        result = from_pooled_file(file, "pauli", ABILENE, rank=8, loss="likelihood")
        states.append(roots[number] * result.state)
        distance = np.linalg.norm(result.state @ adjoint(result.state) - published)
        cost = (f"{result.summary[key]:,}" for key in ("iterations", "gossip_rounds"))
        overlap = fidelity(result.state, kets[:, [number]])
        yield str(number), result.status, *cost, f"{distance:.1e}", f"{overlap:.4f}"
    yield "mixture", "", "", "", "", f"{fidelity(np.hstack(states), kets * roots):.5f}"


def rebuilt_protein(seed: int, doubled: float, loss: str) -> tuple[Result, float]:
    """The fit at rank 5, and the RMSD of its three leading axes after the best alignment."""
    table, atoms = (
        np.loadtxt(measured(f"protein/{name}.csv"), delimiter=",", skiprows=1)
        for name in ("distances", "coordinates")
    )
    wrong = np.random.default_rng(seed).permutation(len(table))[: round(doubled * len(table))]
    table[wrong, 2] *= 2
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "distances.csv")
        np.savetxt(file, table, "%d,%d,%.9f", header="i,j,distance", comments="")
        result = from_pooled_file(file, "distances", THREE_SITES, seed=seed, rank=5, loss=loss)
    points, atoms = result.coordinates[:, :3], atoms - atoms.mean(axis=0)
    errors = points @ orthogonal_procrustes(points, atoms)[0] - atoms
    return result, float(np.linalg.norm(errors) / np.sqrt(len(atoms)))


def _protein_rows(seeds: int, doubled: float, *losses: str) -> Rows:
    yield "loss", "converged", "iterations, median", "RMSD in Å: least", "median", "most"
    for loss in losses:
        runs = [rebuilt_protein(seed, doubled, loss) for seed in range(seeds)]
        converged = sum(result.status == "converged" for result, _ in runs)
        iterations = statistics.median(result.summary["iterations"] for result, _ in runs)
        spread = (f"{value:.2g}" for value in np.quantile([rmsd for _, rmsd in runs], [0, 0.5, 1]))
        yield loss, f"{converged} of {seeds}", f"{iterations:,.0f}", *spread


def protein(seeds: int) -> Rows:
    """The 70 C-alpha atoms of 1A8O from their 511 distances below 10 Å, on three agents."""
    return _protein_rows(seeds, 0, "squared")


def outliers(seeds: int) -> Rows:
    """The same protein with 5% of its distances doubled, which each seed draws anew."""
    return _protein_rows(seeds, OUTLIERS, "squared", "soft_l1")


def large(seeds: int) -> Rows:
    """Synthetic problems on two agents. Time and memory include starting and making the data."""
    yield (
        "problem",
        "status",
        "iterations",
        "error",
        "fidelity",
        "seconds",
        "in auto",
        "largest rank",
    )
    for label, (operator, dimension, rank, count) in LARGE.items():
        synthetic = {"dimension": dimension, "rank": rank, "measurements": count}
        run = on_ranks({"operator": operator, "synthetic": synthetic}, PAIR, rank=rank)
        summary = run.value.summary
        yield (
            label,
            summary["status"],
            str(summary["iterations"]),
            f"{summary['relative_error']:.0e}",
            f"{summary['fidelity']:.6f}" if "fidelity" in summary else "",
            f"{run.seconds:.1f}",
            f"{summary['seconds']:.1f}",
            megabytes(run.peak_bytes),
        )


TABLES = {table.__name__: table for table in (ions, protein, outliers, large)}


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description="Run the applications on MPI ranks.")
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}")
    parser.add_argument("--seeds", type=int, default=10, help="for the protein")
    chosen = parser.parse_args(arguments)
    if unknown := set(chosen.tables) - set(TABLES):
        parser.error(f"no such table: {', '.join(sorted(unknown))}")
    for name in chosen.tables or TABLES:
        print(f"\n{TABLES[name].__doc__}")
        if name != "large" and "DMSENSE_DATA" not in os.environ:
            print("Skipped: DMSENSE_DATA is not set.")
            continue
        rows = TABLES[name](chosen.seeds)
        print_table(next(rows), rows)


if __name__ == "__main__":
    main(sys.argv[1:])
