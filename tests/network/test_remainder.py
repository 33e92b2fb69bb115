"""A network without some of its agents, against networkx and the rules' definitions."""

import sys

import networkx as nx
import numpy as np
import pytest

from dmsense_mpi import InputError
from dmsense_mpi.network.remainder import cut_agents, remainder
from tests.networks import topology_of
from tests.support import dmsense, metropolis


def connected_graphs(directed):
    graphs = (nx.gnp_random_graph(9, 0.3, seed, directed) for seed in range(120))
    return [graph for graph in graphs if nx.is_strongly_connected(graph.to_directed())]


@pytest.mark.parametrize("directed", [False, True])
def test_the_agents_that_cut_a_graph_are_those_without_whom_it_is_refused(directed):
    counts = set()
    for graph in connected_graphs(directed)[:8]:
        others = {agent: graph.to_directed().subgraph(set(graph) - {agent}) for agent in graph}
        cutting = [agent for agent in graph if not nx.is_strongly_connected(others[agent])]
        topology = topology_of(graph)
        assert cut_agents(topology) == cutting
        for agent in set(graph) - set(cutting):
            assert remainder(topology, [agent]).rho < 1
        for agent in cutting:
            with pytest.raises(InputError, match="falls into"):
                remainder(topology, [agent])
        counts.add(len(cutting))
    assert len(counts) > 2


def test_a_rule_gives_the_weights_of_the_graph_that_is_left():
    graph = nx.wheel_graph(6)
    left = remainder(topology_of(graph), [0, 2])
    graph.remove_nodes_from([0, 2])
    assert np.allclose(left.matrix(), metropolis(nx.convert_node_labels_to_integers(graph)))
    assert [left.label(agent) for agent in range(4)] == [f"agent {n}" for n in (1, 3, 4, 5)]


def test_the_fastest_weights_are_found_again():
    assert remainder(topology_of(nx.cycle_graph(7), weights="fastest"), [3]).rho == pytest.approx(
        np.cos(np.pi / 6), abs=1e-6
    )


def test_a_weight_that_was_spelled_out_stays_with_the_lost_agents_neighbour():
    matrix = np.array([[0.5, 0.2, 0.3], [0.2, 0.4, 0.4], [0.3, 0.4, 0.3]])
    assert np.allclose(remainder(topology_of(matrix), [1]).matrix(), [[0.7, 0.3], [0.3, 0.7]])


def test_the_rounds_of_a_sequence_keep_the_links_that_are_left():
    rounds = [nx.Graph([(0, 1), (2, 3)]), nx.Graph([(1, 2)]), nx.Graph([(3, 0)])]
    left = remainder(topology_of(None, 4, sequence=rounds), [1])
    assert [each.links.tolist() for each in left.sequence] == [[[1, 2]], [[0, 2]]]


def test_a_small_run_from_tables_needs_no_heavy_library_even_without_an_agent(save, tmp_path):
    for agent in range(4):
        save(f"{agent}.csv", "pauli,value\nI,1\nX,0\nY,0\nZ,1\n")
    document = {
        "data": {"files": "{agent}.csv", "operator": "pauli"},
        "network": {"topology": {"generator": "ring", "agents": 4}},
        "solver": {"rank": 1, "method": "auto"},
    }
    script = (
        f"import sys, dmsense_mpi; result = dmsense_mpi.run({document}, without=1)\n"
        "print(len(result.factors), {'scipy', 'networkx', 'pandas'} & set(sys.modules))"
    )
    assert "3 set()\n" in dmsense(program=[sys.executable, "-c", script], cwd=tmp_path)


def test_a_cut_names_its_parts():
    graph = nx.path_graph(["a", "b", "c", "d"])
    with pytest.raises(InputError, match=r"\[agent 0 \(a\)\], \[agent 2 \(c\), agent 3 \(d\)\]"):
        remainder(topology_of(graph), [1])


@pytest.mark.parametrize(
    ("kind", "told"), [("path", "agent 1, agent 2"), ("ring", "no single agent")]
)
def test_topology_show_names_the_agents_whose_loss_would_cut_it(command, kind, told):
    command("topology", "generate", kind, "--agents", 4, "--out", "graph.yaml")
    (line,) = [x for x in command("topology", "show", "graph.yaml").splitlines() if "loss" in x]
    assert line.endswith(f"  {told}")
