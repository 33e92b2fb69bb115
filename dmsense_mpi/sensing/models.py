"""How Z follows from the one factor that every method iterates."""

from dataclasses import dataclass

import numpy as np

from dmsense_mpi.arrays import Array, adjoint, gaussian, in_joint_basis, relative_difference
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.operator import Operator

_NEGLIGIBLE = 1e-4  # of the largest singular value: such a column changes Z by only 1e-8
DOMINANT = 0.2  # the `leverage` that one row must have to earn a warning
_FIRST_FLOOR = 0.3  # the last row of a start that lacks one, as a share of its columns' lengths

_ROUNDING = 1e-5  # of a trace, as a share of ‖A_j‖_F; the A_j may be in single precision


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

    def relative_error(
        self, factors: Array, truth: Array, joint: tuple[Array, Array] | None = None
    ) -> Array:
        """‖Z − Z*‖_F / ‖Z*‖_F. `joint` is the pair `in_joint_basis`, if the caller has it."""
        factors, truth = joint or in_joint_basis(factors, truth)
        return relative_difference(factors @ adjoint(factors), truth @ adjoint(truth))

    def values(self, factor: Array) -> dict[str, Array]:
        """Its parameters besides U, for the summary."""
        return {}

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

    def values(self, factor: Array) -> dict[str, Array]:
        return {"floor": np.linalg.norm(factor[..., -1, :], axis=-1) ** 2 / self.dimension}


def leverage(factor: Array) -> tuple[float, int]:
    """The largest share of a direction of the factor that one row holds, and how many it has."""
    axes, lengths, _ = np.linalg.svd(factor, full_matrices=False)
    axes = axes[:, lengths > _NEGLIGIBLE * lengths[0]]
    return float(np.linalg.norm(axes, axis=1).max() ** 2), axes.shape[1]


def shows_a_floor(operator: Operator, used: Array) -> bool:
    """Whether any of the `used` A_j has a trace. A probe's measurement is about ‖A_j‖_F."""
    probe = gaussian(stream(0, "probe"), (operator.dimension, 2), operator.dtype)
    traces, sizes = (np.abs(each[used]) for each in (operator.traces(), operator.measure(probe)))
    return bool(traces.max(initial=0) > _ROUNDING * sizes.max(initial=0))


class Floored(Operator):
    """y_j = <A_j, U U^H> + trace(A_j) ‖u‖^2 / d for the factor [U; u], whose u is one row.

    So each A_j has one more entry on its diagonal, and s = ‖u‖^2 / d is never negative.
    """

    def __init__(self, plain: Operator, traces: Array) -> None:
        self.plain, self._traces, self._corners = plain, traces, traces / plain.dimension
        self.dimension, self.count, self.dtype = plain.dimension + 1, plain.count, plain.dtype

    def measure(self, factor: Array) -> Array:
        return self.plain.measure(factor[:-1]) + self._raised(factor)

    def product(self, weights: Array, block: Array) -> Array:
        last = weights.dot(self._corners) * block[-1:]
        return np.concatenate([self.plain.product(weights, block[:-1]), last])

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        """The plain operator may share work between its two passes."""
        raised, last = self._raised(factor), 2 * factor[-1:]

        def above_the_floor(predicted: Array) -> tuple[float, Array]:
            value, slopes = loss(predicted + raised)
            last[:] *= slopes.dot(self._corners)
            return value, slopes

        value, gradient = self.plain.loss_and_gradient(factor[:-1], loss.through(above_the_floor))
        return value, np.concatenate([gradient, last])

    def select(self, indices: Array) -> "Floored":
        return Floored(self.plain.select(indices), self._traces[indices])

    def identities(self) -> tuple[Array, int] | None:
        return self.plain.identities()

    def _raised(self, factor: Array) -> Array:
        return self._corners * np.vdot(factor[-1], factor[-1]).real
