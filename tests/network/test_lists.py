"""Edge lists that could pass for another graph."""

import gzip

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from dmsense_mpi.network.files import as_graph, read_topology
from dmsense_mpi.network.graphs import hops
from tests.support import CASES, dense_problem, experiment, write_sites

RING, TRIANGLE = nx.cycle_graph(4), nx.cycle_graph(3)


@pytest.mark.parametrize(
    ("name", "graph", "first"),
    [
        ("tuples.edgelist", RING, "(0, 0)"),
        ("indexed.csv", RING, "10"),
        ("link_ids.csv", nx.diamond_graph(), "1"),
        ("hashes.csv", TRIANGLE, "Lab #1"),
        ("ring.mtx", RING, "0"),
    ],
)
def test_files_of_other_programs_hold_their_graphs(name, graph, first):
    topology = read_topology(CASES / "networks" / name)
    assert nx.is_isomorphic(as_graph(topology), graph)
    assert (topology.names[0], list(topology.warnings)) == (first, [])


def test_an_adjacency_list_is_refused_by_its_third_column_and_read_under_its_own_ending(save):
    with pytest.raises(dm.InputError, match=r"ragged.*third column \('3'\).*\.adjlist"):
        read_topology(CASES / "networks/adjacency.txt")
    topology = read_topology(save("g.adjlist", (CASES / "networks/adjacency.txt").read_text()))
    assert topology.links.tolist() == [[0, 1], [0, 3], [1, 2], [2, 3]]


@pytest.mark.parametrize(
    ("text", "links"),
    [
        ("0 1 5\n1 2 5\n2 3 5\n3 0 5\n", "0-1 1-2 2-3 3-0"),
        ("0 1 2\n1 2 1\n2 0 3\n", "0-1 1-2 2-0"),
        ("1,0,12\n2,0,7\n3,0,30\n", "1-0 2-0 3-0"),
        ("source,target\na,b,3\nb,c,4\n", "a-b b-c"),
        ("a b fibre\nb c copper\n", "a-b b-c"),
        ("a,b # backup, slow\nb,c #new\nc,a {km: 3}\n", "a-b b-c c-a"),
        ("% made by hand\n0,1\n#1,7\n1,2\n", "0-1 1-2"),
        ("a b\n#b z\nb\tc\n", "a-b b-c"),
        ("node1 node2\nnode2 node3\n", "node1-node2 node2-node3"),
        ("# FromNodeId\tToNodeId\n0\t1\n1\t2\n", "0-1 1-2"),
        ("0.0 1\n1.0 2\n", "0-1 1-2"),
        ("from to\n1 a b\n2 b c\n", "a-b b-c"),
        ("source,target\na,b\nsource,target\nb,c\n", "a-b b-c"),
        ("a|1 b|2\nb|2 c|3\n", "a|1-b|2 b|2-c|3"),
        ("row,col,data\n0,1,1\n0,3,1\n1,2,1\n", "0-1 0-3 1-2"),
        ("id,parent\nb,a\nc,a\n", "a-b a-c"),
        ("from_city,to_city\nOslo,Bergen\n", "Oslo-Bergen"),
        ("time,start,end\n9,0,1\n7,0,2\n", "0-1 0-2"),
        (",0,1\n0,p,q,\n1,q,r\n", "p-q q-r"),
        ("a,b,# slow\nb,c\n", "a-b b-c"),
        ("((0, 0), 1) ((0, 0), 2) {}\n", "((0,_0),_1)-((0,_0),_2)"),
        ("Lab (a, b),X\nLab (a, b),Y\n", "Lab_(a,_b)-X Lab_(a,_b)-Y"),
        ("V1 V2\n1 0 1\n2 0 3\n3 1 2\n4 2 3\n", "0-1 0-3 1-2 2-3"),
        ("# edges: source target\n0 1 5\n1 2 3\n2 3 1\n3 0 2\n", "0-1 1-2 2-3 3-0"),
        ("# weighted from to\n0 1 0.5\n1 2 0.3\n", "0-1 1-2"),
        ("0 1\n1 2#slow\n2 0\n", "0-1 1-2 2-0"),
        ("1.0 2.0\n2.0 3.0\n", "1-2 2-3"),
        ("Lab\xa01,b\nb,c\nc,Lab 1\n", "Lab_1-b b-c c-Lab_1"),
        ("s1,s2\n#s7,s1\ns2,s3\n", "s1-s2 s2-s3"),
        ("# \x1b[1mours\x1b[0m\na,b\n", "a-b"),
        ("Oslo (NO),Bergen (NO)\n", "Oslo_(NO)-Bergen_(NO)"),
    ],
)
def test_attributes_and_comments_stay_what_they_are(save, text, links):
    topology = read_topology(save("g.txt", text))
    expected = {frozenset(link.replace("_", " ").split("-")) for link in links.split()}
    assert (set(map(frozenset, as_graph(topology).edges)), list(topology.warnings)) == (
        expected,
        [],
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 1 3\n1 0 2\n2 1 3\n3 0 2\n", "adjacency list"),
        ("0,1,3\n1,2,\n2,3,\n", "ragged: line 1 has 3 cells and line 2 has 2"),
        ("source,target\n0,1,3\n1,2\n2,3\n", "ragged: line 2 has 3 cells"),
        ("New York Boston\nBoston Chicago\n", "ragged.*double quotes"),
        ("Lab 1 Lab 2\nLab 2 Lab 3\n", "line 1: 'Lab' is an agent.*double quotes"),
        ("0,0,1\n1,0,2\n2,0,3\n", "first column counts the rows"),
        ("4 5\n1 2\n2 3\n3 4\n4 1\n1 3\n", "line 1 may count the agents and the links"),
        ("0,1,0\n0,0,1\n1,0,0\n", "adjacency matrix"),
        ("a,b,c\n0,1,1\n1,0,1\n1,1,0\n", "adjacency matrix"),
        ("a,b\nb,c\n#d,c\n", "line 3: '#d' may be a name"),
        ("#a,#b\nc,#a\n#seen, twice, 2\n", "line 3: '#seen' may be a name"),
        ("Our sites;\nFrom;To\n#1;s0\n", "holds no link.*comment"),
        ("index,neighbor,hops\n0,1,1\n1,2,1\n2,0,1\n", "'index' may be an index"),
        ("id,router1,router2\n1,0,1\n2,0,2\n", "line 1: the column 'id' may be an index"),
        ('a,b\nb,"c\nc,a\n', "line 2: a quotation must end"),
        (",1\n1,2\n2,3\n", "line 1: a link needs two agents"),
        ("edge,core,km\ne1,c1,5\ne2,c1,6\n", "'edge' may be an index"),
        ("a\tpp\tb\nb\tpp\tc\n", "line 1: 'b' is an agent.*kind of link"),
        ("0,1\n#REF!,2\n1,2\n", "line 2: a link needs two agents"),
        ("link,node_a,node_b\n", "holds no link"),
        ("hub,Lab #A\nhub,Lab #B\n", "line 1: 'Lab #A' may be a name"),
        ("a,b\nsource,target\nb,c\nc,a\n", "line 1 is a link, but stands above the header"),
        ("a,b\nc,d\nd,e\n", "disconnected.*header"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n3 2\n", "one-way"),
        ("%%MatrixMarket matrix coordinate pattern general\n9999999 9999999 0\n", "1 to 4096"),
    ],
)
def test_what_could_be_another_graph_is_refused_with_the_cause(save, text, cause):
    with pytest.raises(dm.InputError, match=f"g.txt: .*{cause}"):
        read_topology(save("g.txt", text))


@pytest.mark.parametrize(
    ("above", "header", "links", "doubt"),
    [
        ("", "from to\n", "5 4\n0 1\n1 2\n2 3\n3 4\n", "may count the agents and the links"),
        (
            "# time from to\n",
            "time from to\n",
            "0 1 2\n1 2 0\n1 3 1\n2 0 1\n",
            "not read as a header",
        ),
    ],
)
def test_a_first_line_in_doubt_warns_until_a_header_tells(save, above, header, links, doubt):
    (warning,) = read_topology(save("g.txt", above + links)).warnings
    assert doubt in warning
    assert not read_topology(save("g.txt", header + links)).warnings


def test_a_multiline_adjacency_list_is_refused(tmp_path):
    nx.write_multiline_adjlist(RING, tmp_path / "g.adjlist")
    with pytest.raises(dm.InputError, match="multiline adjacency list"):
        read_topology(tmp_path / "g.adjlist")


def test_a_first_column_that_may_be_an_index_draws_a_warning_until_a_header_tells(save, command):
    text = "1,0,1\n2,0,3\n3,1,2\n4,2,3\n"
    assert "may be an index" in command("topology", "show", save("g.csv", text))
    with pytest.warns(UserWarning, match="may be an index"):
        dm.run(experiment(iterations=1) | {"network": {"topology": "g.csv"}})
    shown = command("topology", "show", save("g.csv", f"id,from,to\n{text}"))
    assert "4 agents, 4 links" in shown
    assert "warning" not in shown


def test_a_packed_file_is_held_to_the_limit_once_unpacked(tmp_path):
    (tmp_path / "g.edges.gz").write_bytes(gzip.compress(b"0 1\n" * (2**24 + 1), 1))
    with pytest.raises(dm.InputError, match="past the limit of 64 MiB"):
        read_topology(tmp_path / "g.edges.gz")


@pytest.mark.parametrize(
    ("text", "files", "warned"),
    [
        ((CASES / "networks/shuffled.edges").read_text(), "agent{agent}.npz", True),
        ("site3 site1\nsite1 site2\nsite2 site4\n", "agent{agent}.npz", True),
        ((CASES / "networks/shuffled.edges").read_text(), "agent{name}.npz", False),
        ("1 2\n2 3\n3 4\n", "agent{agent}.npz", False),
        ("oslo bergen\nbergen bodo\nbodo alta\n", "agent{agent}.npz", False),
    ],
)
def test_numbered_nodes_that_get_another_numbers_file_draw_a_warning(
    save, command, tmp_path, text, files, warned
):
    write_sites(tmp_path, dense_problem([30] * 4)[1])
    data = f"data: {{files: '{files}'}}\nnetwork: {{topology: g.edges}}\nsolver: {{rank: 2}}"
    save("g.edges", text)
    output = command("check", save("x.yaml", data))
    assert ("reads agent0.npz" in output and "write {name}" in output) == warned
    assert warned or "warning" not in output


@pytest.mark.parametrize("tail", [37, 38])
def test_the_hops_of_a_dense_graph_are_those_of_a_search(tail):
    graph = nx.lollipop_graph(50, tail)
    graph.remove_edges_from(nx.gnp_random_graph(49, 0.3, tail).edges)
    assert np.array_equal(hops(nx.to_numpy_array(graph) > 0), nx.floyd_warshall_numpy(graph))


@pytest.mark.parametrize(
    ("text", "doubted"),
    [
        ("0,1\n1,2\n2,3\n3,1\n", True),
        ("0,1\n0,2\n2,1\n", True),
        ("0,1\n0,1\n1,2\n", False),  # the same graph either way
        ("0,1\n0,2\n1,3\n", False),  # no graph without that link
        ("0 1\n1 2\n2 0\n", False),
        ("source,target\n0,1\n1,2\n2,0\n", False),
    ],
)
def test_a_first_link_that_may_be_the_header_of_pandas_is_told(save, text, doubted):
    topology = read_topology(save("g.csv", text))
    assert as_graph(topology).has_edge("0", "1")
    assert ["header that pandas" in doubt for doubt in topology.warnings] == [True] * doubted
