import networkx as nx
import pytest

from dmsense_mpi import InputError
from dmsense_mpi.network.files import as_graph
from dmsense_mpi.network.generators import generate
from dmsense_mpi.settings import Generated

KNOWN = {
    "ring": nx.cycle_graph(12),
    "path": nx.path_graph(12),
    "star": nx.star_graph(11),
    "grid": nx.grid_2d_graph(3, 4),
    "torus": nx.grid_2d_graph(3, 4, periodic=True),
    "complete": nx.complete_graph(12),
    "exponential": nx.circulant_graph(12, [1, 2, 4, 8]),
    "barbell": nx.barbell_graph(6, 0),
}
RANDOM = ["random_regular", "geometric", "erdos_renyi"]


@pytest.mark.parametrize("kind", KNOWN)
def test_a_generator_gives_the_graph_of_its_name(kind):
    assert nx.is_isomorphic(as_graph(generate(Generated(kind, 12))), KNOWN[kind])


@pytest.mark.parametrize("kind", RANDOM)
def test_a_random_graph_is_connected_and_follows_its_seed(kind):
    first, again, other = (generate(Generated(kind, 30, seed=seed)) for seed in (0, 0, 1))
    assert nx.is_connected(as_graph(first))
    assert first.links.tolist() == again.links.tolist() != other.links.tolist()


@pytest.mark.parametrize("kind", [*KNOWN, "geometric", "erdos_renyi"])
@pytest.mark.parametrize("agents", [1, 2, 3])
def test_the_smallest_graphs(kind, agents):
    assert generate(Generated(kind, agents)).agents == agents


def test_a_rarely_connected_graph_is_drawn_again():
    assert generate(Generated("erdos_renyi", 10, probability=0.05)).agents == 10


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (Generated("erdos_renyi", 30, probability=1e-4), "probability"),
        (Generated("random_regular", 7, degree=3), "degree"),
        (Generated("grid", 10, rows=3), "rows"),
        (Generated("ring", 10, radius=0.3), "radius"),
    ],
)
def test_an_impossible_graph_names_the_parameter(spec, message):
    with pytest.raises(InputError, match=message):
        generate(spec)


@pytest.mark.parametrize("kind", KNOWN)
def test_a_network_past_the_memory_is_refused(monkeypatch, kind):
    monkeypatch.setattr("dmsense_mpi.memory.ceiling", lambda: (2**24, "this machine has"))
    with pytest.raises(InputError, match="a network of 900 agents"):
        generate(Generated(kind, 900))
