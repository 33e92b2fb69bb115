"""The array type, the linear algebra of stacks, and work in pieces that stay in the cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
CHUNK = 2**12  # pairs whose rows of the factors are taken at once, and stay in the cache


def builtin(value: Any) -> Any:
    """With Python's own numbers, text and lists in place of NumPy's, also inside a dict or list."""
    if isinstance(value, np.generic | np.ndarray):
        return float(value) if isinstance(value, np.floating) else value.tolist()
    if isinstance(value, dict):
        return {builtin(key): builtin(item) for key, item in value.items()}
    return type(value)(map(builtin, value)) if type(value) in (list, tuple) else value


def number_type(complex_valued: bool) -> np.dtype[Any]:
    """All arithmetic is in double precision."""
    return np.dtype(np.complex128 if complex_valued else np.float64)


def adjoint(matrices: Array) -> Array:
    """The conjugate transpose of a matrix, or of each matrix in a stack."""
    return matrices.conj().swapaxes(-1, -2)


def inner(left: Array, right: Array) -> Array:
    """The real Frobenius inner product of two matrices, or of each pair in two stacks."""
    flat = (*left.shape[:-2], -1)
    return np.vecdot(left.reshape(flat), right.reshape(flat)).real


def gaussian(rng: np.random.Generator, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Independent normal entries of variance 1, real or complex as `dtype` is."""
    if np.issubdtype(dtype, np.complexfloating):
        return rng.standard_normal((*shape, 2)).view(np.complex128)[..., 0] / np.sqrt(2)
    return rng.standard_normal(shape)


def distance(factors: Array, truth: Array) -> Array:
    """Stöger and Zhu's min ‖U R − X‖_F over rotations R, the narrower padded with zeros."""
    if factors.shape[-1] < truth.shape[-1]:
        factors, truth = truth, factors
    left, _, right = np.linalg.svd(adjoint(truth) @ factors, full_matrices=False)
    difference = factors - truth @ (left @ right)
    return np.sqrt(inner(difference, difference))


def slices(count: int, size: int) -> list[slice]:
    """Consecutive slices of this size that cover `count` things."""
    return [slice(start, start + size) for start in range(0, count, size)]


def gathered(left: Array, right: Array, i: Array, j: Array) -> Array:
    """The entries (i, j) of L R^H, which is never formed."""
    found, conjugate = np.empty(len(i), np.result_type(left, right)), right.conj()
    for chunk in slices(len(i), CHUNK):
        rows = left.take(i[chunk], axis=0), conjugate.take(j[chunk], axis=0)
        found[chunk] = np.einsum("kr,kr->k", *rows)
    return found


def batches(labels: Array, width: int) -> Iterator[tuple[int, Array]]:
    """The labels 0, 1, ... in runs of `width`: each run's first, and the indices that it labels."""
    firsts = range(0, labels.max(initial=-1) + 1, width)
    order = np.argsort(labels, kind="stable")
    return zip(firsts, np.split(order, np.searchsorted(labels[order], firsts))[1:], strict=True)


def components(pairs: Array, count: int) -> Array:
    """The labels 0, 1, ... of `count` points, by their first ones: equal where pairs connect them.

    Each round hangs a part under the lowest that it touches. SciPy's search would take longer to
    import than most runs take.
    """
    roots, (left, right) = np.arange(count), pairs.T
    while len(left):
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(above := roots[roots], roots):
            roots = above
        apart = roots[left] != roots[right]
        left, right = roots[left[apart]], roots[right[apart]]
    return (np.cumsum(roots == np.arange(count)) - 1)[roots]


def on_principal_axes(points: Array) -> Array:
    """Centred, with the farthest on the positive side of each axis, which fixes the signs."""
    axes, lengths, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    farthest = np.abs(axes).argmax(axis=0)
    return axes * lengths * np.sign(axes[farthest, np.arange(len(lengths))])
