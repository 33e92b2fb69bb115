"""The fastest weights, against closed forms and a general solver."""

import networkx as nx
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from dmsense_mpi import InputError, limits
from dmsense_mpi.network import fastest
from dmsense_mpi.network.fastest import fastest_weights
from tests.support import metropolis

IRREGULAR = {
    "kite": nx.krackhardt_kite_graph(),
    "barbell": nx.barbell_graph(5, 3),
    "tree": nx.barabasi_albert_graph(15, 1, seed=0),
    "hubs": nx.barabasi_albert_graph(20, 2, seed=0),
    "nearly complete": nx.gnm_random_graph(10, 42, seed=0),
}


def links_of(graph):
    return np.array(graph.edges, int).reshape(-1, 2)


def gap_of(matrix):
    return 1 - np.linalg.norm(matrix - 1 / len(matrix), 2)


def fastest_gap(graph):
    """1 − rho, of weights that are fit for a topology."""
    weights, (i, j) = fastest_weights(len(graph), links_of(graph)), links_of(graph).T
    matrix = np.zeros((len(graph), len(graph)))
    matrix[i, j] = matrix[j, i] = weights
    own = 1 - matrix.sum(axis=1)
    assert (weights > 0).all() and own.min() > 1e-12
    return gap_of(matrix + np.diag(own))


@pytest.mark.parametrize("agents", [3, 4, 25])
def test_a_path_reaches_the_cosine(agents):
    assert fastest_gap(nx.path_graph(agents)) == pytest.approx(1 - np.cos(np.pi / agents), rel=1e-6)


@pytest.mark.parametrize(
    ("graph", "gap"),
    [
        (nx.cycle_graph(12), 2 * (1 - np.cos(np.pi / 6)) / (3 - np.cos(np.pi / 6))),
        (nx.star_graph(9), 1 / 9),
        (nx.convert_node_labels_to_integers(nx.hypercube_graph(4)), 2 / 5),
        *((nx.complete_graph(agents), 1) for agents in (1, 2, 7, 100)),
    ],
)
def test_graphs_whose_links_are_all_alike_reach_their_closed_forms(graph, gap):
    assert fastest_gap(graph) == pytest.approx(gap, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", IRREGULAR)
def test_irregular_graphs_agree_with_cvxpy(name):
    cp, graph = pytest.importorskip("cvxpy"), IRREGULAR[name]
    size = len(graph)
    matrix = cp.Variable((size, size), symmetric=True)
    apart = 1 - nx.to_numpy_array(graph, range(size)) - np.eye(size)
    allowed = [matrix >= 0, cp.sum(matrix, axis=1) == 1, cp.multiply(apart, matrix) == 0]
    rho = cp.Problem(cp.Minimize(cp.sigma_max(matrix - 1 / size)), allowed).solve(cp.CLARABEL)
    assert fastest_gap(graph) == pytest.approx(1 - rho, rel=1e-5)


@pytest.mark.parametrize("graph", [*IRREGULAR.values(), nx.petersen_graph()])
def test_metropolis_is_never_faster(graph):
    assert fastest_gap(graph) >= gap_of(metropolis(graph)) - 1e-14


@pytest.mark.slow
def test_the_largest_bottleneck_is_not_lost_to_rounding(monkeypatch):
    monkeypatch.setattr(fastest, "TOLERANCE", 1e-5)
    graph = nx.barbell_graph(20, fastest.MOST_AGENTS - 40)
    assert fastest_gap(graph) > gap_of(metropolis(graph))


def test_the_weights_do_not_depend_on_the_threads():
    links, found = links_of(nx.barabasi_albert_graph(50, 4, seed=0)), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            found.append(fastest_weights(50, links))
    assert np.array_equal(*found)


def test_a_search_that_ends_early_is_refused(monkeypatch):
    monkeypatch.setattr(fastest, "STEPS", 2)
    with pytest.raises(InputError, match=r"stalled at .* Use the weights metropolis"):
        fastest_gap(IRREGULAR["barbell"])


def test_a_search_that_rounding_ends_keeps_its_best(monkeypatch):
    monkeypatch.setattr(fastest, "AIM", -1)
    weights = fastest_weights(5, links_of(nx.path_graph(5)))
    assert weights == pytest.approx(0.5, rel=1e-6)


@pytest.mark.parametrize(
    "graph",
    [nx.path_graph(fastest.MOST_AGENTS + 1), nx.gnm_random_graph(200, fastest.MOST_LINKS + 1, 0)],
)
def test_a_graph_past_the_limits_is_refused(graph):
    with pytest.raises(InputError, match=r"at most .* Use the weights metropolis"):
        fastest_gap(graph)


def test_a_graph_past_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "ceiling", lambda: (2**24, "this machine has"))
    with pytest.raises(InputError, match="fastest weights would take"):
        fastest_gap(nx.path_graph(500))
