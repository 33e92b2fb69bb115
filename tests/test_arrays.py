"""The parts of a graph, against SciPy."""

import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph

from dmsense_mpi.arrays import components


@pytest.mark.parametrize("pairs", [0, 1, 30, 60, 100, 400])
@pytest.mark.parametrize("seed", range(5))
def test_components_are_labelled_as_by_scipy(pairs, seed):
    ends = np.random.default_rng(seed).integers(100, size=(pairs, 2))
    graph = coo_array((np.ones(pairs), tuple(ends.T)), (100, 100))
    assert np.array_equal(components(ends, 100), csgraph.connected_components(graph, False)[1])


def test_a_long_chain_in_any_order_is_one_part(rng):
    order = rng.permutation(100_000)
    assert not components(np.column_stack([order[:-1], order[1:]]), len(order)).any()
