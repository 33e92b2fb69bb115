"""Alternating least squares from a truncated SVD: FOLDER RANK RIDGE ENOUGH.

It is stopped as soon as its objective is down to ENOUGH, which favours it. It is timed in its best
form: on sparse products, and with L and R balanced after each sweep, which it would be slow to do.
"""

import sys

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

from benchmarks.scripts import pooled, save
from benchmarks.textbook import best_factor

_MOST_SWEEPS = 10_000
rank, ridge, enough = int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4])
i, j, y = pooled("i", "j", "value")


def solve() -> np.ndarray:
    values, seen = (csr_array((each, (i, j))) for each in (y, np.ones(len(y))))
    turned = seen.T.tocsr(), values.T.tocsr()
    _, sizes, axes = svds(values, rank, tol=1e-2, rng=0)
    right = axes.T * np.sqrt(sizes * np.prod(seen.shape) / len(y))
    for _ in range(_MOST_SWEEPS):
        left = best_factor(seen, values, right, ridge)
        right = best_factor(*turned, left, ridge)
        # At the best R for this L, the objective has this short form.
        if y @ y - np.vdot(right, turned[1] @ left) + ridge * np.vdot(left, left) <= enough:
            break
        (_, of_left), (basis, of_right) = np.linalg.qr(left), np.linalg.qr(right)
        _, sizes, axes = np.linalg.svd(of_left @ of_right.T)
        right = basis @ axes.T * np.sqrt(sizes)
    return np.vstack([left, right])


save(solve)
