"""Symmetric or Hermitian matrices as rows that hold one triangle."""

from functools import cache

import numpy as np

from dmsense_mpi.arrays import Array, number_type


class Packing:
    """Where the independent real numbers of a symmetric or Hermitian d×d matrix lie.

    A packed row holds the upper triangle's real parts and then, for complex matrices, the
    imaginary parts above the diagonal. That halves the memory, which is what bounds the gradient,
    and makes every pass over the data a real matrix-vector product.
    """

    def __init__(self, dimension: int, complex_valued: bool) -> None:
        self.dimension = dimension
        self.dtype = number_type(complex_valued)
        parts = 2 if complex_valued else 1
        place = np.arange(dimension * dimension * parts).reshape(dimension, dimension, parts)
        triangles = [(*np.triu_indices(dimension, part), part) for part in range(parts)]
        self.upper = np.concatenate([place[i, j, part] for i, j, part in triangles])
        lower = np.concatenate([place[j, i, part] for i, j, part in triangles])
        self.width = len(self.upper)
        self.multiplicity = np.where(self.upper == lower, 1.0, 2.0)
        self.source = np.zeros(place.size, np.intp)
        self.source[lower] = self.source[self.upper] = np.arange(self.width)
        self.sign = np.zeros(place.size)
        self.sign[lower] = np.where(lower % parts, -1.0, 1.0)
        self.sign[self.upper] = 1.0

    def pack(self, matrices: Array, out: Array | None = None) -> Array:
        """The packed rows, shape (n, width), of n matrices."""
        numbers = np.ascontiguousarray(matrices, self.dtype).view(np.float64)
        return numbers.reshape(len(matrices), len(self.source)).take(self.upper, 1, out, "clip")

    def unpack(self, row: Array) -> Array:
        """The d×d matrix of one packed row."""
        numbers = row.take(self.source, mode="clip")  # "clip" only skips the bounds check
        if self.dtype.kind == "c":
            numbers *= self.sign
        return self.as_matrix(numbers)

    def gram(self, factor: Array) -> Array:
        """The vector whose dot product with a packed A is <A, U U^H>."""
        row = self.outer(factor).take(self.upper, mode="clip")
        row *= self.multiplicity
        return row

    def outer(self, factor: Array) -> Array:
        """All the real numbers of U U^H, which is what `upper` indexes."""
        # With a copy on one side BLAS takes its general product, which beats syrk at these shapes.
        matrix = factor.dot(factor.conj().T.copy())
        matrix = matrix if self.dtype.kind == "c" else matrix.real
        return matrix.astype(self.dtype, copy=False).ravel().view(np.float64)

    def as_matrix(self, numbers: Array) -> Array:
        return numbers.view(self.dtype).reshape(self.dimension, self.dimension)


@cache
def packing_for(dimension: int, complex_valued: bool) -> Packing:
    """The one `Packing` that all agents in a process share."""
    return Packing(dimension, complex_valued)
