"""Tomography: the time and the memory for 7 qubits, and for few shots of 12."""

from benchmarks.problems import Problem, Synthetic
from benchmarks.processes import dmsense
from benchmarks.races import CORES
from benchmarks.tables import check, duration, exit_status, megabytes, print_table, verdict
from benchmarks.timing import require_close

# N shots leave a pure state of dimension d an infidelity of d / N at best, here 0.04.
# Twice that fails.
FIDELITY = 0.92


def seven_qubits() -> None:
    problem = Problem(Synthetic(2**7, 1, 3**7, shots=1000), 1, "pauli")
    result, seconds, peak = dmsense(problem.experiment(CORES, method="auto", loss="likelihood"))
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


def few_shots() -> None:
    """20,000 random settings of 5 shots."""
    problem = Problem(Synthetic(2**12, 1, 20_000, shots=5), 1, "pauli")
    result, seconds, peak = dmsense(problem.experiment(CORES, method="auto", loss="likelihood"))
    summary = result.summary
    check(f"12 qubits reach a fidelity of {FIDELITY}", summary["fidelity"] >= FIDELITY)
    row = (
        f"12 qubits, {summary['status']} in {summary['iterations']} iterations",
        *map(duration, (summary["seconds"], seconds)),
        f"{summary['fidelity']:.3f}",
        megabytes(peak),
        verdict("≤ 500 MB", peak <= 5e8),
    )
    print_table(("work", "solve", "whole process", "fidelity", "largest rank", "target"), [row])


def main() -> int:
    seven_qubits()
    few_shots()
    return exit_status()
