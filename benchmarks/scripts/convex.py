"""The least trace of a PSD matrix, with CVXPY and SCS: FOLDER TOLERANCE.

That is the nuclear norm in its faster form: the cone of `normNuc` is twice as wide.
"""

import sys

import cvxpy as cp
import numpy as np

from benchmarks.scripts import folder, save
from benchmarks.scripts.packed import Packed

size = len(np.load(folder() / "truth.npy"))
data, matrix = Packed(size), cp.Variable((size, size), PSD=True)
met = (data.rows * data.twice) @ matrix[data.upper] == data.y
program = cp.Problem(cp.Minimize(cp.trace(matrix)), [met])


def solve() -> np.ndarray:
    """With SCS's dense factorization, which is its fastest here."""
    program.solve(solver=cp.SCS, eps=float(sys.argv[2]), linear_solver="cpu_dense")
    return np.asarray(matrix.value)


save(solve)
