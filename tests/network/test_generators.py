"""Generated graphs, through `dmsense_mpi.topology`."""

import networkx as nx
import pytest

import dmsense_mpi as dm

GRID = [(n, n + 1) for n in range(12) if n % 4 < 3] + [(n, n + 4) for n in range(8)]
KNOWN = {
    "ring": nx.cycle_graph(12),
    "path": nx.path_graph(12),
    "star": nx.Graph((0, n) for n in range(1, 12)),
    "grid": nx.Graph(GRID),
    "torus": nx.Graph(GRID + [(n, n + 3) for n in (0, 4, 8)] + [(n, n + 8) for n in range(4)]),
    "complete": nx.complete_graph(12),
    "exponential": nx.circulant_graph(12, [1, 2, 4, 8]),
    "barbell": nx.barbell_graph(6, 0),
}
RANDOM = ["random_regular", "geometric", "erdos_renyi"]


@pytest.mark.parametrize("kind", KNOWN)
def test_a_generator_gives_the_graph_of_its_name_with_the_usual_numbers(kind):
    assert nx.utils.edges_equal(dm.topology(kind, 12).edges, KNOWN[kind].edges)


@pytest.mark.parametrize("kind", RANDOM)
def test_a_random_graph_is_connected_and_follows_its_seed(kind):
    first, again, other = (dm.topology(kind, 30, seed=seed) for seed in (0, 0, 1))
    assert nx.is_connected(first)
    assert list(first.edges) == list(again.edges) != list(other.edges)


@pytest.mark.parametrize(
    ("kind", "options", "links"),
    [
        ("erdos_renyi", {"probability": 0.3}, "03 04 07 12 14 24 27 45 56"),
        ("geometric", {"radius": 0.4}, "03 04 05 12 13 15 17 27 35 37 57 67"),
        ("random_regular", {}, "02 04 05 13 14 15 23 27 36 47 56 67"),
    ],
)
def test_a_stored_seed_keeps_its_graph(kind, options, links):
    assert " ".join(f"{a}{b}" for a, b in dm.topology(kind, 8, seed=1, **options).edges) == links


@pytest.mark.parametrize("kind", [*KNOWN, "geometric", "erdos_renyi"])
def test_the_smallest_graphs_are_connected(kind):
    for agents in 1, 2, 3:
        assert len(nx.node_connected_component(dm.topology(kind, agents), 0)) == agents


def test_a_rarely_connected_graph_is_drawn_again():
    assert nx.is_connected(dm.topology("erdos_renyi", 10, probability=0.05))


@pytest.mark.parametrize(
    ("kind", "agents", "option"),
    [
        ("erdos_renyi", 30, {"probability": 1e-4}),
        ("random_regular", 7, {"degree": 3}),
        ("grid", 10, {"rows": 3}),
        ("ring", 10, {"radius": 0.3}),
    ],
)
def test_an_impossible_graph_names_the_parameter(kind, agents, option):
    with pytest.raises(dm.InputError, match=next(iter(option))):
        dm.topology(kind, agents, **option)


@pytest.mark.parametrize("kind", KNOWN)
def test_a_network_past_the_memory_is_refused(monkeypatch, kind):
    monkeypatch.setattr("dmsense_mpi.limits.ceiling", lambda: (2**24, "this machine has"))
    with pytest.raises(dm.InputError, match="a network of 900 agents"):
        dm.topology(kind, 900)
