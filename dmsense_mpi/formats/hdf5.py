"""HDF5 files with datasets at their top level. MATLAB's v7.3 is one, with all axes reversed."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from operator import ge
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.table import MATLAB_OBJECT, Table, Wanted
from dmsense_mpi.limits import require_room

MATLAB_HEADER_BYTES = 512
_NESTING = 8  # of virtual datasets


def read(path: Path, wanted: Wanted) -> Table:
    """The datasets of a file, with their axes as the program that saved them saw them."""
    with _opened(path) as file:
        items = {name: file.get(name) for name in file}  # None where a link leads nowhere
        unusable = {name: why for name in items if (why := _why_unusable(name, items[name]))}
        names = [name for name in items if name in wanted and name not in unusable]
        matlab = any("MATLAB_class" in items[name].attrs for name in names)
        arrays = {name: _array(name, items[name], matlab) for name in names}
        unread = [name for name in items if name not in arrays]
        return Table(arrays, unread, matlab=matlab, unusable=unusable)


def write(path: Path, table: Table, original: Path) -> None:
    """Save the table's arrays, with the original's types, attributes and other contents."""
    header_bytes = MATLAB_HEADER_BYTES if table.matlab else 0
    with (
        _opened(original) as source,
        h5py.File(path, "w", locking=False, userblock_size=header_bytes) as target,
    ):
        target.attrs.update(source.attrs)
        for name in (name for name in source if source.get(name) is not None):
            if name in table.unread or "MATLAB_empty" in source[name].attrs:
                source.copy(name, target, expand_refs=True)
                continue
            array = np.asarray(table.arrays[name].T if table.matlab else table.arrays[name])
            dtype, attributes = _type_of(source[name]), dict(source[name].attrs)
            attributes.pop("MATLAB_sparse", None)  # a share holds it in full
            if _is_matlab_text(source[name]):
                array = array[:, None].view(np.uint32).T
            stored = np.empty(array.shape, dtype)
            if stored.dtype.names == ("real", "imag"):
                stored["real"], stored["imag"] = array.real, array.imag
            else:
                stored[...] = array
            target.create_dataset(name, data=stored).attrs.update(attributes)
    with original.open("rb") as source, path.open("r+b") as target:
        target.write(source.read(header_bytes))


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    """Without locks, which cluster file systems often lack, and though others have it open."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(h5py.File(path, "r", locking=False))
        except OSError:  # HDF5 takes a stream as it is, whoever else has the file
            file = stack.enter_context(h5py.File(stack.enter_context(path.open("rb")), "r"))
        yield file


def _why_unusable(name: str, item: h5py.HLObject | None) -> str:
    """Nothing, if this holds numbers or text that can be read."""
    if item is None:
        return "is a link to something that cannot be opened. Save the array itself."
    kind = item.attrs.get("MATLAB_class", b"")
    if isinstance(item, h5py.Dataset) and item.is_virtual and item.file.driver == "fileobj":
        return "is made from other files. Close this one in the program that has it open."
    if isinstance(item, h5py.Dataset) and item.is_virtual and (gap := _gap_in(item)):
        return f"is made from other files, and {gap}. HDF5 would read that part as zeros."
    if kind == b"cell":
        return f"is a cell array. Save char({name}) or cell2mat({name}), or save with -v7."
    if "MATLAB_object_decode" in item.attrs:
        return MATLAB_OBJECT.format(name=name)
    dataset = isinstance(item, h5py.Dataset) and item.shape is not None
    if _is_sparse(item) or (dataset and not h5py.check_ref_dtype(item.dtype)):
        return ""
    return "is a group or a structure, but must be an array."


def _gap_in(dataset: h5py.Dataset, depth: int = 0) -> str:
    """What a virtual dataset lacks, if anything."""
    covered, virtual = 0, Path(dataset.file.filename)
    for part, file_name, name, origin in dataset.virtual_sources():
        unlimited = _is_unlimited(part)  # then it takes as much as its sources hold
        series = unlimited and "%b" in file_name + name  # of as many as there are
        for block in map(str, count() if series else [0]):
            file, key = (each.replace("%b", block).replace("%%", "%") for each in (file_name, name))
            size, gap = _source(virtual, file, key, None if unlimited else origin, depth)
            if gap and series and block != "0":
                break
            needed = size if unlimited else part.get_select_npoints()
            if gap or size < needed:
                return gap or f"{name} in {file_name} is too short"
            covered += needed
    return "none holds some of its entries" if covered < dataset.size else ""


def _source(virtual: Path, file_name: str, name: str, origin: Any, depth: int) -> tuple[int, str]:
    """The entries of a source, or none if it ends before the part `origin`; and what it lacks."""
    if not (path := _source_file(virtual, file_name)):
        return 0, f"{file_name} is missing"
    try:
        with _opened(path) as file:
            if not isinstance(source := file.get(name), h5py.Dataset):
                return 0, f"{file_name} has no dataset {name}"
            if source.is_virtual and depth >= _NESTING:
                return 0, f"those are nested over {_NESTING} deep"
            whole = origin is None or origin.get_select_type() == h5py.h5s.SEL_ALL
            short = not whole and any(map(ge, origin.get_select_bounds()[1], source.shape))
            gap = _gap_in(source, depth + 1) if source.is_virtual else ""
            return 0 if short else source.size, gap
    except OSError:
        return 0, f"{file_name} cannot be read"


def _is_unlimited(space: Any) -> bool:
    regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    slab = space.get_regular_hyperslab() if regular else ()
    return any(h5py.h5s.UNLIMITED in each for each in slab)


def _source_file(virtual: Path, name: str) -> Path | None:
    """Where HDF5 looks for it: as it is named, under a prefix, beside the virtual file, or here."""
    if name == ".":
        return virtual
    given = Path(name)
    prefixes = os.getenv("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(virtual.parent))
    folders = [*filter(None, prefixes.split(os.pathsep)), str(virtual.parent), "."]
    places = [Path(each, given.name if given.is_absolute() else given) for each in folders]
    return next(filter(Path.is_file, [given] * given.is_absolute() + places), None)


def _is_sparse(item: h5py.HLObject) -> bool:
    return isinstance(item, h5py.Group) and "MATLAB_sparse" in item.attrs


def _type_of(item: h5py.HLObject) -> np.dtype[Any]:
    """A sparse matrix of zeros has no data."""
    return item.get("data", np.zeros(0)).dtype if _is_sparse(item) else item.dtype


def _in_full(name: str, group: h5py.Group) -> Array:
    """MATLAB keeps a sparse matrix by columns, and the number of its rows as an attribute."""
    starts = group["jc"][...].ravel().astype(np.int64)
    shape = int(group.attrs["MATLAB_sparse"]), len(starts) - 1
    require_room(name, shape, _type_of(group).itemsize)
    if "data" not in group:
        return np.zeros(shape)
    values = _array(name, group["data"], matlab=False).ravel()[: starts[-1]]
    full, columns = np.zeros(shape, values.dtype), np.repeat(range(shape[1]), np.diff(starts))
    full[group["ir"][...].ravel()[: starts[-1]].astype(np.int64), columns] = values
    return full


def _is_matlab_text(item: h5py.HLObject) -> bool:
    return item.attrs.get("MATLAB_class") == b"char" and item.ndim == 2


def _array(name: str, dataset: h5py.HLObject, matlab: bool) -> Array:
    if _is_sparse(dataset):
        return _in_full(name, dataset)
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
