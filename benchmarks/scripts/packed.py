"""Dense measurements as packed triangles, for the peers that descend on a factor.

Each of those is stopped as soon as it is accurate enough. That takes the truth, which favours
them: the product has to find out by itself when to stop.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from threadpoolctl import ThreadpoolController

from benchmarks.scripts import folder, pooled, save, sites

MOST_ITERATIONS = 10_000


class Packed:
    """A pass over the data is one BLAS call on half the numbers."""

    def __init__(self, dimension: int) -> None:
        (self.y,), self.upper, done = pooled("y"), np.triu_indices(dimension), 0
        places = np.ravel_multi_index(self.upper, (dimension, dimension))
        self.rows, self.twice = np.empty((len(self.y), len(places))), 2 - np.equal(*self.upper)
        self._source = np.empty((dimension, dimension), int)
        self._source[self.upper] = self._source.T[self.upper] = np.arange(len(places))
        for site in sites():
            full = site["A"].reshape(-1, dimension**2)
            full.take(places, 1, self.rows[done : (done := done + len(full))], "clip")

    def measure(self, matrix: np.ndarray) -> np.ndarray:
        return self.rows @ (self.twice * matrix[self.upper])

    def average(self, weights: np.ndarray) -> np.ndarray:
        """(1/N) sum_j w_j A_j."""
        return (weights @ self.rows / len(weights))[self._source]


class _Reached(Exception):
    """A solver has proposed a factor that is accurate enough."""


class Cost:
    """The loss and its derivatives, which share the passes over the data at one point."""

    def __init__(self, data: Packed, truth: np.ndarray, accuracy: float) -> None:
        self._data, self._truth, self._near = data, truth, accuracy * np.linalg.norm(truth)
        self.matrix = np.zeros_like(truth)  # the last Z that was proposed
        self._residual = -data.y
        self._slope: np.ndarray | None = None

    def value(self, factor: np.ndarray) -> float:
        matrix = factor @ factor.T
        if not np.array_equal(matrix, self.matrix):
            self.matrix = matrix
            if np.linalg.norm(matrix - self._truth) <= self._near:
                raise _Reached
            self._residual, self._slope = self._data.measure(matrix) - self._data.y, None
        return float(np.mean(self._residual**2)) / 4

    def slope(self, factor: np.ndarray) -> np.ndarray:
        """(1/N) sum_j (<A_j, U U^T> − y_j) A_j."""
        self.value(factor)
        if self._slope is None:
            self._slope = self._data.average(self._residual)
        return self._slope

    def gradient(self, factor: np.ndarray) -> np.ndarray:
        return self.slope(factor) @ factor

    def hessian(self, factor: np.ndarray, direction: np.ndarray) -> np.ndarray:
        change = self._data.measure(direction @ factor.T + factor @ direction.T)
        return self.slope(factor) @ direction + self._data.average(change) @ factor


def from_a_spectral_start(solve: Callable[[Cost, np.ndarray], None], accuracy: float) -> None:
    """At the true rank."""
    truth = np.load(folder() / "truth.npy")
    dimension, rank = truth.shape
    data = Packed(dimension)
    cost = Cost(data, truth @ truth.T, accuracy)

    def run() -> np.ndarray:
        eigenvalues, vectors = np.linalg.eigh(data.average(data.y))
        with suppress(_Reached):
            solve(cost, vectors[:, -rank:] * np.sqrt(eigenvalues[-rank:]))
        return cost.matrix

    # SciPy's wheel has a BLAS of its own, whose idle threads would spin against NumPy's.
    pools = ThreadpoolController()
    own = [pool["filepath"] for pool in pools.info() if "scipy.libs" in pool["filepath"]]
    with pools.select(filepath=own).limit(limits=1):
        save(run)
