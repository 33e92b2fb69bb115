"""Single entries of Z, by their indices or names, with no full matrix formed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial, reduce
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, gathered
from dmsense_mpi.errors import Diagnostic, InputError, listed, located
from dmsense_mpi.formats.headings import Columns, Headings, plain
from dmsense_mpi.formats.numerals import where_clear
from dmsense_mpi.formats.table import (
    NoHeaderError,
    Table,
    Wanted,
    cells_naming,
    read_table,
)
from dmsense_mpi.ids import id_of
from dmsense_mpi.results.posterior import Posterior
from dmsense_mpi.sensing.nodes import SIDES, Nodes
from dmsense_mpi.sensing.pairs import ENDS, ROW_AND_COLUMN, VALUE
from dmsense_mpi.sensing.reading import by_agent, file_of

if TYPE_CHECKING:  # a result loads without the methods
    from dmsense_mpi.experiment.plan import Plan

_UNCLEAR = Diagnostic(
    "unclear_values",
    "the values in data.predict may have thousands separators, so there is no prediction_rmse. "
    "Save them without, and with decimal points.",
)


class Asked(NamedTuple):
    """The entries to predict. The first two fields hold an array for `i` and one for `j`."""

    labels: list[Array]  # as they were asked for
    places: list[Array]  # counted from 0, and −1 for an id that the data do not have
    truths: Array | None = None  # the values that the list holds, with NaN where it has none
    unclear: bool = False  # whether it holds values that could be read in two ways

    @classmethod
    def of(cls, table: Table, nodes: Nodes) -> "Asked":
        found = [table.ids(column, table["i"].size) for column in ENDS]
        sided = zip(nodes.sides, found, strict=True)
        places = [side.rows_of(ids.names)[ids.codes] for side, ids in sided]
        return cls([ids.as_given() for ids in found], places, *_truths(table))

    @staticmethod
    def at_sites(plan: "Plan") -> bool:
        """Whether each agent reads a list of its own."""
        data = plan.experiment.data
        return by_agent(data.predict) or data.rows == "private"

    @classmethod
    def by(cls, plan: "Plan", nodes: Nodes, agent: int | None = None) -> "Asked":
        """Those in the columns or arrays `i` and `j` of `data.predict`, or of this agent's."""
        data = plan.experiment.data
        names = *ENDS, *_names_of_values(data.columns or {})
        wanted = Wanted(partial(cells_naming, ENDS), "i,j", names, whole=ENDS, labels=ENDS)
        wanted = replace(wanted, is_id=_hashed_ids(nodes), choosable=True)
        path = plan.folder / file_of(data, agent or 0, plan.founding.names, "predict")
        with located("data.predict"):
            table = _read(path, wanted, data.columns or {})
            with located(path):
                labels, places, truths, unclear = cls.of(table, nodes)
        # By position, only its unknown words tell a header from a request.
        unheaded = Headings(given=data.columns or {}).positions and not table.headed
        header = bool(unheaded and all((each[:1] < 0).any() for each in places))
        labels, places = ([column[header:] for column in each] for each in (labels, places))
        return cls(labels, places, None if truths is None else truths[header:], unclear)

    def answered(self, predictor: "Predictor") -> dict[str, Array]:
        """The columns of predictions.csv."""
        columns = {
            "i": self.labels[0],
            "j": self.labels[1],
            "value": predictor.values(*self.places),
        }
        deviations = predictor.deviations(*self.places)
        return columns if deviations is None else columns | {"std": deviations}


def _truths(table: Table) -> tuple[Array | None, bool]:
    """A column of values only serves a figure of the summary, and so no cell of it is refused."""
    with suppress(InputError):
        if table.key("y"):
            values = where_clear(table.column("y", table["i"].size), table.heading("y"))
            return values, values is None
    return None, False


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
                return _with_its_values(table, columns)
        except NoHeaderError as error:
            failure = failure or error
    raise failure or InputError(f"{path}: the entries to predict need the arrays i and j.")


def _names_of_values(columns: Columns) -> list[str]:
    given = [word for name, word in columns.items() if plain(name) == "y" and isinstance(word, str)]
    return given or ["y", *(word for (word,) in VALUE["value",])]


def _with_its_values(table: Table, columns: Columns) -> Table:
    """The table with its column of values, if it has just one, under the name `y`."""
    names = [*map(plain, _names_of_values(columns))]
    found = [key for key in table.arrays if plain(key) in names]
    arrays = {key: array for key, array in table.arrays.items() if plain(key) != "y"}
    if len(found) == 1:
        arrays["y"] = table.arrays[found[0]]
        return replace(table, arrays=arrays, headings={**table.headings, "y": found[0]})
    return replace(table, arrays=arrays)


class Predictor(NamedTuple):
    """Z = L R^H + s I, or the table of a `Posterior`."""

    left: Array
    right: Array
    floor: float
    unmeasured: list[Array]  # the places of the rows that nobody measured, and of such columns
    posterior: Posterior | None = None

    def values(self, i: Array, j: Array) -> Array:
        if self.posterior:
            return self.posterior.values(i, j)
        if not (len(self.left) and len(self.right)):
            return np.zeros(len(i))
        found = gathered(self.left, self.right, i, j) + self.floor * (i == j)
        return np.where(np.logical_or(*self.blind(i, j)), 0, found)

    def deviations(self, i: Array, j: Array) -> Array | None:
        return self.posterior.deviations(i, j) if self.posterior else None

    def blind(self, i: Array, j: Array) -> list[Array]:
        """Which of these rows nobody measured, and which of these columns."""
        pairs = zip((i, j), self.unmeasured, strict=True)
        return [(places < 0) | np.isin(places, unmeasured) for places, unmeasured in pairs]


class Misses(NamedTuple):
    """Counts for the summary: the entries asked for, those unmeasured, and the others' errors."""

    asked: int = 0
    blind: int = 0  # those in a row or column that nobody measured
    names: tuple[str, ...] = ()  # of those, unless they are a site's own
    by_offsets: int = 0  # whether they are predicted so, and not as 0
    compared: int = 0  # with a value in the list
    squares: float = 0.0  # the sum of those entries' squared errors
    unclear: int = 0  # the lists whose values could be read in two ways

    @classmethod
    def of(cls, asked: Asked, predictor: Predictor, values: Array, named: bool = True) -> "Misses":
        blind = predictor.blind(*asked.places)
        names = tuple(
            f"{side} {label}"
            for side, labels, among in zip(SIDES * named, asked.labels, blind, strict=False)
            for label in dict.fromkeys(labels[among].tolist())
        )
        errors = np.zeros(0) if asked.truths is None else np.abs(values - asked.truths)
        errors, count = errors[np.isfinite(errors)], int(np.logical_or(*blind).sum())
        offsets = int(predictor.posterior is not None)
        squares = float(errors @ errors)
        return cls(len(values), count, names, offsets, len(errors), squares, int(asked.unclear))

    @classmethod
    def of_all(cls, parts: Sequence["Misses"]) -> "Misses":
        return cls(*(reduce(add, each) for each in zip(cls(), *parts, strict=True)))

    @property
    def rmse(self) -> float | None:
        return (self.squares / self.compared) ** 0.5 if self.compared and not self.unclear else None

    def warnings(self) -> list[Diagnostic]:
        how = "from the offsets alone" if self.by_offsets else "as 0"
        cause = "their site has no entry in their row, or nobody has in their column"
        warning = Diagnostic(
            "unmeasured_predictions",
            f"{self.blind:,} of the {self.asked:,} entries asked for are predicted {how}, since "
            f"{f'nobody measured {listed(self.names)}' if self.names else cause}.",
        )
        return [warning] * bool(self.blind) + [_UNCLEAR] * bool(self.unclear)
