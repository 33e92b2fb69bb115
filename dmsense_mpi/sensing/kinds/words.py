"""Columns of words with a letter for each qubit."""

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.table import Table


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


def as_numbers(digits: Array, base: int) -> Array:
    """Each row as one number, whose first digit counts most."""
    return digits @ base ** np.arange(digits.shape[1])[::-1]
