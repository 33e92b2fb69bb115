"""Tomography from all settings: 5 qubits beside qiskit-experiments, and the memory for 7."""

from dataclasses import replace
from functools import partial

from benchmarks.problems import Problem
from benchmarks.processes import dmsense
from benchmarks.solve import CORES, auto, peer, race
from benchmarks.tables import duration, megabytes, print_comparisons, print_table, verdict
from benchmarks.timing import require_close
from dmsense_mpi.settings import Synthetic

SHOTS = 1000
RANK = 8  # no lower than that of the least-squares fit over all PSD matrices, so the fits are one
TOLERANCE = 1e-5
AGREEMENT = 1e-3  # of the fits. The shots leave both about 3e-2 from the true state.


def pure_state(qubits: int) -> Problem:
    return Problem(Synthetic(2**qubits, 1, 3**qubits, shots=SHOTS), RANK, "pauli")


def beside_qiskit() -> None:
    problem = pure_state(5)
    ours = partial(auto, problem, TOLERANCE)
    peers = {"qiskit-experiments": partial(peer, "qiskit_fit:least_squares", problem)}
    (row,) = race("5-qubit tomography", ours, peers, ours().value.answer, AGREEMENT)
    print_comparisons([replace(row, speedup=5)])


def seven_qubits() -> None:
    problem = pure_state(7)
    result, seconds, peak = dmsense(problem.experiment(CORES, method="auto", tolerance=TOLERANCE))
    error = require_close("dmsense", result.matrix(), problem.truth(), 0.05)
    times = duration(result.summary["seconds"]), duration(seconds)
    print_table(
        ("work", "solve", "whole process", "error", "largest rank", "target"),
        [
            (
                "7-qubit tomography",
                *times,
                f"{error:.1e}",
                megabytes(peak),
                verdict("≤ 1 GB", peak <= 1e9),
            )
        ],
    )


def main() -> None:
    beside_qiskit()
    seven_qubits()
