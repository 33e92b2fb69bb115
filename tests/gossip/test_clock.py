"""The simulated clock, against its closed forms."""

import networkx as nx
import numpy as np
import pytest
import yaml

import dmsense_mpi as dm
from tests.networks import HEADER, SHARES, START, M
from tests.support import experiment, measured, write_yaml

DATA, RING = measured(SHARES), nx.cycle_graph(M)
MESSAGE = HEADER + START[0].nbytes
FIXED = {"rank": 2, "init": START, "step_size": 0.05, "iterations": 12, "method": "dgd"}


def times(graph=RING, **keys):
    return dm.solve(DATA, graph, **FIXED | keys).metrics["simulated_seconds"]


@pytest.mark.parametrize("rounds", [1, 2, 7, 10**5])
@pytest.mark.parametrize("slow", [0.03, 0.2, 5.0])
def test_a_ring_with_one_straggler_has_its_closed_form(rounds, slow):
    """The clock is the longest chain of gradients and hops, which keeps to the straggler's side.

    An even number of hops leads back to it. With an odd one, the chain either waits for one hop
    less in each iteration, or takes every second gradient at a neighbour.
    """
    fast, hop, steps = 0.01, 0.05 + MESSAGE / 1e4, np.arange(13)
    seconds = [fast, fast, slow, fast, fast, fast]
    found = times(rounds=rounds, latency=0.05, bandwidth=1e4, gradient_seconds=seconds)
    pairs, single = np.divmod(np.maximum(steps - 1, 0), 2)
    lost = pairs * min(2 * hop, slow - fast) + single * min(hop, slow - fast)
    expected = steps * (slow + rounds * hop) - rounds % 2 * lost
    np.testing.assert_allclose(found, expected, 1e-9)


def test_the_clock_changes_no_iterate_and_no_count():
    plain = dm.solve(DATA, RING, 2)
    timed = dm.solve(DATA, RING, 2, latency=1, bandwidth=100, gradient_seconds=2)
    assert np.array_equal(plain.factors, timed.factors)
    assert plain.summary["bytes_sent"] == timed.summary["bytes_sent"]
    assert plain.summary["simulated_seconds"] == 0
    assert not plain.metrics["simulated_seconds"].any()


@pytest.mark.parametrize("graph", [RING, nx.path_graph(M), nx.star_graph(M - 1)])
def test_a_relay_follows_its_tree(graph):
    result = dm.solve(DATA, graph, 2, latency=0.25, gradient_seconds=1, bandwidth=None)
    summary, log = result.summary, result.metrics
    assert summary["gossip"] == "relay"
    expected = 0.25 * log["gossip_rounds"] + log["gradient_evaluations"]
    np.testing.assert_allclose(log["simulated_seconds"], expected)
    assert summary["setup_simulated_seconds"] == expected[0] > 0


def test_on_a_one_way_ring_the_next_relay_sets_out_before_the_last_has_returned():
    found = times(nx.cycle_graph(M, nx.DiGraph), gossip="relay", method="push_pull", latency=1)
    assert found[1:].tolist() == [2 * (M - 1) + M * n for n in range(12)]


def test_a_relay_waits_for_a_slow_link_of_its_tree_only():
    star = nx.star_graph(M - 1)
    star.add_edge(1, 2, latency=100)
    star.edges[0, 3]["bandwidth"] = MESSAGE / 7
    found = times(star, gossip="relay", latency=1)
    np.testing.assert_allclose(found, np.arange(13) * 2 * (1 + 7))


def test_a_table_whose_rows_stay_pays_nothing_for_its_log(rng):
    left, right = rng.normal(size=(30, 2)), rng.normal(size=(12, 2))
    i, j = np.nonzero(rng.random((30, 12)) < 0.8)
    data = dm.measurements("entries", i=i, j=j, value=(left @ right.T)[i, j], shape=(30, 12))
    keys = {"latency": 0.5, "gradient_seconds": 3, "truth": left @ right.T, "ridge": 1e-3}
    log = dm.solve(data, nx.path_graph(3), 2, **keys).metrics
    expected = 0.5 * log["gossip_rounds"] + 3 * log["gradient_evaluations"]
    np.testing.assert_allclose(log["simulated_seconds"], expected)


def test_coded_messages_take_the_time_of_their_bytes():
    found = times(rounds=3, bandwidth=1, compression={"bits": 8})
    assert found[-1] == 12 * 3 * (HEADER + 8 + START[0].size)


def test_nobody_waits_for_a_link_that_is_down():
    pair = {"data": DATA[:2], "graph": nx.path_graph(2), "init": START[:2], "rounds": 1}
    keys = FIXED | pair | {"latency": 1, "link_failure": 0.5, "step_size": 1e-300}
    log = dm.solve(**keys | {"tolerance": 0, "iterations": 400}).metrics
    assert 160 < log["simulated_seconds"][-1] < 240


class Batches(dm.Method):
    def start(self, given):
        return dm.State(given, self.objective.value(given))

    def step(self, state):
        return dm.State(self.mix(state.factor), self.minibatch(state.factor, 40)[0])


def test_a_mini_batch_counts_as_its_share_of_each_agents_gradient():
    shares = np.minimum(40 / np.array([len(y) for _, y in SHARES]), 1)
    keys = FIXED | {"method": Batches, "tolerance": 0, "gradient_seconds": [0, 0, 0, 0, 0, 2]}
    result = dm.solve(DATA, RING, **keys)
    assert shares[0] == 1 > shares[5]
    np.testing.assert_allclose(
        result.metrics["gradient_evaluations"], np.arange(13) * shares.mean()
    )
    assert result.summary["gradient_evaluations"] == pytest.approx(12 * shares.mean())
    assert result.summary["simulated_seconds"] == pytest.approx(12 * 2 * shares[5])
    assert dm.solve(DATA, RING, **FIXED).metrics["gradient_evaluations"].dtype == np.int64


PATH = {"neighbours": {"a": ["b"], "b": ["a", "c"], "c": ["b"]}}


def on_a_file(tmp_path, speeds, **options):
    write_yaml(tmp_path / "net.yaml", PATH | speeds)
    document = experiment(method="dgd", step_size=0.1, iterations=10)
    document["network"] = {"topology": "net.yaml", "rounds": 1, "latency": 1}
    return dm.run(write_yaml(tmp_path / "run.yaml", document), **options)


@pytest.mark.parametrize(
    ("speeds", "seconds"),
    [
        ({"latency": {"c": {"b": 3}}}, 30),
        ({"latency": {"c": {"b": 3}, "b": {"c": 5}}}, 40),
        ({"Latency": {"c": {"b": 0}}}, 10),
        ({"bandwidth": {"a": {"b": (HEADER + 128) / 4}}}, 50),
    ],
)
def test_a_topology_file_gives_links_their_own_speed_and_the_results_keep_it(
    tmp_path, speeds, seconds
):
    assert on_a_file(tmp_path, speeds, out=tmp_path / "out").summary["simulated_seconds"] == seconds
    assert dm.run(tmp_path / "out/config.yaml").summary["simulated_seconds"] == seconds


def test_the_others_keep_their_speeds_without_an_agent(tmp_path):
    speeds, settings = {"latency": {"c": {"b": 3}}}, {"network.gradient_seconds": [100, 0, 0]}
    with pytest.warns(UserWarning, match="goes on without"):
        result = on_a_file(tmp_path, speeds, settings=settings, without="a")
    assert result.summary["simulated_seconds"] == 30


@pytest.mark.parametrize(
    ("speeds", "cause"),
    [
        ("latency: 0.05", "One number for all links is network.latency"),
        ("latency: {a: {c: 1}}", "no link from agent a to c"),
        ("latency: {x: {a: 1}}", "no link from agent x to a"),
        ("latency: {a: {b: 5ms}}", "'5ms', and not a number of seconds"),
        ("latency: {a: {b: -1}}", "-1, and not a number of seconds"),
        ("bandwidth: {a: {b: 0}}", "0, and not bytes a second"),
    ],
)
def test_a_speed_that_is_none_is_refused(tmp_path, speeds, cause):
    with pytest.raises(dm.InputError, match=f"net.yaml.*{cause}"):
        on_a_file(tmp_path, yaml.safe_load(speeds))


def test_a_resume_with_other_speeds_is_refused(tmp_path):
    on_a_file(tmp_path, {}, out=tmp_path / "out")
    with pytest.raises(dm.InputError, match="own latency or bandwidth changed"):
        on_a_file(tmp_path, {"latency": {"a": {"b": 2}}}, out=tmp_path / "out", resume=True)


def test_a_list_of_seconds_needs_one_for_each_agent():
    with pytest.raises(dm.InputError, match="lists 2 numbers, but there are 6 agents"):
        times(gradient_seconds=[1, 2])


def test_a_conversion_that_drops_the_speeds_says_so(tmp_path, command):
    write_yaml(tmp_path / "net.yaml", PATH | {"latency": {"a": {"b": 2}}})
    assert "only YAML keeps the latency" in command("topology", "convert", "net.yaml", "net.gml")
    assert "warning" not in command("topology", "convert", "net.yaml", "copy.yaml")
    assert yaml.safe_load((tmp_path / "copy.yaml").read_text())["latency"] == {"a": {"b": 2}}
