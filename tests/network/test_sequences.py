"""Rounds that take turns, and how fast they mix, against products and searches by brute force."""

from functools import reduce
from itertools import count, product

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dmsense_mpi as dm
from tests.networks import KINDS, M, mix_on, topology_of

seeded = settings(derandomize=True, deadline=None, max_examples=15, database=None)
graphs = st.builds(
    lambda agents, seed: dm.topology("erdos_renyi", agents, seed=seed),
    st.integers(2, 20),
    st.integers(0, 999),
)


def after(matrices):
    return reduce(lambda so_far, matrix: matrix @ so_far, matrices)


@seeded
@given(graphs)
def test_matchings_use_every_link_once_and_every_agent_at_most_once_in_a_round(graph):
    rounds = [each.links.tolist() for each in topology_of(graph, sequence="matchings").rounds]
    assert sorted(tuple(link) for links in rounds for link in links) == sorted(graph.edges)
    assert all(nx.is_matching(graph, {*map(tuple, links)}) for links in rounds)
    assert len(rounds) < 2 * max(dict(graph.degree).values())


@seeded
@given(graphs, st.integers(1, 7), st.integers(0, 5))
def test_an_accuracy_is_met_and_news_reaches_all_from_any_round(graph, rounds, steps):
    mix, identity = mix_on(graph, sequence="matchings", rounds=rounds), np.eye(len(graph))
    for _ in range(steps):
        mix(identity)
    cycle = [each.matrix() for each in mix.schedule.topology.rounds]
    assert after(cycle[(mix.rounds + n) % len(cycle)] for n in range(mix.reach)).all()
    assert np.linalg.norm(mix(identity, accuracy=1e-4) - 1 / len(graph), 2) <= 1e-4
    mix.total(identity)
    mix.agree(identity, identity)
    assert (mix.rounds - steps * rounds) % len(cycle) == 0  # so the method misses no round


@pytest.mark.parametrize("kind", [*KINDS][2:])
def test_a_sum_takes_the_rounds_in_which_its_links_come_up(kind):
    keywords, rounds = KINDS[kind]
    tree = topology_of(agents=M, **keywords).tree
    arcs = {(a, int(b)) for a, b in enumerate(tree.parents) if a != b}
    arcs_back = {(int(a), b) for b, a in enumerate(tree.back.parents) if tree.depths[b]}
    heard, sent = [{agent} for agent in range(M)], set()
    for number in count():
        if all(len(each) == M for each in heard):
            break
        before = [set(each) for each in heard], set(sent)
        for a, b in rounds[number % len(rounds)].arcs:
            ready = all((child, a) in before[1] for child in tree.children(a))
            if (a, b) in arcs - sent and ready:
                heard[b] |= before[0][a]
                sent.add((a, b))
            if (a, b) in arcs_back and len(before[0][a]) == M:
                heard[b] |= before[0][a]
        assert number < 100
    assert tree.rounds == number


def test_one_peer_gives_the_mean_of_a_power_of_two_in_one_pass():
    mix = mix_on(dm.topology("exponential", 16, directed=True), sequence="one_peer")
    np.testing.assert_allclose(mix(np.eye(16)), 1 / 16)
    assert mix.rounds == 4
    assert mix.transport.bytes_sent.tolist() == [4 * 16 * 8] * 16


def test_rho_under_failures_is_the_root_mean_square_over_all_of_them():
    mix, failure = mix_on(nx.cycle_graph(5), sequence="matchings", link_failure=0.3), 0.3
    rounds, squares = mix.schedule.topology.rounds, 0
    for up in map(np.array, product([False, True], repeat=5)):
        parts = np.split(up, np.cumsum([len(each.links) for each in rounds[:-1]]))
        left = after(r.scaled(part).matrix() for r, part in zip(rounds, parts, strict=True)) - 1 / 5
        squares += np.where(up, 1 - failure, failure).prod() * left.T @ left
    assert mix.schedule.rho ** (2 * len(rounds)) == pytest.approx(np.linalg.norm(squares, 2))


def test_rounds_in_files_name_their_agents_in_any_order_and_any_format(save):
    files = [
        save("a.csv", "oslo,bergen\n"),
        save("b.yaml", "neighbours: {x: {oslo: 0.2}, oslo: {x: 0.2}}"),
    ]
    topology = topology_of(None, 3, sequence=files)
    assert topology.names == ("oslo", "bergen", "x")
    first, second = (each.matrix().tolist() for each in topology.rounds)
    assert first == [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]
    assert second == [[0.8, 0, 0.2], [0, 1, 0], [0.2, 0, 0.8]]


@pytest.mark.parametrize(
    ("graph", "sequence", "message"),
    [
        (nx.path_graph(3), [nx.Graph([(0, 1)])], "disconnected.*agent 2"),
        (nx.path_graph(3), [nx.Graph([(0, 2)])], "agent 0 would send to agent 2, but the topology"),
        (nx.path_graph(3), [nx.Graph([(0, 7)])], "the agent '7', which the topology does not have"),
        (nx.path_graph(2), [nx.DiGraph([(0, 1)])], "not strongly connected"),
        (None, [np.eye(2)[::-1], np.eye(2)], "rho = 1"),
        (nx.path_graph(2), [nx.path_graph(2)] * 1001, "limit of 1,000"),
    ],
)
def test_a_fault_is_named(graph, sequence, message):
    with pytest.raises(dm.InputError, match=f"network.sequence.*{message}"):
        topology_of(graph, len(sequence[0] if graph is None else graph), sequence=sequence)
