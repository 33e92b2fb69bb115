"""However a graph or a table is written, it comes back the same or is refused with the cause."""

import os
import re

import networkx as nx
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dmsense_mpi import InputError, measurements
from dmsense_mpi.network.files import as_graph, format_topology, read_topology
from dmsense_mpi.network.weights import from_graph
from tests.spellings import (
    ENDS,
    GRAPH_SPELLINGS,
    TABLE_SPELLINGS,
    as_workbook,
    graphs,
    savers,
)

seeded = settings(
    max_examples=int(os.getenv("EXAMPLES", 25)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
UNQUOTED = {"spaces.txt", "arrows.txt", "savetxt.txt", "networkx.edgelist", "adjacency.txt"}
# The spellings that can be ambiguous, and what the refusal or the warning then has to name.
CAUSES = {
    "bare index.csv": "index|adjacency",
    "bare ids.csv": "index",
    "adjacency.txt": "adjlist",
    "neighbours.csv": "adjlist",
    "matrix.csv": "adjacency matrix",
}


def links_of(graph):
    return set(map(frozenset, graph.edges))


@pytest.mark.parametrize("name", GRAPH_SPELLINGS)
@seeded
@given(graph=graphs(), save=savers())
def test_a_graph_comes_back_or_the_cause_is_named(tmp_path, name, graph, save):
    (links, naming), expected = graph, nx.Graph(graph[0])
    causes = [CAUSES[name]] if name in CAUSES else []
    if naming == "leading hashes":
        causes.append("comment")
    if naming in ("spaces", "hashes", "leading hashes") and (name in UNQUOTED or "adjlist" in name):
        if naming != "spaces" or "adjlist" in name or len(links) == 1:
            return  # no reader could tell: # begins a comment there, and a space parts two agents
        causes.append("double quotes")
    if (naming, name) == ("leading hashes", "pandas spaced.txt"):
        return
    if name.startswith("bare") and len(links) < 3:
        return  # too few rows to see that a column counts them
    try:
        topology = read_topology(save(tmp_path / name, GRAPH_SPELLINGS[name](links)))
        if topology.doubts:
            raise InputError(topology.doubts[0])
    except InputError as error:
        assert causes, error
        assert re.search("|".join(causes), str(error))
        return
    if name in ("scipy.mtx", "market.txt"):
        expected = nx.relabel_nodes(expected, {node: str(n) for n, node in enumerate(expected)})
    assert links_of(as_graph(topology)) == links_of(expected)


@seeded
@given(graph=graphs(), header=st.booleans())
def test_a_graph_comes_back_from_a_workbook(tmp_path, graph, header):
    rows = [[int(n) if n.isdecimal() else n for n in link] for link in graph[0]]
    rows = [row[::-1] if str(row[0]).startswith("#") else row for row in rows]
    topology = read_topology(as_workbook(tmp_path / "g", [ENDS] * header + rows, title=header))
    assert links_of(as_graph(topology)) == set(map(frozenset, graph[0]))


@pytest.mark.parametrize("ending", ["csv", "tsv", "edges", "adjlist", "yaml"])
@seeded
@given(graph=graphs())
def test_a_graph_comes_back_from_our_own_files(tmp_path, ending, graph):
    path = tmp_path / f"g.{ending}"
    path.write_text(format_topology(from_graph(nx.Graph(graph[0])), path), "utf-8")
    assert links_of(as_graph(read_topology(path))) == set(map(frozenset, graph[0]))


@st.composite
def tables(draw):
    """Distances between indices or names, in any order of columns, and perhaps with weights."""
    links, naming = draw(graphs())
    lengths = st.integers(1, 10**6).map(lambda n: n / 64) | st.floats(1e-6, 1e6)
    frame = pd.DataFrame(links, columns=["i", "j"]).assign(
        distance=[draw(lengths) for _ in links], weight=[draw(st.integers(1, 9)) for _ in links]
    )
    if naming in ("from 0", "from 1", "gaps"):
        frame = frame.astype({"i": int, "j": int})
    return frame[draw(st.permutations(["i", "j", "distance", "weight"][: draw(st.integers(3, 4))]))]


def assert_same(found, frame):
    expected = measurements("distances", **{name: frame[name].tolist() for name in frame})
    assert found.fingerprint() == expected.fingerprint()
    assert not expected.ends.named or found.ends.names() == {*frame["i"], *frame["j"]}


@pytest.mark.parametrize("name", TABLE_SPELLINGS)
@seeded
@given(frame=tables(), save=savers())
def test_a_table_comes_back_or_the_cause_is_named(tmp_path, read, name, frame, save):
    if name.startswith("savetxt") and frame["i"].dtype != int:
        frame = frame.assign(i=range(len(frame)), j=range(1, len(frame) + 1))
    if name == "remarks.csv":
        frame = frame[[*frame.columns.drop("distance"), "distance"]]
    causes = {"german.csv": "fraction or thousands", "r unquoted.tsv": "Name every column"}
    try:
        found = read(save(tmp_path / name, TABLE_SPELLINGS[name](frame)), "distances")
    except InputError as error:
        hashed = any(str(cell).startswith("#") for cell in frame.iloc[:, 0])
        assert ("begin a comment" if hashed and name not in causes else causes[name]) in str(error)
        assert name != "r unquoted.tsv" or len(frame) == 1
    else:
        assert_same(found, frame)


@seeded
@given(frame=tables(), title=st.booleans())
def test_a_table_comes_back_from_a_workbook(tmp_path, read, frame, title):
    frame = frame.assign(distance=frame["distance"].round(6))  # openpyxl writes 16 digits
    frame = frame[["distance", *frame.columns.drop("distance")]]
    rows = [list(frame), *map(list, frame.itertuples(index=False))]
    assert_same(read(as_workbook(tmp_path / "t", rows, title), "distances"), frame)
