"""Named arrays: reading them from a file, and the checks that turn one into numbers or text."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array, number_type
from dmsense_mpi.errors import InputError, reading
from dmsense_mpi.formats.rows import SPREADSHEET_ERROR, unwrapped
from dmsense_mpi.formats.text import TABLES, ending

PADDING = " \t\xa0'\"="  # what spreadsheets leave around text, as in ="001"
THOUSANDS_SPACE = re.compile(r"(?<=\d)\s(?=\d{3}(?!\d))")
OUT_OF_RANGE = f"but must be finite, below {limits.MAGNITUDE:g}. Correct it, or leave it out."
_NUMBER = re.compile(r"""[\s'"=]*[-+−]?[.,]?\d""")
_IMAGINARY, _SIGN = re.compile(r"(?<=[\d.])[ijIJ](?=\)?$)"), re.compile(r"\s*([-+])\s*")
MATLAB_OBJECT = "is a MATLAB object, such as a string. Save char({name})."
UNNAMED = "column"  # and its place, for one that has no header
MISSING = {"", "nan", "n/a", "#n/a", "na", "<na>", "none", "null", "-", "?"}
_UNIT = re.compile(r"\s*[(\[](?!.*(2|²|squ)).*[)\]]$")  # a squared length is no length


def _real(cell: str) -> float:
    return float(THOUSANDS_SPACE.sub("", cell))


def _complex(cell: str) -> complex:
    return complex(_IMAGINARY.sub("j", _SIGN.sub(r"\1", cell)))


class Format(NamedTuple):
    """A file format. Its module, with `read` and `write`, is imported when a file needs it."""

    module: str
    description: str


_FORMATS = {
    ".npz": Format("dmsense_mpi.formats.npz", "a NumPy .npz archive"),
    ".mat": Format("dmsense_mpi.formats.matlab", "a MATLAB file"),
    **dict.fromkeys((".h5", ".hdf5"), Format("dmsense_mpi.formats.hdf5", "HDF5")),
    **dict.fromkeys(TABLES, Format("dmsense_mpi.formats.columns", "a table")),
}
ENDINGS = tuple(_FORMATS)


@dataclass(frozen=True)
class Wanted:
    """What a reader is to look for in a file."""

    # Given a row of text, the names of its numeric columns, or nothing if it is not the header.
    header: Callable[[list[str]], list[str]]
    example: str  # of a header
    names: Collection[str] = ()  # of the arrays
    text: Collection[str] = ()  # those that hold text
    whole: Collection[str] = ()  # those that hold whole numbers
    labels: Collection[str] = ()  # those that may hold names in place of numbers
    passing: Collection[str] = ()  # those that may be a view of the file, as they are not kept
    everything: bool = False  # whether to read arrays of other names too
    formats: Mapping[str, Format] = field(default_factory=dict)  # besides the usual, by suffix
    reshaped: Callable[["Table"], "Table"] = lambda table: table  # from a text file's other form

    def may_hold_names(self, name: str) -> bool:
        return plain(name) in self.labels

    def knows(self, name: str) -> bool:
        return plain(name) in map(plain, self.names)

    def __contains__(self, name: str) -> bool:
        return self.everything or self.knows(name)


@dataclass(frozen=True, eq=False)
class Table:
    """The arrays of one file or call. The methods find an array however its name is spelled."""

    arrays: dict[str, Array]
    unread: Sequence[str] = ()  # the names of what else the file holds
    row_name: Callable[[int], str] | None = None  # where a text file has the row of this index
    title: Sequence[str] = ()  # the lines above a text file's header
    matlab: bool = False  # its users stack along the last axis
    unusable: Mapping[str, str] = field(default_factory=dict)  # of those unread: why, if no array

    @property
    def contents(self) -> str:
        """The names of all that it holds, for a message."""
        return ", ".join([*self.arrays, *self.unread]) or "nothing"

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

    def labels(self, name: str, count: int | None = None) -> tuple[list[str], Array]:
        """The distinct names in a column of text or numbers, and the place of each cell's."""
        try:
            names, codes = labels_of(self.column(name, count))
        except (TypeError, UnicodeError):
            raise InputError(f"{self.key(name)} must hold text or numbers.") from None
        missing = np.array(
            [n.lower() in MISSING or SPREADSHEET_ERROR.fullmatch(n) for n in names], bool
        )
        self.refuse(name, missing[codes], "but must name a node. Correct it, or leave it out.")
        return names, codes

    def missing(self, name: str, among: Array) -> Array:
        """Which of these entries are NaN or infinite, or say in words that there is none."""
        column = self.column(name)[among]
        if is_numeric(column):
            return ~np.isfinite(column)
        cells = (str(cell).strip(PADDING).lower() for cell in column.tolist())
        return np.array([cell in MISSING or cell.lstrip("+-") == "inf" for cell in cells], bool)

    def only_numbers(self, name: str) -> bool:
        """Whether every cell is a number. To Python 1_2 is one, but not to people."""
        column = self.column(name)
        if is_numeric(column):
            return True
        with suppress(InputError):
            self._parsed(name, column)
            return not (np.strings.find(self.text(name, len(column)), "_") >= 0).any()
        return False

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
        key, entry = self.key(name), str(self.column(name)[index])
        if not is_numeric(self[name]):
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


def cells_naming(
    names: Collection[str], cells: list[str], spelled: Callable[[str], str] = str
) -> list[str]:
    """For a `Wanted.header`: the cells that stand for these names, if each name has one."""
    found = {cell: plain(spelled(cell)) for cell in cells}
    return [cell for cell in cells if found[cell] in names] * ({*names} <= {*found.values()})


def labels_of(column: Array) -> tuple[list[str], Array]:
    """The distinct cells as names, and the place of each cell's. The number 7.0 is called 7."""
    places: dict[Any, int] = {}
    codes = [places.setdefault(cell, len(places)) for cell in column.tolist()]
    names: dict[str, int] = {}
    merged = [names.setdefault(_label(cell), len(names)) for cell in places]
    return list(names), np.array(merged, np.intp)[codes]


def _label(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    text = cell.decode() if isinstance(cell, bytes) else str(cell)
    return unwrapped(unicodedata.normalize("NFC", text).rstrip("\0"))


def plain(name: str) -> str:
    """A name without its letter case, unit or plural. `value` is another word for `y`."""
    word = _UNIT.sub("", name.strip().lower())
    word = word.removesuffix("s") if len(word) > 3 else word
    return "y" if word == "value" else word


def unit_of(name: str) -> str:
    """The unit in a name such as `distance (cm)`, if it has one."""
    found = _UNIT.search(name.strip())
    return found[0].strip(" ([])") if found else ""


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
    """The wanted arrays in a file."""
    module, description = _format_of(path, wanted)
    with reading(path, description):
        if not path.stat().st_size:
            raise InputError("the file is empty.")
        return import_module(module).read(path, wanted)


def write_table(path: Path, table: Table, original: Path, wanted: Wanted) -> None:
    """Save a table cut from the file `original` in its format, with all that was left unread."""
    import_module(_format_of(original, wanted).module).write(path, table, original)


def _format_of(path: Path, wanted: Wanted) -> Format:
    formats = {**_FORMATS, **wanted.formats}
    if ending(path).lower() not in formats:
        raise InputError(f"{path}: a measurement file must end in one of {', '.join(formats)}.")
    return formats[ending(path).lower()]
