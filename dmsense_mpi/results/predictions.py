"""Single entries of Z, by their indices or names, with no full matrix formed."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, gathered
from dmsense_mpi.errors import Diagnostic, InputError, listed, located
from dmsense_mpi.formats.table import Table, Wanted, cells_naming, read_table
from dmsense_mpi.sensing.nodes import SIDES, Nodes
from dmsense_mpi.sensing.pairs import indices_in
from dmsense_mpi.settings import Data

if TYPE_CHECKING:  # a result loads without the methods
    from dmsense_mpi.experiment.plan import Plan

_COLUMNS = "i", "j"


class Asked(NamedTuple):
    """The entries to predict. Each field holds an array for `i` and one for `j`."""

    labels: list[Array]  # as they were asked for
    places: list[Array]  # counted from 0, and −1 for a name that the data do not have

    @classmethod
    def of(cls, table: Table, nodes: Nodes) -> "Asked":
        count = table["i"].size
        if not nodes.named:
            shape, base = nodes.table and list(nodes.shape), nodes.index_base
            keys = Data(dimension=nodes.dimension, index_base=1 if base else 0, shape=shape)
            pairs = indices_in(table, count, keys)[0].T
            return cls([*(pairs + base)], [*pairs])
        found = [table.labels(column, count) for column in _COLUMNS]
        sided = zip(nodes.sides, found, strict=True)
        return cls(
            [np.array(names, object)[codes] for names, codes in found],
            [side.rows_of(names)[codes] for side, (names, codes) in sided],
        )

    @classmethod
    def by(cls, plan: "Plan", nodes: Nodes) -> "Asked | None":
        """Those in the columns or arrays `i` and `j` of `data.predict`."""
        if not (file := plan.experiment.data.predict):
            return None
        path = plan.folder / file
        header = partial(cells_naming, _COLUMNS)
        wanted = Wanted(header, "i,j", _COLUMNS, whole=_COLUMNS, labels=_COLUMNS)
        with located("data.predict"):
            table = read_table(path, wanted)
            with located(path):
                if not all(map(table.key, _COLUMNS)):
                    raise InputError("the entries to predict need the arrays i and j.")
                return cls.of(table, nodes)


class Predictor(NamedTuple):
    """Z = L R^H + s I, where a row or column that nobody measured counts as 0."""

    left: Array
    right: Array
    floor: float
    unmeasured: list[Array]  # the places of those rows, and of those columns

    def values(self, asked: Asked) -> Array:
        i, j = asked.places
        found = gathered(self.left, self.right, i, j) + self.floor * (i == j)
        return np.where(np.logical_or(*self._blind(asked)), 0, found)

    def warnings(self, asked: Asked) -> list[Diagnostic]:
        """A warning if any of these entries is 0 for want of data."""
        blind = self._blind(asked)
        names = [
            f"{side} {label}"
            for side, labels, among in zip(SIDES, asked.labels, blind, strict=True)
            for label in dict.fromkeys(labels[among].tolist())
        ]
        warning = Diagnostic(
            "unmeasured_predictions",
            f"{np.logical_or(*blind).sum():,} of the {len(blind[0]):,} entries asked for are "
            f"predicted as 0, since nobody measured {listed(names)}.",
        )
        return [warning] if names else []

    def _blind(self, asked: Asked) -> list[Array]:
        pairs = zip(asked.places, self.unmeasured, strict=True)
        return [(places < 0) | np.isin(places, unmeasured) for places, unmeasured in pairs]
