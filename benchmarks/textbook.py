"""A table with holes and a broken correlation matrix, with the pooled methods that users know."""

from typing import Any, NamedTuple

import numpy as np


class Cells(NamedTuple):
    i: np.ndarray
    j: np.ndarray
    value: np.ndarray

    def only(self, chosen: np.ndarray | slice) -> "Cells":
        return Cells(*(column[chosen] for column in self))

    def error_of(self, left: np.ndarray, right: np.ndarray) -> float:
        """The root mean square."""
        predicted = np.einsum("kr,kr->k", left[self.i], right[self.j].conj())
        return float(np.sqrt(np.mean(np.abs(predicted - self.value) ** 2)))


def uneven_table(
    shape: tuple[int, int], count: int, rank: int, noise: float, seed: int
) -> tuple[Cells, Cells]:
    """`count` distinct entries of variance 1 plus noise, and a fifth as many to judge a fit by.

    How often a row or a column is measured is log-normal, as with the users and films of ratings.
    """
    rng, total = np.random.default_rng(seed), count + count // 5
    left, right = (rng.standard_normal((size, rank)) / rank**0.25 for size in shape)
    chances = [rng.lognormal(sigma=1.2, size=size) for size in shape]
    i, j = (rng.choice(len(p), 3 * total, p=p / p.sum()) for p in chances)
    first = np.sort(np.unique(i * shape[1] + j, return_index=True)[1])[:total]
    i, j = (each[first] for each in (i, j))
    values = np.einsum("kr,kr->k", left[i], right[j]) + noise * rng.standard_normal(len(i))
    cells = Cells(i, j, values).only(rng.permutation(len(i)))
    return cells.only(slice(count)), cells.only(slice(count, None))


def alternating_least_squares(
    cells: Cells, shape: tuple[int, int], rank: int, ridge: float, sweeps: int = 1000
) -> tuple[np.ndarray, np.ndarray]:
    """L and R that minimize sum |(L R^H)[i, j] − value|^2 + ridge (‖L‖_F^2 + ‖R‖_F^2)."""
    from scipy.sparse import csr_array

    values = csr_array((cells.value, (cells.i, cells.j)), shape)
    seen = csr_array((np.ones(len(cells.i)), (cells.i, cells.j)), shape)

    right, error = np.random.default_rng(0).standard_normal((shape[1], rank)), np.inf
    for _ in range(sweeps):
        left = best_factor(seen, values, right, ridge)
        right = best_factor(seen.T, values.T.conj(), left, ridge)
        before, error = error, cells.error_of(left, right)
        if abs(before - error) < 1e-12 * error:
            break
    return left, right


def best_factor(seen: Any, values: Any, other: np.ndarray, ridge: float) -> np.ndarray:
    """One side's, given the other's and the sparse tables of ones and of values."""
    rank, outer = other.shape[1], other[:, :, None] * other[:, None, :].conj()
    grams = (seen @ outer.reshape(len(other), -1)).reshape(-1, rank, rank) + ridge * np.eye(rank)
    return np.linalg.solve(grams, (values @ other)[..., None])[..., 0]


def broken_correlations(size: int, seed: int) -> np.ndarray:
    """Those of five factors, each with an error of its own, as from different samples."""
    rng = np.random.default_rng(seed)
    loadings = rng.standard_normal((size, 5))
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    upper = np.triu(0.9 * loadings @ loadings.T + 0.1 * rng.standard_normal((size, size)), 1)
    return np.clip(upper + upper.T, -1, 1) + np.eye(size)


def alternating_projections(matrix: np.ndarray) -> np.ndarray:
    """The nearest correlation matrix, with Dykstra's correction (Higham, 2002)."""
    unit, correction = matrix, np.zeros_like(matrix)
    while True:
        values, vectors = np.linalg.eigh(unit - correction)
        definite = (vectors * values.clip(0)) @ vectors.T
        correction = definite - (unit - correction)
        unit = definite + np.diag(1 - np.diag(definite))
        if np.linalg.norm(unit - definite) < 1e-12 * len(matrix):
            return unit


def ratings(
    shape: tuple[int, int], count: int, rank: int, noise: float, seed: int
) -> tuple[Cells, Cells]:
    """An `uneven_table` with a mean, and an offset for each row and each column."""
    rng = np.random.default_rng([seed, 1])
    rows, columns = (0.4 * rng.standard_normal(size) for size in shape)
    seen, unseen = (
        cells._replace(value=cells.value + 3.5 + rows[cells.i] + columns[cells.j])
        for cells in uneven_table(shape, count, rank, noise, seed)
    )
    return seen, unseen


def least_squares_with_offsets(
    cells: Cells, shape: tuple[int, int], rank: int, ridge: float, sweeps: int = 30
) -> tuple[np.ndarray, np.ndarray]:
    """Alternating least squares about the mean, with the ridge on the offsets too."""
    from scipy.sparse import csr_array

    seen, mean = csr_array((np.ones(len(cells.i)), (cells.i, cells.j)), shape), cells.value.mean()

    def best(offsets: np.ndarray, other: np.ndarray, turned: bool) -> np.ndarray:
        values = csr_array((cells.value - mean - offsets, (cells.i, cells.j)), shape)
        other = np.column_stack([other[:, :-1], np.ones(len(other))])
        return best_factor(*((seen.T, values.T) if turned else (seen, values)), other, ridge)

    right = 0.1 * np.random.default_rng(0).standard_normal((shape[1], rank + 1))
    for _ in range(sweeps):
        left = best(right[cells.j, -1], right, turned=False)
        right = best(left[cells.i, -1], left, turned=True)
    left = np.column_stack([left, np.ones(shape[0])])
    return left, np.column_stack([right[:, :-1], np.ones(shape[1]), right[:, -1] + mean])
