"""Names reach a figure and a table as they were typed."""

import xml.etree.ElementTree as ET
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from matplotlib import rc_context

import dmsense_mpi as dm
from dmsense_mpi.formats.rows import inert, restored
from tests.support import experiment, write_yaml

NAMES = ["$x^$ and $y$", "_first", "'tis", "'=1", "#2", r"a\$b", "'90s"]


@pytest.fixture
def drawn(command, tmp_path):
    def texts(*arguments):
        with rc_context({"svg.fonttype": "none"}):
            command("plot", *arguments, "--out", "figure.svg")
        return {each.text for each in ET.parse(tmp_path / "figure.svg").iterfind(".//{*}text")}

    return texts


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--y singular_values",
        "--x seed",
        "--x case",
        "--x case --y seed",
        "--x seed --y case",
        "--x seed --y rank",
    ],
)
def test_the_names_of_cases_are_drawn_as_they_are(command, drawn, tmp_path, options):
    write_yaml(tmp_path / "x.yaml", experiment(iterations=2))
    cases = {name: {"solver.iterations": 2 + n} for n, name in enumerate(NAMES)}
    sweep = {"experiment": "x.yaml", "cases": cases, "grid": {"seed": [0], "solver.rank": [2]}}
    command("sweep", write_yaml(tmp_path / "s.yaml", sweep), "--out", "out")
    assert set(NAMES) <= drawn("out", *options.split())


def test_the_names_of_agents_and_nodes_are_drawn_as_they_are(drawn, tmp_path):
    graph = nx.path_graph(NAMES)
    names = [name for name in NAMES if name != "'=1"]  # which is a spreadsheet's way to write =1
    i, j = zip(*combinations(range(len(names)), 2), strict=True)
    ends = {"i": [names[n] for n in i], "j": [names[n] for n in j]}
    data = dm.measurements("distances", **ends, distance=np.hypot(np.subtract(i, j), 1))
    with pytest.warns(UserWarning):
        result = dm.solve(data, graph, space=2, iterations=3, out="out")
    assert set(dm.load("out").names) == set(result.names) == set(names)
    assert set(NAMES) <= drawn("out", "--y", "network")
    assert set(names) <= drawn("out", "--y", "map")


@pytest.mark.parametrize("text", [*NAMES, "=1", "''=1", "'", "'-5", "-5"])
def test_a_cell_comes_back_from_its_inert_form(text):
    assert restored(inert(text)) == text
