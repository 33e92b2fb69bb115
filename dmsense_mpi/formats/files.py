"""The file formats of measurements: one module each, imported when a file needs it."""

from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from dmsense_mpi.errors import InputError, reading
from dmsense_mpi.formats.table import Table

_HDF5, _TEXT = ("formats.hdf5", "HDF5"), ("formats.delimited", "a CSV table")
_FORMATS = {  # by suffix: the module, and what a message calls the format
    ".npz": ("formats.npz", "a NumPy .npz archive"),
    ".mat": ("formats.matlab", "a MATLAB file"),
    ".h5": _HDF5,
    ".hdf5": _HDF5,
    ".csv": _TEXT,
    ".tsv": _TEXT,
    ".txt": _TEXT,
    ".json": ("sensing.kinds.pauli.json_counts", "JSON"),
}


class Format(Protocol):
    """What each module here provides."""

    def read(self, path: Path, everything: bool) -> Table:
        """The arrays that some operator reads, or `everything` that a split may have to cut."""

    def write(self, path: Path, table: Table, original: Path) -> None:
        """Save a table cut from `original`, with all that `read` left in that file."""


def read_table(path: Path, everything: bool = False) -> Table:
    """The arrays in a measurement file."""
    module, kind = _format_of(path)
    with reading(path, kind):
        if not path.stat().st_size:
            raise InputError("the file is empty.")
        return module.read(path, everything)


def write_table(path: Path, table: Table, original: Path) -> None:
    """Save part of the file `original`, in the same format."""
    _format_of(original)[0].write(path, table, original)


def _format_of(path: Path) -> tuple[Format, str]:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a measurement file must end in one of {', '.join(_FORMATS)}.")
    module, kind = _FORMATS[path.suffix.lower()]
    return cast(Format, import_module(f"dmsense_mpi.{module}")), kind
