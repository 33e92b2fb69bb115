"""HDF5 files with datasets at their top level. MATLAB's v7.3 is one, with all axes reversed."""

from pathlib import Path

import h5py
import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.table import Table, Wanted
from dmsense_mpi.limits import require_room

MATLAB_HEADER_BYTES = 512


def read(path: Path, wanted: Wanted) -> Table:
    """The datasets of a file, with their axes as the program that saved them saw them."""
    with h5py.File(path, "r", locking=False) as file:  # cluster file systems often have no locks
        for name in wanted.text:
            if name in file and file[name].attrs.get("MATLAB_class") == b"cell":
                raise InputError(f"{name} is a cell array. Save char({name}), or save with -v7.")
        names = [name for name in file if name in wanted and _is_array(file[name])]
        matlab = any("MATLAB_class" in file[name].attrs for name in names)
        arrays = {name: _array(name, file[name], matlab) for name in names}
        return Table(arrays, [name for name in file if name not in arrays], matlab=matlab)


def write(path: Path, table: Table, original: Path) -> None:
    """Save the table's arrays, with the original's types, attributes and other contents."""
    header_bytes = MATLAB_HEADER_BYTES if table.matlab else 0
    with (
        h5py.File(original, "r", locking=False) as source,
        h5py.File(path, "w", locking=False, userblock_size=header_bytes) as target,
    ):
        target.attrs.update(source.attrs)
        for name in source:
            if name in table.unread or "MATLAB_empty" in source[name].attrs:
                source.copy(name, target, expand_refs=True)
                continue
            array = np.asarray(table.arrays[name].T if table.matlab else table.arrays[name])
            if _is_matlab_text(source[name]):
                array = array[:, None].view(np.uint32).T
            stored = np.empty(array.shape, source[name].dtype)
            if stored.dtype.names == ("real", "imag"):
                stored["real"], stored["imag"] = array.real, array.imag
            else:
                stored[...] = array
            target.create_dataset(name, data=stored).attrs.update(source[name].attrs)
    with original.open("rb") as source, path.open("r+b") as target:
        target.write(source.read(header_bytes))


def _is_array(item: object) -> bool:
    """Whether this holds numbers or text itself, unlike a group or a MATLAB cell array."""
    return (
        isinstance(item, h5py.Dataset)
        and item.shape is not None
        and not h5py.check_ref_dtype(item.dtype)
    )


def _is_matlab_text(dataset: h5py.Dataset) -> bool:
    return dataset.ndim == 2 and dataset.attrs.get("MATLAB_class") == b"char"


def _array(name: str, dataset: h5py.Dataset, matlab: bool) -> Array:
    if "MATLAB_empty" in dataset.attrs:  # its data are then its shape
        return np.zeros(0)
    require_room(name, dataset.shape, dataset.dtype.itemsize)
    if dataset.dtype.names == ("real", "imag"):
        precision = np.result_type(dataset.dtype["real"], np.complex64)
        parts = np.dtype([(part, np.finfo(precision).dtype) for part in ("real", "imag")])
        array = dataset[...].astype(parts, copy=False).view(precision)
    elif _is_matlab_text(dataset):  # a character code in each place, and a string in each column
        codes = np.ascontiguousarray(dataset[...].T, np.uint32)
        array = codes.view(f"U{codes.shape[1]}")[:, 0]
    elif h5py.check_string_dtype(dataset.dtype):
        array = np.asarray(dataset.asstr("utf-8")[...], object)
    else:
        array = dataset[...]
    return array.T if matlab else array
