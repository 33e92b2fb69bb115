"""What the data can say about the rank."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.results.coverage import thin
from dmsense_mpi.results.facts import Totals

_NEGLIGIBLE = 1e-5  # of the largest eigenvalue: what surplus columns keep under gradient descent
_SEEN = 30.0  # in misfits: the data would show a surplus column of that share, so it is none
_ROUNDING = 1e-13
_NOISE_MARGIN = 3.0


def effective_rank(eigenvalues: Array, misfit: float, dimension: int, measurements: float) -> int:
    """The number of eigenvalues that are neither negligible nor what noise alone would give.

    `misfit` is ‖predictions − y‖ / ‖y‖. Were all of it noise, a surplus column would fit it with
    an eigenvalue of up to about 2 misfit ‖Z‖_F sqrt(d/N), the edge of a random matrix's spectrum.
    """
    noise = _NOISE_MARGIN * misfit * np.sqrt(dimension / max(measurements, 1))
    negligible = np.clip(_SEEN * misfit, _ROUNDING, _NEGLIGIBLE)
    floor = max(negligible * eigenvalues[0], min(noise, 0.5) * np.linalg.norm(eigenvalues))
    return int((eigenvalues > floor).sum())


def too_few_measurements(totals: Totals, rank: int) -> Iterator[Diagnostic]:
    """A warning if a matrix of this rank has more degrees of freedom than there are data."""
    model = replace(totals.model, dimension=totals.measured) if totals.nodes.table else totals.model
    rank, measurements = min(rank, model.highest_rank), totals.independent
    if measurements >= (needed := model.unknowns(rank, totals.complex_valued)):
        yield from thin(totals, rank)
    else:
        yield (
            Diagnostic(
                "too_few_measurements",
                f"there are fewer measurements ({measurements:,}) than unknowns ({needed:,} at "
                f"rank {rank}), so other matrices may fit as well. Lower solver.rank, or measure "
                "more.",
            )
        )


def not_the_nearest(totals: Totals, rank: int) -> Iterator[Diagnostic]:
    """Whoever gives every entry, some of them exact, may want the nearest matrix of any rank."""
    highest = totals.model.highest_rank
    if totals.exact and totals.independent >= totals.model.unknowns(highest, totals.complex_valued):
        yield (
            Diagnostic(
                "not_the_nearest",
                f"rank: auto chose rank {rank}, which best predicts entries that the fit has not "
                "seen. For the matrix that is nearest to the given one, set solver.rank: "
                f"{highest}.",
            )
        )
