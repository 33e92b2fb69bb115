"""Named arrays: reading them from a file, and the checks that turn one into numbers or text."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, number_type
from dmsense_mpi.errors import InputError, listed, reading
from dmsense_mpi.formats.headings import Headings, plain
from dmsense_mpi.formats.rows import SPREADSHEET_ERROR, UNCALCULATED
from dmsense_mpi.ids import Ids

PADDING = " \t\xa0'\"="  # what spreadsheets leave around text, as in ="001"
THOUSANDS_SPACE = re.compile(r"(?<=\d)\s(?=\d{3}(?!\d))")
OUT_OF_RANGE = f"but must be finite, below {limits.MAGNITUDE:g}. Correct it, or leave it out."
_NUMBER = re.compile(r"""[\s'"=]*[-+−]?[.,]?\d""")
_IMAGINARY, _SIGN = re.compile(r"(?<=[\d.])[ijIJ](?=\)?$)"), re.compile(r"\s*([-+])\s*")
MATLAB_OBJECT = "is a MATLAB object, such as a string. Save char({name})."
UNNAMED = "column"  # and its place, for one that has no header
MISSING = {"", "nan", "n/a", "#n/a", "na", "<na>", "none", "null", "-", "?"}  # in place of a number


def _real(cell: str) -> float:
    return float(THOUSANDS_SPACE.sub("", cell))


def _complex(cell: str) -> complex:
    return complex(_IMAGINARY.sub("j", _SIGN.sub(r"\1", cell)))


class NoHeaderError(InputError):
    """A file does not name the columns that are wanted."""


class Format(NamedTuple):
    """A file format. Its module, with `read` and `write`, is imported when a file needs it."""

    module: str
    description: str


ARCHIVES = {  # any other file is a table
    ".npz": Format("dmsense_mpi.formats.npz", "a NumPy .npz archive"),
    ".mat": Format("dmsense_mpi.formats.matlab", "a MATLAB file"),
    **dict.fromkeys((".h5", ".hdf5"), Format("dmsense_mpi.formats.hdf5", "HDF5")),
    **dict.fromkeys((".parquet", ".pq"), Format("dmsense_mpi.formats.parquet", "Parquet")),
}
_TABLE = Format("dmsense_mpi.formats.columns", "a table")


@dataclass(frozen=True)
class Wanted:
    """What a reader is to look for in a file."""

    # Given a row of text, the names of its numeric columns, or nothing if it is not the header.
    header: Callable[[list[str]], list[str]]
    example: str  # of a header
    names: Collection[str] = ()  # of the arrays
    text: Collection[str] = ()  # those that hold text
    whole: Collection[str] = ()  # those that hold whole numbers
    labels: Collection[str] = ()  # those that hold ids
    passing: Collection[str] = ()  # those that may be a view of the file, as they are not kept
    everything: bool = False  # whether to read arrays of other names too
    formats: Mapping[str, Format] = field(default_factory=dict)  # besides the usual, by suffix
    reshaped: Callable[["Table"], "Table"] = lambda table: table  # from a text file's other form
    headings: Headings = field(default_factory=Headings)
    choosable: bool = False  # whether `data.columns` is for this file
    # Whether a first cell such as #7 is an id, and begins no comment. Or else the other rows tell.
    is_id: Callable[[str], bool] | None = None

    def renamed(self, cells: Sequence[str]) -> list[str] | None:
        """A file's names as ours. None if it lacks one of `data.columns`."""
        named = self.headings.as_given(cells)
        if named is None or (self.header(named) and len(self.headings.usual) > 1):
            return named  # or the words of one kind of measurement could hide another
        return self.headings.as_usual(named)

    def may_hold_names(self, name: str) -> bool:
        return plain(name) in self.labels

    def knows(self, name: str) -> bool:
        return plain(name) in map(plain, self.names)

    def __contains__(self, name: str) -> bool:
        return self.everything or self.knows(name) or self.headings.concern(name)


@dataclass(frozen=True, eq=False)
class Table:
    """The arrays of one file or call. The methods find an array however its name is spelled."""

    arrays: dict[str, Array]
    unread: Sequence[str] = ()  # the names of what else the file holds
    row_name: Callable[[int], str] | None = None  # where a text file has the row of this index
    title: Sequence[str] = ()  # the lines above a text file's header
    headed: bool = True  # whether it names its columns
    matlab: bool = False  # its users stack along the last axis
    unusable: Mapping[str, str] = field(default_factory=dict)  # of those unread: why, if no array
    headings: Mapping[str, str] = field(default_factory=dict)  # the file's own, where they differ
    # Of a column of text that is held as whole numbers, the cell that each stands for.
    dictionaries: Mapping[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[str, Array | Ids], **fields: Any) -> "Table":
        arrays = {k: each.codes if isinstance(each, Ids) else each for k, each in columns.items()}
        cells = {k: each.cells for k, each in columns.items() if isinstance(each, Ids)}
        return cls(arrays, dictionaries=cells, **fields)

    def decoded(self, but: Callable[[str], bool]) -> "Table":
        """With text in place of those numbers. Only ids can do without it."""
        kept = {key: cells for key, cells in self.dictionaries.items() if but(key)}
        texts = {
            key: as_text(cells, self.arrays[key])
            for key, cells in self.dictionaries.items()
            if key not in kept
        }
        return replace(self, arrays=self.arrays | texts, dictionaries=kept)

    def heading(self, key: str) -> str:
        return self.headings.get(key, key)

    def renamed(self, wanted: Wanted) -> "Table":
        """Under our names."""
        if (names := wanted.renamed([*self.arrays])) is None:
            asked = [*wanted.headings.words, *map(str, wanted.headings.positions)]
            for word in wanted.headings.words:
                self.key(word)  # it may be there, but be no array
            raise NoHeaderError(
                f"data.columns asks for {listed(asked)}, but found {self.contents}."
            )
        arrays = dict(zip(names, self.arrays.values(), strict=True))
        headings = dict(zip(names, self.arrays, strict=True))
        cells = {
            new: self.dictionaries[old] for new, old in headings.items() if old in self.dictionaries
        }
        table = replace(self, arrays=arrays, headings=headings, dictionaries=cells)
        return table.decoded(but=lambda key: wanted.may_hold_names(key) and not wanted.everything)

    @property
    def contents(self) -> str:
        """The names of all that it holds, for a message."""
        return ", ".join([*map(self.heading, self.arrays), *self.unread]) or "nothing"

    def key(self, name: str) -> str | None:
        """How the table spells this name, if it has it."""
        keys = [key for key in self.arrays if plain(key) == plain(name)]
        if name in keys and all(key.lower() == name.lower() for key in keys):
            return name
        if len(keys) > 1:
            raise InputError(f"both '{keys[0]}' and '{keys[1]}' could be {name}. Rename one.")
        for key, why in self.unusable.items() if not keys else ():
            if plain(key) == plain(name):
                raise InputError(f"{key} {why}")
        return keys[0] if keys else None

    def __getitem__(self, name: str) -> Array:
        return self.arrays[self.key(name) or name]

    def column(self, name: str, count: int | None = None) -> Array:
        """A row or column vector as a 1-D array, which must have `count` entries if given."""
        array = self[name]
        if array.size and array.size != max(array.shape, default=1):
            raise InputError(
                f"{self.key(name)} has shape {array.shape}, but must be a vector with one entry "
                "per measurement."
            )
        if count not in (None, array.size):
            raise InputError(
                f"{self.key(name)} has {array.size} entries, but there are {count} measurements."
            )
        return array.reshape(-1)

    def text(self, name: str, count: int) -> Array:
        """A column of text, without its padding."""
        column = self.column(name, count)
        try:
            return np.strings.strip(column.astype(StringDType(), copy=False), PADDING)
        except (TypeError, UnicodeError):
            raise InputError(f"{self.key(name)} must hold text.") from None

    def ids(self, name: str, count: int | None = None) -> Ids:
        """A column of text, numbers or dates, with an id in every row."""
        try:
            column, cells = self.column(name, count), self.dictionaries.get(self.key(name) or name)
            ids = Ids.of(column) if cells is None else Ids(cells, column)
            absent = [not each or bool(SPREADSHEET_ERROR.fullmatch(each)) for each in ids.names]
        except (TypeError, UnicodeError):
            raise InputError(f"{self.key(name)} must hold text or numbers.") from None
        if any(absent):
            complaint = "but must name a node. Correct it, or leave it out."
            self.refuse(name, np.array(absent)[ids.codes], complaint)
        return ids

    def missing(self, name: str, among: Array) -> Array:
        """Which of these entries are NaN or infinite, or say in words that there is none."""
        column = self.column(name)[among]
        if is_numeric(column):
            return ~np.isfinite(column)
        cells = (str(cell).strip(PADDING).lower() for cell in column.tolist())
        return np.array([cell in MISSING or cell.lstrip("+-") == "inf" for cell in cells], bool)

    def reals(self, name: str, count: int | None = None) -> Array:
        """A column of finite real numbers, in double precision."""
        column = self.column(name, count)
        if not is_numeric(column):
            column = self._parsed(name, column)
        self.refuse(name, ~in_range(column), OUT_OF_RANGE)
        if column.dtype.kind == "c":
            rounding = tolerance(column) * np.abs(column).max(initial=0)
            self.refuse(name, np.abs(column.imag) > rounding, "but must be real.")
        return column.real.astype(np.float64)

    def numbers(self, name: str) -> Array:
        """A column of finite numbers, real or complex. In text, 1+2j may also be 1+2i."""
        column = self.column(name)
        if not is_numeric(column):
            imaginary = any(map(_IMAGINARY.search, self.text(name, len(column)).tolist()))
            column = self._parsed(name, column, _complex if imaginary else _real)
        self.refuse(name, ~in_range(column), OUT_OF_RANGE)
        return column.astype(double(column))

    def non_negative(self, name: str, count: int | None = None) -> Array:
        """A column of real numbers, none of them negative."""
        numbers = self.reals(name, count)
        self.refuse(name, numbers < 0, "but cannot be negative. Correct it, or leave it out.")
        return numbers

    def whole(self, name: str, count: int | None = None) -> Array:
        """A column of the numbers 0, 1, 2, ..., as floats."""
        numbers = self.non_negative(name, count)
        self.refuse(name, numbers != np.floor(numbers), "but must be a whole number.")
        return numbers

    def weights(self, count: int) -> Array:
        """The optional column `weight`."""
        return self.non_negative("weight", count) if self.key("weight") else np.ones(count)

    def has_numbers(self, key: str) -> bool:
        """Whether a column of text is meant to hold numbers, since any cell does."""
        return any(map(_NUMBER.match, self.arrays[key]))

    def refuse(self, name: str, faulty: Array, complaint: str) -> None:
        """Raise an error about the first entry of a column that is `faulty`, if any is."""
        if faulty.any():
            raise InputError(f"{self.cite(name, int(faulty.argmax()))}, {complaint}")

    def cite(self, name: str, index: int) -> str:
        """The start of a sentence that says where an entry is, and what."""
        own, cell = self.key(name) or name, self.column(name)[index]
        cells = self.dictionaries.get(own)
        key, entry = self.heading(own), cells[cell] if cells else str(cell)
        if entry.startswith(UNCALCULATED):
            at = entry.removeprefix(UNCALCULATED).strip()
            entry = f"a formula with no saved value (cell {at}: open the file, and save it again)"
        elif cells or not is_numeric(self[name]):
            entry = repr(entry[:40]) if entry else "empty"
        if self.row_name:
            return f"{self.row_name(index)}: {key} is {entry}"
        return f"{key}({index + 1}) is {entry}" if self.matlab else f"{key}[{index}] is {entry}"

    def _parsed(self, name: str, cells: Array, number: Callable[[str], complex] = _real) -> Array:
        """The numbers that text or Python objects stand for."""
        if cells.dtype.kind == "T":
            with suppress(ValueError), np.errstate(over="ignore"):
                return cells.astype(np.float64)
        numbers = np.empty(len(cells), type(number("0")))
        for index, cell in enumerate(self.text(name, len(cells))):
            try:
                numbers[index] = number(cell.replace("−", "-"))
            except ValueError:
                raise InputError(
                    f"{self.cite(name, index)}, but must be a number. Correct it, or leave it out."
                ) from None
        return numbers


def as_text(cells: list[str], codes: Array) -> Array:
    """Older versions of NumPy crash if text is indexed by another type."""
    return np.array(cells, StringDType())[codes.astype(np.intp)]


def cells_naming(
    names: Collection[str], cells: list[str], spelled: Callable[[str], str] = str
) -> list[str]:
    """For a `Wanted.header`: the cells that stand for these names, if each name has one."""
    found = {cell: plain(spelled(cell)) for cell in cells}
    return [cell for cell in cells if found[cell] in names] * ({*names} <= {*found.values()})


def in_range(numbers: Array) -> Array:
    """Which of these numbers are finite and safe to compute with."""
    return np.abs(numbers) < np.float64(limits.MAGNITUDE)


def tolerance(numbers: Array) -> float:
    """The relative error that rounding may have left in numbers of this precision."""
    return 1e-5 if numbers.dtype in (np.float16, np.float32, np.complex64) else 1e-10


def is_numeric(array: Array) -> bool:
    """Whether its type is one of real or complex numbers, and not of text or objects."""
    return array.dtype.kind in "biufc"


def require_numeric(array: Array, name: str) -> None:
    """Refuse an array of anything but real or complex numbers."""
    if not is_numeric(array):
        raise InputError(f"{name} must be an array of numbers, not of text, cells or objects.")


def double(array: Array) -> np.dtype[Any]:
    """The double-precision type, real or complex, that holds this array's numbers."""
    return number_type(array.dtype.kind == "c")


def read_table(path: Path, wanted: Wanted) -> Table:
    """The wanted arrays in a file, under our names."""
    module, description = form = _format_of(path, wanted)
    with reading(path, description):
        if not path.stat().st_size:
            raise InputError("the file is empty.")
        table: Table = import_module(module).read(path, wanted)
        return table if form is _TABLE else table.renamed(wanted)


def write_table(path: Path, table: Table, original: Path, wanted: Wanted) -> None:
    """Save a table cut from the file `original` in its format, with all that was left unread."""
    table = replace(table, arrays={table.heading(k): array for k, array in table.arrays.items()})
    import_module(_format_of(original, wanted).module).write(path, table, original)


def _format_of(path: Path, wanted: Wanted) -> Format:
    return {**ARCHIVES, **wanted.formats}.get(path.suffix.lower(), _TABLE)
