"""Ids are text, in every file that holds them, and come back as they were given."""

import csv
import datetime
import random

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import dmsense_mpi as dm
from dmsense_mpi.formats import columns
from dmsense_mpi.network.files import read_topology
from tests.spellings import as_workbook
from tests.support import CASES, codes, message

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # they are read from the summary

ALONE = {"topology": {"generator": "path", "agents": 1}}
AWKWARD = [
    *("7", "007", "0", "00", "-3", "+3", "1.5", "1.50", "1e3", "12E4", "1_2", "0x1F"),
    *("100001", "123456789012345678901", "123456789012345678902", "2024-01-05", "1/5/2024"),
    *("Na", "NA", "Nan", "nan", "None", "null", "N/A", "-", "?", "inf", "TRUE", "i", "value"),
    *("#1", "#b", "Lab #7", "a b", "a,b", "a;b", "a|b", 'the "x"', "O'Hara", "'s-Gravenhage"),
    *("=A1", "@home", "5%", "Tromsø", "東京", "Москва", "abc", "ABC"),
]


def run(folder, agents=1, solver=None, **data):
    data = {key: str(folder / v) if isinstance(v, str) else v for key, v in data.items()}
    network = {"topology": {"generator": "path", "agents": agents}}
    document = {"data": {"operator": "entries"} | data, "network": network}
    return dm.run(document | {"solver": solver or {"rank": 1, "ridge": 0}}, out=folder / "out")


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


@pytest.mark.parametrize(
    ("case", "rows"), [("ids_with_hash", 8), ("ids_padded", 8), ("ids_as_floats", 8)]
)
def test_each_request_is_predicted_under_its_own_ids(tmp_path, case, rows):
    result = dm.run(CASES / case / "experiment.yaml", out=tmp_path)
    wanted, found = rows_of(CASES / case / "wanted.csv"), rows_of(tmp_path / "predictions.csv")
    assert [row[:2] for row in found] == [row[:2] for row in wanted]
    assert result.predictions == pytest.approx([float(row[2]) for row in wanted], abs=1e-3)
    assert len(result.names) == rows


def test_numbers_with_gaps_are_names():
    result = dm.run(CASES / "ids_with_gaps/experiment.yaml")
    wanted = pd.read_csv(CASES / "ids_with_gaps/wanted.csv")
    assert (result.names[0], result.left.shape[0], codes(result)) == ("100001", 40, [])
    assert np.std(result.predictions - wanted["value"]) < 0.7 * wanted["value"].std()


def test_sodium_is_a_node():
    result, ranges = dm.run(CASES / "sodium/experiment.yaml"), rows_of(CASES / "sodium/ranges.csv")
    points = dict(zip(result.names, result.coordinates, strict=True))
    lengths = [np.linalg.norm(points[i] - points[j]) for i, j, _ in ranges]
    assert "Na" in points and lengths == pytest.approx([float(r[2]) for r in ranges], abs=1e-5)


def as_text(separator, encoding="utf-8", **options):
    def save(path, frame):
        marked = frame["i"].astype(str).str.startswith("#").any()  # or it may begin a comment
        quoting = csv.QUOTE_NONNUMERIC if marked else csv.QUOTE_MINIMAL
        frame.to_csv(path, sep=separator, encoding=encoding, quoting=quoting, **options)

    return save


def as_sheet(path, frame):
    rows = frame.map(lambda cell: f"'{cell}" if str(cell)[0] in "=@" else cell).to_numpy().tolist()
    as_workbook(path, [list(frame), *rows])


SAVERS = {
    "commas.csv": as_text(",", index=False),
    "indexed.csv": as_text(","),
    "semicolons.csv": as_text(";", "utf-8-sig", index=False, lineterminator="\r\n"),
    "tabs.txt": as_text("\t", "utf-16", index=False),
    "bars.dat": as_text("|", index=False),
    "spaces.txt": as_text(" ", index=False),
    "packed.csv.gz": as_text(",", index=False),
    "book.xlsx": as_sheet,
    "columns.parquet": lambda path, frame: frame.to_parquet(path),
    "arrays.npz": lambda path, frame: np.savez(path, **{k: [*frame[k]] for k in frame}),
}


def table_of(rng, rows, others):
    sizes = {name: rng.uniform(1, 2) for name in (*rows, *others)}
    cells = [(i, j, round(sizes[i] * sizes[j], 12)) for i in rows for j in others]
    return pd.DataFrame(rng.sample(cells, len(cells)), columns=["i", "j", "value"])


@pytest.mark.parametrize("bulk", [False, True], ids=["small", "as if large"])
@pytest.mark.parametrize("name", SAVERS)
def test_awkward_ids_come_back_however_they_were_saved(tmp_path, monkeypatch, name, bulk):
    monkeypatch.setattr(columns, "BULK", 0 if bulk else columns.BULK)
    for seed in range(3):
        rng, folder = random.Random(f"{name} {bulk} {seed}"), tmp_path / str(seed)
        folder.mkdir()
        rows, others = rng.sample(AWKWARD, 9), rng.sample(AWKWARD, 4)
        table, other = table_of(rng, rows, others), rng.choice([*SAVERS])
        for agent in range(2):
            SAVERS[name](folder / f"{agent}{name}", table[agent::2])
        SAVERS[other](folder / other, wanted := table[::3])
        result = run(folder, 2, files=f"{{agent}}{name}", predict=other, shape=[9, 4])
        assert ({*result.names}, {*result.column_names}) == ({*rows}, {*others})
        assert result.predictions == pytest.approx(wanted["value"].tolist(), abs=1e-6)

        written = pd.read_csv(folder / "out/predictions.csv", dtype=str, keep_default_na=False)
        given = written[["i", "j"]].replace(r"^'(?=[=@]|-$)", "", regex=True)  # kept from formulas
        assert given.to_numpy().tolist() == wanted[["i", "j"]].to_numpy().tolist()
        assert dm.load(folder / "out").names == result.names
        again = dm.measurements("entries", **table, shape=(9, 4))
        predict = folder / "out/predictions.csv"
        found = dm.solve(again, nx.path_graph(1), 1, ridge=0, predict=predict).predictions
        assert found == pytest.approx(result.predictions, abs=1e-6)


@pytest.mark.parametrize("text", ["3", "3.0", "3.000", "3.000000000000000000e+00", "3e+00", '"3"'])
def test_a_whole_number_stays_an_index_as_programs_write_it(tmp_path, save, text):
    save("e.csv", f"i,j,value\n0,0,1\n0,1,2\n{text},0,3\n")
    save("w.csv", f"i,j\n{text},1\n")
    result = run(tmp_path, files="e.csv", predict="w.csv", shape=[4, 2])
    assert (result.names, result.predictions) == (None, pytest.approx([6]))
    assert rows_of(tmp_path / "out/predictions.csv")[0][0] == text.strip('"')


def test_a_request_that_no_row_answers_comes_back_too_and_a_comment_does_not(tmp_path, save):
    save("e.csv", "i,j,value\n0,0,1\n0,1,2\n1,0,3\n")
    save("w.csv", "i,j\n1,1\n#0,1\n5,1\n#new,0\n")
    result = run(tmp_path, files="e.csv", predict="w.csv", shape=[2, 2])
    assert [row[0] for row in rows_of(tmp_path / "out/predictions.csv")] == ["1", "5", "#new"]
    assert "row 5, row #new" in message(result, "unmeasured_predictions")


DAYS = [datetime.datetime(2024, 1, 5), datetime.datetime(2024, 1, 6, 7, 30)]


@pytest.mark.parametrize("name", ["commas.csv", "book.xlsx", "columns.parquet"])
def test_a_date_is_one_id_in_every_format(tmp_path, save, name):
    SAVERS[name](tmp_path / name, pd.DataFrame({"i": DAYS, "j": "a", "value": [1.0, 2.0]}))
    save("w.csv", "i,j\n2024-01-05,a\n2024-01-06 07:30:00,a\n")
    result = run(tmp_path, files=name, predict="w.csv", shape=[2, 1])
    assert (result.predictions, codes(result)) == (pytest.approx([1, 2]), [])


@pytest.mark.parametrize(("other", "warned"), [("2024-05-01", False), ("05.01.2024", True)])
def test_dates_in_two_spellings_draw_a_warning(other, warned):
    data = dm.measurements("entries", i=["2024-01-05", other], j=[*"aa"], y=[1, 2], shape=(2, 1))
    assert codes(dm.solve(data, nx.path_graph(1), 1)) == ["similar_names"] * warned


@pytest.mark.parametrize(
    ("last", "names", "stray"), [(7, None, 0), (8, 8, 0), (80, 8, 1), (-1, 8, 1), (1.5, 8, 1)]
)
def test_one_odd_number_makes_names_of_indices_and_is_told(last, names, stray):
    rows = np.array([*range(7), last])
    data = dm.measurements("entries", i=rows, j=0 * rows, value=np.ones(8), shape=(8, 1))
    result = dm.solve(data, nx.path_graph(2), 1)
    assert (result.names and len(result.names), codes(result)) == (names, ["stray_names"] * stray)


@pytest.mark.parametrize(("last", "size"), [(50, 51), (3_000_000, 4)])
def test_a_square_matrix_gets_no_rows_for_a_wide_gap(last, size):
    i, j = np.array([0, 1, 2, last])[np.array(np.triu_indices(4))]
    result = dm.solve(dm.measurements("entries", i=i, j=j, y=np.ones(10)), nx.path_graph(2), 1)
    assert (len(result.estimate), result.predict(last, 0)) == (size, pytest.approx(1))


@pytest.mark.parametrize("absent", [None, np.nan, "", "#N/A", pd.NA])
def test_no_id_is_refused(absent):
    with pytest.raises(dm.InputError, match=r"i\[1\] is .* must name a node"):
        dm.measurements("entries", i=["a", absent], j=[*"ab"], y=[1, 2])


CORNERS = "0,0\n{},3,0\n{},0,4\n"


@pytest.mark.parametrize("names", [("#1", "#2", "#3"), ("#a", "a", "b"), ("007", "7", "NA")])
def test_anchors_and_truths_have_the_same_ids_and_a_map_reads_back(tmp_path, save, names):
    a, b, c = names
    save("r.csv", f"from,to,distance\ntag,{a},5\ntag,{b},4\ntag,{c},3\n")
    save("anchors.csv", f"id,x,y\n{a},{CORNERS.format(b, c)}")
    save("truth.csv", f"Node,x,y\ntag,3,4\n{a},{CORNERS.format(b, c)}")
    data = {"operator": "distances", "files": str(tmp_path / "r.csv")}
    for turn, files in enumerate([("anchors.csv", "truth.csv"), ("0/coordinates.csv",) * 2]):
        known = dict(zip(("anchors", "truth"), (str(tmp_path / f) for f in files), strict=True))
        result = dm.run({"data": data | known, "network": ALONE}, out=tmp_path / str(turn))
        assert result.summary["rmsd"] < 1e-6 and {*codes(result)} <= {"similar_names"}


def test_an_anchor_that_is_commented_out_is_none(tmp_path, save):
    ranges = dm.measurements("distances", i=["tag"] * 3, j=["a1", "a2", "a3"], distance=[5, 4, 3])
    anchors = save("anchors.csv", f"name,x,y\n#a1,9,9\na1,{CORNERS.format('a2', 'a3')}")
    result = dm.solve(ranges, nx.path_graph(1), anchors=anchors)
    assert (result.coordinates[-1], codes(result)) == (pytest.approx([3, 4]), [])


def test_an_edge_list_has_the_same_ids(save):
    assert [*read_topology(save("g.csv", "007,7\n7.0,NA\nNA,3.0\n")).names] == [
        "007",
        "7",
        "NA",
        "3",
    ]


def test_an_index_that_is_mistyped_is_found(tmp_path, save):
    save("e.csv", "i,j,value\n0,0,1\n0,1,2\n1,11,3\n")
    for size in {"dimension": 2}, {"shape": [2, 2]}:
        with pytest.raises(dm.InputError, match="row 4: j is '11', which is too large"):
            run(tmp_path, files="e.csv", **size)


def test_a_date_in_a_time_zone_is_its_local_one(tmp_path, read):
    frame = pd.DataFrame({"i": pd.DatetimeIndex(DAYS[:1], tz="+01:00"), "j": "a", "value": 1})
    frame.to_parquet(tmp_path / "e.parquet")
    assert read(tmp_path / "e.parquet", "entries").ends.names([0]) == {"2024-01-05"}


@pytest.mark.parametrize("column", ["id\n0,0,11\n3,0,12\n0,4,13", "label\n0,0,1\n3,0,1\n0,4,0"])
def test_a_truth_in_order_may_have_other_numbers_beside_it(save, column):
    ranges = dm.measurements("distances", i=[0, 0, 1], j=[1, 2, 2], distance=[3, 4, 5])
    result = dm.solve(ranges, nx.path_graph(1), space=2, truth=save("t.csv", f"x,y,{column}"))
    assert result.summary["rmsd"] < 1e-6


def test_a_stored_run_keeps_its_sparse_indices(tmp_path):
    i, j = np.array([0, 1, 2, 1500])[np.array(np.triu_indices(4))]
    for stated, limit in ({"dimension": 1501}, 2), ({}, 4):
        data = dm.measurements("entries", i=i, j=j, y=np.ones(10), **stated)
        result = dm.solve(data, nx.path_graph(2), 1, iterations=limit, out=tmp_path, resume=True)
        assert (len(result.estimate), result.names) == (1501, None)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64, float])
def test_indices_of_any_type_with_gaps_keep_their_places(dtype):
    i, j = np.divmod(np.arange(120), 2)
    i, j = (127 - 2 * i).astype(dtype), j.astype(dtype)
    found = dm.measurements("entries", shape=(128, 2), i=i, j=j, value=np.ones(120))
    assert found.operator.pairs.tolist() == np.column_stack([i, j]).tolist()
