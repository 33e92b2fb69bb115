"""Counts, gaps, spreadsheets and MATLAB's files, as their programs save them."""

import gzip
import struct
import subprocess
import sys

import h5py
import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist

import dmsense_mpi as dm
from dmsense_mpi.sensing.split import split_file
from tests.spellings import as_workbook
from tests.support import CASES, TIMEOUT

CLEAN = pd.read_csv(CASES / "counts/clean.csv", dtype={"outcome": str})
WIDE = CLEAN.pivot(index="setting", columns="outcome", values="count")
ENTRIES = {"i": [0, 0, 1], "j": [0, 1, 1], "y": [1.0, 2.0, 4.0]}


@pytest.mark.parametrize("name", ["clean.csv", "wide.csv", "integers.csv", "hex.json"])
def test_counts_in_any_spelling_give_the_fidelity_of_an_independent_fit(tmp_path, read, name):
    split_file(CASES / "counts" / name, 3, tmp_path, overwrite=False)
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
    assert (first.ends.names(), first.y[0]) == ({"007", "=A1"}, (0.1 + 0.2) ** 2)
    assert second.ends.names() == {"007", "Tromsø"}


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


def with_a_string(path, name):
    """Append what MATLAB's `save` writes for a string: an opaque array, and its workspace."""

    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def array(kind, parts):
        return element(14, element(6, struct.pack("<II", kind, 0)) + b"".join(parts))

    def nameless(kind, stored, rows, data):
        shape = element(5, struct.pack("<ii", rows, 1))
        return array(kind, [shape, element(1, b""), element(stored, data)])

    handle = nameless(13, 6, 6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    words = [element(1, word) for word in (name.encode(), b"MCOS", b"string")]
    with path.open("ab") as file:
        file.write(array(17, [*words, handle]) + nameless(9, 2, 8, bytes(8)))
    return path


def test_a_matlab_string_beside_the_data_is_passed_over(tmp_path, save, read):
    path = with_a_string(with_a_string(save("v5.mat", **ENTRIES), "note"), "lab")
    assert read(path, "entries").y.tolist() == [1, 2, 4]
    split_file(path, 2, tmp_path / "sites", overwrite=False)
    assert read(tmp_path / "sites/agent0.mat", "entries").y.tolist() == [1, 4]


@pytest.mark.parametrize("name", ["y", "weight"])
def test_a_matlab_string_in_place_of_an_array_is_named(save, read, name):
    path = with_a_string(save("v5.mat", **{k: v for k, v in ENTRIES.items() if k != name}), name)
    with pytest.raises(dm.InputError, match=f"{name} is a MATLAB object"):
        read(path, "entries")


@pytest.mark.parametrize("weight", [[[2, 0, 3]], [[2], [0], [3]], [[0, 0, 0]]], ids=str)
def test_a_sparse_weight_of_version_7_3_is_read_and_split(tmp_path, save, read, weight):
    matrix = sparse.csc_array(weight, dtype=float)
    with h5py.File(path := save("v73.mat", **ENTRIES), "r+") as file:
        group = file.create_group("weight")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(len(weight)))
        group["jc"] = matrix.indptr.astype("u8")
        if matrix.nnz:
            group.update(data=matrix.data, ir=matrix.indices.astype("u8"))
    assert read(path, "entries").weight.tolist() == np.ravel(weight).tolist()
    split_file(path, 2, tmp_path / "sites", overwrite=False)
    share = read(tmp_path / "sites/agent0.mat", "entries")
    assert share.weight.tolist() == np.ravel(weight)[::2].tolist()


def test_a_weight_that_is_no_array_is_never_passed_over(save, read):
    with h5py.File(path := save("data.h5", **ENTRIES), "r+") as file:
        file.create_group("a")
    assert read(path, "entries").y.tolist() == [1, 2, 4]
    with h5py.File(path, "r+") as file:
        file.create_group("weights")
    with pytest.raises(dm.InputError, match="weights is a group"):
        read(path, "entries")


@pytest.mark.parametrize("more", ["", "file.swmr_mode = True"])
def test_an_hdf5_file_that_another_program_has_open_is_read(tmp_path, read, more):
    script = (
        "import h5py; file = h5py.File('open.h5', 'w', libver='latest')\n"
        f"file.update({ENTRIES}); file.flush(); {more}\nprint(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as other:
        other.stdout.readline()
        assert read(tmp_path / "open.h5", "entries").y.tolist() == [1, 2, 4]
        other.communicate(b"\n", TIMEOUT)


def test_an_open_file_is_read_but_not_its_parts_from_others_which_would_be_zeros(save, read):
    with h5py.File(path := save("data.h5", **ENTRIES), "r+") as file:
        file.flush()
        assert read(path, "entries").y.tolist() == [1, 2, 4]
        layout = h5py.VirtualLayout((3,), float)
        layout[:] = h5py.VirtualSource(save("v73.mat", w=[1, 2, 3]), "w", (3, 1))
        file.create_virtual_dataset("weight", layout)
        file.flush()
        with pytest.raises(dm.InputError, match="weight is made from other files"):
            read(path, "entries")
    assert read(path, "entries").weight.tolist() == [1, 2, 3]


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
    assert (found.ends.names(), found.fingerprint()) == ({"s", "#q"}, expected.fingerprint())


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
    with pytest.raises(dm.InputError, match="column 1: count is '#UNCALCULATED!'"):
        read(as_workbook(tmp_path / "t", [["setting", 0, 1], ["Z", 5, "=10-B2"]]), "pauli")
