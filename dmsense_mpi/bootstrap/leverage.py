"""The noise of each measurement, from its residual and from how hard the fit leans on it.

The hat matrix H of the linearized fit maps the noise to the fit's error, and leaves the rest in the
residuals. Its diagonal entry h is a measurement's leverage.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import TINY, Array, inner
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.lbfgs import Coordinates

_PROBES = 32  # vectors of random signs, which give each leverage to about a fifth
_MOST_STEPS, _ENOUGH = 100, 1e-4  # of conjugate gradients, which end at this share of their gain
# A squared residual is 1 − h times the variance if all noise is alike, and (1 − h)^2 times if its
# own is by far the largest. Real noise grows with the values, and so with h, and lies between.
_EXPONENT = 4 / 3
_ABSORBED = 0.9  # with more leverage, a residual says nothing of its own noise


def noise_sizes(
    pooled: Pooled, factor: Array, coordinates: Coordinates, signs: Sequence[Generator], width: int
) -> list[Array]:
    """Of each measurement of each agent held here. Up to `width` probes share a sum."""
    losses, sizes = pooled.problem.losses, []
    squares = [np.zeros((2, len(loss.observed))) for loss in losses]
    for first in range(0, _PROBES, width):
        count = min(width, _PROBES - first)
        pairs = zip(losses, signs, strict=True)
        probes = [rng.choice([-1.0, 1.0], (count, len(f.observed))) for f, rng in pairs]
        rests = _unexplained(pooled, factor, coordinates, probes)
        for total, probe, rest in zip(squares, probes, rests, strict=True):
            total += np.square([probe - rest, rest]).sum(axis=1)
    # H is a projection, so those two mean squares are h and 1 − h.
    predictions = pooled.measure(factor)
    for loss, predicted, (explained, left) in zip(losses, predictions, squares, strict=True):
        share, roots = left / (explained + left), np.sqrt(loss.weights)
        size = np.abs(loss.observed - predicted) / share.clip(TINY**0.5) ** (_EXPONENT / 2)
        telling = (share > 1 - _ABSORBED) & (roots > 0)
        usual = np.sqrt(np.mean((size * roots)[telling] ** 2)) if telling.any() else 0.0
        sizes.append(np.where(telling, size, usual / np.where(roots > 0, roots, np.inf)))
    return sizes


def _unexplained(
    pooled: Pooled, factor: Array, coordinates: Coordinates, probes: list[Array]
) -> list[Array]:
    """(I − H) z for each row z of the agents' probes, by conjugate gradients."""
    problem, stack = pooled.problem, pooled.stack(factor)
    roots, rests = [np.sqrt(loss.weights) for loss in problem.losses], [*probes]
    count, length = len(probes[0]), np.linalg.norm(factor)
    search = np.zeros((count, *factor.shape), factor.dtype)
    slope, gained = np.full(count, np.inf), 0.0
    for _ in range(_MOST_STEPS):
        slopes = [w * rest for w, rest in zip(roots, rests, strict=True)]
        own = [problem.product(of_one_probe, stack) for of_one_probe in zip(*slopes, strict=True)]
        gradient = coordinates.of_gradient(pooled.mean(np.stack(own, axis=1)))
        before, slope = slope, inner(gradient, gradient) + TINY
        search = gradient + (slope / before)[:, None, None] * search
        steps = coordinates.to_step(search)
        scales = length / (np.sqrt(inner(steps, steps)) + TINY)
        moves = scales[:, None, None] * steps
        ahead, behind = _measured(pooled, factor + moves), _measured(pooled, factor - moves)
        ends = zip(roots, ahead, behind, strict=True)
        changes = [w * (a - b) / (4 * scales[:, None]) for w, a, b in ends]
        lengths = slope / (pooled.mean([np.vecdot(c, c) for c in changes]) + TINY)
        rests = [rest - lengths[:, None] * c for rest, c in zip(rests, changes, strict=True)]
        gained += (gain := float(lengths @ slope))
        if not pooled.any(gain > _ENOUGH * gained):
            break
    return rests


def _measured(pooled: Pooled, factors: Array) -> list[Array]:
    """For each agent held here, a row of predictions for each of the factors."""
    return [np.array(rows) for rows in zip(*map(pooled.measure, factors), strict=True)]
