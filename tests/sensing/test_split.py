"""Cutting a pooled file into the agents' files."""

import csv
import json

import h5py
import numpy as np
import pytest
from scipy import io

import dmsense_mpi as dm
from tests.support import experiment

ENTRIES = "i,j,value\n0,1,2\n1,1,3\n0,0,4\n"


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of so few measurements


@pytest.fixture
def check_split(command, tmp_path):
    """Split a file. The agents' files together must give the steps that the whole file does."""

    def stepped(files, operator, agents):
        document = experiment(agents, "path", init="start.npy", step_size=1e-3, iterations=2)
        data = {"files": str(files), "operator": operator}
        return dm.run(document | {"data": data}, {"network.gossip": "relay"}).estimate

    def check_split(path, operator, agents, dimension):
        printed = command("split", path, "--agents", agents, "--out", "out")
        assert f"data.operator: {operator}" in printed
        np.save("start.npy", np.random.default_rng(0).random((dimension, 2)))
        whole = stepped(path, operator, 1)
        assert stepped(f"out/agent{{agent}}{path.suffix}", operator, agents) == pytest.approx(whole)
        return [tmp_path / "out" / f"agent{agent}{path.suffix}" for agent in range(agents)]

    return check_split


def arrays_in(path):
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            return {name: file[name][()] for name in file}
    return dict(np.load(path)) if path.suffix == ".npz" else io.loadmat(path)


@pytest.mark.parametrize("agents", [2, 9])  # shares with n = d, and with one measurement or none
@pytest.mark.parametrize("operator", ["dense", "rank_one", "entries"])
def test_archives_are_dealt_in_turn_and_keep_other_arrays(
    archive, save, check_split, hermitian, operator, agents
):
    arrays = {
        "dense": {"A": np.moveaxis(hermitian(7, 3), 0, 2)},
        "rank_one": {"a": hermitian(7, 3)[:, 0]},
        "entries": {"i": np.arange(7), "j": np.arange(7) // 2},
    }[operator]
    extras = {"time": np.arange(7.0), "calibration": np.eye(2)}
    path = save(archive, **arrays, **extras, y=np.arange(7.0), weight=np.arange(7.0) + 1)
    second = arrays_in(check_split(path, operator, agents, 7 if operator == "entries" else 3)[1])
    assert second["y"].ravel().tolist() == list(range(1, 7, agents))
    assert second["time"].ravel().tolist() == list(range(1, 7, agents))
    assert second["calibration"].tolist() == [[1, 0], [0, 1]]


def test_hdf5_keeps_its_text_groups_and_attributes(save, check_split):
    path = save("data.h5", pauli=["XI", "ZZ", "YX"], value=[0.1, 0.2, 0.3], **{"lab/year": 2024})
    with h5py.File(path, "r+") as file:
        file.attrs["author"], file["value"].attrs["unit"] = "Ada", "1"
    with h5py.File(check_split(path, "pauli", 2, 4)[1]) as file:
        kept = file.attrs["author"], file["value"].attrs["unit"], file["lab/year"][()]
    assert kept == ("Ada", "1", 2024)


@pytest.mark.parametrize("agents", [2, 4])
def test_a_settings_counts_stay_together(save, check_split, agents):
    rows = "XXXX,0,1\nZZZZ,10,2\nXXXX,1111,3\nYYYY,11,4\nZZZZ,1,0\n"
    files = check_split(save("c.csv", f"setting,outcome,count\n{rows}"), "pauli", agents, 16)
    assert [sum(4 * letter in file.read_text() for file in files) for letter in "XYZ"] == [1] * 3
    counts = {"XX": {"00": 1, "11": 3}, "ZZ": {"01": 2, "10": 0}, "YY": {"11": 4}}
    files = check_split(save("c.json", json.dumps(counts)), "pauli", agents, 4)
    assert {k: v for file in files for k, v in json.loads(file.read_text()).items()} == counts


def test_a_table_keeps_its_title_and_notes_as_text(save, check_split):
    path = save("e.csv", "=Run 5\ni;j;value;note\n0;1;-1,234;=1+1\n1;1;0,5;-Ø, b\n")
    first, second = (
        list(csv.reader(file.read_text(encoding="utf-8").splitlines()))
        for file in check_split(path, "entries", 2, 2)
    )
    assert first == [["'=Run 5"], ["i", "j", "value", "note"], ["0", "1", "-1.234", "'=1+1"]]
    assert second[2] == ["1", "1", "0.5", "'-Ø, b"]


def test_an_earlier_split_is_replaced_only_on_request_and_then_wholly(save, tmp_path, command):
    def split_file(path, agents, out, overwrite):
        command("split", path, "--agents", agents, "--out", out, *["--overwrite"] * overwrite)

    path, out = save("e.csv", ENTRIES), tmp_path / "out"
    split_file(path, 3, out, overwrite=False)
    with pytest.raises(dm.InputError, match="--overwrite"):
        split_file(path, 2, out, overwrite=False)
    with pytest.raises(dm.InputError, match="its own shares"):
        split_file(out / "agent0.csv", 2, out, overwrite=True)
    with pytest.raises(dm.InputError, match=r"bad\.csv: row 5"):
        split_file(save("bad.csv", ENTRIES + "0,0,x\n"), 2, out, overwrite=True)
    assert len(list(out.iterdir())) == 3
    split_file(path, 2, out, overwrite=True)
    assert sorted(file.name for file in out.iterdir()) == ["agent0.csv", "agent1.csv"]


def test_the_command_says_what_to_put_in_the_experiment(save, command):
    output = command("split", save("e.csv", ENTRIES), "--agents", 2, "--out", ".")
    assert "3 measurements to 2 agents, 1 or 2 each" in output
    assert "agent{agent}.csv" in output
    assert "data.operator: entries" in output
