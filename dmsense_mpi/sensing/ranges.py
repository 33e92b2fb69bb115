"""Under `data.space`, pairs of points are fitted by their lengths, and not by the squares."""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing.anchors import Anchors
from dmsense_mpi.sensing.losses import Loss
from dmsense_mpi.sensing.operator import Operator


class Ranges(Operator):
    """y = ‖U[i] − U[j]‖, the root of what `squares` measures, and so not linear in Z.

    While it is `holding`, the anchors' rows count as their known positions, and have no gradient.
    """

    dtype = np.dtype(np.float64)

    def __init__(
        self, squares: Operator, pairs: Array, anchors: Anchors, holding: bool = True
    ) -> None:
        self.squares, self.pairs, self.anchors, self.holding = squares, pairs, anchors, holding
        self.count, self.dimension = squares.count, squares.dimension

    @classmethod
    def of(cls, squares: Operator, anchors: Anchors) -> "Ranges":
        if not hasattr(squares, "pairs"):
            raise InputError(
                f"data.space needs pairs of points, and {type(squares).__name__} has none."
            )
        return cls(squares, squares.pairs, anchors)

    def measure(self, factor: Array) -> Array:
        return np.sqrt(self.squares.measure(self._held(factor)))

    def product(self, weights: Array, block: Array) -> Array:
        return self.squares.product(weights, block)

    def loss_and_gradient(self, factor: Array, loss: Loss) -> tuple[float, Array]:
        def of_squares(squares: Array) -> tuple[float, Array]:
            lengths = np.sqrt(squares)
            value, slopes = loss(lengths)
            return value, slopes / np.where(lengths > 0, 2 * lengths, np.inf)

        held = self._held(factor)
        value, gradient = self.squares.loss_and_gradient(held, loss.through(of_squares))
        if self.holding:
            gradient[self.anchors.rows] = 0
        return value, gradient

    def select(self, indices: Array) -> "Ranges":
        part = self.squares.select(indices)
        return Ranges(part, self.pairs[indices], self.anchors, self.holding)

    def components(self, used: Array) -> Array | None:
        return self.squares.components(used)

    def released(self) -> "Ranges":
        return Ranges(self.squares, self.pairs, self.anchors, holding=False)

    def _held(self, factor: Array) -> Array:
        return self.anchors.held(factor) if self.holding else factor
