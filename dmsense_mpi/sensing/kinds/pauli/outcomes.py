"""The ways in which outcomes are written: as bits, as numbers, or along the side of a table."""

import re
from dataclasses import replace

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.formats.table import PADDING, UNNAMED, Table, plain

_PREFIXED = re.compile(r"0(x[0-9a-f]{1,16}|b[01]{1,64})", re.IGNORECASE)
_DECIMAL = re.compile(r"0|[1-9][0-9]{0,18}")
# What runs along the top of a wide table, by what runs down its side.
_ACROSS = {
    "setting": ("outcome", re.compile(rf"\d[\d .e+]*|{_PREFIXED.pattern}", re.IGNORECASE)),
    "outcome": ("setting", re.compile(r"[XYZ]+")),
}


def outcome_bits(table: Table, qubits: int) -> Array:
    """Each row's outcome as `qubits` bits."""
    cells = np.strings.replace(table.text("outcome", table["count"].size), " ", "")
    lengths, only_bits = np.strings.str_len(cells), np.strings.strip(cells, "01") == ""
    if only_bits.all() and (lengths == qubits).all():
        return cells
    distinct, places = np.unique(cells, return_inverse=True)
    spellings = [re.sub(r"(?<=\d)\.0+$", "", cell) for cell in distinct.tolist()]
    if all(map(_PREFIXED.fullmatch, spellings)) or _are_decimal(spellings, qubits):
        numbers = [int(spelling, 0) for spelling in spellings]
        too_large = np.array([number >> qubits > 0 for number in numbers])[places]
        table.refuse("outcome", too_large, f"but {qubits} qubits have {2**qubits} outcomes.")
        return np.array([f"{n:0{qubits}b}" for n in numbers], StringDType())[places]
    return _with_leading_zeros(table, np.array(spellings, StringDType())[places], qubits)


def _are_decimal(spellings: list[str], qubits: int) -> bool:
    """Some digit shows it, and no cell looks like bits with a slip in them."""
    numbers = all(_DECIMAL.fullmatch(each) and int(each) < 2**qubits for each in spellings)
    return numbers and any(each.strip("01") for each in spellings)


def _with_leading_zeros(table: Table, outcomes: Array, qubits: int) -> Array:
    """They are restored if all of them were lost."""
    lengths = np.strings.str_len(outcomes)
    table.refuse(
        "outcome",
        (np.strings.strip(outcomes, "01") != "") | (lengths > qubits) | (lengths == 0),
        f"but must be {qubits} bits, one for each letter of the setting; or else all outcomes must "
        f"be numbers below {2**qubits}, or all be hexadecimal, as 0x3.",
    )
    zeros_survived = (np.strings.startswith(outcomes, "0") & (lengths > 1)).any()
    could_be_decimal = 1 < outcomes.astype(np.float64).max() < 2**qubits
    if zeros_survived or could_be_decimal:
        table.refuse(
            "outcome",
            lengths < qubits,
            f"but the setting has {qubits} letters. Write all {qubits} bits, with their leading "
            "zeros. In a spreadsheet, format the column as text.",
        )
    return np.strings.rjust(outcomes, qubits, "0")


def wide_columns(cells: list[str]) -> list[str]:
    """Those that hold counts, if this is the header of a table with one for each of several."""
    side = _side(cells)
    return [c for c in cells if side and _ACROSS[side[1]][1].fullmatch(c.strip(PADDING))]


def lengthened(table: Table) -> Table:
    """A wide table with a row for each setting and outcome. An empty cell is a count of 0."""
    if not (side := _side(list(table.arrays))):
        return table
    (key, down), wide, name_of = side, wide_columns(list(table.arrays)), table.row_name or str
    rows = len(table.arrays[key])
    limits.require_memory(128.0 * rows * len(wide), "the counts")
    counts = np.stack([table.arrays[name] for name in wide], axis=1).ravel()
    counts[np.strings.strip(counts) == ""] = "0"
    rest = {down if k == key else k: v for k, v in table.arrays.items() if k not in wide}
    arrays = {name: np.repeat(column, len(wide)) for name, column in rest.items()}
    arrays |= {_ACROSS[down][0]: np.tile(np.array(wide, StringDType()), rows), "count": counts}
    return replace(
        table,
        arrays=arrays,
        row_name=lambda index: f"{name_of(index // len(wide))}, column {wide[index % len(wide)]}",
    )


def _side(cells: list[str]) -> tuple[str, str] | None:
    """The column down the side of a wide table, and what it holds. pandas leaves it unnamed."""
    words = {plain(cell): cell for cell in cells}
    unnamed = cells[0] if cells and cells[0] in ("", f"{UNNAMED} 1") else None
    for down, (across, pattern) in _ACROSS.items():
        key = words.get(down, unnamed)
        several = sum(bool(pattern.fullmatch(cell.strip(PADDING))) for cell in cells) > 1
        if key is not None and several and not words.keys() & {across, "count", "y"}:
            return key, down
    return None
