"""Tomography, completion and sketching with `method: auto`, on MPI ranks.

    python -m benchmarks.applications [TABLE ...]

Every run is the ordinary `dmsense run`, with only the method, the rank and the loss set. The table
`ions` reads measured data from the folder that DMSENSE_DATA names.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import ROOT, Finished, dmsense, execute
from benchmarks.tables import Rows, check, measured, megabytes, print_chosen
from dmsense_mpi import Result

TOPOLOGIES = ROOT / "topologies"
ABILENE, PAIR = TOPOLOGIES / "abilene.yaml", TOPOLOGIES / "pair.yaml"
SITES = 11  # of Abilene
AGREEMENT = 1e-3  # of two fits of one state, which 200 shots leave some 1e-2 from the truth
EXACT = 1e-8  # the relative error on data with no noise
LARGE = {
    "10 qubits, 20,000 Pauli expectations": ("pauli", 2**10, 1, 20_000),
    "d = 20,000, rank 5, 2,000,000 entries": ("entries", 20_000, 5, 2_000_000),
    "d = 1,000, rank 5, 30,000 sketches": ("rank_one", 1_000, 5, 30_000),
}


def on_ranks(
    data: dict[str, Any], topology: Path, seed: int = 0, **solver: Any
) -> Finished[Result]:
    """`dmsense run` on one rank per agent and one that logs."""
    solver = {"method": "auto", **solver}
    network = {"topology": str(topology)}
    return dmsense({"seed": seed, "data": data, "network": network, "solver": solver})


def over_abilene(file: Path, operator: str, **settings: Any) -> Result:
    """Deal a file out with `dmsense split`, and fit the shares."""
    with tempfile.TemporaryDirectory() as folder:
        split = ["split", str(file.absolute()), "--agents", str(SITES), "--out", folder]
        execute([sys.executable, "-m", "dmsense_mpi", *split], 1)
        data = {"operator": operator, "files": f"{folder}/agent{{agent}}{file.suffix}"}
        return on_ranks(data, ABILENE, **settings).value


def fidelity(state: np.ndarray, target: np.ndarray) -> float:
    """Of the states U U^H and X X^H, given their factors."""
    return float(np.linalg.norm(target.conj().mT @ state, "nuc") ** 2)


def ions() -> Rows:
    """Ten measured states of three ions over Abilene: the likelihood fit at rank 8."""
    reference = np.load(measured("ion3/reference.npz"))
    kets, roots = reference["target_kets"].T, np.sqrt(reference["weights"])
    yield "state", "status", "iterations", "rounds", "distance to the authors' fit", "fidelity"
    states = []
    for number, published in enumerate(reference["authors_rho"]):
        file = measured(f"ion3/counts/state{number}.csv")
        result = over_abilene(file, "pauli", rank=8, loss="likelihood")
        states.append(roots[number] * result.state)
        distance = np.linalg.norm(result.state @ result.state.conj().mT - published)
        check(f"state {number} is within {AGREEMENT:g} of the authors' fit", distance < AGREEMENT)
        cost = (f"{result.summary[key]:,}" for key in ("iterations", "gossip_rounds"))
        overlap = fidelity(result.state, kets[:, [number]])
        yield str(number), result.status, *cost, f"{distance:.1e}", f"{overlap:.4f}"
    yield "mixture", "", "", "", "", f"{fidelity(np.hstack(states), kets * roots):.5f}"


def large() -> Rows:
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
        solved = summary["status"] == "converged" and summary["relative_error"] < EXACT
        check(f"{label}: converges to within {EXACT:g}", solved)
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


def main(arguments: Sequence[str] = ()) -> int:
    return print_chosen((ions, large), arguments, "Run the applications on MPI ranks.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
