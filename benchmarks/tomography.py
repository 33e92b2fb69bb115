"""Tomography: the time and the memory for 7 qubits, and for few shots of 12."""

from collections.abc import Callable
from statistics import median

from benchmarks.problems import Problem
from benchmarks.processes import dmsense
from benchmarks.races import CORES
from benchmarks.tables import (
    Comparison,
    duration,
    megabytes,
    print_comparisons,
    print_table,
    verdict,
)
from benchmarks.timing import Timed, in_turn, require_close, timed
from dmsense_mpi.sensing.losses import Likelihood
from dmsense_mpi.sensing.measurements import Measurements, single_threaded
from dmsense_mpi.settings import Synthetic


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
    """20,000 random settings of 5 shots, and one gradient beside that over all their outcomes."""
    problem = Problem(Synthetic(2**12, 1, 20_000, shots=5), 1, "pauli")
    result, seconds, peak = dmsense(problem.experiment(CORES, method="auto", loss="likelihood"))
    summary, share = result.summary, problem.share(0, CORES)

    def gradient(form: Measurements) -> Callable[[], Timed]:
        loss, factor = Likelihood(form.y, form.weight), problem.true_factor()
        return lambda: timed(lambda: form.operator.loss_and_gradient(factor, loss)[1])

    with single_threaded():
        runs = in_turn({"seen": gradient(share), "all": gradient(share.in_full())}, 3)
    require_close("the seen outcomes", runs["seen"][0].answer, runs["all"][0].answer, 1e-6)
    seen, every = (median(run.seconds for run in each) for each in runs.values())
    print_comparisons([Comparison("a gradient of 12 qubits", seen, "all outcomes", every, 20)])
    row = (
        f"12 qubits, {summary['status']} in {summary['iterations']} iterations",
        *map(duration, (summary["seconds"], seconds)),
        f"{summary['fidelity']:.3f}",
        megabytes(peak),
        verdict("≤ 500 MB", peak <= 5e8),
    )
    print_table(("work", "solve", "whole process", "fidelity", "largest rank", "target"), [row])


def main() -> None:
    seven_qubits()
    few_shots()
