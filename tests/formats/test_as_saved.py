"""Counts, gaps, comments and spreadsheets, as their programs save them."""

import gzip

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import dmsense_mpi as dm
from tests.spellings import as_workbook, names_in
from tests.support import CASES

CLEAN = pd.read_csv(CASES / "counts/clean.csv", dtype={"outcome": str})
WIDE = CLEAN.pivot(index="setting", columns="outcome", values="count")
ENTRIES = {"i": [0, 0, 1], "j": [0, 1, 1], "y": [1.0, 2.0, 4.0]}


@pytest.mark.parametrize("name", ["wide.csv", "integers.csv", "hex.json"])
def test_counts_in_any_spelling_give_the_fidelity_of_an_independent_fit(
    tmp_path, read, command, name
):
    command("split", CASES / "counts" / name, "--agents", 3, "--out", tmp_path)
    shares = [read(path, "pauli") for path in sorted(tmp_path.iterdir())]
    truth = np.load(CASES / "counts/ket.npy")
    result = dm.solve(shares, nx.path_graph(3), 4, method="auto", loss="likelihood", truth=truth)
    assert result.summary["fidelity"] == pytest.approx(0.923177, abs=2e-6)


@pytest.mark.parametrize(
    "text",
    [
        WIDE.T.to_csv(),
        WIDE.rename_axis(None).astype(float).to_csv(),
        WIDE.T.rename_axis(None).to_csv(sep=";"),
        WIDE.rename(columns=lambda bits: int(bits, 2)).assign(note="x").to_csv(sep="\t"),
        WIDE.rename(columns=lambda bits: hex(int(bits, 2))).to_csv(),
        WIDE.rename(columns=int).to_csv(),
        CLEAN.assign(outcome="0b" + CLEAN["outcome"]).to_csv(),
    ],
    ids=["transposed", "unnamed", "both", "integers", "hexadecimal", "no zeros", "0b"],
)
def test_other_layouts_of_counts_are_the_clean_file(save, read, text):
    clean = read(CASES / "counts/clean.csv", "pauli")
    assert read(save("c.csv", text), "pauli").fingerprint() == clean.fingerprint()


def test_in_a_wide_table_a_gap_is_no_count_and_a_fault_has_its_column(save, read):
    assert read(save("c.csv", "setting,0,1\nZ,,5\n"), "pauli").y.tolist() == [0, 1]
    with pytest.raises(dm.InputError, match="row 3, column 1: count is '-5'"):
        read(save("c.csv", "setting,0,1\nZ,1,5\nX,2,-5\n"), "pauli")


def test_numbers_as_outcomes_have_the_first_letter_as_their_highest_bit():
    found = dm.measurements("pauli", setting=["XYZZ"] * 2, outcome=[2.0, 10.0], count=[1, 3])
    assert found.y[[0b0010, 0b1010]].tolist() == [0.25, 0.75]


def test_a_distance_with_no_value_and_no_weight_is_left_out(read):
    found = read(CASES / "missing/distances.csv", "distances")
    assert len(found.y) == 9
    with pytest.warns(UserWarning, match="too few ranges"):  # it could fold along a diagonal
        points = dm.solve([found], nx.path_graph(1), space=2).coordinates
    assert pdist(points) == pytest.approx(pdist([[0, 0], [3, 0], [3, 4], [0, 4], [1.5, 2]]))


@pytest.mark.parametrize("gap", ["", "NA", "#N/A", "inf"])
def test_a_gap_in_a_table_needs_a_weight_of_0(save, read, gap):
    text = f"i,j,value,weight\n0,0,1,1\n1,0,{gap},WEIGHT\n0,1,2,1\n1,1,4,1\n"
    found = read(save("e.csv", text.replace("WEIGHT", "0")), "entries")
    assert found.fingerprint() == dm.measurements("entries", **ENTRIES).fingerprint()
    with pytest.raises(dm.InputError, match="row 3: value is"):
        read(save("e.csv", text.replace("WEIGHT", "0.1")), "entries")


def test_a_nan_of_weight_0_is_left_out_of_arrays(archive, save, read, hermitian):
    matrices, y = hermitian(4, 3), np.array([1, np.nan, 3, 4])
    expected = dm.measurements("dense", A=matrices[[0, 2, 3]], y=[1, 3, 4]).fingerprint()
    arrays = {"A": matrices, "y": y, "weight": [1, 0, 1, 1]}
    assert read(save(archive, **arrays), "dense").fingerprint() == expected
    assert dm.measurements("dense", **arrays).fingerprint() == expected
    assert np.isnan(y[1])


@pytest.mark.parametrize(
    "text",
    [
        "i,j,value\n0,0,1\n#1,0,7\n0,1,2\n# 1,0,7\n1,1,4\n",
        "id,i,j,value\n#1,0,0,1\n#2,0,1,2\n# a day, later, 2, 3\n#3,1,1,4\n",
        "id,i,j,value\nA7,0,0,1\n#12,0,1,2\nB,1,1,4\n",
        "# sensors, i, j, value\ni,j,value\n0,0,1\n0,1,2\n1,1,4\n",
        "i j value\n0 0 1 # first, by hand\n0 1 2\n1 1 4\n",
        "  i j value\n1 0 0     1\n2 0 1     2\n3 1 1     4\n",
    ],
)
def test_comments_and_labels_that_begin_with_a_hash_are_told_apart(save, read, text):
    expected = dm.measurements("entries", **ENTRIES)
    assert read(save("e.csv", text), "entries").fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("i,j,distance\n0,1,1\n#N/A,2,1\n", "row 3: i is '#N/A'"),
        ("i,j,distance\nA,B,1\n#C,B,1\n", "row 3: '#C' may be a name, or begin a comment"),
        ("day,i,j,distance\n5-1,0,1,1\n#checked, twice, by tape, 2\n", "row 3: '#checked' may be"),
        ("i,j,distance\n1,2,1,5\n2,3,2,5\n", "row 2 has 4 cells"),
        ("i j distance\n0 1 1 9\n0 2 1 9\n", "row 2 has 4 cells"),
    ],
)
def test_what_may_be_no_comment_or_no_row_name_is_refused(save, read, text, message):
    with pytest.raises(dm.InputError, match=message):
        read(save("d.csv", text), "distances")


@pytest.mark.parametrize("ending", [".csv.gz", ".xlsx"])
def test_shares_keep_their_format_their_digits_and_their_text(tmp_path, read, command, ending):
    rows = [["i", "j", "distance"], ["007", "=A1", "0.30000000000000004"], ["007", "Tromsø", "2"]]
    if ending == ".xlsx":
        book = openpyxl.load_workbook(path := as_workbook(tmp_path / "all", rows))
        book["data"]["B2"].data_type = "s"
        book.save(path)
    else:
        text = "\n".join(map(",".join, rows))
        (path := tmp_path / "all.csv.gz").write_bytes(gzip.compress(text.encode("cp1252")))
    assert f"agent{{agent}}{ending}" in command("split", path, "--agents", 2, "--out", "sites")
    first, second = (read(tmp_path / f"sites/agent{n}{ending}", "distances") for n in range(2))
    assert (names_in(first), first.y[0]) == ({"007", "=A1"}, (0.1 + 0.2) ** 2)
    assert names_in(second) == {"007", "Tromsø"}


def test_two_sheets_with_the_header_are_refused_by_name(tmp_path, read):
    book = openpyxl.load_workbook(path := as_workbook(tmp_path / "e", [["i", "j", "value"]]))
    book.copy_worksheet(book["data"]).title = "old"
    book.save(path)
    with pytest.raises(dm.InputError, match="any of the sheets data, old"):
        read(path, "entries")


def test_the_truth_and_the_anchors_go_through_the_same_reader(tmp_path):
    corners = [["name", "x", "y"], ["Å", 0, 0], ["B", 3, 0], ["C", 0, 4]]
    as_workbook(tmp_path / "anchors", corners)
    (tmp_path / "truth.csv.gz").write_bytes(
        gzip.compress("name,x,y\nÅ,0,0\nB,3,0\nC,0,4\nD,3,4\n".encode("utf-16"))
    )
    (tmp_path / "r.csv").write_text("i,j,distance\nD,Å,5\nD,B,4\nD,C,3\n", "cp1252")
    data = {"files": "r.csv", "operator": "distances", "anchors": "anchors.xlsx"}
    (tmp_path / "x.yaml").write_text(
        f"data: {data | {'truth': {'factor': 'truth.csv.gz'}}}\n"
        "network: {topology: {generator: path, agents: 1}}"
    )
    assert dm.run(tmp_path / "x.yaml").summary["rmsd"] < 1e-6


@pytest.mark.parametrize(
    "text",
    [
        " distance i j\n0 2.5 s #q\n",
        '"distance" "i" "j"\n"1" 2.5 "s" "#q"\n',
        'i,j,distance\n"s",#q,2.5 # wet, cold\n',
    ],
)
def test_a_last_name_with_a_hash_is_told_from_a_remark(save, read, text):
    found = read(save("d.txt", text), "distances")
    expected = dm.measurements("distances", i=["s"], j=["#q"], distance=[2.5])
    assert (names_in(found), found.fingerprint()) == ({"s", "#q"}, expected.fingerprint())


@pytest.mark.parametrize(
    ("operator", "text", "cause"),
    [
        ("pauli", "setting 00 01 10 11\nZZ 5   2\n", "row 2 has 3 of 5 cells"),
        ("entries", "i j n value w\n0 1  1.5 7\n", "row 2 has 4 of 5 cells"),
        ("entries", "# i j value\n1 2 5 0.1\n2 3 7 0.1\n", "Name every column"),
        ("entries", "i j value\n0 1 5 0.1\n1 2 7 0.1\n", "Name every column"),
        ("pauli", "setting,00,01,10,1.1e1\nZZ,1,2,3,4\n", "outcome is '1.1e1'"),
        ("distances", "i,j,distance\n0,1,2\n#REF!,1,2\n", "row 3: i is '#REF!'"),
    ],
)
def test_a_table_whose_cells_could_slip_is_refused(save, read, operator, text, cause):
    with pytest.raises(dm.InputError, match=cause):
        read(save("t.txt", text), operator)


@pytest.mark.parametrize(
    ("operator", "text", "clean"),
    [
        ("entries", "i j value note\n0 1 5\n1 1 7 wet\n", "i,j,value\n0,1,5\n1,1,7\n"),
        ("entries", "day,i,j,value\n5-1,0,1,5\n#5-2,0,3,9\n", "i,j,value\n0,1,5\n"),
        ("pauli", "pauli,value\nII,1\n#XY,0.3\n", "pauli,value\nII,1\n"),
        ("pauli", "setting,0.0,1.0\nZ,3,4\n", "setting,outcome,count\nZ,0,3\nZ,1,4\n"),
    ],
)
def test_a_table_as_typed_is_the_clean_one(save, read, operator, text, clean):
    expected = read(save("clean.csv", clean), operator).fingerprint()
    assert read(save("t.txt", text), operator).fingerprint() == expected


def test_a_note_beside_a_sheets_table_is_passed_over(tmp_path, read):
    rows = [["i", "j", "value"], [0, 1, 5], [1, 1, 7, None, "see page 2", "=C2+C3"]]
    assert read(as_workbook(tmp_path / "t", rows), "entries").y.tolist() == [5, 7]


def test_a_formula_that_was_never_calculated_is_no_count_of_0(tmp_path, read):
    with pytest.raises(dm.InputError, match="column 1: count is a formula with no saved value"):
        read(as_workbook(tmp_path / "t", [["setting", 0, 1], ["Z", 5, "=10-B2"]]), "pauli")
