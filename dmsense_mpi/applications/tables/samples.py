"""`operator: table`: each site's file of samples by features, whose columns have any names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from unicodedata import normalize

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.applications.tables import TableCompletion
from dmsense_mpi.applications.tables.rectangle import Cells
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, reading, suggestion
from dmsense_mpi.formats import text
from dmsense_mpi.formats.rows import NUMBER, cells_of
from dmsense_mpi.formats.table import (
    ARCHIVES,
    MISSING,
    PADDING,
    UNNAMED,
    Table,
    Wanted,
    as_text,
    is_numeric,
)
from dmsense_mpi.ids import Ids, as_given
from dmsense_mpi.methods.method import Method
from dmsense_mpi.results import result
from dmsense_mpi.sensing.kind import Kind, Reader
from dmsense_mpi.sensing.measurements import Ends, Measurements
from dmsense_mpi.settings import Data, Experiment

_DELIMITERS = "\t;|, "  # a comma may be a decimal one, and a space part of a name
_SAMPLED = 50  # rows below the longest title, that show what the columns hold
_LONG = 6  # steps in one direction, which few samples have by chance
_DISTINCT = 10  # so many whole numbers of a feature seldom all differ
_HOLES = MISSING | {"."}  # as SAS and Stata write one
_SUMMARY = re.compile(r"(?i:(grand )?totals?|sum|mean|average|median):?")  # as the last id
_NO_FEATURE = "a table needs a column for each feature, but found none."
_TWICE = "two columns are called '{}'. Rename one."
_TRUTHS = {"true": "1", "false": "0"}
_ID = re.compile(rf"(?i:(.*[\s_.-])?id|unnamed: 0|{UNNAMED} 1|index)|.*[a-z]I[dD]")  # as a header


def feature_key(name: str) -> str:
    """The same for names that differ in letter case or spaces alone."""
    return " ".join(normalize("NFKC", name).casefold().split())


class Features(Cells):
    kind = "table"


class Sheet(NamedTuple):
    """One site's table."""

    columns: dict[str, Array]  # all, in their order. A feature has NaN in its holes.
    features: list[str]
    names: Array  # of the rows

    def only(self, rows: slice) -> "Sheet":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Sheet(columns, self.features, self.names[rows])

    def samples(self) -> "Samples":
        values = np.column_stack([self.columns[name] for name in self.features])
        rows, columns = np.nonzero(~np.isnan(values))
        ids = Ids(self.names.tolist(), rows), Ids(self.features, columns)
        ends = Ends(ids, lambda pairs, nodes: Features(pairs, nodes.shape), 0, named=True)
        operator = Features(np.column_stack([rows, columns]), (len(values), len(self.features)))
        return Samples(operator, values[rows, columns], np.ones(len(rows)), ends=ends, sheet=self)


@dataclass(frozen=True, eq=False)
class Samples(Measurements):
    sheet: Sheet = field(kw_only=True)


def wanted_in(path: Path, data: Data) -> Wanted:
    """The columns under this file's own header."""
    if path.suffix.lower() in ARCHIVES:
        return Wanted(list, "", everything=True)
    with reading(path, "a table"):
        lines = text.read_lines(path, fits=lambda top: bool(_header_of(top)))
        if not (found := _header_of([*islice(lines, limits.TITLE_ROWS + _SAMPLED)])):
            raise InputError(
                "no row names the columns. Put a header such as id,age,height above the numbers."
            )
    header, numeric = found
    left_out = {
        feature_key(str(key if word is None else word))
        for key, word in (data.columns or {}).items()
    }
    ids = [name for name in header if _ID.fullmatch(name) and data.columns != {"i": None}]
    numeric = [n for n in numeric if feature_key(n) not in left_out and n not in ids] or header[-1:]
    named = {*filter(None, header)}
    return Wanted(
        lambda cells: numeric * (named <= {*cells}), ",".join(header), everything=True, is_id=bool
    )


def _header_of(top: list[str]) -> tuple[list[str], list[str]] | None:
    """The cells of the header, and those among them that stand above numbers.

    The separator is the one under which most rows are as wide as each other. Of the rows above the
    first numbers, the header is the fullest. Numbers such as years may be one too.
    """
    lines = [line.rstrip(" \r\n") for line in top if line.strip(_DELIMITERS + "\r\n")]

    def regularity(delimiter: str) -> int:
        widths = Counter(len(cells_of(line, delimiter)) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0)

    counts = [*map(regularity, _DELIMITERS)]
    delimiter = next(
        d for d, count in zip(_DELIMITERS, counts, strict=True) if 2 * count >= max(counts)
    )
    rows = [cells_of(line, delimiter) for line in lines]
    numeric = (n for n, row in enumerate(rows) if _are_values(row[1:] or row))
    first = next((n for n in numeric if not lines[n].startswith("# ")), len(rows))
    width = max(map(len, rows[first : first + 2]), default=0)
    fullest = max(
        range(first), key=lambda n: (min(sum(map(bool, rows[n])), width or 10**9), n), default=None
    )
    if fullest is None or 2 * sum(map(bool, rows[fullest])) < width:
        fullest = first
        if first == len(rows) or not _are_labels(*rows[first : first + 2]):
            return None
    header, below = cells_of(lines[fullest].lstrip("# "), delimiter), rows[fullest + 1 :]
    named = [
        row[-len(header) :] if len(row) == len(header) + 1 and row[-1] else row for row in below
    ]
    columns = ([row[n] for row in named if n < len(row)] for n in range(len(header)))
    return header, [
        name for name, cells in zip(header, columns, strict=True) if name and _are_values(cells)
    ]


def _are_values(cells: list[str]) -> bool:
    """Whether at least half of the filled cells are numbers."""
    filled = [cell.strip(PADDING + "%").lower() for cell in cells]
    filled = [_TRUTHS.get(cell, cell) for cell in filled if cell not in _HOLES]
    return 0 < len(filled) <= 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in filled)


def _are_labels(row: list[str], below: Sequence[str] = ()) -> bool:
    """Whether numbers in order are a header, and not a sample that is in order by chance."""
    if not (steps := _steps(row[1:])).size:
        return False
    even = np.allclose(steps, steps[0]) and (len(steps) > 1 or steps[0] == 1)
    unlike = len(steps) >= _LONG and not _steps(below[1:]).size
    return bool(even or unlike or not row[0] or _ID.fullmatch(row[0]))


def _steps(cells: Sequence[str]) -> Array:
    """Between these numbers, or none unless they all rise or all fall."""
    if not all(map(NUMBER.fullmatch, cells)):
        return np.zeros(0)
    steps = np.diff([float(cell.replace(",", ".").replace("−", "-")) for cell in cells])
    return steps if (steps > 0).all() or (steps < 0).all() else np.zeros(0)


def read_samples(table: Table, data: Data) -> Samples:
    table = _by_column(table.decoded(but=lambda key: False))
    if not (headings := [*table.arrays]):
        raise InputError(_NO_FEATURE)
    height, given = table.arrays[headings[0]].size, dict(data.columns or {})
    choice = given.pop("i") if "i" in given else _id_column(table, {*map(feature_key, given)})
    id_column = None if choice is None else _heading(choice, headings)
    for name in (name for name in given if given[name] is not None):
        raise InputError(
            f"data.columns: a table takes i for its ids, and null to leave a column out, "
            f"but not {name}: {given[name]}."
        )

    columns, features, left_out = {}, [], {*map(feature_key, given)}
    for place, name in enumerate(headings, 1):
        own = replace(table, arrays={name: table.arrays[name]})
        cells, unnamed = own.column(name, height), name == f"{UNNAMED} {place}"
        if name == id_column or feature_key(name) in left_out:
            columns["" if unnamed else name] = (
                cells if is_numeric(cells) else np.array([*map(as_given, cells.tolist())], object)
            )
        elif (values := _numbers(own, name)).size == 0 or not (unnamed and np.isnan(values).all()):
            if name.endswith(suffix := f" {UNNAMED} {place}"):  # which the reader gives a repeat
                raise InputError(_TWICE.format(name.removesuffix(suffix)))
            columns[name] = values
            features.append(name)
    if not features:
        raise InputError(_NO_FEATURE)
    if len(keys := Counter(map(feature_key, features))) < len(features):
        raise InputError(_TWICE.format(keys.most_common(1)[0][0]))
    return Sheet(columns, features, _row_names(table, id_column, height)).samples()


def _by_column(table: Table) -> Table:
    """A matrix stands for its columns. A lone one has just their numbers for names."""
    arrays: dict[str, Array] = {}
    wide = [name for name, array in table.arrays.items() if array.ndim == 2 and array.shape[1] > 1]
    for name, array in table.arrays.items():
        if name in wide and (len(array) > 1 or not table.matlab):
            stem = name if len(wide) > 1 else ""
            arrays |= {f"{stem}{n}": column for n, column in enumerate(array.T)}
        else:
            arrays[name] = array
    return replace(table, arrays=arrays)


def _id_column(table: Table, left_out: set[str]) -> str | None:
    """The first if it holds text, or the one that is called an id."""
    first, cells = next(iter(table.arrays.items()))
    sample = [*map(as_given, cells.ravel()[: 20 * _SAMPLED].tolist())]
    wordy = any(cell.lower() not in _HOLES for cell in sample) and not _are_values(sample)
    if wordy:
        return first
    for name in table.arrays:
        if _ID.fullmatch(name) and feature_key(name) not in left_out:
            return name
    whole = all(cell.isdecimal() for cell in sample) and len({*sample}) == len(sample)
    if whole and len(sample) >= _DISTINCT and feature_key(first) not in left_out:
        raise InputError(
            f"the first column '{first}' has a different whole number in each row. If those are "
            f"ids, set data.columns: {{i: {first}}}. If they are a feature, set {{i: null}}."
        )
    return None


def _heading(choice: str | int, headings: list[str]) -> str:
    if isinstance(choice, int) and choice < len(headings):
        return headings[choice]
    for name in (name for name in headings if feature_key(name) == feature_key(str(choice))):
        return name
    raise InputError(
        f"data.columns: there is no column '{choice}'. {suggestion(str(choice), headings)}"
    )


def _numbers(table: Table, name: str) -> Array:
    """With NaN in the holes."""
    cells = table.column(name)
    if is_numeric(cells):
        holes = np.isnan(cells)
        filled = np.where(holes, 0, cells)
    else:
        ids = Ids.of(cells)
        words = [as_given(cell).strip(PADDING) for cell in ids.cells]
        holes = np.array([word.lower() in _HOLES for word in words], bool)[ids.codes]
        words = ["0" if w.lower() in _HOLES else _TRUTHS.get(w.lower(), w) for w in words]
        filled = as_text(words, ids.codes)
        if not holes.all() and not _are_values(filled[~holes][: 20 * _SAMPLED].tolist()):
            raise InputError(
                f"the column '{name}' holds text. Code it as numbers, or leave it out with "
                f"data.columns: {{{name}: null}}. If it holds the ids, set {{i: {name}}}."
            )
    return np.where(holes, np.nan, replace(table, arrays={name: filled}).reals(name))


def _row_names(table: Table, name: str | None, height: int) -> Array:
    """With no ids, their numbers from 0. An error names no id, since the leader gets it."""
    if name is None:
        return np.array([*map(str, range(height))], object)
    names = replace(table, arrays={name: table.arrays[name]}).ids(name).by_row()
    first = dict[str, int]()
    where = table.row_name or "row {} (counting from 0)".format
    for row, each in enumerate(names):
        if first.setdefault(each, row) != row:
            raise InputError(
                f"{where(first[each])} and {where(row)} have the same {name}. Give each sample its "
                f"own id, or number them with data.columns: {{i: null, {name}: null}}."
            )
    if height and _SUMMARY.fullmatch(names[-1]):
        raise InputError(
            f"{where(height - 1)} is called '{names[-1]}', so is no sample. Remove it."
        )
    return np.array(names, object)


def _refusal(cause: str) -> InputError:
    return InputError(f"operator: table does not go with {cause}.")


class JointPca(TableCompletion):
    """The principal components of all sites' features, and each site's filled table."""

    KIND = Kind(
        "table",
        reader=Reader(wanted_in, read_samples),
        indexed=True,
        keys=("shape", "rows", "predict"),
    )
    files: ClassVar = result.RIGHT, result.COMPONENTS
    eliminating: ClassVar = "dmsense_mpi.applications.tables.pca:Analysis"
    plots = "dmsense_mpi.applications.tables.plots"

    @property
    def unmeasured(self) -> str:
        return "left empty in a column, and get its mean in a row"

    @classmethod
    def implied(cls, experiment: Experiment) -> Experiment:
        data = replace(experiment.data, rows=experiment.data.rows or "private")
        return super().implied(replace(experiment, data=data))

    def planned(self, method: type[Method[Any]], folder: Path) -> Experiment:
        data, solver = self.experiment.data, self.experiment.solver
        if solver.ridge not in (None, "auto"):
            raise _refusal("a number in solver.ridge, as its fit is the Bayesian one")
        if data.sizes:
            raise _refusal("numbers in data.shape, which its files tell")
        return super().planned(method, folder)

    def _whole(self, cause: str, ridge: Any) -> Experiment:
        raise _refusal(cause)

    def dealt(self, pooled: Measurements, agents: int) -> list[Measurements]:
        assert isinstance(pooled, Samples)
        return [pooled.sheet.only(np.s_[agent::agents]).samples() for agent in range(agents)]
