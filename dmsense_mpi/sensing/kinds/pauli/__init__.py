"""`pauli`: a quantum state, from the counts of Pauli settings or from expectations."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.formats.table import Format
from dmsense_mpi.sensing.kind import Answers, Ensemble, Kind, random_axes
from dmsense_mpi.sensing.kinds import states
from dmsense_mpi.sensing.kinds.pauli.columns import COUNTS, EXPECTATIONS
from dmsense_mpi.sensing.kinds.pauli.counts import PauliCounts
from dmsense_mpi.sensing.kinds.pauli.expectations import LETTERS, PauliExpectations
from dmsense_mpi.sensing.kinds.pauli.tallies import counted
from dmsense_mpi.sensing.shuffle import Shuffle
from dmsense_mpi.settings import Synthetic

TRACE_TOLERANCE = 0.1  # a fitted state whose trace is further from 1 earns a warning


def _ensemble(problem: Synthetic, order: Generator) -> Ensemble:
    """Settings or strings without replacement. The identity comes first: it fixes the trace."""
    qubits = problem.dimension.bit_length() - 1
    if problem.dimension != 2**qubits or not 1 <= qubits <= limits.QUBITS:
        raise InputError(
            f"dimension is {problem.dimension}, but the operator pauli needs 2^q for q qubits: "
            f"2, 4, 8, ..., up to 2^{limits.QUBITS}."
        )
    base = 3 if problem.shots else len(LETTERS)
    shuffle = Shuffle(base**qubits, order)
    offset = shuffle.total - 1 - shuffle(np.array([0]))  # the last string is all I, or all Z

    def draw(rng: Generator, positions: Array) -> Array:
        numbers = (shuffle(positions) + offset) % shuffle.total
        return (numbers[:, None] // base ** np.arange(qubits) % base).astype(np.uint8)

    if problem.shots:
        return Ensemble(draw, PauliCounts, width=8, group=problem.dimension, counted=counted)
    return Ensemble(draw, PauliExpectations, width=8)


def _truth(problem: Synthetic, rng: Generator, spectrum: Array) -> Array:
    return random_axes(replace(problem, complex=True), rng, spectrum / np.linalg.norm(spectrum))


def _state(estimate: Array, truth: Array | None) -> Answers:
    trace, state = float(np.linalg.norm(estimate) ** 2), states.of_trace_one(estimate)
    values = {"trace": trace} | states.figures_of(state, truth)
    doubt = Diagnostic(
        "trace_not_one",
        f"the fit has trace {trace:.3g}, and scaling it to 1 changes its predictions. Raise "
        "solver.rank or solver.iterations; with expectations, list the identity with value 1, "
        "and mark it `exact`.",
    )
    return Answers(values, {states.FILE: state}, [doubt] * (abs(trace - 1) > TRACE_TOLERANCE))


KIND = Kind(
    PauliCounts.kind,
    (COUNTS, EXPECTATIONS),
    formats={".json": Format(f"{__name__}.json_counts", "JSON")},
    models=(),
    tell=review.tell,
    review=review.review,
    ensemble=_ensemble,
    truth=_truth,
    takes=("complex", "shots"),
    interpret=_state,
    files=(states.FILE,),
    uncertain=states.UNCERTAIN,
    figures=states.FIGURES,
)
