"""Distances between factors, with no d×d matrix and no loss of digits.

Each takes a factor of shape (d, r) or a stack of them, and the truth X of shape (d, r*).
"""

import numpy as np

from dmsense_mpi.arrays import Array, adjoint, inner


def in_joint_basis(factors: Array, truth: Array) -> tuple[Array, Array]:
    """U and X in an orthonormal basis of their joint span, from a thin QR of [U X].

    Every measure here is unchanged by this, and cheap after it.
    """
    truths = np.broadcast_to(truth, (*factors.shape[:-1], truth.shape[-1]))
    joint = np.asarray(np.linalg.qr(np.concatenate([factors, truths], axis=-1), mode="r"))
    return joint[..., : factors.shape[-1]], joint[..., factors.shape[-1] :]


def relative_error(factors: Array, truth: Array) -> Array:
    """‖U U^H − X X^H‖_F / ‖X X^H‖_F, for a pair from `in_joint_basis`."""
    return _relative(factors @ adjoint(factors), truth @ adjoint(truth))


def table_error(sides: tuple[Array, Array], true_sides: tuple[Array, Array]) -> Array:
    """‖L R^H − X Y^H‖_F / ‖X Y^H‖_F, given L and R, and X and Y."""
    (left, first), (right, second) = map(in_joint_basis, sides, true_sides)
    return _relative(left @ adjoint(right), first @ adjoint(second))


def _relative(matrices: Array, target: Array) -> Array:
    difference = matrices - target
    return np.sqrt(inner(difference, difference) / inner(target, target))


def consensus_error(factors: Array) -> Array:
    """The root mean square of ‖U_i − mean‖_F over ‖mean‖_F, for factors (..., m, d, r)."""
    mean = factors.mean(axis=-3)
    deviations = factors - mean[..., None, :, :]
    spread = inner(deviations, deviations).mean(axis=-1)
    return np.sqrt(spread / np.maximum(inner(mean, mean), np.finfo(float).tiny))
