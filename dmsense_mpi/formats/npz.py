"""NumPy's .npy arrays and .npz archives. Nothing is ever unpickled."""

import struct
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from zlib_ng.zlib_ng import crc32  # three times as fast as the usual zlib

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, reading
from dmsense_mpi.formats.table import Table, Wanted
from dmsense_mpi.limits import require_room

_WORTH_MAPPING = 2**24  # bytes
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a ZIP member: the lengths of its name and its extras


def read(path: Path, wanted: Wanted) -> Table:
    """The arrays of an archive."""
    arrays, unread = {}, []
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise InputError(
            "not a whole .npz archive: it is truncated, or of another format. Copy it again, or "
            "save it with numpy.savez."
        ) from None
    with archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name not in wanted:
                unread.append(name)
                continue
            stored = member.compress_type == zipfile.ZIP_STORED
            mapped = stored and name in wanted.passing and member.file_size >= _WORTH_MAPPING
            with archive.open(member) as file:
                view = _view(path, member, file, name) if mapped else None
                arrays[name] = _read_array(file, name) if view is None else view
    return Table(arrays, unread)


def write(path: Path, table: Table, original: Path) -> None:
    """Save an archive. Unlike `numpy.savez`, this takes arrays of any name."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in table.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, array, allow_pickle=False)


def read_npy(path: Path, name: str) -> Array:
    """The array in a .npy file, which messages call `name`."""
    with reading(path, "a .npy file of numpy.save"), path.open("rb") as file:
        return _read_array(file, name)


def _read_array(file: IO[bytes], name: str) -> Array:
    """The array in an open .npy file."""
    _header(file, name)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _view(path: Path, member: zipfile.ZipInfo, file: IO[bytes], name: str) -> Array | None:
    """An uncompressed member on the file's own pages, which takes neither a copy nor its memory.

    None if the system cannot map it, or if it is damaged. Reading it will then say how.
    """
    shape, by_columns, dtype = _header(file, name)
    with suppress(OSError, ValueError, TypeError), path.open("rb") as archive:
        archive.seek(member.header_offset)
        start = sum(_LOCAL_HEADER.unpack(archive.read(_LOCAL_HEADER.size))) + archive.tell()
        content = np.memmap(archive, mode="r", offset=start, shape=member.file_size)
        if crc32(content.data) == member.CRC:
            return np.ndarray(shape, dtype, content, file.tell(), order="F" if by_columns else "C")
    return None


def _header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, the order and the type of an array that may be read."""
    file.seek(0)
    old = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which are never loaded. Save it as one array "
            "of numbers or of str, for example with numpy.stack."
        )
    require_room(name, shape, dtype.itemsize)
    return shape, by_columns, dtype
