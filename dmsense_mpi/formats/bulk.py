"""The cells of a large table whose rows are all regular, which Arrow cuts far faster."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import pyarrow as pa
from pyarrow import compute, csv

from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.table import as_text
from dmsense_mpi.ids import Ids

Form = Literal["numbers", "ids", "text"]
_BLOCK = 2**22  # bytes


def regular_columns(
    utf8: bytes, start: int, delimiter: str, header: Sequence[str], forms: Mapping[int, Form]
) -> dict[int, Array | Ids] | None:
    """Those at these places, with a row for each line from the byte `start` on.

    None if any line may be a comment, or is empty, ragged, the header again or part of a quotation.
    """
    end, names = len(utf8), [*map(str, range(len(header)))]
    while end > start and utf8[end - 1] in b"\r\n":
        end -= 1
    spaced, quoted, hashed = (utf8.find(mark, start) >= 0 for mark in (b" ", b'"', b"#"))
    doubtful = (b"  ", b"\n ", b" \r", b" \n") if delimiter == " " else [b' "'] * quoted
    if hashed or (spaced and any(utf8.find(mark, max(start - 1, 0)) >= 0 for mark in doubtful)):
        return None
    try:
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(utf8)[start:end]),
            csv.ReadOptions(use_threads=False, block_size=_BLOCK, column_names=names),
            csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[*map(str, forms)],
                check_utf8=False,
            ),
            memory_pool=pa.system_memory_pool(),
        )
    except pa.ArrowInvalid:
        return None
    unclosed = quoted and utf8.count(b'"', start) % 2
    if unclosed or len(table) != utf8.count(b"\n", start, end) + 1:
        return None
    columns = {place: table[str(place)] for place in forms}
    if spaced:
        columns = {place: compute.ascii_ltrim(each, " ") for place, each in columns.items()}
    place, first = next(iter(columns.items()))
    if any(compute.any(compute.equal(first, cell)).as_py() for cell in ("", header[place])):
        return None
    return {place: _in_form(column, forms[place]) for place, column in columns.items()}


def _in_form(column: Any, form: Form) -> Array | Ids:
    """Numbers stay text if any is spelled otherwise than Arrow reads them."""
    if form == "numbers":
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.float64()).to_numpy()
    ids = coded(column)
    return ids if form == "ids" else as_text(ids.cells, ids.codes)


def coded(strings: Any) -> Ids:
    """A missing one is empty."""
    found = compute.dictionary_encode(strings.fill_null("")).combine_chunks()
    return Ids(found.dictionary.to_pylist(), found.indices.to_numpy())
