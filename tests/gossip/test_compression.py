"""The codings, and gossip through them."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dmsense_mpi.gossip.compression import Quantizer, Sparsifier
from tests.networks import mix_on

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


@seeded
@given(st.integers(1, 32), st.integers(1, 300), st.integers(0, 3), st.integers(-250, 250))
def test_so_many_bits_travel_and_leave_that_share_of_the_largest(bits, length, count, power):
    rows = np.random.default_rng(length).normal(size=(count, length)) * 10.0**power
    rows[:1] = 0
    packed = Quantizer(bits).pack(rows)
    assert (
        packed.shape == (count, 8 + -(-bits * length // 8)) == (count, Quantizer(bits).size(length))
    )
    errors = np.abs(Quantizer(bits).unpack(packed, length) - rows).max(axis=1)
    assert (errors <= (1 + 1e-5) * 0.5**bits * np.abs(rows).max(axis=1)).all()


@pytest.mark.parametrize(
    ("length", "count", "size"), [(3, 1, 9), (250, 25, 225), (70_000, 7000, 84_000)]
)
def test_the_largest_entries_travel_in_full(rng, length, count, size):
    rows = rng.normal(size=(2, length))
    packed = Sparsifier(0.1).pack(rows)
    assert packed.shape == (2, size) == (2, Sparsifier(0.1).size(length))
    large = np.abs(rows) >= np.sort(np.abs(rows))[:, -count, None]
    assert np.array_equal(Sparsifier(0.1).unpack(packed, length), np.where(large, rows, 0))


@pytest.mark.parametrize("coding", [{"bits": 1}, {"bits": 8}, {"keep": 0.2}], ids=str)
def test_every_round_keeps_the_mean_of_arrays_in_any_units_and_all_reach_it(rng, coding):
    mix = mix_on(nx.complete_bipartite_graph(2, 3), rounds=40, compression=coding)
    arrays = [
        1e30 * rng.normal(size=(5, 4, 2)),
        1e-30j * rng.normal(size=(5, 9)),
        rng.normal(size=5),
    ]
    means = [array.mean(axis=0) for array in arrays]
    for _ in range(12):
        mix.links.begin_iteration()
        arrays = mix(*arrays)
        for array, mean in zip(arrays, means, strict=True):
            assert np.abs(array.mean(axis=0) - mean).max() < 1e-13 * np.abs(mean).max()
    for array, mean in zip(arrays, means, strict=True):
        assert np.abs(array - mean).max() < 1e-10 * np.abs(mean).max()


def test_agreements_sums_and_starts_are_never_coded(rng):
    mix, stack = (
        mix_on(nx.complete_graph(4), rounds=1, compression={"bits": 1}),
        rng.normal(size=(4, 10)),
    )
    np.testing.assert_allclose(mix(stack)[0], stack.mean(axis=0))
    mix.links.begin_iteration()
    np.testing.assert_allclose(mix.total(stack)[0], stack.sum(axis=0))
    np.testing.assert_allclose(mix.agree(stack, stack)[1][0], stack.mean(axis=0))
    assert not np.allclose(mix(stack)[0], stack.mean(axis=0))
