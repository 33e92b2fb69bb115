"""What the data can say about the rank."""

from collections.abc import Iterator

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.pooled import unknowns

_NEGLIGIBLE = 1e-5  # of the largest eigenvalue: what surplus columns keep under gradient descent
_SEEN = 30.0  # in misfits: the data would show a surplus column of that share, so it is none
_ROUNDING = 1e-13
_NOISE_MARGIN = 3.0


def effective_rank(eigenvalues: Array, misfit: float, dimension: int, measurements: int) -> int:
    """The number of eigenvalues that are neither negligible nor what noise alone would give.

    `misfit` is ‖predictions − y‖ / ‖y‖. Were all of it noise, a surplus column would fit it with
    an eigenvalue of up to about 2 misfit ‖Z‖_F sqrt(d/N), the edge of a random matrix's spectrum.
    """
    noise = _NOISE_MARGIN * misfit * np.sqrt(dimension / max(measurements, 1))
    negligible = np.clip(_SEEN * misfit, _ROUNDING, _NEGLIGIBLE)
    floor = max(negligible * eigenvalues[0], min(noise, 0.5) * np.linalg.norm(eigenvalues))
    return int((eigenvalues > floor).sum())


def too_few_measurements(
    measurements: int, dimension: int, rank: int, complex_valued: bool
) -> Iterator[str]:
    """A warning if a matrix of this rank has more degrees of freedom than there are data."""
    rank, needed = min(rank, dimension), unknowns(dimension, rank, complex_valued)
    if measurements < needed:
        yield (
            f"there are fewer measurements ({measurements:,}) than unknowns ({needed:,} at rank "
            f"{rank}), so other matrices may fit as well. Lower solver.rank, or measure more."
        )
