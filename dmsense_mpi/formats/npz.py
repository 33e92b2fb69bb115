"""NumPy's .npy arrays and .npz archives. Nothing is ever unpickled."""

import zipfile
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, reading
from dmsense_mpi.formats.table import Table, Wanted
from dmsense_mpi.limits import require_room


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
        for member in archive.namelist():
            name = member.removesuffix(".npy")
            if name in wanted:
                with archive.open(member) as file:
                    arrays[name] = _read_array(file, name)
            else:
                unread.append(name)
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
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which are never loaded. Save it as one array "
            "of numbers or of str, for example with numpy.stack."
        )
    require_room(name, shape, dtype.itemsize)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
