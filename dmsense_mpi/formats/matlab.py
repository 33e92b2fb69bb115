"""MATLAB's .mat files: through SciPy up to version 7, and as HDF5 for version 7.3."""

from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import io, sparse

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.table import MATLAB_OBJECT, Table, Wanted
from dmsense_mpi.limits import require_memory, require_room

_OBJECTS = "__function_workspace__"  # where MATLAB keeps what its objects hold


def read(path: Path, wanted: Wanted) -> Table:
    """The variables of a file."""
    if (version := _version(path)) == 2:
        from dmsense_mpi.formats import hdf5

        return hdf5.read(path, wanted)
    require_memory(path.stat().st_size, "the file")
    arrays, unread, unusable = {}, [], {}
    with path.open("rb") as file:
        # SciPy cannot list a file that holds an object, such as a string: so one at a time.
        parts = [part for _, part in io.matlab.varmats_from_mat(file)] if version else [file]
        while parts:
            for name, shape in _variables(part := parts.pop(0)):
                if shape is None:
                    unusable[name] = MATLAB_OBJECT.format(name=name)
                elif name in wanted and name != _OBJECTS:
                    require_room(name, shape, item_bytes=8)
                    arrays[name] = _plain(io.loadmat(part, variable_names=[name])[name])
                elif name != _OBJECTS:
                    unread.append(name)
    return Table(arrays, [*unread, *unusable], matlab=True, unusable=unusable)


def write(path: Path, table: Table, original: Path) -> None:
    """Save the variables in the version of the original. Up to version 7, objects are left out."""
    if _version(original) == 2:
        from dmsense_mpi.formats import hdf5

        hdf5.write(path, table, original)
    else:
        io.savemat(path, table.arrays, appendmat=False, long_field_names=True)


def _variables(file: IO[bytes]) -> list[tuple[str, tuple[int, ...] | None]]:
    """Their names and shapes. An object has no shape."""
    try:
        listed = io.whosmat(file)
    except TypeError:
        ((name, opaque),) = (each for each in io.loadmat(file).items() if each[0][:2] != "__")
        return [(opaque["s0"].item().decode() if name == "None" else name, None)]
    return [(name, None if kind == "opaque" else shape) for name, shape, kind in listed]


def _plain(variable: Any) -> Array:
    """A sparse matrix in full, and a cell array of text with a str in each cell."""
    if sparse.issparse(variable):
        return variable.toarray()
    if variable.dtype == object and all(c.dtype.kind == "U" and c.size == 1 for c in variable.flat):
        return np.vectorize(np.ndarray.item, [object])(variable)
    return variable


def _version(path: Path) -> int:
    """0 for version 4, 1 up to 7, and 2 for 7.3."""
    with path.open("rb") as file:
        return io.matlab.matfile_version(file)[0]
