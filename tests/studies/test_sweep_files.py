"""What a sweep file leaves out, what it refuses early, and the names of its runs."""

import pytest

import dmsense_mpi as dm
from dmsense_mpi.studies import sweep
from tests.support import experiment, write_yaml

SWEEP = {
    "cases": {"a": {}, 2: {}},
    "grid": {"data.synthetic.rank, solver.rank": [1, 2], "seed": [0, 1]},
}


@pytest.fixture
def written(tmp_path):
    write_yaml(tmp_path / "x.yaml", experiment(iterations=2))
    return lambda **keys: write_yaml(tmp_path / "s.yaml", {"experiment": "x.yaml", **keys})


def test_exclude_drops_the_points_that_have_all_labels_of_an_entry(written):
    exclude = [{"case": 2, "solver.rank": 1}, {"case": ["a", "2"], "seed": 1}]
    points = sweep.read_sweep(written(**SWEEP, exclude=exclude), "local")
    assert [tuple(p.labels.values()) for p in points] == [("a", 1, 0), ("a", 2, 0), ("2", 2, 0)]


def test_an_excluded_point_need_not_be_valid_and_a_value_may_be_a_list(written):
    path = written(grid={"data.shape": [[3, 4], [0, 0]]}, exclude=[{"data.shape": [0, 0]}])
    assert [p.labels["data.shape"] for p in sweep.read_sweep(path, "local")] == [[3, 4]]


@pytest.mark.parametrize(
    ("exclude", "message"),
    [
        ([{"seed": 0}, {"case": "b"}], "entry 2: matches nothing, since no run has case = b"),
        ([{"seed": [0, 7]}], "no run has seed = 7"),
        ([{"seed": []}], "matches nothing"),
        ([{"sed": 0}], "Did you mean 'seed'"),
        ([{"seed": [0, 1]}], "leaves no run"),
        ({"seed": 0}, "needs a list"),
        ([{}], "needs a list"),
    ],
)
def test_a_bad_exclusion_is_refused(written, exclude, message):
    with pytest.raises(dm.InputError, match=message):
        sweep.read_sweep(written(**SWEEP, exclude=exclude), "local")


def test_a_combination_that_cannot_run_is_found_before_any_run(command, written, tmp_path):
    grid = {"network.gossip": ["plain", "relay"], "network.rounds": ["auto", 2], "seed": [0, 1]}
    with pytest.raises(dm.InputError, match=r"(?s)relay, network.rounds = 2.*1 of 4 .*`exclude`"):
        command("sweep", written(grid=grid), "--out", "out")
    assert not list(tmp_path.glob("out/*"))


def test_a_key_that_names_leave_out_while_it_is_unset_counts_once_it_is_set(written):
    grid = {"restarts": [0, 3], "network.topology.directed": [False, True], "solver.ridge": [0, 1]}
    assert len({point.name for point in sweep.read_sweep(written(grid=grid), "local")}) == 8


def test_a_table_with_a_ridge_of_0_is_another_run_than_one_with_the_default_ridge(written):
    cases = {"bayesian": {}, "plain": {"solver.ridge": 0}}
    table = {"data.synthetic": None, "data.files": "{agent}.csv", "data.shape": [20, 10]}
    first, second = sweep.read_sweep(written(set=table, cases=cases), "local")
    assert first.name != second.name
