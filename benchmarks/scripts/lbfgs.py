"""SciPy's L-BFGS on packed triangles: FOLDER ACCURACY."""

import sys

import numpy as np
from scipy.optimize import minimize

from benchmarks.scripts.packed import MOST_ITERATIONS, Cost, from_a_spectral_start


def solve(cost: Cost, start: np.ndarray) -> None:
    def both(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        factor = numbers.reshape(start.shape)
        return cost.value(factor), cost.gradient(factor).ravel()

    options = {"ftol": 0, "gtol": 0, "maxiter": MOST_ITERATIONS, "maxcor": 30}
    minimize(both, start.ravel(), jac=True, method="L-BFGS-B", options=options)


from_a_spectral_start(solve, float(sys.argv[2]))
