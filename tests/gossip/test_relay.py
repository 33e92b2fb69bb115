"""Exact sums along a tree, in process. tests/on_ranks has the same on MPI."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dmsense_mpi as dm
from dmsense_mpi.network.weights import from_graph
from tests.networks import mix_on
from tests.support import dense_problem, experiment, measured, naive_dgd2


def tree_of(graph):
    parents = from_graph(graph).tree.parents
    tree = nx.Graph(pair for pair in enumerate(parents.tolist()) if pair[0] != pair[1])
    tree.add_nodes_from(graph)
    return tree


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.integers(1, 6), st.integers(0, 999))
def test_no_spanning_tree_takes_fewer_rounds(agents, seed):
    graph = nx.compose(
        nx.gnp_random_graph(agents, 0.25, seed), nx.random_labeled_tree(agents, seed=seed)
    )
    tree = tree_of(graph)
    assert nx.is_tree(tree)
    assert all(graph.has_edge(*link) for link in tree.edges)
    fewest = min(map(nx.diameter, nx.SpanningTreeIterator(graph))) if agents > 1 else 0
    assert from_graph(graph).tree.rounds == nx.diameter(tree) == fewest


@pytest.mark.parametrize("network", [{"gossip": "relay"}, {"rounds": 1, "link_failure": 0.5}])
@pytest.mark.parametrize("graph", [nx.path_graph(1), nx.cycle_graph(8), nx.lollipop_graph(4, 3)])
def test_a_total_has_the_same_bits_everywhere_and_crosses_each_tree_link_twice(graph, network):
    rng, agents, mix = np.random.default_rng(0), len(graph), mix_on(graph, **network)
    arrays = rng.normal(size=(agents, 4, 2)) + 1j, rng.normal(size=agents)
    for total, array in zip(mix.total(*arrays), arrays, strict=True):
        assert total[0] == pytest.approx(array.sum(axis=0))
        assert (total == total[0]).all()
    assert mix.rounds == nx.diameter(tree_of(graph))
    assert np.sum(mix.transport.bytes_sent) == 2 * (agents - 1) * 8 * (16 + 1)


def test_under_relay_dgd2_mixes_with_the_exact_mean():
    _, shares = dense_problem([20, 30, 40, 50, 60])
    start = np.random.default_rng(1).normal(size=(5, 6, 3)) / 4
    keys = {"init": start, "step_size": 0.1, "iterations": 12, "gossip": "relay"}
    result = dm.solve(measured(shares), nx.path_graph(5), 3, **keys)
    expected = naive_dgd2(shares, np.full((5, 5), 0.2), start, 0.1, 12)
    assert np.abs(result.factors - expected).max() < 1e-13
    assert result.summary["gossip_rounds"] == 12 * 2 * 4


@pytest.mark.parametrize(
    ("network", "gossip"),
    [
        ({}, "relay"),
        ({"gossip": "plain"}, "plain"),
        ({"rounds": 3}, "chebyshev"),
        ({"target_rho": 0.1}, "chebyshev"),
        ({"link_failure": 0.1}, "plain"),
    ],
)
def test_auto_relays_unless_a_key_calls_for_gossip(network, gossip):
    assert dm.run(experiment(method="auto"), {"network": network}).summary["gossip"] == gossip


@pytest.mark.parametrize("key", [{"rounds": 3}, {"target_rho": 0.1}, {"link_failure": 0.1}])
def test_keys_that_a_relay_cannot_honour_are_refused_by_name(key):
    with pytest.raises(dm.InputError, match=f"network.{next(iter(key))} .*relay"):
        dm.run(experiment(), {"network": {"gossip": "relay", **key}})
