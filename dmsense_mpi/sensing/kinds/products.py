"""Kets that are products of one qubit's six cardinal states, which are never written out.

A bra takes its first qubit off a vector of length d and leaves one of d/2, and so on. In sorted
order, a bra starts from what the one before it left at the end of their common prefix.
"""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.compiling import Kernel
from dmsense_mpi.sensing.operator import Quadratic

# For X, Y and Z, the bras of outcome 0 (eigenvalue +1) and of outcome 1.
BASES = np.array([[[1, 1], [1, -1]], [[1, -1j], [1, 1j]], [[2**0.5, 0], [0, 2**0.5]]]) / 2**0.5
BRAS = BASES.reshape(6, 2)
WORTH_COMPILING = 2**16  # numbers that the plainer form would go through in one pass


class Products(Quadratic):
    """y_j = a_j^H Z a_j, where a_j^H is the Kronecker product of a row of `BRAS` for each qubit."""

    dtype = np.dtype(np.complex128)

    def __init__(self, states: Array) -> None:
        self.states = states  # (n, qubits) of uint8
        self.count, self.dimension = len(states), 2 ** states.shape[1]
        order = np.lexsort(states.T[::-1])
        ordered, shared = np.ascontiguousarray(states[order]), np.zeros(len(states) + 1, np.uint8)
        shared[1:-1] = np.logical_and.accumulate(ordered[1:] == ordered[:-1], axis=1).sum(axis=1)
        self._contract = Kernel(_contract, ordered, shared, order, BRAS)
        self._expand = Kernel(_expand, ordered, shared, order, BRAS.conj())
        for kernel in self._contract, self._expand:
            kernel.load_for(np.empty(0, self.dtype), np.empty((0, 0), self.dtype))

    def select(self, indices: Array) -> "Products":
        return type(self)(self.states[indices])

    def _project(self, block: Array) -> Array:
        rows, levels = np.empty((self.count, block.shape[1]), self.dtype), self._levels(block)
        levels[: len(levels) // 2] = block.ravel()
        self._contract(levels, rows)
        return rows

    def _combine(self, rows: Array) -> Array:
        levels = self._levels(rows)
        self._expand(levels, np.ascontiguousarray(rows))
        return levels[: len(levels) // 2].reshape(self.dimension, -1)

    def _levels(self, like: Array) -> Array:
        """Room for blocks of d, d/2, ..., 1 rows, one after the other."""
        return np.zeros(2 * self.dimension * like.shape[1], self.dtype)


def written_out(states: Array) -> Array:
    """The kets, shape (n, d)."""
    kets = np.ones((len(states), 1), complex)
    for qubit in states.T:
        kets = (kets[:, :, None] * BRAS[qubit, None].conj()).reshape(len(states), -1)
    return kets


def _contract(
    states: Array, shared: Array, order: Array, bras: Array, levels: Array, rows: Array
) -> None:
    """Fill `rows` with each bra times the first of the `levels`."""
    end, rank = len(levels), rows.shape[1]
    for j in range(len(states)):
        for qubit in range(np.int64(shared[j]), states.shape[1]):
            half, a, b = end >> (qubit + 2), bras[states[j, qubit], 0], bras[states[j, qubit], 1]
            zero, one = levels[end - 4 * half :], levels[end - 3 * half :]
            rest = levels[end - 2 * half :]
            for t in range(half):
                rest[t] = a * zero[t] + b * one[t]
        for t in range(rank):
            rows[order[j], t] = levels[end - 2 * rank + t]


def _expand(
    states: Array, shared: Array, order: Array, kets: Array, levels: Array, rows: Array
) -> None:
    """The adjoint. A level is passed up once no further ket shares it."""
    end, rank = len(levels), rows.shape[1]
    for j in range(len(states)):
        for t in range(rank):
            levels[end - 2 * rank + t] += rows[order[j], t]
        for qubit in range(states.shape[1] - 1, np.int64(shared[j + 1]) - 1, -1):
            half, a, b = end >> (qubit + 2), kets[states[j, qubit], 0], kets[states[j, qubit], 1]
            zero, one = levels[end - 4 * half :], levels[end - 3 * half :]
            rest = levels[end - 2 * half :]
            for t in range(half):
                zero[t] += a * rest[t]
                one[t] += b * rest[t]
                rest[t] = 0
