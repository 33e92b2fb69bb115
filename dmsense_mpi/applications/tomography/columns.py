"""Tomography data as files hold them: words of letters, outcomes in any spelling, and JSON."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.dtypes import StringDType

from dmsense_mpi import limits
from dmsense_mpi.applications.tomography import as_numbers
from dmsense_mpi.applications.tomography.counts import counted
from dmsense_mpi.applications.tomography.expectations import LETTERS, PauliExpectations
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, listed
from dmsense_mpi.formats.headings import plain
from dmsense_mpi.formats.table import PADDING, UNNAMED, Table, Wanted
from dmsense_mpi.sensing.kind import Layout
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.settings import Data

_PREFIXED = re.compile(r"0(x[0-9a-f]{1,16}|b[01]{1,64})", re.IGNORECASE)
_DECIMAL = re.compile(r"0|[1-9][0-9]{0,18}")
# What runs along the top of a wide table, by what runs down its side.
_ACROSS = {
    "setting": ("outcome", re.compile(rf"\d[\d .e+]*|{_PREFIXED.pattern}", re.IGNORECASE)),
    "outcome": ("setting", re.compile(r"[XYZ]+")),
}

FORM = 'The file must look like {"XZ": {"00": 51, "11": 49}, "YY": {...}}.'


def letters_in(table: Table, name: str, count: int, alphabet: str) -> Array:
    """A column of strings of equal length, as the places of their letters in `alphabet`."""
    strings = np.strings.upper(np.strings.replace(table.text(name, count), " ", ""))
    lengths = np.strings.str_len(strings)
    table.refuse(
        name,
        (np.strings.strip(strings, alphabet) != "") | (lengths == 0),
        f"but must have one of the letters {', '.join(alphabet)} for each qubit.",
    )
    qubits = int(np.sort(lengths)[count // 2])
    table.refuse(name, lengths != qubits, f"but the others have {qubits} letters.")
    if qubits > limits.QUBITS:
        raise InputError(f"{table.cite(name, 0)}, but the limit is {limits.QUBITS} qubits.")
    limits.require_memory(256.0 * 2**qubits, f"a state of {qubits} qubits")
    return spelled_out(strings, alphabet)


def spelled_out(strings: Array, alphabet: str) -> Array:
    """The place in `alphabet` of each character, shape (strings, their common length)."""
    places = np.zeros(128, np.uint8)
    places[list(alphabet.encode())] = np.arange(len(alphabet))
    return places[strings.astype(f"S{len(strings[0])}").view(np.uint8)].reshape(len(strings), -1)


def outcome_bits(table: Table, qubits: int) -> Array:
    """Each row's outcome as `qubits` bits."""
    cells = _without_idle_registers(table, table.text("outcome", table["count"].size), qubits)
    cells = np.strings.replace(cells, " ", "")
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


def _without_idle_registers(table: Table, outcomes: Array, qubits: int) -> Array:
    """Qiskit parts registers by spaces, and one that nothing was measured into stays 0."""
    registers = outcomes[0].split()
    widths = [*map(len, registers)]
    if len(widths) < 2 or sum(widths) <= qubits or "".join(registers).strip("01"):
        return outcomes
    distinct, places = np.unique(outcomes, return_inverse=True)
    parts = [outcome.split() for outcome in distinct.tolist()]
    uneven = np.array([[*map(len, each)] != widths for each in parts])[places]
    table.refuse(
        "outcome", uneven, f"but the first has registers of {listed([*map(str, widths)])}."
    )
    used = [n for n in range(len(widths)) if any(each[n].strip("0") for each in parts)]
    if not used and qubits in widths:  # only zeros were seen, whichever register holds them
        used = [widths.index(qubits)]
    if sum(widths[n] for n in used) != qubits:
        raise InputError(
            f"{table.cite('outcome', 0)}, with {len(widths)} registers, but the setting has "
            f"{qubits} letters. Registers that are always 0 are left out, and the others have "
            f"{sum(widths[n] for n in used)} bits. Save the counts of the measured bits alone."
        )
    return np.array(["".join(each[n] for n in used) for each in parts], StringDType())[places]


def _are_decimal(spellings: list[str], qubits: int) -> bool:
    """Whether some digit is above 1, and no cell looks like bits with a slip in them."""
    numbers = all(_DECIMAL.fullmatch(each) and int(each) < 2**qubits for each in spellings)
    return numbers and any(each.strip("01") for each in spellings)


def _with_leading_zeros(table: Table, outcomes: Array, qubits: int) -> Array:
    """A spreadsheet drops them. They are restored if every outcome has lost its own."""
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
    """The columns of counts, if this header has one for each outcome or for each setting."""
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


def _from_expectations(table: Table, data: Data) -> Measurements:
    """One measurement for each row of `pauli` and `value`."""
    values = table.reals("value")
    letters = letters_in(table, "pauli", len(values), LETTERS)
    return Measurements(PauliExpectations(letters), values, table.weights(len(values)))


def _from_counts(table: Table, data: Data) -> Measurements:
    """An outcome that is not listed has the count 0."""
    counts = table.whole("count")
    settings, places = _settings(table)
    qubits = settings.shape[1]
    outcomes = as_numbers(spelled_out(outcome_bits(table, qubits), "01"), 2)
    row_weights = table.weights(len(counts))
    weights = row_weights[np.unique_all(places).indices]
    table.refuse(
        "weight",
        row_weights != weights[places],
        "unlike in an earlier row of this setting. Give all of a setting's rows the same weight.",
    )
    return counted(settings, places << qubits | outcomes, counts, weights)


def _by_setting(table: Table) -> tuple[Table, Array]:
    """Outcomes become bits while all rows are there to show how they are written."""
    settings, places = _settings(table)
    if table.row_name:
        outcomes = {str(table.key("outcome")): outcome_bits(table, settings.shape[1])}
        table = replace(table, arrays=table.arrays | outcomes)
    return table, places


def _settings(table: Table) -> tuple[Array, Array]:
    """The letters of the distinct settings, sorted, and each row's place among them."""
    letters = letters_in(table, "setting", table["count"].size, LETTERS[:3])
    unique = np.unique_all(as_numbers(letters, 3))
    return letters[unique.indices], unique.inverse_indices


def read(path: Path, wanted: Wanted) -> Table:
    """The counts of a JSON file, with a row for each setting and outcome."""
    settings = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    if not isinstance(settings, dict):
        raise InputError(f"the top level is not an object. {FORM}")
    rows = []
    for setting, counts in settings.items():
        if not isinstance(counts, dict):
            raise InputError(f"'{setting}' is not a setting with counts. {FORM}")
        rows += [(setting, outcome, str(count)) for outcome, count in counts.items()]
    columns = np.array(rows, StringDType()).reshape(-1, 3).T
    return Table(
        dict(zip(COUNTS.names, columns, strict=True)),
        row_name=lambda index: f"at {columns[0, index]!r}, {columns[1, index]!r}",
    )


def write(path: Path, table: Table, original: Path) -> None:
    """Save the counts as JSON."""
    settings: dict[str, Counter[str]] = {}
    rows = zip(table["setting"], table["outcome"], table.whole("count"), strict=True)
    for setting, outcome, count in rows:
        settings.setdefault(setting, Counter())[outcome] += int(count)
    path.write_text(json.dumps(settings, indent=1) + "\n", encoding="utf-8")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).most_common(1):
        if times > 1:
            raise InputError(f"the key '{key}' is repeated in one object. Add its counts up.")
    return dict(pairs)


COUNTS = Layout(
    ("setting", "outcome", "count"),
    _from_counts,
    text=("setting", "outcome"),
    whole=("count",),
    dealt="settings",
    groups=_by_setting,
    other_header=wide_columns,
    reshaped=lengthened,
)
EXPECTATIONS = Layout(("pauli", "value"), _from_expectations, text=("pauli",))
