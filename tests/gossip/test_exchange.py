"""`mix.exchange`: a message of its own for each link."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from tests import networks
from tests.conditions import ADMM
from tests.networks import HEADER, LOLLIPOP, SHARES, START, M, mix_on
from tests.support import ROOT, experiment, measured, metropolis, write_yaml


def test_the_slots_list_each_agents_neighbours_and_weights():
    mix, matrix = mix_on(LOLLIPOP), metropolis(LOLLIPOP)
    assert mix.agents.tolist() == [*range(M)]
    for agent in range(M):
        own = sorted(LOLLIPOP[agent])
        unused = 3 - len(own)
        assert mix.neighbours[agent].tolist() == own + [-1] * unused
        assert mix.weights[agent].tolist() == [*matrix[agent, own], *[0] * unused]


@pytest.mark.parametrize("dtype", [float, complex, np.float32, np.int8, bool])
@pytest.mark.parametrize("shape", [(), (5,), (3, 2)])
def test_each_neighbour_gets_its_own_message_at_its_true_bytes(rng, dtype, shape):
    mix = mix_on(LOLLIPOP)
    messages = (9 * rng.normal(size=(M, 3, *shape))).astype(dtype)
    received = mix.exchange(messages)
    expected = np.zeros_like(messages)
    for a, b in LOLLIPOP.to_directed().edges:
        expected[b, sorted(LOLLIPOP[b]).index(a)] = messages[a, sorted(LOLLIPOP[a]).index(b)]
    assert received.dtype == dtype
    assert np.array_equal(received, expected)
    assert (mix.rounds, mix.transport.bytes_sent.sum()) == (1, 12 * messages[0, 0].nbytes)


def test_one_slot_stands_for_all_and_a_weighted_sum_of_them_is_a_round_of_gossip():
    mix = mix_on(LOLLIPOP)
    apart = mix.exchange(START[:, None]) - START[:, None]
    mixed = START + np.einsum("ks,ksdr->kdr", mix.weights, apart)
    assert np.allclose(mixed, np.einsum("ij,jdr->idr", metropolis(LOLLIPOP), START))


@pytest.mark.parametrize("messages", [START, np.zeros(M), np.full((M, 3), "text")])
def test_messages_that_are_not_in_slots_are_refused(messages):
    with pytest.raises(ValueError, match=r"with \(k, D\) = \(6, 3\)"):
        mix_on(LOLLIPOP).exchange(messages)


@pytest.mark.parametrize(
    ("kind", "cause"), [("directed", "a directed topology"), ("matchings", "network.sequence")]
)
def test_links_that_are_one_way_or_take_turns_are_refused(kind, cause):
    with pytest.raises(dm.InputError, match=f"mix.exchange needs .* and not {cause}"):
        dm.solve(measured(SHARES), rank=2, method=Directed, **networks.KINDS[kind][0])


class Directed(dm.Method):
    directed = True

    def start(self, given):
        return self.mix.exchange(np.ones((M, 1)))

    step = None


@pytest.mark.parametrize(
    "keys", [{}, {"compression": {"bits": 8}}, {"delay": 2, "activation": 0.8}], ids=str
)
def test_admm_reaches_the_pooled_fit_of_noisy_data(keys):
    result = dm.run(ROOT / "launch/admm.yaml", {"network": keys, "solver.tolerance": 1e-7})
    assert result.status == "converged"
    assert result.summary["worst_error"] < 1e-6 < result.summary["misfit"]
    message = 8 + 40 if "compression" in keys else 8 * 40
    if "delay" not in keys:
        assert np.diff(result.metrics["bytes_sent"]).min() == 16 * (HEADER + message)


def test_a_lone_agent_exchanges_nothing():
    result = dm.run(experiment(1, "complete", method=ADMM, tolerance=1e-6), {"network.delay": 2})
    assert (result.status, result.summary["bytes_sent"]) == ("converged", 0)


def test_check_forecasts_the_bytes_of_an_exchange(tmp_path, command):
    config = write_yaml(tmp_path / "admm.yaml", experiment(4, method=ADMM))
    assert "1 rounds; 448 B from the busiest agent, 1.79 kB in all" in command("check", config)


@pytest.mark.parametrize("name", ["admm.py", "trimmed_mean.py"])
def test_the_examples_are_short(name):
    assert len((ROOT / "launch" / name).read_text("utf-8").splitlines()) < 50


@dataclass(frozen=True, eq=False)
class Noted(dm.State):
    number: np.ndarray


class Reading(dm.Method[Noted]):
    """Its loss comes from its own measurements."""

    log_columns = ("number",)

    def start(self, given):
        return self.step(dm.State(given, None))

    def step(self, state):
        pairs = zip(self.measurements, self.mix(state.factor), strict=True)
        loss = [own.weight @ (own.operator.measure(u) - own.y) ** 2 / 4 for own, u in pairs]
        return Noted(state.factor, np.array(loss), np.full(len(loss), self.iteration))


def test_a_method_reads_its_measurements_and_the_iterations_number_also_after_a_resume(tmp_path):
    keys = {"method": Reading, "init": START[0], "out": tmp_path, "tolerance": 0}
    dm.solve(measured(SHARES), nx.cycle_graph(M), 2, iterations=2, **keys)
    result = dm.solve(measured(SHARES), nx.cycle_graph(M), 2, iterations=4, resume=True, **keys)
    assert result.metrics["number"].tolist() == [0, 0, 1, 2, 3]
    assert result.metrics["loss"][1] == pytest.approx(result.summary["loss"])


def test_coded_copies_on_links_that_fail_are_refused():
    with pytest.raises(dm.InputError, match="both compression and link_failure"):
        dm.run(experiment(method=ADMM), {"network": {"compression.bits": 4, "link_failure": 0.1}})
