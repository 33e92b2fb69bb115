"""The quantities in the analysis of Maros and Scutari, for the stacked iterate U of shape (md, r).

The stacked truth is Z* = 1 1^T ⊗ X X^H. Singular values are divided by sqrt(m), so that they
compare with X's whatever the number of agents.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dmsense_mpi.arrays import Array, adjoint, gaussian, in_joint_basis, relative_difference
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.measurements import Measurements

RIP_SAMPLES = 100
LOW_ERROR_FACTOR = 10  # the error counts as low within this factor of its least value


def quantities(factors: Array, truth: Array, subspace: Array | None) -> dict[str, Array]:
    """The columns that `log.theory` adds, for iterates of shape (b, m, d, r).

    `subspace` holds the top r* eigenvectors of M = (1/N) sum_j y_j A_j, if they are known.
    """
    count, agents, _, rank = factors.shape
    true_rank = truth.shape[1]
    stacked = factors.reshape(count, -1, rank) / np.sqrt(agents)
    if rank < true_rank:
        stacked = np.pad(stacked, ((0, 0), (0, 0), (0, true_rank - rank)))
    known = np.hstack([truth] if subspace is None else [truth, subspace])
    iterate, known = in_joint_basis(stacked, np.tile(known, (agents, 1)) / np.sqrt(agents))
    target, true_values = known[..., :true_rank], np.linalg.svd(truth, compute_uv=False)

    left, values, _ = np.linalg.svd(iterate, full_matrices=False)
    # Equation (18): Q holds the right singular vectors of V_Z*^H U.
    split = iterate @ adjoint(np.linalg.svd(adjoint(np.linalg.qr(target).Q) @ iterate).Vh)
    error = relative_difference(iterate @ adjoint(iterate), target @ adjoint(target))
    frobenius_over_spectral = np.linalg.norm(true_values**2) / true_values[0] ** 2
    columns = {
        "test_error": error * frobenius_over_spectral,  # of (15)
        "singular_ratio": values[:, true_rank - 1] / true_values[-1],  # of Figure 1c
        "signal": np.linalg.svd(split[..., :true_rank], compute_uv=False)[:, -1],
        "noise": _norm(split[..., true_rank:]),
    }
    if subspace is not None:  # Figure 1b
        top, wanted = left[..., :true_rank], known[..., true_rank:]
        columns["misalignment"] = _norm(top - wanted @ (adjoint(wanted) @ top))
    return columns


def landmarks(metrics: Mapping[str, Array]) -> dict[str, Any]:
    """Where the spectral phase ends, and the interval of Corollary 1 in which the error is low.

    The spectral phase is a power method on M, so it ends where U is best aligned with M.
    """
    iterations, error = metrics["iteration"], metrics["test_error"]
    best = int(error.argmin())
    high = np.flatnonzero(error > LOW_ERROR_FACTOR * error[best])
    first = high[high < best].max(initial=-1) + 1
    last = high[high > best].min(initial=len(error)) - 1
    found: dict[str, Any] = {"low_error_interval": iterations[[first, last]].tolist()}
    if "misalignment" in metrics:
        found["spectral_phase_end"] = int(iterations[metrics["misalignment"].argmin()])
    return found


def spectral_subspace(pooled: Measurements, rank: int) -> Array:
    """The top eigenvectors of M, from products with it."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    operator, weights = pooled.operator, pooled.weight * pooled.y
    size = operator.dimension
    if rank >= size - 1:  # ARPACK cannot find nearly all, and then d is small
        matrix = operator.product(weights, np.eye(size, dtype=operator.dtype))
        return np.linalg.eigh(matrix).eigenvectors[:, -rank:]
    product = LinearOperator(
        (size, size), lambda v: operator.product(weights, v.reshape(size, 1)), dtype=operator.dtype
    )
    start = gaussian(stream(0, "eigenvectors"), (size,), operator.dtype)
    return np.linalg.qr(eigsh(product, rank, which="LA", v0=start)[1]).Q


def sampled_rip(
    shares: Iterable[Measurements], dimension: int, dtype: DTypeLike, rank: int, seed: int
) -> float:
    """The largest | ‖A(Z)‖^2 / ‖Z‖_F^2 − 1 | over random symmetric Z of this rank.

    This is a lower bound on the RIP constant of definition (6), which takes the worst Z of all.
    """
    rng, rank = stream(seed, "rip"), min(rank, dimension)
    bases = np.linalg.qr(gaussian(rng, (RIP_SAMPLES, dimension, rank), dtype)).Q
    values = rng.standard_normal((RIP_SAMPLES, 1, rank))
    positive, negative = bases * np.sqrt(values.clip(0)), bases * np.sqrt((-values).clip(0))
    energy, count = np.zeros(RIP_SAMPLES), 0
    for share in shares:
        measure, count = share.operator.measure, count + len(share.y)
        for i in range(RIP_SAMPLES):
            energy[i] += np.sum((measure(positive[i]) - measure(negative[i])) ** 2)
    return float(np.abs(energy / count / np.sum(values**2, axis=(1, 2)) - 1).max())


def in_network_tolerance(rho: float, agents: int, delta: float) -> float:
    """Delta of Lemma 1, equation (11), for a mixing step's rho and the RIP constant of rank 2r."""
    return rho**2 * 4 * agents**5 * (1 + 2 * delta) * (1 + delta) / delta


def _norm(matrices: Array) -> Array:
    """Each matrix's largest singular value, or 0 if it has no columns."""
    return np.linalg.svd(matrices, compute_uv=False).max(axis=-1, initial=0)
