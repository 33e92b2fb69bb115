"""Nodes by name: in the files of ranges, anchors and truth, and in the results."""

import csv

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.fields import square
from tests.conftest import SAVERS
from tests.support import message, write_yaml
from tests.surveys import exact, mapped

SURVEY = exact(square(14, 3, anchors=4, reach=22))
ADDRESSES = [f"0x{1000 + 37 * k:04X}" for k in range(14)]


def write_csv(path, header, *columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *zip(*columns, strict=True)])


def write_ranges(path, names, own=slice(None)):
    (i, j), ranges = np.array(names)[SURVEY.pairs[own]].T, SURVEY.ranges[own]
    if path.suffix == ".csv":
        return write_csv(path, "i,j,distance", i, j, ranges)
    text = "S" if path.suffix == ".h5" else "U"
    return SAVERS[path.name](path, {"i": i.astype(text), "j": j.astype(text), "distance": ranges})


def run(folder, names, files="agent{agent}.csv", **data):
    anchors = SURVEY.anchors
    write_csv(folder / "a.csv", "name,x,y", np.array(names)[anchors], *SURVEY.points[anchors].T)
    data = {"operator": "distances", "files": files, "anchors": "a.csv", **data}
    experiment = {"data": data, "network": {"topology": {"generator": "path", "agents": 2}}}
    return dm.run(write_yaml(folder / "run.yaml", experiment), out=folder / "out")


def assert_placed(result, names):
    assert (sorted(result.names), result.summary["warnings"]) == (sorted(names), [])
    rows = [result.names.index(name) for name in names]
    assert result.coordinates[rows] == pytest.approx(SURVEY.points, abs=1e-6)


@pytest.mark.parametrize("file", ["data.csv", *SAVERS])
def test_names_survive_split_in_every_format(file, command, tmp_path):
    names = [*ADDRESSES[:-2], "gate", "north post"]
    write_ranges(path := tmp_path / file, names)
    command("split", file, "--agents", 2, "--out", ".")
    assert_placed(run(tmp_path, names, f"agent{{agent}}{path.suffix}"), names)


@pytest.mark.parametrize(
    "names",
    [
        ["=1+1", "+cmd", "-a", "@b", "a,b", 'say "x"', "Zürich", "$x$", "#7", *ADDRESSES[:5]],
        ["0012", "1e03", "1000", "2e10", "9999", "7", "0100", "1.5", "-3", *"1234", "beef"],
        [f"00:1B:44:11:3A:{k:02X}" for k in range(14)],
        [f"{101 + 3 * k:04}" for k in range(14)],
        [str(2**63 + k) for k in range(14)],
    ],
    ids=["formulas", "some look like numbers", "MAC", "serial numbers", "64 bits"],
)
def test_each_agent_knows_only_its_own_names_and_they_stay_text(names, command, tmp_path):
    last = (SURVEY.pairs == 13).any(axis=1)
    for agent, own in enumerate([~last, last]):
        write_ranges(tmp_path / f"agent{agent}.csv", names, own)
    assert_placed(run(tmp_path, names), names)
    assert_placed(dm.load(tmp_path / "out"), names)
    for file in "coordinates.csv", "residuals/agent0.csv":
        rows = csv.reader((tmp_path / "out" / file).read_text("utf-8").splitlines())
        assert not {row[0] for row in rows} & {"=1+1", "+cmd", "-a", "@b"}
    command("plot", "out", "--out", "map.svg")
    assert all(
        f"<!-- {name} -->" in (tmp_path / "map.svg").read_text("utf-8") for name in names[5:]
    )


def test_a_truth_is_matched_by_name(tmp_path):
    for agent in range(2):
        write_ranges(tmp_path / f"agent{agent}.csv", ADDRESSES, slice(agent, None, 2))
    write_csv(
        tmp_path / "t.csv", "name,Y,X", ADDRESSES[::-1], *(SURVEY.points - [3, 4]).T[::-1, ::-1]
    )
    assert run(tmp_path, ADDRESSES, truth={"factor": "t.csv"}).summary["rmsd"] == pytest.approx(5)
    write_csv(tmp_path / "t.csv", "x,y", *SURVEY.points.T)
    with pytest.raises(dm.InputError, match="needs a column `name`"):
        dm.run(tmp_path / "run.yaml")


def test_names_need_no_space_and_lookalikes_are_a_warning():
    i, j = ["a", "a", "b", "B"], ["b", "c", "c", "c"]
    data = dm.measurements("distances", i=i, j=j, distance=[3, 4, 5, 5])
    with pytest.warns(UserWarning):
        result = dm.solve(data, nx.path_graph(2), 2, method="auto")
    assert result.names == ["a", "B", "b", "c"]
    assert "B and b" in message(result, "similar_names")


def placed_by(anchors, first="gate"):
    """Where a file puts the two ends of one range."""
    data = dm.measurements("distances", i=[first], j=["007"], distance=[2.5])
    with pytest.warns(UserWarning):  # of too few anchors
        result = dm.solve(data, nx.path_graph(1), anchors=anchors, iterations=0)
    return dict(zip(result.names, result.coordinates.tolist(), strict=True))


def test_an_accent_is_the_same_however_it_is_encoded(save):
    path = save("a.csv", "name,x,y\nZu\u0308rich,1.5,2\n007,3,4\n")
    assert placed_by(path, "Z\xfcrich") == {"Z\xfcrich": [1.5, 2], "007": [3, 4]}


def test_anchors_count_from_the_index_base(tmp_path):
    names = [str(k + 1) for k in range(14)]
    for agent in range(2):
        write_ranges(tmp_path / f"agent{agent}.csv", names, slice(agent, None, 2))
    assert_placed(run(tmp_path, names, index_base=1), names)


@pytest.mark.parametrize(
    "text",
    [
        "name,x,y\ngate,1.5,2\n007,3,4\n",
        "Control points\n\nName;X (m);Y (m)\ngate;1,5;2\n\n007;3;4\n",
        "y\tx\tNAME\tnote\r\n2\t1.5\t gate \told\r\n4\t3\t007\t\r\n2\t1.5\tgate\t\r\n",
    ],
)
def test_anchors_are_read_as_people_save_them(save, text):
    assert placed_by(save("anchors.csv", text)) == {"gate": [1.5, 2], "007": [3, 4]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,x,y\na,1,2\na,1,3\n", "row 3.*an earlier row puts elsewhere"),
        ("name,x,y\na,1,2\n,1,3\n", "row 3.*must name a node"),
        ("name,x,y\na,1,two\n", "row 2"),
        ("x,y\n1,2\n", "name"),
    ],
)
def test_a_bad_file_of_anchors_is_refused_with_its_place(save, text, message):
    with pytest.raises(dm.InputError, match=f"anchors.csv.*{message}"):
        mapped(SURVEY, anchors=save("anchors.csv", text))


def test_a_truth_is_matched_by_index_with_no_anchors(tmp_path):
    names = [str(k) for k in range(14)]
    for agent in range(2):
        write_ranges(tmp_path / f"agent{agent}.csv", names, slice(agent, None, 2))
    write_csv(tmp_path / "t.csv", "name,x,y", names[::-1], *SURVEY.points[::-1].T)
    result = run(tmp_path, names, anchors=None, space=2, truth={"factor": "t.csv"})
    assert result.summary["rmsd"] < 1e-6
