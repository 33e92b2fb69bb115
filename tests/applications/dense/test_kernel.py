"""The compiled dense gradient, which a process with many agents takes, against the formula."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmsense_mpi as dm
from tests.support import dmsense, experiment, gaussian, seen_by_a_method

AGENTS = 120
COUNTS = np.resize([*range(1, 10), 21], AGENTS)  # every remainder of the rows taken at once


def problem(dimension, dtypes=(float,), **keys):
    """The agents' objective, their factors, and their matrices, values and weights."""
    rng, shares = np.random.default_rng(dimension), []
    for agent, count in enumerate(COUNTS):
        draw = gaussian(rng, (count, dimension, dimension), dtypes[agent % len(dtypes)])
        weights = rng.random(count) * (np.arange(count) % 3 < 2)
        shares.append((draw + draw.conj().mT, rng.normal(size=count), weights))
    data = [dm.measurements("dense", A=a, y=y, weight=weights) for a, y, weights in shares]
    objective = seen_by_a_method(lambda objective: objective, data, **keys)
    return objective, gaussian(rng, (AGENTS, dimension, 3), dtypes[-1]), shares


def assert_formula(objective, factors, shares, term=lambda r: (r**2 / 4, r / 2)):
    scale = AGENTS / sum(weights.sum() for *_, weights in shares)
    own = zip(shares, factors, *objective.evaluate(factors), strict=True)
    for (matrices, y, weights), factor, loss, gradient in own:
        terms, slopes = term(np.einsum("jab,ba->j", matrices, factor @ factor.conj().T).real - y)
        expected = 2 * scale * np.tensordot(weights * slopes, matrices, 1) @ factor
        assert loss == pytest.approx(scale * weights @ terms, rel=1e-10)
        assert np.linalg.norm(gradient - expected) <= 1e-10 * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def small():
    return problem(6)


def test_only_a_large_run_loads_libraries_that_take_longer_than_a_small_one():
    script = f"""
import sys, dmsense_mpi
for document in {[experiment(agents, method="auto", iterations=2) for agents in (4, AGENTS)]!r}:
    dmsense_mpi.run(document)
    print("loaded:", *sorted({{"numba", "llvmlite", "scipy", "networkx"}} & set(sys.modules)))
"""
    few, many = dmsense(program=[sys.executable, "-c", script]).splitlines()
    assert few == "loaded:" and "llvmlite" in many


@pytest.mark.parametrize("dimension", [1, 6, 35])
@pytest.mark.parametrize("dtypes", [[float], [complex], [float, float, complex]], ids=str)
def test_it_equals_the_formula(dimension, dtypes):
    assert_formula(*problem(dimension, dtypes))


def test_another_loss_is_not_taken_for_the_squared_one():
    def soft_l1(residuals):
        roots = np.sqrt(1 + residuals**2)
        return (roots - 1) / 2, residuals / roots / 2

    assert_formula(*problem(6, loss="soft_l1", loss_scale=1), soft_l1)


def test_it_repeats_bit_for_bit_and_leaves_its_input_alone(small):
    objective, factors, _ = small
    before, first = factors.copy(), objective.evaluate(factors)[1]
    objective.evaluate(2 * factors)
    assert_array_equal(objective.evaluate(factors)[1], first)
    assert_array_equal(factors, before)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_divergence_shows_in_the_loss(small, bad):
    factors = small[1].copy()
    factors[:, 2, 1] = bad
    with np.errstate(all="ignore"):
        assert not np.isfinite(small[0].evaluate(factors)[0]).any()


def test_a_factor_that_changes_in_place_is_measured_anew(small):
    objective, factors = small[0], small[1].copy()
    for _ in range(2):
        assert_allclose(objective.value(factors), objective.evaluate(factors)[0])
        factors *= 2


def test_a_copy_of_the_objective_gives_the_same(small):
    assert_formula(copy.deepcopy(small[0]), *small[1:])


def test_threads_may_share_the_objective():
    objective, factors, _ = problem(35)
    with ThreadPoolExecutor(2) as pool:
        losses = [*pool.map(lambda size: objective.evaluate(size * factors)[0], range(8))]
    assert_array_equal(losses, [objective.evaluate(size * factors)[0] for size in range(8)])


def test_a_factor_of_another_size_never_reaches_the_kernel(small):
    with pytest.raises(ValueError):
        small[0].evaluate(small[1][:, 1:])
