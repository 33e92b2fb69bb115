"""Agents that sleep, messages that come late, and agents that lie."""

import shutil
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from tests import conditions
from tests.conditions import ADMM, CLOCK, CONDITIONS
from tests.networks import KINDS, SHARES, START, M
from tests.support import ROOT, SAMPLES, experiment, measured, write_yaml

DATA, RING = measured(SHARES), nx.cycle_graph(M)


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("kind", ["fixed", "matchings", "directed", "listed arcs"])
def test_iterates_counts_and_clock_are_those_of_the_naive_network(kind, condition):
    for keywords, factors, net in conditions.cases(kind, condition):
        conditions.assert_equal(dm.solve(DATA, **keywords), factors, net)


@dataclass(frozen=True, eq=False)
class Counting(dm.State):
    steps: np.ndarray
    heard: np.ndarray


def probed(iterations, **keys):
    """Each agent sends the iteration's number. Gives all agents' states after each iteration."""
    states = []

    class Probe(dm.Method[Counting]):
        def start(self, given):
            return Counting(given, np.ones(M), np.zeros(M), np.zeros((M, 2), int))

        def step(self, state):
            states.append((state.steps.copy(), state.heard.copy()))
            state.steps[:] += 1  # in place, which a sleeping agent must not keep either
            heard = self.mix.exchange(np.full((M, 1), self.iteration))
            return Counting(state.factor, state.loss, state.steps, heard)

    dm.solve(
        DATA, RING, 2, method=Probe, init=START, iterations=iterations + 1, tolerance=0, **keys
    )
    return [np.array(each[1:]) for each in zip(*states, strict=True)]


def test_the_age_of_a_message_is_uniform_up_to_the_delay():
    _, heard = probed(300, delay=3)
    ages = np.arange(300)[:, None, None] - heard
    assert np.bincount(ages[3:].ravel()) / ages[3:].size == pytest.approx([0.25] * 4, abs=0.03)
    assert heard.min() == 0
    assert not np.array_equal(heard, probed(300, delay=3, seed=1)[1])


def test_a_sleeping_agent_keeps_its_state_and_its_neighbours_what_it_last_sent():
    steps, heard = probed(300, activation=0.3)
    awake = np.diff(steps, axis=0, prepend=0) == 1
    assert awake[0].all()
    assert awake.mean() == pytest.approx(0.3, abs=0.03)
    last = np.maximum.accumulate(awake * np.arange(300)[:, None])
    neighbours = [sorted(RING[agent]) for agent in range(M)]
    assert np.array_equal(heard[awake], last[:, neighbours][awake])
    assert np.array_equal(heard[1:][~awake[1:]], heard[:-1][~awake[1:]])


@pytest.mark.parametrize(
    ("kind", "method", "keys"),
    [
        ("fixed", "tracking", {"delay": 3}),
        ("matchings", "tracking", {"activation": 0.6}),
        ("directed", "push_pull", {"activation": 0.7, "delay": 2, "link_failure": 0.1}),
    ],
)
def test_tracking_still_stops_at_the_pooled_fit(kind, method, keys):
    keys = keys | KINDS[kind][0] | {"rounds": 1, "step_size": 0.1, "tolerance": 1e-6}
    result = dm.solve(DATA, rank=2, method=method, truth="pooled", init="spectral", **keys)
    assert result.status == "converged"
    assert result.summary["worst_error"] < 1e-4


class PulledTracker(dm.Method[Counting]):
    """Tracking that pulls its tracker, and so loses its mean to late messages."""

    def start(self, given):
        loss, gradient = self.objective.evaluate(given)
        return Counting(given, loss, gradient, gradient)

    def step(self, state):
        factor, tracker = self.mix(state.factor - 0.1 * state.steps, state.steps)
        loss, gradient = self.objective.evaluate(factor)
        return Counting(factor, loss, tracker + gradient - state.heard, gradient)


@pytest.mark.parametrize(("delay", "status"), [(0, "converged"), (2, "iteration_limit")])
def test_a_method_that_late_messages_bring_to_rest_elsewhere_has_not_converged(delay, status):
    keys = {"method": PulledTracker, "init": START[0], "tolerance": 1e-6, "truth": "pooled"}
    result = dm.solve(DATA, RING, 2, rounds=1, delay=delay, **keys)
    assert (result.status, result.summary["relative_error"] < 1e-2) == (status, not delay)
    assert result.summary["consensus_error"] < 1e-4


@pytest.mark.parametrize("method", ["tracking", ADMM], ids=["tracking", "admm"])
@pytest.mark.parametrize("keys", [CONDITIONS["all"], {"compression": {"bits": 6}}], ids=len)
def test_a_run_resumes_bit_for_bit(tmp_path, method, keys):
    keys = keys | CLOCK | {"method": method, "rounds": 2, "step_size": 0.05, "truth": "pooled"}
    whole = dm.solve(DATA, RING, 2, iterations=20, out=tmp_path / "whole", **keys)
    dm.solve(DATA, RING, 2, iterations=9, out=tmp_path / "parts", checkpoint_every=7, **keys)
    (tmp_path / "parts/checkpoints/agent3-iteration9.npz").unlink()  # as if it had been killed
    parts = dm.solve(DATA, RING, 2, iterations=20, out=tmp_path / "parts", resume=True, **keys)
    assert np.array_equal(whole.factors, parts.factors)
    for name in whole.metrics.keys() - {"seconds"}:
        assert np.array_equal(whole.metrics[name], parts.metrics[name]), name
    for name in (name for name in whole.summary if name.startswith(("setup", "simulated"))):
        assert whole.summary[name] == parts.summary[name], name


def test_each_descent_of_a_search_begins_with_nothing_under_way():
    """A tracker starts anew in each, so a late part of the last one would shift its mean."""
    keys = {"method": "tracking", "loss": "soft_l1", "rounds": 1, "tolerance": 1e-6}
    prompt, late = (dm.solve(DATA, nx.complete_graph(M), 2, delay=d, **keys) for d in (0, 2))
    assert late.status == "converged"
    assert np.allclose(late.matrix(), prompt.matrix(), atol=1e-3)


@pytest.mark.parametrize(
    "change",
    [{"delay": 1}, {"activation": 0.5}, {"latency": 1}, {"faults": {"agents": [1]}}],
    ids=str,
)
def test_a_resume_under_other_conditions_is_refused_also_for_a_released_run(tmp_path, change):
    dm.run(experiment(iterations=2), out=tmp_path / "new")
    shutil.copytree(SAMPLES / "format1/tracking", tmp_path / "old")
    for config in tmp_path / "new/config.yaml", SAMPLES / "format1/tracking/config.yaml":
        out = tmp_path / ("new" if config.is_relative_to(tmp_path) else "old")
        with pytest.raises(dm.InputError, match=f"cannot resume: network.{next(iter(change))} was"):
            dm.run(config, {"network": change}, out=out, resume=True)


@pytest.mark.parametrize("attack", ["flip", "noise"])
def test_the_trimmed_mean_withstands_a_liar_and_dgd2_does_not(attack):
    config, settings = ROOT / "launch/trimmed_mean.yaml", {"network.faults.attack": attack}
    robust = dm.run(config, settings)
    assert (robust.status, robust.summary["faulty_agents"]) == ("converged", ["2"])
    assert robust.summary["worst_error"] < 1e-6
    plain = dm.run(config, settings | {"solver.method": "dgd2", "solver.iterations": 300})
    assert plain.status == "iteration_limit"
    assert plain.summary["relative_error"] > 0.01


def test_the_errors_are_those_of_the_honest_agents():
    truth, keys = START[0], {"step_size": 0.05, "iterations": 3, "rounds": 2, "init": START}
    result = dm.solve(DATA, RING, 2, truth=truth, faults={"agents": [1, 4]}, **keys)
    honest, target = result.factors[[0, 2, 3, 5]], truth @ truth.T
    errors = [np.linalg.norm(u @ u.T - target) for u in (honest.mean(axis=0), *honest)]
    found = result.summary["relative_error"], result.summary["worst_error"]
    assert found == pytest.approx([errors[0], max(errors[1:])] / np.linalg.norm(target))
    spread = np.linalg.norm(honest - honest.mean(axis=0)) / 2 / np.linalg.norm(honest.mean(axis=0))
    assert result.summary["consensus_error"] == pytest.approx(spread)
    assert result.summary["method"] == "dgd2"


OWN = """
import dmsense_mpi as dm

class Tagged(dm.Attack):
    def forge(self, message, neighbour):
        return 0 * message + 1000 * self.agent + 100 * neighbour + self.scale * self.iteration

class Mute(dm.Attack):
    def forge(self, message, neighbour):
        pass

class Broken(dm.Attack):
    def forge(self, message, neighbour):
        return message[self.missing]
"""


def test_an_attack_of_ones_own_comes_from_a_file_or_as_a_class(tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    exec(OWN, classes := {})
    for attack in f"{tmp_path}/mine.py:Tagged", classes["Tagged"]:
        _, heard = probed(3, faults={"agents": [2], "attack": attack, "scale": 2})
        assert heard[2].tolist() == [[2, 2], [2, 2104], [2, 2], [2304, 2], [2, 2], [2, 2]]


def test_the_stored_config_names_the_attacks_file_and_the_agents(tmp_path):
    (tmp_path / "mine.py").write_text(OWN.replace("1000 * self.agent + 100", "0.1"))
    (tmp_path / "net.yaml").write_text("neighbours: {Oslo: [b, c], b: [Oslo, c], c: [Oslo, b]}")
    document = experiment(iterations=3, step_size=0.01)
    faults = {"agents": ["oslo"], "attack": "mine.py:Tagged"}
    document["network"] = {"topology": "net.yaml", "faults": faults}
    first = dm.run(write_yaml(tmp_path / "run.yaml", document), out=tmp_path / "out")
    assert first.summary["faulty_agents"] == ["Oslo"]
    assert np.array_equal(first.factors, dm.run(tmp_path / "out/config.yaml").factors)
    with pytest.warns(UserWarning, match="goes on without"):
        assert dm.run(tmp_path / "run.yaml", without="b").summary["faulty_agents"] == ["Oslo"]
    with pytest.raises(dm.InputError, match="only faulty agents would be left"):
        dm.run(tmp_path / "run.yaml", without=["b", "c"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Mute", r"mine.py, line 9: Mute.forge must return numbers like those of the message"),
        ("Broken", "mine.py, line 14, in forge: AttributeError"),
        ("dm", "is no subclass of dmsense_mpi.Attack"),
    ],
)
def test_a_mistake_in_an_attack_is_named_with_its_line(tmp_path, name, cause):
    (tmp_path / "mine.py").write_text(OWN)
    with pytest.raises(dm.InputError, match=cause):
        probed(1, faults={"agents": [0], "attack": f"{tmp_path}/mine.py:{name}"})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"delay": 1, "method": "auto"}, "network.delay does not go with solver.method: auto"),
        ({"activation": 0.5, "rank": "auto"}, "activation does not go with solver.method: auto"),
        ({"faults": {"agents": [0]}, "method": "auto"}, "faults does not go with solver.method"),
        ({"delay": 1, "method": "extra"}, "extra, which would settle on a wrong answer"),
        ({"delay": 1, "gossip": "relay"}, "delay does not go with gossip: relay"),
        ({"delay": 1, "gossip": "chebyshev"}, "delay does not go with gossip: chebyshev"),
        ({"delay": 1, "target_rho": 0.1}, "delay does not go with network.target_rho"),
        ({"activation": 0.5, "compression_bits": 8}, "does not go with network.compression"),
        ({"delay": 1001}, "network.delay is '1001'"),
        ({"activation": 0}, "network.activation is '0'"),
        ({"faults": {"agents": [6]}}, "network.faults.agents: the topology has no agent '6'"),
        ({"faults": {"agents": [*range(M)]}}, "names every agent"),
        ({"faults": {"agents": [0], "attack": "flop"}}, "unknown attack 'flop'. Did you mean"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused_by_name(keys, cause):
    with pytest.raises(dm.InputError, match=cause):
        dm.solve(DATA, RING, **{"rank": 2} | keys)


def test_with_no_other_key_the_default_method_converges_although_agents_sleep():
    document = experiment(6, tolerance=1e-6)
    document["network"]["topology"]["weights"] = "lazy_metropolis"
    result = dm.run(document, {"network.activation": 0.5})
    assert (result.status, result.summary["rounds_per_mix"]) == ("converged", 1)
    assert result.summary["worst_error"] < 1e-4


def with_an_occasional_message(first, call):
    class Occasional(dm.Method):
        def start(self, given):
            return dm.State(given, np.ones(M))

        def step(self, state):
            send, ones = self.mix.exchange if call == "exchange" else self.mix, np.ones((M, 1))
            if first and self.iteration % 3 == 0:
                send(1000 * ones)
            assert send(ones).max() < 2
            if not first and self.iteration % 3 == 0:
                send(1000 * ones)
            return state

    return {"method": Occasional, "init": START, "iterations": 10, "rounds": 1}


@pytest.mark.parametrize(
    ("call", "keys"),
    [
        ("mix", {"delay": 2}),
        ("mix", {"activation": 0.5}),
        ("exchange", {"delay": 2}),
        ("exchange", {"link_failure": 0.5}),
        ("exchange", {"compression": {"keep": 0.5}}),
    ],
    ids=str,
)
def test_an_old_message_is_never_taken_for_another(call, keys):
    with pytest.raises(ValueError, match="neighbours would take one for the other"):
        dm.solve(DATA, RING, 2, **with_an_occasional_message(True, call) | keys)
    last = dm.solve(DATA, RING, 2, **with_an_occasional_message(False, call) | keys)
    assert last.summary["iterations"] == 10


def test_where_no_message_is_old_their_order_is_free():
    keys = with_an_occasional_message(True, "mix") | {"faults": {"agents": [0], "scale": 0}}
    assert dm.solve(DATA, RING, 2, **keys).summary["iterations"] == 10
