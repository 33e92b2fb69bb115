"""Error bars near a pure state, against the linear estimate of a dense solve."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.states import as_measurements, drawn_counts, effects, noisy_state
from tests.support import codes

FEW = {"resamples": 3}  # the interval of a fidelity needs no refits


def test_the_interval_is_that_of_weighted_least_squares_over_all_matrices():
    ket, state = noisy_state(2, 0.9)
    counts = drawn_counts(state, 500, 0)
    result = dm.solve(as_measurements(counts), nx.path_graph(3), truth=ket, uncertainty={})
    rows, fit = effects(2).reshape(-1, 16).conj(), result.matrix()
    weights = 500 / ((rows @ fit.ravel()).real + 2 / 500)
    covariance = np.linalg.inv(rows.conj().T * weights @ rows)
    linear = (covariance @ (rows.conj().T @ (weights * counts.ravel() / 500))).reshape(4, 4)
    centre = (ket.conj() @ linear @ ket).real / np.trace(linear).real
    gradient = (np.outer(ket, ket.conj()) - centre * np.eye(4)).ravel()
    radius = 1.96 * np.sqrt((gradient.conj() @ covariance @ gradient).real)
    bar = result.summary["uncertainty"]["fidelity"]
    assert [bar["low"], bar["high"]] == pytest.approx([centre - radius, centre + radius], abs=3e-4)
    assert codes(result) == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("fidelity", "rank"), [(0.99, None), (1.0, None), (0.99, "auto")])
def test_it_covers_a_nearly_pure_state_and_is_narrow(fidelity, rank):
    (ket, state), found = noisy_state(3, fidelity), []
    for seed in range(30):
        data = as_measurements(drawn_counts(state, 500, seed))
        summary = dm.solve(data, np.eye(1), rank, truth=ket, uncertainty=FEW).summary
        found.append([summary["fidelity"], *summary["uncertainty"]["fidelity"].values()])
    value, std, low, high = np.transpose(found)
    assert np.mean((low <= fidelity) & (fidelity <= high)) >= 0.85
    assert np.mean(np.abs(value - fidelity) <= 1.96 * std) >= 0.85
    assert (high - low).max() < 0.045


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_outcomes_that_never_occurred_leave_an_interval():
    bell = np.array([1, 0, 0, 1]) / 2**0.5
    data = as_measurements(drawn_counts(np.outer(bell, bell), 100, 0))
    summary = dm.solve(data, np.eye(1), truth=bell, uncertainty=FEW).summary
    assert 0.95 < summary["uncertainty"]["fidelity"]["low"] < 0.99
