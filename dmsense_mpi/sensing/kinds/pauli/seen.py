"""The probabilities of only those outcomes that occurred, for settings with few shots.

To the likelihood, a setting's other outcomes matter only by their sum, which is the trace less the
seen ones. So they become one last row: their mean probability, with the sum of their weights.
"""

import numpy as np

from dmsense_mpi.arrays import Array, inner
from dmsense_mpi.sensing.kinds.products import Products
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.operator import Operator

REST = -1  # in place of an outcome


class SeenOutcomes(Operator):
    """A row for each of `outcomes`, whose settings are the rows `places` of `letters`, in order."""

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
