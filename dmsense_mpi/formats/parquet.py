"""Parquet files. A column of lists of one length is an array with a row for each."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet, types

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.bulk import coded
from dmsense_mpi.formats.table import Table, Wanted
from dmsense_mpi.ids import Ids
from dmsense_mpi.limits import require_room


def read(path: Path, wanted: Wanted) -> Table:
    """The columns of a file."""
    with parquet.ParquetFile(path) as file:
        names = file.schema_arrow.names
        chosen = [name for name in names if name in wanted]
        for name in (name for name in chosen if names.count(name) > 1):
            raise InputError(f"two columns are called '{name}'. Rename one.")
        require_room("the table", (file.metadata.num_rows, len(chosen)), item_bytes=8)
        table = file.read(chosen, use_threads=False)
    arrays = {name: _array(table[name]) for name in chosen}
    return Table.of(arrays, unread=[name for name in names if name not in arrays])


def write(path: Path, table: Table, original: Path) -> None:
    """Save the columns."""
    columns = {
        name: pa.array(array.tolist() if array.ndim > 1 or array.dtype.kind in "OT" else array)
        for name, array in table.arrays.items()
    }
    parquet.write_table(pa.table(columns), path)


def _array(column: Any) -> Array | Ids:
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths = compute.list_value_length(column).unique().to_pylist()
        items = _array(compute.list_flatten(column))
        if len(lengths) > 1 or None in lengths or isinstance(items, Ids):
            return column.to_numpy()  # as objects, which are refused where numbers are needed
        return items.reshape(len(column), *(lengths or [0]), *items.shape[1:])
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return coded(column.cast(pa.large_string()))
    if types.is_timestamp(kind) and kind.tz:
        times = compute.dictionary_encode(column, null_encoding="encode").combine_chunks()
        local = [str(t.replace(tzinfo=None)) if t else "" for t in times.dictionary.to_pylist()]
        return Ids(local, times.indices.to_numpy())
    if types.is_integer(kind) and column.null_count:  # as floats, long ids would lose digits
        return np.array(column.to_pylist(), object)
    return column.to_numpy()
