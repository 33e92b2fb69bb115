"""Mixing steps in process, against matrices built from their definitions."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial.chebyshev import Chebyshev

import dmsense_mpi as dm
from tests.networks import mix_on
from tests.support import dense_problem, measured, metropolis


def summary_of_dgd2(graph, **keys):
    data = measured(dense_problem([30] * len(graph))[1])
    return dm.solve(data, graph, 2, method="dgd2", iterations=0, **keys).summary


def left_of_disagreement(matrix):
    return np.linalg.norm(matrix - 1 / len(matrix), 2)


def test_plain_gossip_is_a_power_of_w():
    graph = nx.lollipop_graph(4, 3)
    mix = mix_on(graph, rounds=5)
    np.testing.assert_allclose(
        mix(np.eye(7)), np.linalg.matrix_power(metropolis(graph), 5), atol=1e-14
    )
    assert mix.rounds == 5


def test_chebyshev_gossip_is_the_chebyshev_polynomial_of_w():
    graph = nx.lollipop_graph(4, 3)
    values, vectors = np.linalg.eigh(metropolis(graph))
    polynomial = Chebyshev.basis(6, domain=values[[0, -2]])
    expected = (vectors * polynomial(values) / polynomial(1)) @ vectors.T
    np.testing.assert_allclose(
        mix_on(graph, rounds=6, gossip="chebyshev")(np.eye(7)), expected, atol=1e-12
    )


def test_chebyshev_gossip_needs_about_the_square_root_of_the_rounds():
    plain, quick = (
        mix_on(nx.path_graph(40), gossip=kind).schedule.rounds_for(1e-3)
        for kind in ("plain", "chebyshev")
    )
    assert plain > 3000
    assert quick < 2 * plain**0.5


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(
    st.integers(2, 25),
    st.integers(0, 999),
    st.sampled_from(["plain", "chebyshev"]),
    st.floats(-8, -0.3),
)
def test_a_step_keeps_the_mean_and_reaches_the_accuracy_asked_for(agents, seed, gossip, digits):
    graph = nx.random_labeled_tree(agents, seed=seed)
    matrix = mix_on(graph, gossip=gossip)(np.eye(agents), accuracy=10**digits)
    np.testing.assert_allclose(matrix.sum(axis=0), 1, atol=1e-11)
    assert left_of_disagreement(matrix) <= 10**digits + 1e-11


def test_several_arrays_travel_as_one_message_whatever_their_layout():
    graph, rng = nx.cycle_graph(5), np.random.default_rng(0)
    arrays = [
        np.asfortranarray(rng.normal(size=(5, 4, 2))),
        rng.normal(size=(5, 3)) + 1j,
        rng.normal(size=5).astype(np.float32),
    ]
    mix = mix_on(graph, rounds=1)
    for mixed, array in zip(mix(*arrays), arrays, strict=True):
        np.testing.assert_allclose(mixed, np.tensordot(metropolis(graph), array, 1), atol=1e-14)
    assert mix.rounds == 1
    assert mix.transport.bytes_sent.tolist() == [2 * 8 * (8 + 6 + 1)] * 5


@pytest.mark.parametrize("graph", [nx.path_graph(12), nx.complete_graph(6)])
def test_target_rho_is_met_exactly_by_slow_and_quick_graphs(graph):
    assert left_of_disagreement(
        mix_on(graph, target_rho=0.85)(np.eye(len(graph)))
    ) == pytest.approx(0.85)


def test_failing_links_fail_alike_at_both_ends_and_at_the_given_rate():
    graph = nx.cycle_graph(10)
    mix, links = mix_on(graph, rounds=1, link_failure=0.2), nx.to_numpy_array(graph) > 0
    rounds = np.array([mix(np.eye(10)) for _ in range(300)])
    np.testing.assert_allclose(rounds, rounds.transpose(0, 2, 1), atol=1e-15)
    np.testing.assert_allclose(rounds.sum(axis=1), 1)
    assert np.mean(np.abs(rounds[:, links]) < 1e-15) == pytest.approx(0.2, abs=0.03)
    for seed in (0, 1):
        again = mix_on(graph, seed=seed, rounds=1, link_failure=0.2)
        assert np.array_equal([again(np.eye(10)) for _ in range(300)], rounds) == (seed == 0)


@pytest.mark.parametrize("graph", [nx.cycle_graph(8), nx.star_graph(4), nx.petersen_graph()])
def test_the_papers_k_is_the_least_even_one_that_meets_condition_12(graph):
    rounds = summary_of_dgd2(graph)["rounds_per_mix"]
    rho = left_of_disagreement(metropolis(graph))
    assert rounds % 2 == 0
    assert rho**rounds <= len(graph) ** -6 < rho ** (rounds - 2)


def test_a_complete_graph_needs_one_round():
    assert summary_of_dgd2(nx.complete_graph(5))["rounds_per_mix"] == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("rounds", "warned"), [(1, True), (2, False), (3, True)])
def test_a_mixing_matrix_that_is_not_psd_is_a_warning(rounds, warned):
    warnings = summary_of_dgd2(nx.cycle_graph(8), rounds=rounds)["warnings"]
    assert ("not positive semidefinite" in "".join(warnings)) == warned
