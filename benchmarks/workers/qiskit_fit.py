"""State tomography with the least-squares fitter of qiskit-experiments."""

from typing import Any

import numpy as np
from qiskit_experiments.library.tomography import basis, fitters

from benchmarks.problems import Problem
from benchmarks.timing import timed
from dmsense_mpi.sensing.kinds.pauli.counts import PauliCounts

_QISKIT_BASES = np.array([1, 2, 0])  # of X, Y and Z


def least_squares(problem: Problem) -> dict[str, Any]:
    """The fitter's call alone, over all PSD matrices. The trace is free, as in the product."""
    share = problem.share()
    assert isinstance(share.operator, PauliCounts)
    settings = _QISKIT_BASES[share.operator.letters[:, ::-1]]  # its qubit 0 is the last factor
    counts = np.rint(share.y * share.weight).astype(int).reshape(1, len(settings), -1)
    arrays = counts, counts[0].sum(axis=1), settings, np.zeros((len(settings), 0), int)
    options = {"trace": None, "trace_preserving": False}
    pauli = basis.PauliMeasurementBasis()
    return timed(lambda: fitters.cvxpy_linear_lstsq(*arrays, pauli, **options)[0])._asdict()
