"""The compiled dense gradient, against matrices written out in full."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from dmsense_mpi.arrays import adjoint, gaussian
from dmsense_mpi.sensing.kinds.dense.operator import Dense, FusedDense
from dmsense_mpi.sensing.kinds.dense.packing import packing_for
from dmsense_mpi.sensing.losses import SoftL1, Squared


def problem(count, dimension, dtype=float, rank=3):
    rng = np.random.default_rng([count, dimension])
    draw = gaussian(rng, (count, dimension, dimension), dtype)
    matrices, packing = draw + adjoint(draw), packing_for(dimension, dtype is complex)
    weights = rng.random(count)
    weights[2::3] = 0
    loss = Squared(rng.standard_normal(count), weights)
    factor = gaussian(rng, (dimension, rank), dtype)
    return Dense(packing.pack(matrices), packing), loss, factor, matrices


def assert_same(found, expected):
    assert found[0] == pytest.approx(expected[0], rel=1e-12)
    assert np.linalg.norm(found[1] - expected[1]) <= 1e-12 * np.linalg.norm(expected[1])


# The counts leave every remainder of the rows taken at once.
@pytest.mark.parametrize("count", [*range(1, 10), 21])
@pytest.mark.parametrize("dimension", [1, 6, 35])
@pytest.mark.parametrize("dtype", [float, complex])
def test_fused_and_plain_gradients_equal_the_formula(count, dimension, dtype):
    dense, loss, factor, matrices = problem(count, dimension, dtype)
    residual = np.einsum("jab,ba->j", matrices, factor @ adjoint(factor)).real - loss.observed
    pulls = loss.weights * residual
    expected = pulls @ residual / 4, np.tensordot(pulls, matrices, 1) @ factor
    assert_same(FusedDense(dense).loss_and_gradient(factor, loss), expected)
    assert_same(dense.loss_and_gradient(factor, loss), expected)


def test_real_matrices_take_a_complex_factor_as_when_another_agent_has_complex_data():
    dense, loss, _, _ = problem(9, 6)
    factor = gaussian(np.random.default_rng(0), (6, 2), complex)
    found = FusedDense(dense).loss_and_gradient(factor, loss)
    assert_same(found, dense.loss_and_gradient(factor, loss))


def test_another_loss_is_not_taken_for_the_squared_one():
    dense, squared, factor, _ = problem(9, 6)
    loss = SoftL1(squared.observed, squared.weights, scale=0.5)
    found = FusedDense(dense).loss_and_gradient(factor, loss)
    assert_same(found, dense.loss_and_gradient(factor, loss))


def test_a_gradient_repeats_bit_for_bit_and_leaves_its_inputs_alone():
    dense, loss, factor, _ = problem(21, 70)
    inputs = dense.packed, loss.observed, loss.weights, factor
    befores = [array.copy() for array in inputs]
    fused = FusedDense(dense)
    first = fused.loss_and_gradient(factor, loss)[1]
    fused.loss_and_gradient(2 * factor, loss)
    assert_array_equal(fused.loss_and_gradient(factor, loss)[1], first)
    for array, before in zip(inputs, befores, strict=True):
        assert_array_equal(array, before)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_divergence_shows_in_the_loss(bad):
    dense, loss, factor, _ = problem(9, 6)
    factor[2, 1] = bad
    with np.errstate(all="ignore"):
        value, _ = FusedDense(dense).loss_and_gradient(factor, loss)
    assert not np.isfinite(value)


def test_large_data_are_fused_and_still_measure_alike():
    dense, loss, factor, _ = problem(21, 95)
    with threadpool_limits(1):
        tuned = dense.tuned(loss, agents=1000)
    assert isinstance(tuned, FusedDense)
    assert_allclose(tuned.measure(factor), dense.measure(factor))


def test_a_fused_operator_measures_each_factor_anew_and_can_be_copied():
    dense, loss, factor, _ = problem(9, 6)
    fused = FusedDense(dense)
    fused.measure(factor)[:] = 0
    assert_array_equal(fused.measure(factor), dense.measure(factor))
    factor *= 2
    assert_array_equal(fused.measure(factor), dense.measure(factor))
    expected, other = dense.loss_and_gradient(factor, loss), copy.deepcopy(fused)
    dense.packed[:] = 0
    assert_same(other.loss_and_gradient(factor, loss), expected)


def test_a_small_run_loads_no_library_that_takes_longer_than_itself():
    script = """
import sys, dmsense_mpi
dmsense_mpi.run({
    "data": {"synthetic": {"dimension": 10, "rank": 1, "measurements": 200}},
    "network": {"topology": {"generator": "ring", "agents": 4}},
    "solver": {"rank": 2, "method": "auto"},
})
sys.exit(bool({"numba", "llvmlite", "scipy", "networkx"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_arrays_of_other_types_are_taken_as_they_are_at_each_call():
    dense, _, _, _ = problem(9, 6)
    fused, factor, loss = FusedDense(dense), np.eye(6, 2, dtype=int), Squared(*np.ones((2, 9), "f"))
    for _ in range(2):
        assert_same(
            fused.loss_and_gradient(factor, loss), dense.loss_and_gradient(1.0 * factor, loss)
        )
        loss.observed[:] = 5


def test_threads_may_share_a_fused_operator():
    dense, loss, factor, _ = problem(200, 35)
    fused, factors = FusedDense(dense), [size * factor for size in range(100)]
    with ThreadPoolExecutor(2) as pool:
        values = [*pool.map(lambda each: fused.loss_and_gradient(each, loss)[0], factors)]
    assert values == [fused.loss_and_gradient(each, loss)[0] for each in factors]


def test_arrays_of_other_sizes_never_reach_the_kernel():
    dense, loss, factor, _ = problem(9, 6)
    for wrong in (factor[1:], loss), (factor, Squared(loss.observed[1:], loss.weights[1:])):
        with pytest.raises(ValueError, match="another number"):
            FusedDense(dense).loss_and_gradient(*wrong)
