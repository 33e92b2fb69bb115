"""`entries`: matrix completion."""

from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, gathered
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.formats.table import Table
from dmsense_mpi.sensing.blocks import Block, Shape
from dmsense_mpi.sensing.components import pattern
from dmsense_mpi.sensing.kind import Answers, Kind, Layout
from dmsense_mpi.sensing.kinds.pairs import Pairs
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.models import DOMINANT, leverage
from dmsense_mpi.settings import Data

_CHANCE = 25  # a row of a random factor holds r/d, and hardly ever more than (2 r + this)/d


class Entries(Pairs):
    """y = Z[i, j]."""

    kind = "entries"

    def __init__(self, pairs: Array, dimension: int) -> None:
        super().__init__(pairs, dimension)
        self._pattern = pattern(pairs, (dimension, dimension))
        self._mirrored = self._pattern.T

    def measure(self, factor: Array) -> Array:
        return gathered(factor, factor, *self._pattern.coords).real

    def product(self, weights: Array, block: Array) -> Array:
        self._pattern.data = self._mirrored.data = weights / 2
        return self._pattern @ block + self._mirrored @ block

    def traces(self) -> Array:
        return np.equal(*self.pairs.T).astype(float)

    def coverage(self, used: Array) -> Array:
        return np.bincount(self.pairs[used].ravel(), minlength=self.dimension)

    def in_shape(self, shape: Shape) -> "Cells":
        if (beyond := (self.pairs >= shape).any(axis=1)).any():
            raise InputError(
                f"the entry {self.pairs[beyond.argmax()].tolist()}, counting from 0, lies outside "
                f"the shape {list(shape)}. Correct that, or index_base."
            )
        return Cells(self.pairs, shape)


class Cells(Block):
    """y = Z[i, j] of a rectangular Z."""

    kind = Entries.kind

    def __init__(self, pairs: Array, shape: Shape, parts: int = 1) -> None:
        super().__init__(len(pairs), shape, parts, complex_valued=False)
        self.pairs, self._pattern = pairs, pattern(pairs, shape)
        self._mirrored = self._pattern.T

    def components(self, used: Array) -> Array:
        return self._in_the_factor().components(used[:: self.parts])

    def coverage(self, used: Array) -> Array:
        return self._in_the_factor().coverage(used[:: self.parts])

    def identities(self) -> tuple[Array, int]:
        return self._in_the_factor().identities()

    def _in_the_factor(self) -> Entries:
        return Entries(self.pairs + np.array([0, self.shape[0]]), self.dimension)

    def _values(self, left: Array, right: Array) -> Array:
        return gathered(left, right, *self._pattern.coords)

    def _sum(self, weights: Array) -> tuple[Any, Any]:
        self._pattern.data = self._mirrored.data = weights
        return self._pattern, self._mirrored

    def _of(self, chosen: Array | slice, parts: int) -> "Cells":
        return Cells(self.pairs[chosen], self.shape, parts)


def _read(table: Table, data: Data) -> Measurements:
    y = table.numbers("y") if data.shape else table.reals("y")
    operator, ends = Entries.read(table, len(y), data)
    return Measurements(operator, y, table.weights(len(y)), ends=ends)


def _completed(estimate: Array, truth: Array | None) -> Answers:
    """A spare column on a few rows, no pair of which is measured, changes no prediction."""
    share, rank = leverage(estimate)
    if share <= max(DOMINANT, (2 * rank + _CHANCE) / len(estimate)):
        return Answers()
    doubt = Diagnostic(
        "spare_column",
        f"one of the {len(estimate):,} rows holds {share:.0%} of a direction of the fit. "
        "Unless the diagonal is measured, that may be a spare column which the data do not "
        "determine. Lower solver.rank, or add the diagonal entries.",
    )
    return Answers(warnings=[doubt])


KIND = Kind(
    Entries.kind,
    (Layout(("i", "j", "value"), _read, whole=("i", "j"), labels=("i", "j")),),
    indexed=True,
    models=("shape", "floor", "predict"),
    ensemble=Entries.ensemble,
    takes=("rows",),
    interpret=_completed,
)
