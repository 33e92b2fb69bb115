"""Singular vectors: of a table's residuals, for new components, and of its fit, for L and R."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dmsense_mpi.applications.tables.elimination import Elimination
from dmsense_mpi.arrays import TINY, Array
from dmsense_mpi.gossip.mix import Mix

_PASSES = 5  # of the subspace iteration; the sweeps that follow do the rest

_ROUNDING = 1e-15  # of an eigenvalue of X^T X, whose diagonal is 1
_NEGLIGIBLE = 1e-9  # what a singular vector adds to each column, as a share of that column


class Directions(NamedTuple):
    """The strongest come first."""

    loadings: Array  # (columns, count), of the size that fits rows of variance 1
    strengths: Array  # their singular values, over the largest that noise alone would have


def directions(
    problem: Elimination,
    mix: Mix,
    residuals: Sequence[Array],
    weights: Sequence[Array],
    start: Array,
) -> Directions:
    """The leading singular vectors of the residuals, from a `start` of shape (columns, count).

    Each row and column is divided by the root of its weight plus the mean one. Otherwise the most
    measured ones would hold the singular vectors, or else those with one entry.
    """
    counted, ones = problem.matrix(mix, weights), np.ones((problem.dimension, 1))
    totals = problem.by_column(mix, weights)[:, None]
    across = 1 / (totals + totals.sum() / np.count_nonzero(totals))
    down = [1 / (own + totals.sum() / problem.height) for own in counted.times(ones)]
    weighted = [w * e for w, e in zip(weights, residuals, strict=True)]
    matrix = problem.matrix(mix, weighted)

    image = start / across**0.5
    for _ in range(_PASSES):
        basis = orthonormal(image)
        rows = [d * own for d, own in zip(down, matrix.times(across**0.5 * basis), strict=True)]
        image = across**0.5 * matrix.transposed_times(rows)
    values, turn = leading_axes(basis.T @ image)
    rows, loadings = [own @ turn for own in rows], across**0.5 * image @ turn
    loadings /= np.abs(loadings).max(axis=0) + TINY

    # The least-squares size of each, and the edge of the spectrum of a matrix of such variances.
    squares = problem.matrix(mix, [own**2 for own in weighted])
    by_row = [d * own for d, own in zip(down, squares.times(across), strict=True)]
    by_column = across * squares.transposed_times(down)
    sums = [
        [
            np.sum(u * (part @ loadings), axis=0),
            np.sum(u**2 * (count @ loadings**2), axis=0),
            site.portions @ u**2,
            np.full(u.shape[1], site.portions @ own[:, 0] ** 2),
        ]
        for u, part, count, site, own in zip(
            rows, matrix.parts, counted.parts, problem.sites, by_row, strict=True
        )
    ]
    along, length, variance, spread = mix.total(np.array(sums))[0]
    sizes = along / (length + TINY) * np.sqrt(variance / problem.height)
    edge = (spread**0.5 + np.linalg.norm(by_column)) / (by_column.sum() + TINY) ** 0.5
    return Directions(loadings * sizes, values**0.5 / (edge + TINY))


def random_start(problem: Elimination, count: int, rng: Generator) -> Array:
    return rng.standard_normal((problem.dimension, count))


def signs_of(vectors: Array) -> Array:
    """The signs that make each column's largest entry positive, whatever a library has chosen."""
    return np.where(vectors.max(axis=0, initial=0) < -vectors.min(axis=0, initial=0), -1, 1)


def leading_axes(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues of a PSD matrix from the largest down, and their vectors."""
    values, axes = np.linalg.eigh(matrix)
    return values[::-1].clip(0), (axes * signs_of(axes))[:, ::-1]


def orthonormal(block: Array) -> Array:
    basis, triangle = np.linalg.qr(block)
    return basis * np.where(np.diag(triangle) < 0, -1, 1)


class Sides(NamedTuple):
    """A table X V^T as L R^T, on its singular vectors and with equal norms."""

    turn: Array  # L = X turn
    right: Array
    values: Array  # the singular values

    @classmethod
    def of(cls, gram: Array, columns: Array) -> "Sides":
        """From X^T X and V. Only products form L and R, so small columns keep their digits."""
        lengths = np.sqrt(np.diag(gram).clip(TINY**0.5))
        variances, axes = np.linalg.eigh(gram / np.outer(lengths, lengths))
        roots = np.sqrt(variances.clip(_ROUNDING))
        white = columns * lengths @ axes * roots
        turn = np.linalg.svd(np.asarray(np.linalg.qr(white, mode="r"))).Vh.T
        turn *= signs_of(white @ turn)
        parts = white @ turn
        sizes = np.linalg.norm(parts, axis=1, keepdims=True)
        kept = (np.abs(parts) > _NEGLIGIBLE * sizes).any(axis=0)
        values = np.linalg.norm(parts[:, kept], axis=0)
        turn = axes / roots / lengths[:, None] @ turn[:, kept]
        return cls(turn * values**0.5, parts[:, kept] / values**0.5, values)

    def at_rank(self, rank: int) -> "Sides":
        """Cut, or filled up with zeros."""
        spare = (0, max(rank - len(self.values), 0))
        return Sides(*(np.pad(a[..., :rank], [(0, 0)] * (a.ndim - 1) + [spare]) for a in self))
