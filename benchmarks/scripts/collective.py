"""cmfrec's alternating least squares with offsets, on all the cores: FOLDER RANK RIDGE [SWEEPS].

By default it makes ten sweeps of conjugate gradients. Given SWEEPS, it makes so many with Cholesky
factors, which is faster at a low rank. Both are in single precision.
"""

import os
import sys

import numpy as np
from cmfrec import CMF
from scipy.sparse import coo_matrix

from benchmarks.scripts import pooled, save

rank, ridge = int(sys.argv[2]), float(sys.argv[3])
tuning = {"use_cg": False, "niter": int(sys.argv[4])} if sys.argv[4:] else {}
i, j, y = pooled("i", "j", "value")


def solve() -> np.ndarray:
    threads = int(os.environ["OMP_NUM_THREADS"])
    quiet = {"precompute_for_predictions": False, "verbose": False}
    model = CMF(rank, ridge, nthreads=threads, **quiet, **tuning)
    model.fit(coo_matrix((y, (i, j))))
    left = np.column_stack([model.A_, model.user_bias_ + model.glob_mean_, np.ones(len(model.A_))])
    return np.vstack([left, np.column_stack([model.B_, np.ones(len(model.B_)), model.item_bias_])])


save(solve)
