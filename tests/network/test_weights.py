"""Directed graphs, the fastest rule, and W as a matrix."""

import networkx as nx
import numpy as np
import pytest
from scipy import io, sparse

import dmsense_mpi as dm
from dmsense_mpi import InputError
from dmsense_mpi.network.files import format_topology, read_matrix, read_topology
from tests.networks import BOUNCING, ONE_WAY, one_way, topology_of
from tests.support import experiment, write_yaml

_, PULL, PUSH = one_way(ONE_WAY)
UNEVEN = np.array([[0.1, 0, 0.9], [0.7, 0.3, 0], [0.6, 0.4, 0]])  # its rows sum to 1


def second_magnitude(matrix):
    return np.sort(np.abs(np.linalg.eigvals(matrix)))[-2]


def test_a_directed_graph_lists_whom_an_agent_sends_to(save):
    lists = {agent: list(ONE_WAY[agent]) for agent in ONE_WAY}
    topology = read_topology(save("a.yaml", f"Directed: True\nneighbours: {lists}"))
    np.testing.assert_allclose(topology.matrix(), PULL)
    np.testing.assert_allclose(topology.matrix(pushing=True), PUSH)
    assert topology.rho == pytest.approx(max(map(second_magnitude, (PULL, PUSH))))
    assert topology.diameter == nx.diameter(ONE_WAY)


@pytest.mark.parametrize("ending", ["yaml", "gml", "graphml", "json"])
def test_formats_keep_one_way_links(save, tmp_path, ending):
    text = format_topology(topology_of(ONE_WAY), tmp_path / f"copy.{ending}")
    np.testing.assert_allclose(read_topology(save(f"copy.{ending}", text)).matrix(), PULL)


@pytest.mark.parametrize("ending", ["csv", "mtx", "adjlist"])
def test_formats_that_would_lose_the_directions_refuse(tmp_path, ending):
    with pytest.raises(InputError, match="holds no one-way links"):
        format_topology(topology_of(ONE_WAY), tmp_path / f"copy.{ending}")


@pytest.mark.parametrize("generator", ["ring", "exponential", "erdos_renyi"])
def test_generated_graphs_may_be_directed(generator):
    graph = dm.topology(generator, 12, directed=True)
    assert nx.is_strongly_connected(graph)
    assert nx.reciprocity(graph) < 0.7


@pytest.mark.parametrize("pushing", [False, True])
def test_a_one_way_w_is_taken_as_it_is_and_scaled_for_the_other_side(save, tmp_path, pushing):
    matrix = UNEVEN.T if pushing else UNEVEN
    topology = topology_of(matrix, directed=True)
    np.testing.assert_allclose(topology.matrix(pushing), matrix, atol=1e-15)
    other = matrix / matrix.sum(axis=int(pushing), keepdims=True)
    np.testing.assert_allclose(topology.matrix(not pushing), other, atol=1e-15)
    copy = read_topology(save("copy.yaml", format_topology(topology, tmp_path / "copy.yaml")))
    assert np.array_equal([copy.weights, copy.shares], [topology.weights, topology.shares])


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4"])
def test_w_comes_from_a_file_and_its_agents_may_keep_nothing(tmp_path, dtype):
    np.save(tmp_path / "W.npy", BOUNCING.astype(dtype))
    document = experiment(method="tracking") | {"network": {"topology": {"matrix": "W.npy"}}}
    summary = dm.run(write_yaml(tmp_path / "a.yaml", document), out=tmp_path / "out").summary
    assert (summary["status"], summary["rho"]) == ("converged", pytest.approx(np.cos(np.pi / 6)))
    assert np.array_equal(read_topology(tmp_path / "out/network.yaml").matrix(), BOUNCING)


def as_text(matrix, delimiter):
    return "\n".join(delimiter.join(map(str, row)) for row in matrix)


SAVED = {
    "W.csv": lambda path, w: path.write_text(as_text(w, ",")),
    "W.TXT": lambda path, w: np.savetxt(path, w, header="W"),
    "W.tsv": lambda path, w: path.write_text(as_text(w, "\t"), "utf-16"),
    "titled.csv": lambda path, w: path.write_text(
        "Weights;;\n\na;b;c\n" + as_text(w, ";").replace(".", ",") + "\n;;\n"
    ),
    "W.mat": lambda path, w: io.savemat(path, {"W": w, "other": 1}),
    "sparse.mat": lambda path, w: io.savemat(path, {"w": sparse.csc_array(w)}),
    "W.npz": lambda path, w: np.savez(path, W=w),
}


@pytest.mark.parametrize("name", SAVED)
def test_w_is_the_same_however_it_was_saved(tmp_path, name):
    SAVED[name](tmp_path / name, UNEVEN)
    topology = read_matrix(tmp_path / name, None, directed=True).connected()
    np.testing.assert_allclose(topology.matrix(), UNEVEN, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("W.csv", ",0,1\n0,.5,.5\n1,.5,.5", "has 3 rows, and 2 numbers on line 1"),
        ("W.csv", "0,1\n.5,.5\n.5,.5", "do not number the rows or columns"),
        ("W.csv", "a,.5,.5\nb,.5,.5", "line 1: 'a' is no number"),
        ("W.csv", ".5,.5\n1/2,1/2", "line 2: '1/2' is no number"),
        ("W.csv", "NaN,.5\n.5,.5", "line 1: 'NaN' is no number"),
        ("W.csv", "1,\n,1", "Write every 0"),
        ("W.csv", "", "has 0 agents"),
    ],
)
def test_text_that_is_not_just_w_is_refused(save, name, text, message):
    with pytest.raises(InputError, match=message):
        read_matrix(save(name, text), None, directed=False).connected()


def test_a_file_of_variables_needs_one_called_w(tmp_path):
    np.savez(tmp_path / "a.npz", mixing=UNEVEN)
    with pytest.raises(InputError, match=r"a.npz: has no variable W. It has mixing"):
        read_matrix(tmp_path / "a.npz", None, directed=True)


@pytest.mark.parametrize("agents", [2, 10])
def test_the_fastest_weights_of_a_path(agents):
    document = experiment(agents, "path", iterations=0, step_size=0.1)
    document["network"]["topology"]["weights"] = "fastest"
    assert dm.run(document).summary["rho"] == pytest.approx(np.cos(np.pi / agents), abs=1e-6)


@pytest.mark.parametrize(
    ("matrix", "directed", "message"),
    [
        (UNEVEN, False, "0 -> 2 is one-way|1 -> 0 is one-way"),
        ([[0.5, 0.5], [0.2, 0.8]], False, "0 gives 1 the weight 0.5, but 1 gives 0 0.2"),
        ([[1.5, -0.5], [-0.5, 1.5]], False, "0 - 1 has weight -0.5"),
        ([[-0.5, 1.5], [1.5, -0.5]], False, "agent 0 would have a negative weight"),
        ([[0.4, 0.4], [0.4, 0.4]], False, "sum to 0.8 and not to 1. Each row"),
        ([[0.4, 0.4], [0.3, 0.4]], True, "Each row of W, or else each column"),
        ([[0, 1], [1, 0]], False, "rho = 1"),
        (np.roll(np.eye(3), 1, axis=0), True, "rho = 1"),
        (np.eye(2), False, "disconnected"),
        ([[1, 0], [0.5, 0.5]], True, "agent 0 sends to agent 1, but no path leads back"),
        (np.ones((2, 3)) / 3, False, r"shape \(2, 3\), but must be square"),
        ([[np.nan]], False, "finite real numbers"),
        ([[1j]], False, "finite real numbers"),
    ],
)
def test_a_fault_of_w_is_named(tmp_path, matrix, directed, message):
    np.save(tmp_path / "W.npy", matrix)
    with pytest.raises(InputError, match=f"W.npy: .*({message})"):
        read_topology(tmp_path / "W.npy", directed=directed)


def test_the_commands_generate_and_show_a_directed_graph(command):
    command("topology", "generate", "ring", "--agents", 4, "--directed", "--out", "a.yaml")
    shown = command("topology", "show", "a.yaml")
    assert "4 agents, 4 one-way links" in shown
    assert "Sends to\n  agent 0  1\n" in shown
