"""One-way links, changing links and coarse messages, in process. on_ranks/ has them on ranks."""

from dataclasses import dataclass
from functools import cache, partial

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import least_squares

import dmsense_mpi as dm
from dmsense_mpi.limits import readable_size
from tests import networks
from tests.networks import EXTRAS, KINDS, ONE_WAY, SHARES, START, M
from tests.support import (
    ROOT,
    dense_problem,
    experiment,
    measured,
    relative_distance,
    write_sites,
    write_yaml,
)

pytestmark = pytest.mark.filterwarnings("ignore:the rank is too low")  # of fits that are cut short

DATA = measured(SHARES)
PAPER = dense_problem([125] * 8, dimension=50, noise=0.1)
ONE_WAY_RING = {"generator": "ring", "agents": 3, "directed": True}


def pooled_fit(truth, shares):
    matrices, y = (np.concatenate(parts) for parts in zip(*shares, strict=True))

    def images(flat):
        return (matrices @ flat.reshape(truth.shape)).reshape(len(y), -1)

    fit = least_squares(
        lambda u: images(u) @ u - y, truth.ravel(), lambda u: 2 * images(u), xtol=1e-14, ftol=None
    )
    return fit.x.reshape(truth.shape) @ fit.x.reshape(truth.shape).T


small_fit = cache(partial(pooled_fit, dense_problem([])[0], SHARES))
papers_fit = cache(partial(pooled_fit, *PAPER))


@pytest.mark.parametrize("extra", EXTRAS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_each_method_equals_its_naive_form_on_each_network(kind, extra):
    for keywords, factors, sent in networks.cases(kind, extra):
        result = dm.solve(DATA, **keywords)
        assert relative_distance(factors, START) > 0.1
        assert np.abs(result.factors - factors).max() < 1e-12
        assert result.summary["bytes_sent"] == sum(size for _, _, size in sent)


@pytest.mark.parametrize("kind", [*KINDS][2:])
@pytest.mark.parametrize(
    "settings", [{"method": "auto"}, {"method": "push_pull", "init": "spectral"}], ids=str
)
def test_the_starts_the_ballots_and_auto_lead_to_the_pooled_fit(kind, settings):
    result = dm.solve(DATA, rank=2, tolerance=1e-8, **KINDS[kind][0], **settings)
    assert result.status == "converged"
    assert relative_distance(result.matrix(), small_fit()) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "kind", "extra"),
    [
        ("push_pull", "directed", EXTRAS[3]),
        ("push_pull", "one peer", EXTRAS[1]),
        ("push_pull", "one peer", EXTRAS[2]),
        ("extra", "matchings", EXTRAS[3]),
        ("auto", "matchings", EXTRAS[1]),
        ("tracking", "fixed", {"compression": {"bits": 1}}),
    ],
    ids=str,
)
def test_combinations_reach_the_pooled_fit(method, kind, extra):
    result = dm.solve(DATA, rank=2, method=method, tolerance=1e-8, **KINDS[kind][0], **extra)
    assert result.status == "converged"
    assert relative_distance(result.matrix(), small_fit()) < 1e-6


@pytest.mark.slow
def test_the_papers_problem_with_noise_is_solved_and_8_bits_send_at_most_a_quarter():
    def bytes_sent(**network):
        result = dm.solve(measured(PAPER[1]), nx.cycle_graph(8), 2, method="tracking", **network)
        assert result.status == "converged"
        assert relative_distance(result.matrix(), papers_fit()) < 1e-6
        return result.summary["bytes_sent"]

    assert bytes_sent(compression={"bits": 8}) <= bytes_sent() / 4


def test_the_automatic_step_allows_for_a_hub():
    """It gathers the trackers and is listened to, which multiplies the step."""
    agents = 60
    data = measured(dense_problem([20] * agents)[1])
    solve = partial(dm.solve, data, nx.star_graph(agents - 1), 2, directed=True, iterations=300)
    result = solve(method="push_pull")
    hub, leaf = agents / (3 * agents - 2), 2 / (3 * agents - 2)  # their parts of the mean
    gain = agents * (hub**2 + (agents - 1) * leaf**2)
    assert result.summary["misfit"] < 1e-6
    assert (
        solve(method="push_pull", step_size=gain * result.summary["step_size"]).summary["misfit"]
        > 0.01
    )


@dataclass(frozen=True, eq=False)
class Weighed(dm.State):
    mass: np.ndarray


class PushSum(dm.Method[Weighed]):
    directed = True

    def start(self, given):
        return Weighed(given, np.zeros(len(given)), np.ones((len(given), 1, 1)))

    def step(self, state):
        total, mass = self.mix(push=[state.factor * state.mass, state.mass])
        return Weighed(total / mass, state.loss, mass)


@pytest.mark.parametrize("extra", EXTRAS[:3], ids=str)
def test_a_method_of_ones_own_can_push_alone(extra):
    keys = {"method": PushSum, "init": START, "iterations": 30, "tolerance": 0}
    assert np.abs(dm.solve(DATA, ONE_WAY, 2, **keys, **extra).factors - START.mean(0)).max() < 1e-12


@dataclass(frozen=True, eq=False)
class Tracked(dm.State):
    tracker: np.ndarray
    gradient: np.ndarray


class Talkative(dm.Method[Tracked]):
    """Push-pull that also mixes its loss: in every other message, and at times by itself."""

    directed, calls = True, 0

    def start(self, given):
        loss, gradient = self.objective.evaluate(given)
        return Tracked(given, loss, gradient, gradient)

    def step(self, state):
        self.calls += 1
        if self.calls % 5 == 0:
            self.mix(state.loss)
        moved, more = state.factor - 0.05 * state.tracker, [state.loss] * (self.calls % 2)
        factor, pushed, *_ = self.mix(moved, push=[state.tracker, *more])
        loss, gradient = self.objective.evaluate(factor)
        return Tracked(factor, loss, pushed + gradient - state.gradient, gradient)


@pytest.mark.parametrize("kind", ["fixed", "directed"])
def test_further_arrays_in_some_iterations_leave_the_others_their_copies(kind):
    keys = {"method": Talkative, "init": START, "compression": {"bits": 4}, "rounds": 3}
    result = dm.solve(DATA, rank=2, tolerance=1e-8, iterations=600, **KINDS[kind][0], **keys)
    assert result.status == "converged"
    assert relative_distance(result.matrix(), small_fit()) < 1e-6


def test_links_on_which_push_pull_hardly_moves_get_a_warning_and_no_false_rest():
    """Each agent sends to the next, and to all before it."""
    links = [(i, j) for i in range(20) for j in range(min(i + 2, 20)) if i != j]
    data, keys = measured(dense_problem([20] * 20)[1]), {"init": "spectral", "iterations": 150}
    solve = partial(dm.solve, data, rank=2, method="push_pull", rounds=20, tolerance=1e-8, **keys)
    with pytest.warns(UserWarning, match="moves the agents only 1.2e-11 times as far"):
        assert solve(nx.DiGraph(links)).status == "iteration_limit"
    assert solve(nx.cycle_graph(20, nx.DiGraph)).summary["warnings"] == []


def test_anchors_are_refused_where_coded_pulls_would_move_them(tmp_path, command):
    document = experiment(method="push_pull", iterations=0, rank=2, init=None)
    document["data"] |= {"operator": "distances", "anchors": {0: [0, 0], 1: [1, 0], 2: [0, 1]}}
    document["network"] = {"topology": ONE_WAY_RING}
    check = partial(command, "check", write_yaml(tmp_path / "x.yaml", document))
    check()
    check("--set", "network.compression.bits=8", "--set", "network.topology.directed=false")
    with pytest.raises(dm.InputError, match=r"anchors does not go with network.compression on a d"):
        check("--set", "network.compression.bits=8")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sequence": [ONE_WAY], "weights": "max_degree"}, "weights does not go with a list"),
        ({"sequence": ONE_WAY}, "a list with a graph for each round"),
        ({"sequence": []}, "'one_peer' or a list of 1 or more items$"),
    ],
)
def test_a_sequence_in_a_call_is_checked(keywords, message):
    with pytest.raises(dm.InputError, match=message):
        dm.solve(DATA, ONE_WAY, 2, **keywords)


@pytest.mark.parametrize(
    ("kind", "extra"),
    [("directed", {}), ("one peer", EXTRAS[3]), ("listed", {}), ("listed arcs", EXTRAS[3])],
    ids=str,
)
def test_a_run_resumes_bit_for_bit_and_repeats_from_its_folder(tmp_path, kind, extra):
    keys = KINDS[kind][0] | extra | {"method": "push_pull", "rounds": 2, "step_size": 0.05}
    solve = partial(dm.solve, DATA, rank=2, **keys)
    whole = solve(out=tmp_path / "whole", iterations=20)
    solve(out=tmp_path / "parts", iterations=7)
    parts = solve(out=tmp_path / "parts", iterations=20, resume=True)
    assert np.array_equal(parts.factors, whole.factors)
    for column in whole.metrics.keys() - {"seconds"}:
        np.testing.assert_array_equal(parts.metrics[column], whole.metrics[column])
    if extra:
        first, second = (solve(seed=seed, init=START, iterations=9).factors for seed in (0, 1))
        assert (first != second).any()
    write_sites(tmp_path, SHARES)
    again = dm.run(tmp_path / "whole/config.yaml", {"data.files": "../agent{agent}.npz"})
    assert np.array_equal(again.factors, whole.factors)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ({}, {"compression": {"bits": 8}}, "network.compression was None"),
        ({"compression": {"bits": 8}}, {}, "network.compression was {'bits': 8"),
        ({"compression": {"bits": 8}}, {"compression": {"keep": 0.5}}, "network.compression was"),
        ({}, {"sequence": "matchings"}, "the topology changed"),
        ({"sequence": networks.PARTS}, {"sequence": networks.PARTS[::-1]}, "the topology changed"),
        ({}, {"directed": True}, "the topology changed"),
    ],
)
def test_a_resume_refuses_another_network(tmp_path, before, after, message):
    keys = {"method": "push_pull", "step_size": 0.05, "iterations": 2, "out": tmp_path}
    dm.solve(DATA, nx.complete_graph(M), 2, **keys, **before)
    with pytest.raises(dm.InputError, match=message):
        dm.solve(DATA, nx.complete_graph(M), 2, **keys, **after, resume=True)


@pytest.mark.parametrize(
    ("method", "network", "message"),
    [
        *(
            (name, {"topology": ONE_WAY_RING}, f"{name}, with gossip: plain, does not suit a direc")
            for name in ("dgd", "dgd2", "extra", "tracking")
        ),
        ("auto", {"topology": ONE_WAY_RING, "link_failure": 0.1}, "auto, with gossip: plain, does"),
        ("auto", {"topology": ONE_WAY_RING, "gossip": "chebyshev"}, "chebyshev.*directed topology"),
        ("push_pull", {"topology": ONE_WAY_RING, "target_rho": 0.5}, "target_rho.*directed"),
        ("push_pull", {"topology": ONE_WAY_RING, "sequence": "matchings"}, "matchings.*directed"),
        ("push_pull", {"topology": ONE_WAY_RING | {"weights": "fastest"}}, "fastest.*directed"),
        ("push_pull", {"topology": ONE_WAY_RING | {"generator": "path"}}, "takes no 'directed'"),
        (
            "push_pull",
            {"topology": ONE_WAY_RING, "sequence": "one_peer"},
            "0 would send to agent 2",
        ),
        ("tracking", {"sequence": "one_peer", "link_failure": 0.1}, "sequence that fail"),
        ("tracking", {"sequence": "matchings", "gossip": "chebyshev"}, "chebyshev.*sequence"),
        ("tracking", {"sequence": "matching"}, "should be 'matchings' or 'one_peer'"),
        ("tracking", {"sequence": ["none.yaml"]}, "network.sequence.*none.yaml: no such file"),
        ("tracking", {"compression": {"bits": 8}, "gossip": "relay"}, "compression.*relay"),
        ("tracking", {"compression": {"bits": 8}, "gossip": "chebyshev"}, "chebyshev.*compression"),
        ("tracking", {"compression": {"bits": 8, "keep": 0.1}}, "either 'bits' or 'keep'"),
        ("tracking", {"compression": {}}, "either 'bits' or 'keep'"),
        ("tracking", {"compression": {"bits": 64}}, "compression.bits is '64'"),
        ("auto", {"compression": {"bits": 8}}, "compression does not go with solver.method: auto"),
        (
            "tracking",
            {"topology": {"matrix": "W.npy", "agents": 3}},
            "network.topology.agents goes with a generator",
        ),
        ("tracking", {"topology": {"generator": "ring"}}, "network.topology.agents is missing"),
    ],
)
def test_what_cannot_work_is_refused_by_name(method, network, message):
    document = experiment(method=method)
    with pytest.raises(dm.InputError, match=message):
        dm.run(document | {"network": document["network"] | network})


@pytest.mark.parametrize(
    ("method", "coding"),
    [
        ("tracking", None),
        ("tracking", {"keep": 0.2}),
        ("launch/heavy_ball.py:HeavyBall", {"bits": 3}),
    ],
    ids=str,
)
def test_a_check_forecasts_the_traffic_of_an_iteration(tmp_path, command, method, coding):
    document = experiment(
        5, "path", method=method.replace("launch", str(ROOT / "launch")), iterations=2
    )
    document["network"] |= {"sequence": "matchings", "compression": coding, "rounds": 4}
    sent = np.diff(dm.run(document).metrics["bytes_sent"])[-1]
    shown = command("check", write_yaml(tmp_path / "x.yaml", document)).splitlines()
    assert any("per iteration" in row and f"{readable_size(sent)} in all" in row for row in shown)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("coding", [{"bits": 4}, {"keep": 0.3}], ids=str)
def test_divergence_is_seen_through_coded_messages(coding):
    keys = {"method": "tracking", "step_size": 50, "rounds": 1, "compression": coding}
    assert dm.solve(DATA, nx.path_graph(M), 2, **keys).status == "diverged"
