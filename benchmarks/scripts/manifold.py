"""Pymanopt on packed triangles: FOLDER ACCURACY OPTIMIZER."""

import sys

import numpy as np
import pymanopt

from benchmarks.scripts.packed import MOST_ITERATIONS, Cost, from_a_spectral_start


def solve(cost: Cost, start: np.ndarray) -> None:
    """On the PSD matrices of fixed rank, with exact derivatives and the preconditioner U^T U."""
    manifold = pymanopt.manifolds.PSDFixedRank(*start.shape)
    on_manifold = pymanopt.function.numpy(manifold)
    task = pymanopt.Problem(
        manifold,
        on_manifold(lambda factor: cost.value(factor)),
        euclidean_gradient=on_manifold(lambda factor: cost.gradient(factor)),
        euclidean_hessian=on_manifold(lambda factor, step: cost.hessian(factor, step)),
        preconditioner=lambda factor, step: step @ np.linalg.inv(factor.T @ factor),
    )
    getattr(pymanopt.optimizers, sys.argv[3])(
        max_iterations=MOST_ITERATIONS, min_gradient_norm=0, min_step_size=0, verbosity=0
    ).run(task, initial_point=start)


from_a_spectral_start(solve, float(sys.argv[2]))
