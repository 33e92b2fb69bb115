"""However a graph or a table is written, it comes back the same or is refused with the cause."""

import os
import random
import re

import networkx as nx
import pytest

from dmsense_mpi import InputError, measurements
from dmsense_mpi.network.files import as_graph, format_topology, read_topology
from dmsense_mpi.network.weights import from_graph
from tests.spellings import (
    ENDS,
    GRAPH_SPELLINGS,
    TABLE_SPELLINGS,
    as_workbook,
    names_in,
    random_graph,
    random_table,
    saved,
)

EXAMPLES = int(os.getenv("DMSENSE_EXAMPLES", 12))  # for each spelling
UNQUOTED = {"spaces.txt", "arrows.txt", "savetxt.txt", "networkx.edgelist", "adjacency.txt"}
# The spellings that can be ambiguous, and what the refusal or the warning then has to name.
CAUSES = {
    "bare index.csv": "index|adjacency",
    "bare ids.csv": "index",
    "other words.csv": "line 1: the column 'edge' may be an index",
    "adjacency.txt": "adjlist",
    "neighbours.csv": "adjlist",
    "matrix.csv": "adjacency matrix",
}


def streams(name):
    return (random.Random(f"{name} {seed}") for seed in range(EXAMPLES))


def as_set(links):
    return set(map(frozenset, links))


def beyond_any_reader(name, naming, links):
    """Between spaces a # begins a comment, and a space parts two agents. An index needs rows."""
    if "hashes" in naming:
        if name in UNQUOTED or name == "networkx.adjlist":
            return True
        if naming == "leading hashes" and name == "pandas spaced.txt":
            return True
    if naming == "spaces" and (name == "networkx.adjlist" or (name in UNQUOTED and not links[1:])):
        return True
    return name.startswith("bare") and len(links) < 3


@pytest.mark.parametrize("name", GRAPH_SPELLINGS)
def test_a_graph_comes_back_or_the_cause_is_named(tmp_path, name):
    for rng in streams(name):
        links, naming = random_graph(rng)
        if beyond_any_reader(name, naming, links):
            continue
        causes, text = [CAUSES[name]] if name in CAUSES else [], GRAPH_SPELLINGS[name](links)
        causes += ["may count the agents"] * (naming.startswith("from") and len(links) > 3)
        causes += ["header that pandas"] * (links[0] == ("0", "1"))
        causes += ["comment"] * (naming == "leading hashes")
        causes += ["double quotes"] * (naming == "spaces" and name in UNQUOTED)
        try:
            topology = read_topology(saved(rng, tmp_path / name, text))
            objection = "".join(topology.warnings)
        except InputError as error:
            objection = str(error)
        if objection:
            assert any(re.search(cause, objection.partition(": ")[2]) for cause in causes), text
            continue
        if name in ("scipy.mtx", "market.txt"):
            links = nx.relabel_nodes(nx.convert_node_labels_to_integers(nx.Graph(links)), str).edges
        assert as_set(as_graph(topology).edges) == as_set(links), text


def test_a_graph_comes_back_from_a_workbook(tmp_path):
    for rng in streams("workbook"):
        (links, _), header = random_graph(rng), rng.random() < 0.5
        rows = [[int(n) if n.isdecimal() else n for n in link] for link in links]
        rows = [row[::-1] if str(row[0]).startswith("#") else row for row in rows]
        topology = read_topology(as_workbook(tmp_path / "g", [ENDS] * header + rows, title=header))
        assert as_set(as_graph(topology).edges) == as_set(links), rows


@pytest.mark.parametrize("ending", ["csv", "tsv", "edges", "adjlist", "yaml"])
def test_a_graph_comes_back_from_our_own_files(tmp_path, ending):
    for rng in streams(ending):
        (links, _), path = random_graph(rng), tmp_path / f"g.{ending}"
        path.write_text(text := format_topology(from_graph(nx.Graph(links)), path), "utf-8")
        assert as_set(as_graph(read_topology(path)).edges) == as_set(links), text


def is_same(found, frame):
    expected = measurements("distances", **{name: frame[name].tolist() for name in frame})
    names = names_in(found) in (None, {*frame["i"], *frame["j"]})
    return names and found.fingerprint() == expected.fingerprint()


@pytest.mark.parametrize("name", TABLE_SPELLINGS)
def test_a_table_comes_back_or_the_cause_is_named(tmp_path, read, name):
    for rng in streams(name):
        frame = random_table(rng)
        if name.startswith("savetxt") and frame["i"].dtype != int:
            frame = frame.assign(i=range(len(frame)), j=range(1, len(frame) + 1))
        if name == "remarks.csv":
            frame = frame[[*frame.columns.drop("distance"), "distance"]]
        causes = ["fraction or thousands"] * (name == "german.csv")
        causes += ["Name every column"] * (name == "r unquoted.tsv" and len(frame) == 1)
        text = TABLE_SPELLINGS[name](frame)
        try:
            assert is_same(read(saved(rng, tmp_path / name, text), "distances"), frame), text
        except InputError as error:
            assert any(cause in str(error) for cause in causes), text


def test_a_table_comes_back_from_a_workbook(tmp_path, read):
    for rng in streams("workbook"):
        frame = random_table(rng).round(6)  # openpyxl writes 16 digits
        rows = [list(frame), *map(list, frame.itertuples(index=False))]
        path = as_workbook(tmp_path / "t", rows, title=rng.random() < 0.5)
        assert is_same(read(path, "distances"), frame), rows
