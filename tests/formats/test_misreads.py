"""Files that other programs fill in silently, where a reader could take that for data."""

import json
import zipfile

import h5py
import numpy as np
import openpyxl
import pytest

import dmsense_mpi as dm
from tests.spellings import as_workbook
from tests.support import CASES


@pytest.mark.parametrize(
    ("case", "fidelity"), [("percent_cells", 0.93899), ("idle_register", 0.84940)]
)
def test_the_fidelity_is_that_of_an_independent_fit(case, fidelity):
    summary = dm.run(CASES / case / "experiment.yaml").summary
    assert (summary["fidelity"], summary["warnings"]) == (pytest.approx(fidelity, abs=1e-5), [])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("empty_formula", r"a formula with no saved value \(cell B2"),
        ("virtual_dataset", "part1.h5 is missing"),
    ],
)
def test_what_is_missing_is_named(case, message):
    with pytest.raises(dm.InputError, match=message):
        dm.run(CASES / case / "experiment.yaml")


@pytest.mark.parametrize(
    ("header", "shown", "value"),
    [("value", "0.0%", 0.015), ("value (%)", "0%", 1.5), ("value (%)", '0.000"%"', 0.015)],
)
def test_a_percentage_is_read_in_its_headers_unit(tmp_path, save, read, header, shown, value):
    book = openpyxl.load_workbook(path := as_workbook(tmp_path / "t", [["i", "j", header]]))
    book["data"].append([0, 0, 0.015])
    book["data"]["C2"].number_format = shown
    book.save(path)
    assert read(path, "entries").y.tolist() == [value]
    if '"' not in shown:
        assert read(save("t.csv", f"i;j;{header}\n0;0;1,5 %\n"), "entries").y.tolist() == [value]


@pytest.mark.parametrize(
    ("saved", "counts"),
    [(b'"B2"><f>1+2</f><v>3</v>', [3, 1]), (b'"B2" t="str"><f>1+2</f><v></v>', [0, 1])],
)
def test_a_formula_gives_its_saved_value_even_an_empty_one(tmp_path, read, saved, counts):
    source = as_workbook(tmp_path / "t", [["setting", 0, 1], ["Z", "=1+2", 1]])
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path := tmp_path / "u.xlsx", "w") as new:
        for name in old.namelist():
            head, found, rest = old.read(name).partition(b'"B2">')
            content = head + (saved + rest[rest.index(b"</c>") :] if found else b"")
            new.writestr(name, content.replace(b'fullCalcOnLoad="1"', b""))
    assert read(path, "pauli").counts.tolist() == counts


def virtual(folder, parts=(0, 1)):
    layout = h5py.VirtualLayout((4,), float)
    for part in parts:
        layout[2 * part : 2 * part + 2] = h5py.VirtualSource(f"part{part}.h5", "y", (2,))
    for part in range(2):
        with h5py.File(folder / f"part{part}.h5", "w") as file:
            file["y"] = [1.0 + 2 * part, 2.0 + 2 * part]
    with h5py.File(folder / "all.h5", "w") as file:
        file["a"] = np.ones((4, 2))
        file.create_virtual_dataset("y", layout)
    return folder / "all.h5"


@pytest.mark.parametrize(
    ("content", "cause"),
    [({}, "has no dataset y"), ({"y": [3.0]}, "too short"), (None, "cannot be read")],
)
def test_a_virtual_dataset_is_read_only_if_it_is_whole(tmp_path, read, content, cause):
    path = virtual(tmp_path)
    assert read(path, "rank_one").y.tolist() == [1, 2, 3, 4]
    (tmp_path / "part1.h5").write_text("damaged")
    if content is not None:
        with h5py.File(tmp_path / "part1.h5", "w") as file:
            file.update(content)
    with pytest.raises(dm.InputError, match=cause):
        read(path, "rank_one")
    with pytest.raises(dm.InputError, match="none holds some of its entries"):
        read(virtual(tmp_path, [0]), "rank_one")


@pytest.mark.parametrize("key", ["{} 00", "000 {}", "0 {0[0]} 0 {0[1]}", "{0[0]} {0[1]}"])
def test_a_register_that_was_never_used_is_left_out(save, read, key):
    text = json.dumps({"XZ": {key.format("01"): 3, key.format("10"): 1}})
    assert read(save("c.json", text), "pauli").y.tolist() == [0, 0.75, 0.25, 0]


def test_two_registers_in_use_are_refused_as_such(save, read):
    with pytest.raises(dm.InputError, match="2 registers, but the setting has 2 letters"):
        read(save("c.json", '{"XZ": {"01 00": 3, "00 01": 1}}'), "pauli")


def test_a_virtual_dataset_that_grows_with_its_sources_needs_them_all(tmp_path, read):
    path, endless = virtual(tmp_path), h5py.h5s.UNLIMITED
    layout = h5py.VirtualLayout((4,), float, (None,))
    for part in range(2):
        source = h5py.VirtualSource(f"part{part}.h5", "y", (2,), maxshape=(None,))
        layout[part:endless:2] = source[:endless]
    with h5py.File(path, "a") as file:
        del file["y"]
        file.create_virtual_dataset("y", layout)
    assert read(path, "rank_one").y.tolist() == [1, 3, 2, 4]
    (tmp_path / "part0.h5").unlink()
    with pytest.raises(dm.InputError, match=r"part0\.h5 is missing"):
        read(path, "rank_one")
