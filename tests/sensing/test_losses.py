"""The losses' values, near the fit and at the edges of their domains."""

import numpy as np
import pytest

import dmsense_mpi as dm
from tests.support import loss_and_gradient


def evaluate(name, predicted, observed, scale=None):
    """One measurement's term and its derivative, for Z = u^2."""
    if name == "likelihood":
        data = dm.measurements("projectors", a=[[1, 0], [0, 1]], count=[observed, 1])
    else:
        data = dm.measurements("entries", i=[0, 1], j=[0, 1], y=[observed, 1])
    root = predicted**0.5
    factor = np.array([[root], [1]], data.operator.dtype)  # which meets the second measurement
    value, gradient = loss_and_gradient(data, factor, loss=name, loss_scale=scale)
    return 2 * value, gradient[0, 0].real / (root or 1)


def test_soft_l1_is_squared_for_small_residuals_and_linear_for_large_ones():
    assert evaluate("soft_l1", 1e-12, 0, 2) == pytest.approx(evaluate("squared", 1e-12, 0), abs=0)
    assert evaluate("soft_l1", 1e9, 0, 2) == pytest.approx((1e9, 1))


@pytest.mark.parametrize("predicted", [0.1, 0.2499, 0.25, 0.9])
def test_likelihood_is_the_deviance(predicted):
    deviance = predicted - 0.25 - 0.25 * np.log(predicted / 0.25)
    expected = pytest.approx((deviance, 1 - 0.25 / predicted), rel=1e-7, abs=0)
    assert evaluate("likelihood", predicted, 0.25) == expected


def test_likelihood_keeps_its_digits_near_the_fit():
    value, _ = evaluate("likelihood", (0.5 + 2**-40) ** 2, 0.25)
    assert value == pytest.approx(2**-79, rel=1e-9, abs=0)


def test_likelihood_is_finite_where_an_outcome_is_predicted_never_to_occur():
    assert evaluate("likelihood", 0, 0) == (0, 0)
    value, slope = evaluate("likelihood", 0, 0.5)
    assert 100 < value < np.inf and slope == 0


def test_likelihood_needs_counts():
    data = dm.measurements("pauli", pauli="X", value=1)
    with pytest.raises(dm.InputError, match="needs counts"):
        dm.solve(data, np.eye(1), 1, method="auto", loss="likelihood")
