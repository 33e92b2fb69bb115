"""`entries`: matrix completion."""

from functools import cached_property
from typing import Any

import numpy as np

from dmsense_mpi.applications.tables.rectangle import Cells
from dmsense_mpi.arrays import Array, gathered
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.experiment.application import Answers, Application
from dmsense_mpi.formats.table import Table
from dmsense_mpi.methods.units import in_mixed_units
from dmsense_mpi.sensing.kind import Kind, Layout
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.models import DOMINANT, leverage
from dmsense_mpi.sensing.nodes import Nodes, pattern
from dmsense_mpi.sensing.operator import Shape
from dmsense_mpi.sensing.pairs import ENDS, ROW_AND_COLUMN, VALUE, Pairs
from dmsense_mpi.sensing.totals import Extent
from dmsense_mpi.settings import Data, Experiment

_SYNONYMS = {**ROW_AND_COLUMN, **VALUE}
_ZERO = 1e-8  # of the largest row
_CHANCE = 25  # a row of a random factor holds r/d, and hardly ever more than (2 r + this)/d


class Entries(Pairs):
    """y = Z[i, j]."""

    kind = "entries"

    @cached_property
    def _pattern(self) -> Any:
        return pattern(self.pairs, (self.dimension, self.dimension))

    @cached_property
    def _mirrored(self) -> Any:
        return self._pattern.T

    def measure(self, factor: Array) -> Array:
        return gathered(factor, factor, *self._pattern.coords).real

    def product(self, weights: Array, block: Array) -> Array:
        self._pattern.data = self._mirrored.data = weights / 2
        return self._pattern @ block + self._mirrored @ block

    def traces(self) -> Array:
        return np.equal(*self.pairs.T).astype(float)

    def coverage(self, used: Array) -> Array:
        return np.bincount(self.pairs[used].ravel(), minlength=self.dimension)

    def in_shape(self, shape: Shape) -> Cells:
        if (beyond := (self.pairs[:, 0] >= shape[0]) | (self.pairs[:, 1] >= shape[1])).any():
            raise InputError(
                f"the entry {self.pairs[beyond.argmax()].tolist()}, counting from 0, lies outside "
                f"the shape {list(shape)}. Correct that, or index_base."
            )
        return Cells(self.pairs, shape)


def _read(table: Table, data: Data) -> Measurements:
    y = table.numbers("y") if data.shape else table.reals("y")
    operator, ends = Entries.read(table, len(y), data)
    return Measurements(operator, y, table.weights(len(y)), ends=ends)


class Completion(Application):
    """A positive semidefinite matrix from some of its entries."""

    KIND = Kind(
        Entries.kind,
        (Layout(("i", "j", "value"), _read, whole=ENDS, labels=ENDS, synonyms=_SYNONYMS),),
        indexed=True,
        keys=("shape", "rows", "floor", "predict"),
        ensemble=Entries.ensemble,
        takes=("rows",),
    )

    @classmethod
    def implied(cls, experiment: Experiment) -> Experiment:
        """`loss: auto` may weigh entries by their scales, which a ridge or a refit cannot."""
        solver = experiment.solver
        plain = solver.ridge or experiment.uncertainty or experiment.data.synthetic
        return super().implied(experiment) if plain else experiment

    def defaults_for(self, extent: Extent) -> dict[str, Any]:
        """Whoever gives every entry, some of them exact, wants the nearest matrix of any rank."""
        model = self.model(Nodes(extent.dimension))
        if not extent.marked:
            return {"loss": "auto"} if self.experiment.solver.method == "auto" else {}
        complete = extent.independent >= model.unknowns(model.highest_rank, False)
        return {"rank": model.highest_rank} if complete else {}

    def interpret(self, estimate: Array, truth: Array | None) -> Answers:
        """A spare column on a few rows, no pair of which is measured, changes no prediction."""
        sizes = np.linalg.norm(estimate, axis=1, keepdims=True)
        if in_mixed_units(estimate):  # then the largest rows would hold every direction
            estimate = estimate / sizes.clip(_ZERO * sizes.max())
        share, rank = leverage(estimate)
        if share <= max(DOMINANT, (2 * rank + _CHANCE) / len(estimate)):
            return Answers()
        warning = Diagnostic(
            "spare_column",
            f"one of the {len(estimate):,} rows holds {share:.0%} of a direction of the fit. "
            "Unless the diagonal is measured, that may be a spare column which the data do not "
            "determine. Lower solver.rank, or add the diagonal entries.",
        )
        return Answers(warnings=[warning])
