"""A rectangular Z = L R^H as a block of U U^H for U = [L; R], and the operators that measure it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dmsense_mpi.arrays import (
    Array,
    adjoint,
    components,
    gathered,
    in_joint_basis,
    relative_difference,
)
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.sensing.nodes import pattern
from dmsense_mpi.sensing.operator import Block, Shape


@dataclass(frozen=True)
class Rectangle(Model):
    """Z = L R^H, a block of U U^H for U = [L; R]."""

    shape: tuple[int, int]

    @property
    def highest_rank(self) -> int:
        return min(self.shape)

    def unknowns(self, rank: int, complex_valued: bool) -> int:
        rank = min(rank, self.highest_rank)
        return (1 + complex_valued) * rank * (self.dimension - rank)

    def roots(self, low_rank: Array) -> Array:
        return self.balanced(low_rank) / 2**0.5

    def relative_error(
        self, factors: Array, truth: Array, joint: tuple[Array, Array] | None = None
    ) -> Array:
        (left, first), (right, second) = map(in_joint_basis, self.sides(factors), self.sides(truth))
        return relative_difference(left @ adjoint(right), first @ adjoint(second))

    def least(self, factors: Array) -> Array:
        """Only a ridge tells L M and R M^-H from L and R, so a descent gets there slowly."""
        balanced = self.balanced(factors)
        left, _, right = np.linalg.svd(adjoint(balanced) @ factors)
        return balanced @ (left @ right)

    def sides(self, factors: Array) -> tuple[Array, Array]:
        """L and R."""
        return factors[..., : self.shape[0], :], factors[..., self.shape[0] :, :]

    def balanced(self, factors: Array) -> Array:
        """[P S^(1/2); Q S^(1/2)] for Z = P S Q^H: of all factors of Z, one with the least norm."""
        (left, first), (right, second) = map(np.linalg.qr, self.sides(factors))
        p, values, q = np.linalg.svd(first @ adjoint(second), full_matrices=False)
        axes = np.concatenate([left @ p, right @ adjoint(q)], axis=-2)
        spare = [(0, 0)] * (axes.ndim - 1) + [(0, factors.shape[-1] - axes.shape[-1])]
        return np.pad(axes * np.sqrt(values)[..., None, :], spare)


class Cells(Block):
    """y = Z[i, j] of a rectangular Z."""

    kind = "entries"

    def __init__(self, pairs: Array, shape: Shape, parts: int = 1) -> None:
        super().__init__(len(pairs), shape, parts, complex_valued=False)
        self.pairs = pairs

    @cached_property
    def _pattern(self) -> Any:
        return pattern(self.pairs, self.shape)

    @cached_property
    def _mirrored(self) -> Any:
        return self._pattern.T

    def components(self, used: Array) -> Array:
        return components(self._ends[used[:: self.parts]], self.dimension)

    def coverage(self, used: Array) -> Array:
        return np.bincount(self._ends[used[:: self.parts]].ravel(), minlength=self.dimension)

    def identities(self) -> tuple[Array, int]:
        return self._ends @ [self.dimension, 1], self.dimension**2

    @property
    def _ends(self) -> Array:
        """The two rows of the factor that each entry joins."""
        return self.pairs + np.array([0, self.shape[0]])

    def _values(self, left: Array, right: Array) -> Array:
        return gathered(left, right, *self._pattern.coords)

    def _sum(self, weights: Array) -> tuple[Any, Any]:
        self._pattern.data = self._mirrored.data = weights
        return self._pattern, self._mirrored

    def _of(self, chosen: Array | slice, parts: int) -> "Cells":
        return type(self)(self.pairs[chosen], self.shape, parts)


class DenseBlock(Block):
    """y_j = trace(A_j^H Z) for matrices A_j of the shape of Z."""

    kind = "dense"

    def __init__(self, matrices: Array, parts: int = 1) -> None:
        count, height, width = matrices.shape
        super().__init__(count, (height, width), parts, np.iscomplexobj(matrices))
        self.matrices = np.require(matrices, self.dtype, ("C", "W"))  # never a file's pages
        self._rows = self.matrices.reshape(count, height * width)

    def coverage(self, used: Array) -> Array:
        touched = np.hstack([self.matrices.any(axis) for axis in (2, 1)])  # (n, d)
        return touched[used[:: self.parts]].sum(axis=0)

    def _values(self, left: Array, right: Array) -> Array:
        return self._rows.dot((left @ adjoint(right)).conj().ravel()).conj()

    def _sum(self, weights: Array) -> tuple[Array, Array]:
        total = weights.dot(self._rows).reshape(self.shape)
        return total, total.T

    def _of(self, chosen: Array | slice, parts: int) -> "DenseBlock":
        return DenseBlock(self.matrices[chosen], parts)
