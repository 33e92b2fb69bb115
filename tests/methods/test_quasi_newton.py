"""The whitened L-BFGS step, against dense matrices."""

import numpy as np
import pytest
from scipy.linalg import sqrtm

from dmsense_mpi.methods.geometry import Whitening
from dmsense_mpi.methods.lbfgs import Memory
from tests.support import gaussian

SHAPE, DAMPING, PLACES = (1, 5, 2), 0.3, 10
MISFIT, GAIN = 4 * DAMPING**2, np.ones(1)


def as_vector(block):
    return np.ascontiguousarray(block).ravel().view(float)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("pairs", [0, 2, 13])
def test_the_step_is_that_of_dense_bfgs_updates_with_the_last_pairs(dtype, pairs):
    rng = np.random.default_rng(0)
    factor, gradient = gaussian(rng, SHAPE, dtype), gaussian(rng, SHAPE, dtype)
    whitening = Whitening(factor, MISFIT, GAIN)
    memory, history = Memory.empty(factor, np.array([0.7]), 10), []
    root = sqrtm(factor[0].conj().T @ factor[0] + DAMPING * np.eye(2))
    inverse = np.linalg.inv(root)
    for _ in range(pairs):
        step = gaussian(rng, SHAPE, dtype)
        change = rng.uniform(1, 3, SHAPE) * step
        memory = memory.with_pair(step, change, whitening)
        history.append((as_vector(step @ root), as_vector(change @ inverse)))

    identity = np.eye(len(as_vector(factor)))
    projector = factor[0] @ inverse @ inverse @ factor[0].conj().T
    units = identity.view(dtype).reshape(-1, *SHAPE[1:])
    guess = np.array([as_vector(unit - projector @ unit / 2) for unit in units])
    guess *= [0.7, *(s @ y / (y @ guess @ y) for s, y in history)][-1]
    for s, y in history[-PLACES:]:
        left = identity - np.outer(s, y) / (s @ y)
        guess = left @ guess @ left.T + np.outer(s, s) / (s @ y)
    expected = -(guess @ as_vector(gradient @ inverse)).view(dtype).reshape(SHAPE) @ inverse
    assert memory.step(gradient, whitening) == pytest.approx(expected)


@pytest.mark.parametrize("length", [1e-2, 1e-6])
def test_growth_sees_a_column_that_would_rise_however_short_it_is(length):
    factor = np.eye(4, 2)[None] * [2, length]
    slopes = np.diag([0, -3.0, 0, 0])  # of the loss in Z
    whitening = Whitening(factor, MISFIT, GAIN)
    assert whitening.growth(slopes @ factor) == pytest.approx([3 / 2**2], rel=1e-2)
    assert whitening.growth(-slopes @ factor) == 0
