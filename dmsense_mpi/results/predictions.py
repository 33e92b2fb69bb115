"""Single entries of Z, by their indices or names, with no full matrix formed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, gathered
from dmsense_mpi.errors import Diagnostic, InputError, listed, located
from dmsense_mpi.formats.headings import Columns, Headings
from dmsense_mpi.formats.table import NoHeaderError, Table, Wanted, cells_naming, read_table
from dmsense_mpi.ids import id_of
from dmsense_mpi.sensing.nodes import SIDES, Nodes
from dmsense_mpi.sensing.pairs import ENDS, ROW_AND_COLUMN

if TYPE_CHECKING:  # a result loads without the methods
    from dmsense_mpi.experiment.plan import Plan


class Asked(NamedTuple):
    """The entries to predict. Each field holds an array for `i` and one for `j`."""

    labels: list[Array]  # as they were asked for
    places: list[Array]  # counted from 0, and −1 for an id that the data do not have

    @classmethod
    def of(cls, table: Table, nodes: Nodes) -> "Asked":
        found = [table.ids(column, table["i"].size) for column in ENDS]
        sided = zip(nodes.sides, found, strict=True)
        places = [side.rows_of(ids.names)[ids.codes] for side, ids in sided]
        return cls([ids.as_given() for ids in found], places)

    @classmethod
    def by(cls, plan: "Plan", nodes: Nodes) -> "Asked | None":
        """Those in the columns or arrays `i` and `j` of `data.predict`."""
        data = plan.experiment.data
        if not data.predict:
            return None
        wanted = Wanted(partial(cells_naming, ENDS), "i,j", ENDS, whole=ENDS, labels=ENDS)
        wanted = replace(wanted, is_id=_hashed_ids(nodes), choosable=True)
        with located("data.predict"):
            table = _read(path := plan.folder / data.predict, wanted, data.columns or {})
            with located(path):
                asked = cls.of(table, nodes)
        # By position, only its unknown words tell a header from a request.
        unheaded = Headings(given=data.columns or {}).positions and not table.headed
        header = bool(unheaded and all((places[:1] < 0).any() for places in asked.places))
        return cls(*([column[header:] for column in each] for each in asked))


def _hashed_ids(nodes: Nodes) -> Callable[[str], bool]:
    """#7 is the request 7 commented out, unless the data lack that id or have ids with a #."""

    @cache
    def known() -> set[str]:  # few lists need them
        labels = {label for side in nodes.sides for label in side.labels()}
        return set() if any(label.startswith("#") for label in labels) else labels

    return lambda cell: id_of(cell[1:]) not in known()


def _read(path: Path, wanted: Wanted, columns: Columns) -> Table:
    """A list may have the header of the data, or a usual one."""
    own = Headings(given={name: columns[name] for name in columns if name.lower() in ENDS})
    usual = Headings([ROW_AND_COLUMN])
    failure = None
    for headings in (usual, own) if own.positions else (own, usual) if own.given else (usual,):
        try:
            table = read_table(path, replace(wanted, headings=headings))
            if all(map(table.key, ENDS)):
                return table
        except NoHeaderError as error:
            failure = failure or error
    raise failure or InputError(f"{path}: the entries to predict need the arrays i and j.")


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
