"""Expectations of Pauli strings, by Walsh-Hadamard transforms.

A string P has bit masks x (its letters X and Y) and z (its Y and Z). Its only entries are
P[k, k ^ x] = (−i)^(number of Y) (−1)^(z·k), so one transform over k serves all strings with that x.
"""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from dmsense_mpi.applications.tomography import as_numbers
from dmsense_mpi.arrays import Array, batches
from dmsense_mpi.sensing.operator import Operator

LETTERS = "XYZI"  # a string is stored as the places of its letters in this one
CHUNK = 2**14  # amplitudes per column of the factor that are transformed at once
STAGE = 5  # qubits that one matrix product transforms


@dataclass(frozen=True, eq=False)
class _Chunk:
    """The strings that have one of c masks x."""

    flips: Array  # (c,) the masks x
    strings: Array  # their numbers among all strings
    cells: Array  # each one's flat index in a (d, c) table over z and x
    phases: Array  # each one's (−i)^(number of Y)


class PauliExpectations(Operator):
    """y_j = trace(P_j Z). The first letter of P_j is its first Kronecker factor."""

    kind = "pauli"

    def __init__(self, letters: Array) -> None:
        self.letters = letters  # (n, qubits)
        self.count, self.dimension = len(letters), 2 ** letters.shape[1]
        self.dtype = np.dtype(np.complex128)
        self._chunks = _plan(letters)

    def measure(self, factor: Array) -> Array:
        expectations = np.empty(self.count)
        conjugate = factor.conj()[:, :, None]
        for chunk in self._chunks:
            overlaps = (_flipped(factor, chunk.flips) @ conjugate)[:, :, 0]
            table = _hadamard_transform(overlaps.astype(self.dtype, copy=False))
            expectations[chunk.strings] = (chunk.phases * table.take(chunk.cells)).real
        return expectations

    def product(self, weights: Array, block: Array) -> Array:
        total = np.zeros(block.shape, self.dtype)
        for chunk in self._chunks:
            table = np.zeros((self.dimension, len(chunk.flips)), self.dtype)
            np.add.at(table.ravel(), chunk.cells, chunk.phases * weights[chunk.strings])
            total += (_hadamard_transform(table)[:, None] @ _flipped(block, chunk.flips))[:, 0]
        return total

    def select(self, indices: Array) -> "PauliExpectations":
        return PauliExpectations(self.letters[indices])


def _plan(letters: Array) -> list[_Chunk]:
    """The strings, sorted into chunks by their masks x."""
    qubits = letters.shape[1]
    has_x, has_y, has_z = (letters == LETTERS.index(letter) for letter in "XYZ")
    flips, columns = np.unique(as_numbers(has_x | has_y, 2), return_inverse=True)
    rows = as_numbers(has_y | has_z, 2)
    phases = np.array([1, -1j, -1, 1j])[has_y.sum(axis=1) % 4]
    width = max(1, CHUNK >> qubits)
    chunks = []
    for first, strings in batches(columns, width):
        own = flips[first : first + width]
        cells = rows[strings] * len(own) + columns[strings] - first
        chunks.append(_Chunk(own, strings, cells, phases[strings]))
    return chunks


def _flipped(block: Array, flips: Array) -> Array:
    """V[k ^ x] for each row k and mask x, shape (d, c, r)."""
    return block.take(np.arange(len(block))[:, None] ^ flips, axis=0)


def _hadamard_transform(table: Array) -> Array:
    """sum_k (−1)^(z·k) T[k] for each z, of a complex table T of shape (d, c)."""
    numbers = table.view(np.float64)
    qubits = len(table).bit_length() - 1
    for done in range(0, qubits, STAGE):
        signs = _hadamard_matrix(min(STAGE, qubits - done))
        numbers = signs @ numbers.reshape(2**done, len(signs), -1)
    return numbers.reshape(len(table), -1).view(np.complex128)


@cache
def _hadamard_matrix(qubits: int) -> Array:
    return reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * qubits)
