"""MATLAB's .mat files: through SciPy up to version 7, and as HDF5 for version 7.3."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.table import Table, Wanted
from dmsense_mpi.limits import require_room


def read(path: Path, wanted: Wanted) -> Table:
    """The variables of a file."""
    if _is_hdf5(path):
        from dmsense_mpi.formats import hdf5

        return hdf5.read(path, wanted)
    with path.open("rb") as file:
        shapes = {name: shape for name, shape, _ in io.whosmat(file)}
        names = [name for name in shapes if name in wanted]
        for name in names:
            require_room(name, shapes[name], item_bytes=8)
        loaded = io.loadmat(file, variable_names=names)
    arrays = {name: _plain(loaded[name]) for name in names}
    return Table(arrays, [name for name in shapes if name not in arrays], matlab=True)


def write(path: Path, table: Table, original: Path) -> None:
    """Save the variables in the version of the original."""
    if _is_hdf5(original):
        from dmsense_mpi.formats import hdf5

        hdf5.write(path, table, original)
    else:
        io.savemat(path, table.arrays, appendmat=False, long_field_names=True)


def _plain(variable: Any) -> Array:
    """A sparse matrix in full, and a cell array of text with a str in each cell."""
    if sparse.issparse(variable):
        return variable.toarray()
    if variable.dtype == object and all(c.dtype.kind == "U" and c.size == 1 for c in variable.flat):
        return np.vectorize(np.ndarray.item, [object])(variable)
    return variable


def _is_hdf5(path: Path) -> bool:
    with path.open("rb") as file:
        return io.matlab.matfile_version(file)[0] == 2
