"""Tomography data: settings with the counts of their outcomes, or Pauli strings with values."""

from dataclasses import replace

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.table import Table
from dmsense_mpi.sensing.kind import Layout
from dmsense_mpi.sensing.kinds.pauli.counts import PauliCounts
from dmsense_mpi.sensing.kinds.pauli.expectations import LETTERS, PauliExpectations
from dmsense_mpi.sensing.kinds.pauli.outcomes import lengthened, outcome_bits, wide_columns
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.settings import Data


def _from_expectations(table: Table, data: Data) -> Measurements:
    """One measurement for each row of `pauli` and `value`."""
    values = table.reals("value")
    letters = _letters(table, "pauli", len(values), LETTERS)
    return Measurements(PauliExpectations(letters), values, table.weights(len(values)))


def _from_counts(table: Table, data: Data) -> Measurements:
    """The frequencies of all outcomes of each setting, listed or not. Repeated rows add up."""
    counts = table.whole("count")
    settings, places = _settings(table)
    qubits = settings.shape[1]
    limits.require_memory(64.0 * len(settings) * 2**qubits, f"the outcomes of {qubits} qubits")
    bits = _spelled_out(outcome_bits(table, qubits), "01")
    histogram = np.zeros((len(settings), 2**qubits))
    np.add.at(histogram, (places, bits @ 2 ** np.arange(qubits)[::-1]), counts)
    shots = histogram.sum(axis=1)
    row_weights = table.weights(len(counts))
    weights = row_weights[np.unique_all(places).indices]
    table.refuse(
        "weight",
        row_weights != weights[places],
        "unlike in an earlier row of this setting. Give all of a setting's rows the same weight.",
    )
    frequencies = (histogram / np.maximum(shots, 1)[:, None]).ravel()
    weight = np.repeat(shots * weights, 2**qubits)
    return Measurements(PauliCounts(settings), frequencies, weight, group=2**qubits)


def _by_setting(table: Table) -> tuple[Table, Array]:
    """Outcomes become bits while all rows are there to show how they are written."""
    settings, places = _settings(table)
    if table.row_name:
        outcomes = {str(table.key("outcome")): outcome_bits(table, settings.shape[1])}
        table = replace(table, arrays=table.arrays | outcomes)
    return table, places


def _settings(table: Table) -> tuple[Array, Array]:
    """The letters of the distinct settings, sorted, and each row's place among them."""
    letters = _letters(table, "setting", table["count"].size, LETTERS[:3])
    unique = np.unique_all(letters @ 3 ** np.arange(letters.shape[1])[::-1])
    return letters[unique.indices], unique.inverse_indices


def _letters(table: Table, name: str, count: int, alphabet: str) -> Array:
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
    return _spelled_out(strings, alphabet)


def _spelled_out(strings: Array, alphabet: str) -> Array:
    """The place in `alphabet` of each character, shape (strings, their common length)."""
    places = np.zeros(128, np.uint8)
    places[list(alphabet.encode())] = np.arange(len(alphabet))
    return places[strings.astype(f"S{len(strings[0])}").view(np.uint8)].reshape(len(strings), -1)


COUNTS = Layout(
    ("setting", "outcome", "count"), _from_counts,
    text=("setting", "outcome"), whole=("count",), dealt="settings", groups=_by_setting,
    other_header=wide_columns, reshaped=lengthened,
)  # fmt: skip
EXPECTATIONS = Layout(("pauli", "value"), _from_expectations, text=("pauli",))
