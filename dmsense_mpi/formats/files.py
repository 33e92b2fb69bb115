"""Files of named arrays, told apart by their endings."""

from importlib import import_module
from pathlib import Path

from dmsense_mpi.errors import InputError, reading
from dmsense_mpi.formats.table import Format, Table, Wanted
from dmsense_mpi.formats.text import TABLES, ending

_FORMATS = {
    ".npz": Format("dmsense_mpi.formats.npz", "a NumPy .npz archive"),
    ".mat": Format("dmsense_mpi.formats.matlab", "a MATLAB file"),
    **dict.fromkeys((".h5", ".hdf5"), Format("dmsense_mpi.formats.hdf5", "HDF5")),
    **dict.fromkeys(TABLES, Format("dmsense_mpi.formats.columns", "a table")),
}
ENDINGS = tuple(_FORMATS)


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
