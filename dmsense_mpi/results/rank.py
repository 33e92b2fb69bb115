"""What the data can say about the rank."""

from collections.abc import Iterator

import numpy as np

from dmsense_mpi.arrays import Array

_NEGLIGIBLE = 1e-5  # of the largest eigenvalue: what surplus columns keep under gradient descent
_NOISE_MARGIN = 3.0
_EXACT_FIT, _NO_FIT = 1e-3, 0.99  # misfits outside these say nothing about the rank


def effective_rank(eigenvalues: Array, misfit: float, dimension: int, measurements: int) -> int:
    """The number of eigenvalues that are neither negligible nor what noise alone would give.

    `misfit` is ‖predictions − y‖ / ‖y‖. Were all of it noise, a surplus column would fit it with
    an eigenvalue of up to about 2 misfit ‖Z‖_F sqrt(d/N), the edge of a random matrix's spectrum.
    """
    noise = _NOISE_MARGIN * misfit * np.sqrt(dimension / max(measurements, 1))
    floor = max(_NEGLIGIBLE * eigenvalues[0], min(noise, 0.5) * np.linalg.norm(eigenvalues))
    return int((eigenvalues > floor).sum())


def too_low(rank: int, effective: int, misfit: float, dimension: int) -> Iterator[str]:
    """A warning if every column carries signal and the data are still not explained."""
    if effective == rank < dimension and _EXACT_FIT < misfit < _NO_FIT:
        yield (
            f"the rank may be too low: no column of {rank} is spare, and the fit misses the data "
            f"by {misfit:.1%}. If that is more than their noise, raise solver.rank. data.holdout "
            "shows whether it helps."
        )


def too_few_measurements(
    measurements: int, dimension: int, rank: int, complex_valued: bool
) -> Iterator[str]:
    """A warning if a matrix of this rank has more degrees of freedom than there are data."""
    rank = min(rank, dimension)
    unknowns = dimension * rank - rank * (rank - 1) // 2
    if complex_valued:
        unknowns = 2 * dimension * rank - rank**2
    if measurements < unknowns:
        yield (
            f"there are fewer measurements ({measurements:,}) than unknowns ({unknowns:,} at rank "
            f"{rank}), so other matrices may fit as well. Lower solver.rank, or measure more."
        )
