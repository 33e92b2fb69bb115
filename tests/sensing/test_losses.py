"""The losses' values, near the fit and at the edges of their domains."""

import numpy as np
import pytest

from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing.losses import build_loss
from dmsense_mpi.sensing.reading import measurements


def evaluate(name, predicted, observed, scale=None):
    loss = build_loss(name, scale, np.array([observed], float), np.array([3.0]))
    value, (slope,) = loss(np.array([predicted], float))
    return value / 3, slope / 3


def test_soft_l1_is_squared_for_small_residuals_and_linear_for_large_ones():
    assert evaluate("soft_l1", 1e-12, 0, 2) == pytest.approx(evaluate("squared", 1e-12, 0), abs=0)
    assert evaluate("soft_l1", 1e9, 0, 2) == pytest.approx((1e9, 1))


@pytest.mark.parametrize("predicted", [0.1, 0.2499, 0.25, 0.9])
def test_likelihood_is_the_deviance(predicted):
    deviance = predicted - 0.25 - 0.25 * np.log(predicted / 0.25)
    expected = pytest.approx((deviance, 1 - 0.25 / predicted), rel=1e-7, abs=0)
    assert evaluate("likelihood", predicted, 0.25) == expected


def test_likelihood_keeps_its_digits_near_the_fit():
    assert evaluate("likelihood", 0.5 + 2**-45, 0.5)[0] == pytest.approx(2**-90, rel=1e-9, abs=0)


@pytest.mark.parametrize("predicted", [0, -1e-17])
def test_likelihood_is_finite_where_an_outcome_is_predicted_never_to_occur(predicted):
    assert evaluate("likelihood", predicted, 0) == (0, 1)
    value, slope = evaluate("likelihood", predicted, 0.5)
    assert 100 < value < np.inf
    assert -np.inf < slope < 0


def test_likelihood_needs_counts():
    measurements("pauli", setting="X", outcome="0", count=1).require_suits("likelihood")
    with pytest.raises(InputError, match="needs counts"):
        measurements("pauli", pauli="X", value=1).require_suits("likelihood")
