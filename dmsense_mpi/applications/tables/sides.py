"""A table X V^T as L R^T, on its singular vectors and with equal norms."""

from typing import NamedTuple

import numpy as np

from dmsense_mpi.applications.tables.directions import signs_of
from dmsense_mpi.arrays import TINY, Array

_ROUNDING = 1e-15  # of an eigenvalue of X^T X, whose diagonal is 1
_NEGLIGIBLE = 1e-9  # what a singular vector adds to each column, as a share of that column


class Sides(NamedTuple):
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
