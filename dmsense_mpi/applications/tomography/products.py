"""Kets that are products of one qubit's six cardinal states, which are never written out.

A bra takes its first qubit off a vector of length d and leaves one of d/2, and so on. In sorted
order, a bra starts from what the one before it left at the end of their common prefix.
"""

import numpy as np

from dmsense_mpi.arrays import Array, compiled, inner
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.operator import Operator, Quadratic

# For X, Y and Z, the bras of outcome 0 (eigenvalue +1) and of outcome 1.
BASES = np.array([[[1, 1], [1, -1]], [[1, -1j], [1, 1j]], [[2**0.5, 0], [0, 2**0.5]]]) / 2**0.5
BRAS = BASES.reshape(6, 2)
WORTH_COMPILING = 2**16  # numbers that the plainer form would go through in one pass

REST = -1  # in place of an outcome


class Products(Quadratic):
    """y_j = a_j^H Z a_j, where a_j^H is the Kronecker product of a row of `BRAS` for each qubit."""

    dtype = np.dtype(np.complex128)

    def __init__(self, states: Array) -> None:
        self.states = states  # (n, qubits) of uint8
        self.count, self.dimension = len(states), 2 ** states.shape[1]
        order = np.lexsort(states.T[::-1])
        ordered, shared = np.ascontiguousarray(states[order]), np.zeros(len(states) + 1, np.uint8)
        shared[1:-1] = np.logical_and.accumulate(ordered[1:] == ordered[:-1], axis=1).sum(axis=1)
        self._sorted = ordered, shared, order
        nothing = np.empty(0, self.dtype), np.empty((0, 0), self.dtype)
        for loop in _contract, _expand:
            compiled(loop)(ordered[:0], shared, order, BRAS, *nothing)

    def select(self, indices: Array) -> "Products":
        return type(self)(self.states[indices])

    def _project(self, block: Array) -> Array:
        rows, levels = np.empty((self.count, block.shape[1]), self.dtype), self._levels(block)
        levels[: len(levels) // 2] = block.ravel()
        compiled(_contract)(*self._sorted, BRAS, levels, rows)
        return rows

    def _combine(self, rows: Array) -> Array:
        levels = self._levels(rows)
        compiled(_expand)(*self._sorted, BRAS.conj(), levels, np.ascontiguousarray(rows))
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


class SeenOutcomes(Operator):
    """A row for each of `outcomes`, whose settings are the rows `places` of `letters`, in order.

    To the likelihood, a setting's other outcomes matter only by their sum, which is the trace less
    the seen ones. So they become one last row: their mean probability, with their summed weight.
    """

    kind = "pauli"
    dtype = np.dtype(np.complex128)

    def __init__(self, letters: Array, places: Array, outcomes: Array) -> None:
        self.letters, self.places, self.outcomes = letters, places, outcomes
        self.count, self.dimension = len(places), 2 ** letters.shape[1]
        self._seen, self._rest = np.flatnonzero(outcomes != REST), np.flatnonzero(outcomes == REST)
        self._setting = places[self._seen]
        states = 2 * letters[self._setting]
        for qubit, column in enumerate(states.T[::-1]):
            column += (outcomes[self._seen] >> qubit & 1).astype(np.uint8)
        self._products = Products(states)
        self.unseen = self.dimension - np.bincount(self._setting, minlength=len(letters))

    def measure(self, factor: Array) -> Array:
        return self._with_rest(self._products.measure(factor), factor)

    def product(self, weights: Array, block: Array) -> Array:
        of_seen, of_trace = self._without_rest(weights)
        return self._products.product(of_seen, block) + of_trace * block

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        of_trace = 0.0

        def of_seen(probabilities: Array) -> tuple[float, Array]:
            nonlocal of_trace
            value, slopes = loss(self._with_rest(probabilities, factor))
            slopes, of_trace = self._without_rest(slopes)
            return value, slopes

        value, gradient = self._products.loss_and_gradient(factor, loss.through(of_seen))
        return value, gradient + 2 * of_trace * factor

    def select(self, indices: Array) -> "SeenOutcomes":
        places = self.places[indices]
        first = np.diff(places, prepend=-1) != 0
        return SeenOutcomes(self.letters[places[first]], first.cumsum() - 1, self.outcomes[indices])

    def _with_rest(self, seen: Array, factor: Array) -> Array:
        rows, settings = np.empty(self.count), self.places[self._rest]
        left = inner(factor, factor) - np.bincount(self._setting, seen, len(self.letters))
        rows[self._seen], rows[self._rest] = seen, left[settings].clip(0) / self.unseen[settings]
        return rows

    def _without_rest(self, weights: Array) -> tuple[Array, float]:
        """The adjoint: the weights of the seen outcomes, and that of the trace."""
        shares, settings = np.zeros(len(self.letters)), self.places[self._rest]
        shares[settings] = weights[self._rest] / self.unseen[settings]
        return weights[self._seen] - shares[self._setting], float(shares.sum())
