"""`entries`: matrix completion."""

import numpy as np

from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.formats.table import Table
from dmsense_mpi.sensing.components import pattern
from dmsense_mpi.sensing.kind import Answers, Kind, Layout
from dmsense_mpi.sensing.kinds.pairs import Pairs
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.settings import Data

CHUNK = 2**12  # pairs whose rows of the factor are gathered at once, and stay in the cache
_NEGLIGIBLE = 1e-4  # of the largest singular value: such a column changes Z by only 1e-8
_DOMINANT = 0.2  # the share of a direction that one row must hold to earn a warning
_CHANCE = 25  # a row of a random factor holds r/d, and hardly ever more than (2 r + this)/d


class Entries(Pairs):
    """y = Z[i, j]."""

    kind = "entries"

    def __init__(self, pairs: Array, dimension: int) -> None:
        super().__init__(pairs, dimension)
        self._pattern = pattern(pairs, dimension)
        self._mirrored = self._pattern.T

    def measure(self, factor: Array) -> Array:
        entries, conjugate = np.empty(self.count), factor.conj()
        for chunk in slices(self.count, CHUNK):
            left = factor.take(self._pattern.row[chunk], axis=0)
            right = conjugate.take(self._pattern.col[chunk], axis=0)
            entries[chunk] = np.einsum("kr,kr->k", left, right).real
        return entries

    def product(self, weights: Array, block: Array) -> Array:
        self._pattern.data = self._mirrored.data = weights / 2
        return self._pattern @ block + self._mirrored @ block


def _read(table: Table, data: Data) -> Measurements:
    y = table.reals("y")
    return Measurements(Entries.read(table, len(y), data), y, table.weights(len(y)))


def _completed(estimate: Array, truth: Array | None) -> Answers:
    """A spare column on a few rows, no pair of which is measured, changes no prediction."""
    axes, lengths, _ = np.linalg.svd(estimate, full_matrices=False)
    axes = axes[:, lengths > _NEGLIGIBLE * lengths[0]]
    leverage = np.linalg.norm(axes, axis=1) ** 2
    if leverage.max() <= max(_DOMINANT, (2 * axes.shape[1] + _CHANCE) / len(axes)):
        return Answers()
    doubt = (
        f"one of the {len(axes):,} rows holds {leverage.max():.0%} of a direction of the fit. "
        "Unless the diagonal is measured, that may be a spare column which the data do not "
        "determine. Lower solver.rank, or add the diagonal entries."
    )
    return Answers(warnings=[doubt])


KIND = Kind(
    Entries.kind,
    (Layout(("i", "j", "value"), _read, whole=("i", "j")),),
    indexed=True,
    ensemble=Entries.ensemble,
    interpret=_completed,
)
