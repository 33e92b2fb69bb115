"""Gram matrices from entries."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi
from tests.support import codes, relative_distance


def solve(data, rank, **options):
    return dmsense_mpi.solve(data, nx.cycle_graph(4), rank, method="auto", **options)


@pytest.mark.parametrize(("rank", "whole_diagonal"), [(3, False), (5, True)])
def test_a_gram_matrix_is_completed(rank, whole_diagonal):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(120, 3)) * [1, 0.7, 0.5]
    gram = points @ points.T
    i, j = np.nonzero(
        np.triu(rng.random(gram.shape) < 0.35) | whole_diagonal * np.eye(120, dtype=bool)
    )
    result = solve(dmsense_mpi.measurements("entries", i=i, j=j, y=gram[i, j]), rank)
    assert (result.status, result.summary["warnings"]) == ("converged", [])
    assert relative_distance(result.matrix(), gram) < 1e-7


def test_a_spare_column_on_an_unmeasured_diagonal_is_a_warning():
    points = np.random.default_rng(0).normal(size=(120, 2))
    gram, (i, j) = points @ points.T, np.triu_indices(120, 1)
    data = dmsense_mpi.measurements("entries", i=i, j=j, y=gram[i, j])
    with pytest.warns(UserWarning):
        result = solve(data, 3, init=np.column_stack([1.1 * points, 3 * np.eye(120)[7]]))
    assert codes(result) == ["spare_column"]
    assert result.summary["misfit"] < 1e-8 < 1e-2 < relative_distance(result.matrix(), gram)


def test_a_measurement_of_weight_zero_has_no_say():
    vector = np.arange(1.0, 9)
    i, j = np.triu_indices(8)
    y, weight = vector[i] * vector[j], np.ones(len(i))
    y[5], weight[5] = 1e4, 0
    result = solve(dmsense_mpi.measurements("entries", i=i, j=j, y=y, weight=weight), 1)
    assert relative_distance(result.matrix(), np.outer(vector, vector)) < 1e-8
