"""Topology files as people write them and as other tools save them."""

import networkx as nx
import numpy as np
import pytest

from dmsense_mpi import InputError
from dmsense_mpi.network.files import as_graph, format_topology, read_topology
from tests.support import ROOT, metropolis, real_data


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="network.yaml"):
        (tmp_path / name).write_text(text, "utf-8", newline="")
        return read_topology(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize(
    ("rule", "outer", "inner"),
    [("metropolis", 1 / 3, 1 / 4), ("lazy_metropolis", 1 / 6, 1 / 8), ("max_degree", 1 / 4, 1 / 4)],
)
def test_the_rules_for_weights(read, rule, outer, inner):
    text = "neighbours: {0: [1], 1: [0, 2], 2: [1, 3, 4], 3: [2], 4: [2]}\nweights: "
    matrix = read(text + rule).matrix()
    assert (matrix[0, 1], matrix[1, 2], matrix[0, 0]) == pytest.approx((outer, inner, 1 - outer))


def test_names_and_weights_spelled_out_are_numbered_in_the_files_order(read):
    topology = read("Neighbors:\n  oslo: {no: 1/4}\n  no: {oslo: 2.5e-1}\n")
    assert topology.names == ("oslo", "no")
    assert topology.matrix().tolist() == [[0.75, 0.25], [0.25, 0.75]]
    assert topology.rho == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("neighbours", "message"),
    [
        ("{a: [b], b: [a, c], c: []}", "b -> c is one-way"),
        ("{a: {b: 0.2}, b: {a: 0.3}}", "a gives b the weight 0.2, but b gives a 0.3"),
        ("{a: {b: -0.2}, b: {a: -0.2}}", "a - b has weight -0.2"),
        ("{a: {b: 0.6}, b: {a: 0.6, c: 0.5}, c: {b: 0.5}}", "agent b would have a negative"),
        ("{a: {b: 1}, b: {a: 1}}", "no agent has any weight left.*rho = 1"),
        ("{a: [b], b: [a], c: [d], d: [c]}", "disconnected.*agent c to agent a"),
        ("{a: [b], b: [a, z]}", "'z', which is not listed"),
        ("{a: [b], b: [a], a: [b]}", "'a' is repeated"),
        ("{a: {b: heavy}, b: {a: 0.1}}", "a gives b must be a number"),
        ("[a, b]", "needs 'neighbours'"),
        ("{a: []}\nweights: metroplis", "Did you mean 'metropolis'"),
    ],
)
def test_a_fault_is_named(read, neighbours, message):
    with pytest.raises(InputError, match=f"network.yaml.*{message}"):
        read(f"neighbours: {neighbours}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "zoo.gml",
            'graph [ node [ id 3 label "a" ] node [ id 10 label "b" ] node [ id 7 label "c" ]'
            " edge [ source 3 target 10 ] edge [ source 10 target 3 ]"
            " edge [ source 7 target 7 ] edge [ source 7 target 10 ] ]",
        ),
        ("links.txt", "# a comment\na b 12.5\n\nb a 1\nc c 0\nb   c 7\n"),
        ("LINKS.CSV", "\ufeffOur sites;;\r\nSource;Target;km\r\na;b;3\r\n;;\r\nb;c;4\r\n"),
        ("nodes.csv", "Node 1,Node 2\na,b\nb,c\n"),
        ("pandas.csv", ",km,source,target\n0,7,a,b\n1,,b,c\n"),
        ("indexed.tsv", "\tu\tv\n0\ta\tb\n1\tb\tc\n"),
        (
            "d3.json",
            '{"nodes": [{"id": "a"}, {"id": "b"}, {"id": "c"}], "links": '
            '[{"source": "a", "target": "b"}, {"source": "c", "target": "b"}]}',
        ),
    ],
)
def test_parallel_links_loops_headers_and_gaps_in_ids_change_nothing(read, name, text):
    topology = read(text, name)
    assert topology.names == ("a", "b", "c")
    np.testing.assert_allclose(topology.matrix(), metropolis(nx.path_graph(3)))


@pytest.mark.parametrize("ending", ["yaml", "gml", "graphml", "json", "csv", "tsv", "edges"])
def test_every_format_keeps_names_and_links(read, tmp_path, ending):
    topology = read("neighbours: {New York: ['007', 'no'], '007': [New York], 'no': [New York]}")
    copy = read(format_topology(topology, tmp_path / f"copy.{ending}"), f"copy.{ending}")
    assert copy.names == ("New York", "007", "no")
    assert np.array_equal(copy.matrix(), topology.matrix())


@pytest.mark.parametrize("ending", ["gml", "graphml", "json", "edges", "png"])
@pytest.mark.parametrize("text", ["", "<graph [ {"])
def test_a_broken_file_is_bad_input(read, ending, text):
    with pytest.raises(InputError, match=f"broken.{ending}"):
        read(text.replace(" ", ""), f"broken.{ending}")


@pytest.mark.parametrize("ending", ["gml", "graphml", "json", "edges"])
def test_abilene_is_the_same_in_every_format(ending):
    topology = read_topology(real_data(f"abilene/abilene.{ending}"))
    assert topology.rho == pytest.approx(0.9185, abs=1e-4)
    shipped = read_topology(ROOT / "topologies/abilene.yaml")
    assert nx.is_isomorphic(as_graph(topology), as_graph(shipped))


@pytest.mark.parametrize("path", sorted((ROOT / "topologies").iterdir()), ids=lambda p: p.name)
def test_the_shipped_topologies_mix(path):
    topology = read_topology(path)
    rho = np.linalg.norm(topology.matrix() - 1 / topology.agents, 2)
    assert topology.rho == pytest.approx(rho, abs=1e-12)
    assert topology.diameter == nx.diameter(as_graph(topology))


@pytest.mark.parametrize("text", ["0,1,1\n1,0,1\n1,1,0\n", ",a,b\na,0,1\nb,1,0\n"])
def test_an_adjacency_matrix_is_not_taken_for_an_edge_list(read, text):
    with pytest.raises(InputError, match="adjacency matrix"):
        read(text, "matrix.csv")
