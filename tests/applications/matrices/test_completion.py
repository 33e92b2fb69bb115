"""Gram matrices from entries."""

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi
from tests.support import ROOT, codes, relative_distance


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


def off_the_diagonal(**keys):
    """A fit from a start whose spare column lies on one row, where no entry sees it."""
    points = np.random.default_rng(0).normal(size=(120, 2))
    gram, (i, j) = points @ points.T, np.triu_indices(120, 1)
    data = dmsense_mpi.measurements("entries", i=i, j=j, y=gram[i, j])
    start = np.column_stack([1.1 * points, 30 * np.eye(120)[7]])
    return gram, dmsense_mpi.solve(data, np.eye(1), 3, init=start, **keys)


def test_of_the_matrices_that_meet_the_entries_auto_gives_one_of_least_rank():
    gram, result = off_the_diagonal()
    assert (result.status, codes(result), result.estimate.shape) == ("converged", [], (120, 3))
    assert relative_distance(result.matrix(), gram) < 1e-8


def test_a_spare_column_that_another_method_leaves_is_a_warning():
    with pytest.warns(UserWarning):
        gram, result = off_the_diagonal(method="dgd2")
    assert codes(result) == ["spare_column"]
    assert result.summary["misfit"] < 1e-6 < 1e-2 < relative_distance(result.matrix(), gram)


@pytest.mark.slow
def test_a_spare_column_does_not_change_the_example():
    result = dmsense_mpi.run(ROOT / "launch" / "completion.yaml", {"solver.rank": 4})
    assert (result.status, codes(result)) == ("converged", [])
    assert result.summary["relative_error"] < 1e-8


def test_a_measurement_of_weight_zero_has_no_say():
    vector = np.arange(1.0, 9)
    i, j = np.triu_indices(8)
    y, weight = vector[i] * vector[j], np.ones(len(i))
    y[5], weight[5] = 1e4, 0
    result = solve(dmsense_mpi.measurements("entries", i=i, j=j, y=y, weight=weight), 1)
    assert relative_distance(result.matrix(), np.outer(vector, vector)) < 1e-8
