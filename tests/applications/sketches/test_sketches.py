"""Covariances and signals from quadratic measurements."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi
from tests.support import relative_distance


def solve(data, rank, **options):
    return dmsense_mpi.solve(data, nx.cycle_graph(4), rank, method="auto", **options)


def test_a_covariance_comes_from_variances_along_random_directions():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(200, 3)) * [3, 1, 0.3] @ rng.normal(size=(3, 30))
    directions = rng.normal(size=(600, 30))
    variances = np.var(samples @ directions.T, axis=0, ddof=1)
    result = solve(dmsense_mpi.measurements("rank_one", a=directions, y=variances), 5)
    assert relative_distance(result.matrix(), np.cov(samples.T)) < 1e-8


def test_a_complex_signal_comes_from_intensities_up_to_its_phase():
    rng = np.random.default_rng(0)
    signal, *vectors = rng.normal(size=(257, 32, 2)) @ [1, 1j]
    intensities = np.abs(np.conj(vectors) @ signal) ** 2
    found = solve(dmsense_mpi.measurements("rank_one", a=vectors, y=intensities), 1).estimate[:, 0]
    assert found * np.exp(1j * np.angle(np.vdot(found, signal))) == pytest.approx(signal, abs=1e-7)
