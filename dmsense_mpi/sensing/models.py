"""How Z follows from the one factor that every method iterates."""

from dataclasses import dataclass

import numpy as np

from dmsense_mpi.arrays import Array, adjoint
from dmsense_mpi.sensing.floor import Floored
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.operator import Operator

_NEGLIGIBLE = 1e-4  # of the largest singular value: such a column changes Z by only 1e-8
DOMINANT = 0.2  # the `leverage` that one row must have to earn a warning
_FIRST_FLOOR = 0.3  # the last row of a start that lacks one, as a share of its columns' lengths


@dataclass(frozen=True)
class Model:
    """Z = U U^H, and the factor is U. Each method takes one factor or a stack of them."""

    dimension: int  # d, the rows of U

    @property
    def rows(self) -> int:
        """Of the factor."""
        return self.dimension

    @property
    def blocks(self) -> list[slice]:
        """The rows of the factor, in parts whose products with each other no operator sees."""
        return [slice(None)]

    @property
    def highest_rank(self) -> int:
        """Beyond it a column adds nothing."""
        return self.dimension

    def unknowns(self, rank: int, complex_valued: bool) -> int:
        """The real degrees of freedom of Z at this rank."""
        rank = min(rank, self.dimension)
        if complex_valued:
            return 2 * self.dimension * rank - rank**2
        return self.dimension * rank - rank * (rank - 1) // 2

    def wrapped(self, operator: Operator) -> Operator:
        """An operator of Z as one of the factor."""
        return operator

    def low_rank(self, factors: Array) -> Array:
        """The rows that are U."""
        return factors[..., : self.dimension, :]

    def joined(self, low_rank: Array, factors: Array | None = None) -> Array:
        """The factor with this U, of any width, and otherwise like `factors` or like a start."""
        return low_rank

    def roots(self, low_rank: Array) -> Array:
        """A factor whose squared singular values are the spectrum to report."""
        return low_rank

    def least(self, factors: Array) -> Array:
        """Of the factors that give this Z, the nearest that has the least norm."""
        return factors


@dataclass(frozen=True)
class WithFloor(Model):
    """Z = U U^H + s I. The factor has one more row u, and s = ‖u‖^2 / d."""

    @property
    def rows(self) -> int:
        return self.dimension + 1

    @property
    def blocks(self) -> list[slice]:
        return [slice(-1), slice(-1, None)]

    @property
    def highest_rank(self) -> int:
        return self.dimension - 1

    def unknowns(self, rank: int, complex_valued: bool) -> int:
        return super().unknowns(rank, complex_valued) + (rank < self.dimension)

    def wrapped(self, operator: Operator) -> Operator:
        return Floored(operator, operator.traces())

    def joined(self, low_rank: Array, factors: Array | None = None) -> Array:
        whole = _FIRST_FLOOR * low_rank if factors is None else factors[..., -1:, :]
        length, columns = np.linalg.norm(whole, axis=(-2, -1), keepdims=True), low_rank.shape[-1]
        return np.concatenate([low_rank, (length / columns**0.5).repeat(columns, -1)], axis=-2)

    def floor(self, factors: Array) -> Array:
        """s."""
        return np.linalg.norm(factors[..., -1, :], axis=-1) ** 2 / self.dimension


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


def leverage(factor: Array) -> tuple[float, int]:
    """The largest share of a direction of the factor that one row holds, and how many it has."""
    axes, lengths, _ = np.linalg.svd(factor, full_matrices=False)
    axes = axes[:, lengths > _NEGLIGIBLE * lengths[0]]
    return float(np.linalg.norm(axes, axis=1).max() ** 2), axes.shape[1]


def model_of(nodes: Nodes, floor: bool) -> Model:
    if nodes.table:
        return Rectangle(nodes.dimension, nodes.shape)
    return (WithFloor if floor else Model)(nodes.dimension)
