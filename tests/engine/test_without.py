"""A change of membership, by hand. tests/mpi/test_survival.py has its other two triggers."""

import runpy
import shutil

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.faults import outcome
from benchmarks.survival import NAMES, experiment, pooled_fit, shares
from tests.support import (
    ROOT,
    SAMPLES,
    codes,
    dense_problem,
    measured,
    metropolis,
    naive_dgd2,
    relative_distance,
)

pytestmark = pytest.mark.filterwarnings("ignore")

RING, SHARES = nx.cycle_graph(NAMES), shares()
LEFT = pooled_fit([SHARES[0], *SHARES[2:]])  # without "east"


def lose(out, name="east", data=None, graph=RING, rank=2, after=10, **keys):
    """A run that goes on without an agent after so many iterations."""
    data = data or measured(SHARES)
    dm.solve(data, graph, rank, out=out, **keys | {"iterations": after})
    return dm.solve(data, graph, rank, out=out, resume=True, without=name, overwrite=True, **keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "auto"},
        {"method": "auto", "gossip": "chebyshev"},
        {"method": "auto", "rank": "auto", "after": 40},
        {"method": "tracking"},
        {"method": "tracking", "sequence": "matchings", "after": 11},
        {"method": "tracking", "compression_bits": 8, "link_failure": 0.1},
        {"method": "extra", "weights": "fastest"},
        {
            "method": "push_pull",
            "graph": nx.DiGraph(
                [*zip(NAMES, np.roll(NAMES, -1).tolist(), strict=True), ("north", "south")]
            ),
        },
    ],
    ids=lambda keys: "-".join(map(str, keys.values()))[:40],
)
def test_the_others_end_at_the_pooled_fit_of_what_remains(tmp_path, keys):
    result = lose(tmp_path, **keys)
    assert relative_distance(pooled_fit(SHARES), LEFT) > 1e-3
    assert result.status == "converged"
    assert relative_distance(result.matrix(), LEFT) < 1e-6
    assert result.metrics["iteration"].tolist() == list(range(result.summary["iterations"] + 1))
    assert (np.diff(result.metrics["bytes_sent"]) >= 0).all()


def test_nothing_is_hidden(tmp_path, command):
    config = experiment(tmp_path, "auto", "stop")
    flags = ["run", config, "--backend", "local", "--out", "out"]
    command(*flags, "--set", "solver.iterations=5")
    assert dm.load("out").summary["lost_agents"] == []
    (tmp_path / "east.npz").unlink()
    printed, summary = command(*flags, "--resume", "--without", "East"), dm.load("out").summary
    assert "east (at iteration 5), with 20% of the measurements" in printed
    assert (summary["lost_agents"], summary["lost_at"], summary["agents"]) == (["east"], [5], 3)
    assert summary["lost_share"] == pytest.approx(120 / 600)
    (warning,) = summary["warnings"]
    assert summary["warning_codes"] == ["agents_lost"]
    assert "agent 1 (east) from iteration 5" in warning
    assert "120 of 600, or 20%" in warning


def test_a_users_method_starts_from_its_agents_own_factors(tmp_path):
    starts = []

    class Mine(runpy.run_path(ROOT / "launch/heavy_ball.py")["HeavyBall"]):
        def start(self, given):
            starts.append(given)
            return super().start(given)

    before = dm.solve(measured(SHARES), RING, 2, method=Mine, iterations=9, out=tmp_path)
    data = dict(zip(NAMES, measured(SHARES), strict=True))
    del data["east"]
    dm.solve(data, RING, 2, method=Mine, iterations=12, out=tmp_path, resume=True, without="east")
    assert starts[0] is None
    np.testing.assert_array_equal(starts[1:], [before.factors[[0, 2, 3]]])


def test_later_resumes_keep_the_agent_out_and_go_on_bit_for_bit(tmp_path):
    keys = {"method": "tracking", "checkpoint_every": 7}
    lose(tmp_path / "whole", iterations=60, **keys)
    lose(tmp_path / "parts", iterations=10, **keys)
    for iterations in 30, 60:
        left = measured([SHARES[0], *SHARES[2:]])
        dm.solve(left, RING, 2, out=tmp_path / "parts", resume=True, iterations=iterations, **keys)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


def test_losses_add_up_even_where_the_second_alone_would_cut_the_graph(tmp_path):
    path = nx.path_graph(NAMES)
    lose(tmp_path, "north", graph=path, method="auto", after=3, iterations=6)
    keys = {"method": "auto", "out": tmp_path, "resume": True}
    result = dm.solve(measured(SHARES), path, 2, without=["east", "south"], **keys)
    assert result.summary["lost_agents"] == ["north", "east", "south"]
    assert result.summary["lost_at"] == [3, 6, 6]
    assert result.summary["lost_share"] == pytest.approx(0.75)
    assert relative_distance(result.matrix(), pooled_fit(SHARES[3:])) < 1e-6


def test_a_damaged_generation_falls_back_to_one_from_before_the_loss(tmp_path):
    first = lose(tmp_path, method="auto")
    next(tmp_path.glob("checkpoints/agent2-without1-*")).write_text("damaged")
    again = dm.solve(measured(SHARES), RING, 2, method="auto", out=tmp_path, resume=True)
    assert again.summary["lost_at"] == [10]
    np.testing.assert_array_equal(again.factors, first.factors)


def test_without_the_list_of_members_no_work_since_the_loss_is_thrown_away(tmp_path):
    first, keys = lose(tmp_path, method="auto"), {"method": "auto", "out": tmp_path, "resume": True}
    (tmp_path / "dmsense-members.json").unlink()
    with pytest.raises(dm.InputError, match="Add --without east"):
        dm.solve(measured(SHARES), RING, 2, **keys)
    again = dm.solve(measured(SHARES), RING, 2, without="east", **keys)
    assert (again.summary["lost_at"], again.summary.get("lost_share")) == ([10], None)
    np.testing.assert_array_equal(again.factors, first.factors)


def test_overwriting_brings_all_agents_back(tmp_path):
    lose(tmp_path, method="auto")
    for flag in "overwrite", "resume":
        result = dm.solve(measured(SHARES), RING, 2, method="auto", out=tmp_path, **{flag: True})
        assert (result.summary["lost_agents"], result.summary["agents"]) == ([], 4)


@pytest.mark.parametrize(
    ("without", "message"),
    [
        (["east", "west"], r"falls into 2 parts.*\[agent 0 \(north\)\], \[agent 2 \(south\)\]"),
        ("eats", "no agent 'eats'. Did you mean 'east'"),
        (NAMES, "no agent would be left"),
    ],
)
def test_a_loss_that_cannot_be_outlived_changes_nothing_on_disk(tmp_path, without, message):
    dm.solve(measured(SHARES), RING, 2, out=tmp_path, iterations=3)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(dm.InputError, match=message):
        dm.solve(measured(SHARES), RING, 2, out=tmp_path, resume=True, without=without)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == files


def test_a_number_is_a_place_only_where_no_name_is_a_number():
    def lost(graph, word):
        return dm.solve(measured(SHARES), graph, 2, iterations=1, without=word).summary[
            "lost_agents"
        ]

    assert lost(RING, 1) == lost(RING, iter(["east"])) == ["east"]
    assert lost(nx.cycle_graph([1, 2, 3, 4]), 1) == ["1"]
    with pytest.raises(dm.InputError, match="no agent '0'"):
        lost(nx.cycle_graph([1, 2, 3, 4]), 0)


def test_a_member_cannot_go_without_data():
    with pytest.raises(dm.InputError, match=r"agent 0 \(north\) has no Measurements"):
        dm.solve([None, *measured(SHARES[1:])], RING, 2, without="east")


def test_a_limit_soon_after_the_loss_is_told(tmp_path):
    for iterations, told in (12, True), (1000, False):
        result = lose(tmp_path / str(told), method="auto", iterations=iterations)
        assert ("limit_after_loss" in codes(result)) == told


def test_the_methods_own_limit_counts_from_the_loss(tmp_path):
    """On noisy data dgd2 never rests, so the loss comes when no iteration is left."""
    result = lose(tmp_path, after=None, method="dgd2")
    assert (result.summary["lost_at"], result.summary["iterations"]) == ([1000], 2000)
    assert relative_distance(result.matrix(), LEFT) < 1e-6
    assert codes(result) == ["agents_lost"]
    again = dm.solve(measured(SHARES), RING, 2, out=tmp_path, resume=True)
    np.testing.assert_array_equal(again.factors, result.factors)


def test_dgd2_goes_on_as_its_equation_says_on_the_graph_that_is_left(tmp_path):
    keys = {"step_size": 0.1, "rounds": 2, "init_scale": 0.3, "out": tmp_path}
    before = dm.solve(measured(SHARES), RING, 2, iterations=5, **keys).factors[[0, 2, 3]]
    after = dm.solve(measured(SHARES), RING, 2, iterations=9, resume=True, without="east", **keys)
    mixing = np.linalg.matrix_power(metropolis(nx.Graph([(0, 2), (1, 2)])), 2)
    naive = naive_dgd2([SHARES[0], *SHARES[2:]], mixing, before, 0.1, 4)
    assert relative_distance(after.factors, naive) < 1e-12


def test_one_way_rounds_are_refused_for_a_method_that_needs_the_mean():
    data, graph = measured(SHARES), dm.topology("exponential", 4)
    keys = {"sequence": "one_peer", "method": "tracking", "iterations": 1}
    with pytest.raises(dm.InputError, match="on_failure: continue does not go with"):
        dm.solve(data, graph, 2, on_failure="continue", **keys)
    with pytest.raises(dm.InputError, match=r"cannot go on without agent 1: .* does not suit"):
        dm.solve(data, graph, 2, without=1, **keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"floor": True},
        {"ridge": 5.0},
        {"ridge": "auto", "rank": "auto", "after": 30},
        {"holdout": 0.2, "balance": True},
        {"uncertainty": {"resamples": 8}, "after": 1000},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_model_ends_as_if_the_agent_had_never_been_there(tmp_path, keys):
    result, keys = lose(tmp_path, method="auto", **keys), {"rank": 2} | keys
    keys.pop("after", None)
    fresh = dm.solve(measured(SHARES), RING, method="auto", without="east", **keys)
    close = 0.02 if keys.get("ridge") == "auto" else 1e-6  # which holds out other measurements
    assert relative_distance(result.matrix(), fresh.matrix()) < close
    assert result.summary.keys() - {"lost_share"} == fresh.summary.keys()


def test_the_lost_agents_exact_measurements_no_longer_bind(tmp_path):
    data = [dm.measurements("dense", A=a, y=y, exact=np.arange(len(y)) < 2) for a, y in SHARES]
    result = lose(tmp_path, data=data, method="auto", after=60)
    misses = [np.abs(np.tensordot(a[:2], result.matrix(), 2) - y[:2]).max() for a, y in SHARES]
    assert result.summary["exact_measurements"] == 6
    assert max(misses[0], *misses[2:]) < 1e-7 < 1e-3 < misses[1]


@pytest.mark.parametrize(("lost", "told"), [(0, False), (2, True)])
def test_it_says_when_what_remains_does_not_determine_the_answer(tmp_path, lost, told):
    """Agent 2 has all entries of the last row but one. The others have far more than unknowns."""
    truth = np.random.default_rng(0).normal(size=(12, 2))
    (i, j), matrix = np.triu_indices(12), truth @ truth.T
    owner = np.where((j == 11) & (i > 0), 2, np.arange(len(i)) % 4)
    owner[(j == 11) & (i == 0)] = 1
    parts = ((i[owner == agent], j[owner == agent]) for agent in range(4))
    data = [dm.measurements("entries", i=a, j=b, y=matrix[a, b]) for a, b in parts]
    result = lose(tmp_path, lost, data, nx.cycle_graph(4), method="auto", after=500)
    assert codes(result) == ["agents_lost"] + ["undetermined"] * told


@pytest.mark.parametrize(("lost", "told"), [("north", False), ("east", True)])
def test_a_row_that_only_the_lost_agent_saw_is_found_under_any_operator(tmp_path, lost, told):
    truth, parts = dense_problem([60] * 4, complex_valued=True)
    for matrices, y in parts[0], *parts[2:]:
        matrices[:, -1, :] = matrices[:, :, -1] = 0
        y[:] = np.einsum("nij,ji->n", matrices, truth @ truth.conj().T).real
    result = lose(tmp_path, lost, measured(parts), method="auto", after=500)
    assert codes(result) == ["agents_lost"] + ["undetermined"] * told


@pytest.mark.parametrize(("lost", "told"), [("north", False), ("east", True)])
def test_a_sign_that_only_the_lost_agent_saw_is_found(tmp_path, lost, told):
    truth, parts = dense_problem([60] * 4, rank=1)
    for matrices, y in parts[0], *parts[2:]:
        matrices[:, :3, 3:] = matrices[:, 3:, :3] = 0
        y[:] = np.tensordot(matrices, truth @ truth.T, 2)
    result = lose(tmp_path, lost, measured(parts), rank=1, method="auto", after=500)
    assert codes(result) == ["agents_lost"] + ["undetermined"] * told


@pytest.mark.parametrize(("left", "told"), [(11, True), (12, False)])
def test_a_floor_is_one_more_unknown(tmp_path, left, told):
    parts = [(a, y + 0.3 * np.trace(a, 0, 1, 2)) for a, y in dense_problem([4, 60, 4, left - 8])[1]]
    result = lose(tmp_path, data=measured(parts), method="auto", floor=True, after=500)
    assert ("undetermined" in codes(result)) == told


@pytest.mark.parametrize("kind", ["rank_one", "distances", "pauli"])
def test_a_symmetry_of_the_measurements_is_no_indeterminacy(kind):
    problem = {"dimension": 32, "rank": 2, "measurements": 450}
    data, _ = dm.synthetic(kind, agents=4, **problem)
    result = dm.solve(data, RING, 2, method="auto", without="east")
    assert codes(result) == ["agents_lost"]


def test_a_node_that_only_the_lost_agent_named_keeps_its_row(tmp_path):
    rng = np.random.default_rng(0)
    points, names = rng.uniform(size=(12, 2)), np.array([f"n{k}" for k in range(12)])
    i, j = np.triu_indices(12, 1)
    owner = np.where(j == 11, 1, np.arange(len(i)) % 4)
    lengths = np.linalg.norm(points[i] - points[j], axis=1)
    data = [
        dm.measurements("distances", i=names[i[own]], j=names[j[own]], distance=lengths[own])
        for own in (owner == agent for agent in range(4))
    ]
    result = lose(tmp_path, data=data, space=2, after=500)
    assert result.names == names.tolist()
    assert "n11" in result.summary["loose_nodes"]
    assert sorted(path.stem for path in tmp_path.glob("residuals/*")) == [
        "agent0",
        "agent2",
        "agent3",
    ]


@pytest.mark.parametrize("method", ["dgd2", "tracking", "auto"])
def test_a_run_of_the_first_release_goes_on_without_an_agent(tmp_path, method):
    shutil.copytree(SAMPLES / "format1" / method, out := tmp_path / "out")
    result = dm.run(out / "config.yaml", {"solver.iterations": 8}, out=out, resume=True, without=0)
    assert (result.summary["lost_at"], result.summary["lost_share"]) == ([3], 0.5)
    assert result.metrics["iteration"].tolist() == list(range(9))
