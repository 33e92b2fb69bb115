"""Under `data.shape`, the measurements of a rectangular Z = L R^H."""

from abc import abstractmethod
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, number_type
from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing.operator import Operator

Shape = tuple[int, int]


class Block(Operator):
    """The real parts of trace(A_j^H L R^H), for the factor U = [L; R].

    With two `parts`, each is followed by its imaginary part. The A_j have the shape of Z, and as
    measurements of U U^H they are [[0, A_j], [A_j^H, 0]] / 2. A subclass holds them.
    """

    def __init__(self, values: int, shape: Shape, parts: int, complex_valued: bool) -> None:
        self.shape, self.parts = shape, parts
        self.count, self.dimension = values * parts, sum(shape)
        self.dtype = number_type(complex_valued or parts > 1)

    def measure(self, factor: Array) -> Array:
        values = self._values(*np.split(factor, self.shape[:1]))
        return np.asarray(values, complex).view(np.float64) if self.parts > 1 else values.real

    def product(self, weights: Array, block: Array) -> Array:
        left, right = np.split(block, self.shape[:1])
        weights = weights[::2] + 1j * weights[1::2] if self.parts > 1 else weights
        total, transposed = self._sum(weights)
        return np.concatenate([total @ right, (transposed @ left.conj()).conj()]) / 2

    def select(self, indices: Array) -> "Block":
        return self._of(indices[:: self.parts] // self.parts, self.parts)

    def in_shape(self, shape: Shape) -> "Block":
        if shape != self.shape:
            raise InputError(
                f"these measurements have the shape {list(self.shape)}, but the run has "
                f"{list(shape)}. All agents must measure the same matrix."
            )
        return self

    def in_parts(self) -> "Block":
        """With the imaginary parts too."""
        return self._of(slice(None), 2)

    @abstractmethod
    def _values(self, left: Array, right: Array) -> Array:
        """All trace(A_j^H L R^H)."""

    @abstractmethod
    def _sum(self, weights: Array) -> tuple[Any, Any]:
        """sum_j w_j A_j and its transpose, which may be sparse, for real or complex weights."""

    @abstractmethod
    def _of(self, chosen: Array | slice, parts: int) -> "Block":
        """The operator of these A_j."""
