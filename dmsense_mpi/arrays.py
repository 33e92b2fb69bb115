"""The array type, the linear algebra of stacks, and work in pieces that stay in the cache."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
TINY = float(np.finfo(float).tiny)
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
    return np.vecdot(left.reshape(*left.shape[:-2], -1), right.reshape(*right.shape[:-2], -1)).real


def norm(blocks: Array) -> Array:
    """The Frobenius norm of each block in a stack."""
    return np.sqrt(inner(blocks, blocks))


def copies(array: Array, count: int) -> Array:
    """A stack of so many, which share its memory."""
    return array[None] if count == 1 else np.broadcast_to(array, (count, *array.shape))


def gaussian(rng: np.random.Generator, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Independent normal entries of variance 1, real or complex as `dtype` is."""
    if np.issubdtype(dtype, np.complexfloating):
        return rng.standard_normal((*shape, 2)).view(np.complex128)[..., 0] / np.sqrt(2)
    return rng.standard_normal(shape)


def in_joint_basis(factors: Array, truth: Array) -> tuple[Array, Array]:
    """U and X in an orthonormal basis of their joint span, from a thin QR of [U X].

    Distances between them are unchanged by this, and then need no d×d matrix.
    """
    truths = np.broadcast_to(truth, (*factors.shape[:-1], truth.shape[-1]))
    joint = np.asarray(np.linalg.qr(np.concatenate([factors, truths], axis=-1), mode="r"))
    return joint[..., : factors.shape[-1]], joint[..., factors.shape[-1] :]


def relative_difference(matrices: Array, target: Array) -> Array:
    """‖A − B‖_F / ‖B‖_F."""
    return norm(matrices - target) / norm(target)


def distance(factors: Array, truth: Array) -> Array:
    """Stöger and Zhu's min ‖U R − X‖_F over rotations R, the narrower padded with zeros."""
    if factors.shape[-1] < truth.shape[-1]:
        factors, truth = truth, factors
    left, _, right = np.linalg.svd(adjoint(truth) @ factors, full_matrices=False)
    difference = factors - truth @ (left @ right)
    return np.sqrt(inner(difference, difference))


def keep_freed_memory() -> None:
    """Spare a loop's temporary arrays their page faults, which can take a tenth of its time.

    glibc hands freed blocks back to the system unless it has freed a larger one before, as
    mallopt(3) says of M_MMAP_THRESHOLD. This one is never touched, so it costs nothing elsewhere.
    """
    np.empty(2**23, np.uint8)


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


@cache
def compiled(loop: Callable[..., None]) -> Callable[..., None]:
    """A loop over arrays in machine code, from Numba's cache. Its sums may vectorize.

    Nothing checks its indices. Numba takes a rank half a second to load, so only large problems
    ask for this. They call it once in the set-up, where a rank may take its time to compile.
    """
    import numba

    options: Any = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return numba.njit(loop, cache=True, **options)
    except RuntimeError:  # there is no folder that the cache could be written to
        return numba.njit(loop, **options)
