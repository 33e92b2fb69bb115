"""What a run asks of MPI, seen from the communicator that it is given."""

from collections import Counter
from fractions import Fraction
from itertools import cycle
from typing import NamedTuple

import networkx as nx
import numpy as np
import pytest
from mpi4py import MPI

import dmsense_mpi as dm
from tests import networks
from tests.conditions import ADMM
from tests.support import dense_problem, experiment, measured, relative_distance

GRAPH = nx.lollipop_graph(3, 2)
NONBLOCKING_SENDS = {"Isend", "Issend", "Send_init"}
POINT_TO_POINT = NONBLOCKING_SENDS | {"Irecv", "Recv_init", "Iprobe"}


class Call(NamedTuple):
    name: str
    peer: int | None = None
    size: int = 0


@pytest.fixture
def watch(monkeypatch):
    """Wrap a communicator. Each call on it or its copies is listed, a persistent one per start."""
    calls, persistent = [], {}

    class Watched(MPI.Intracomm):
        def __getattribute__(self, name):
            target = super().__getattribute__(name)
            if name.startswith("_") or not callable(target):
                return target

            def listed(*arguments, **options):
                result, call = target(*arguments, **options), Call(name)
                if name in NONBLOCKING_SENDS:
                    call = Call(name, arguments[1], getattr(arguments[0], "nbytes", 0))
                if name.endswith("_init"):
                    persistent[id(result)] = call
                else:
                    calls.append(call)
                return result

            return listed

    class Started(MPI.Prequest):
        @classmethod
        def Startall(cls, requests):
            calls.extend(persistent[id(request)] for request in requests)
            super().Startall(requests)

    monkeypatch.setattr(MPI, "Prequest", Started)
    return lambda comm: (Watched(comm), calls)


def watched_run(watch, comm, **settings):
    """The result, and this rank's calls from its first gossip round to its last."""
    watched, calls = watch(comm)
    data = [None, *measured(dense_problem([40] * 5, dimension=12)[1])]
    result = dm.solve(data[comm.rank], GRAPH, 2, comm=watched, **settings)
    assert "Free" in {call.name for call in calls}  # so collective calls are seen
    rounds = [i for i, call in enumerate(calls) if call.name.endswith("_init")]
    return result, calls[rounds[0] : rounds[-1] + 1] if rounds else []


def to_agents(calls):
    return [call for call in calls if call.name in NONBLOCKING_SENDS and call.peer != 0]


@pytest.mark.mpi(min_size=6)
def test_dgd2_takes_exactly_2k_rounds_per_iteration_over_graph_links(comm, watch):
    result, calls = watched_run(watch, comm, rounds=4, step_size=0.1, iterations=25)
    neighbours = [agent + 1 for agent in GRAPH[comm.rank - 1]] if comm.rank else []
    assert Counter(call.peer for call in to_agents(calls)) == dict.fromkeys(neighbours, 2 * 4 * 25)
    assert {call.name for call in calls} <= POINT_TO_POINT
    assert result.summary["gossip_rounds"] == 2 * 4 * 25


@pytest.mark.parametrize(
    ("method", "gossip"),
    [("dgd2", "chebyshev"), ("tracking", "relay"), ("auto", "chebyshev"), ("auto", "relay")],
)
@pytest.mark.mpi(min_size=6)
def test_every_method_sends_small_messages_to_neighbours_and_counts_them(
    comm, watch, method, gossip
):
    step = 0.1 if method == "dgd2" else "auto"  # which is relayed under any gossip
    keys = {"method": method, "gossip": gossip, "step_size": step}
    result, calls = watched_run(watch, comm, iterations=10, **keys)
    sends = to_agents(calls)
    assert {call.name for call in calls} <= POINT_TO_POINT
    assert all(GRAPH.has_edge(comm.rank - 1, call.peer - 1) for call in sends)
    assert all(call.size <= 8 * (4 * 12 * 2 + 40) for call in sends)  # four blocks and scalars
    counts, sizes = comm.allreduce(np.array([len(sends), sum(call.size for call in sends)]))
    per_round = 2 * len(GRAPH.edges) if gossip == "chebyshev" else Fraction(2 * 4, 3)  # the tree's
    assert counts == per_round * result.summary["gossip_rounds"]
    assert sizes == result.summary["bytes_sent"]


@pytest.mark.parametrize(("noise", "rank", "limit"), [(0, 4, 1.5e6), (0.1, 2, 3e6)])
@pytest.mark.mpi(min_size=9)
def test_auto_solves_the_papers_problem_in_few_bytes_its_search_included(
    comm, watch, noise, rank, limit
):
    watched, calls = watch(comm)
    synthetic = {"dimension": 50, "rank": 2, "measurements": 1000, "noise": noise}
    document = experiment(8, method="auto", rank=rank) | {"data": {"synthetic": synthetic}}
    summary = dm.run(document, comm=watched).summary
    sends = [call for call in to_agents(calls) if call.name == "Send_init"]
    assert summary["status"] == "converged"
    assert all((call.peer - comm.rank) % 8 in (1, 7) for call in sends)
    assert comm.allreduce(sum(call.size for call in sends)) == summary["bytes_sent"] <= limit


def messages(calls, comm):
    """What all agents sent each other but beacons, agent by agent: sender, receiver and bytes."""
    sends = [call for call in calls if call.name == "Send_init"]
    parts = comm.allgather([(comm.rank - 1, call.peer - 1, call.size) for call in sends])
    return [message for part in parts for message in part]


# Each kind of network once with whole messages and once with coded ones. Links fail in one of them.
WHOLE, CODED = cycle(networks.EXTRAS[:2]), cycle(networks.EXTRAS[:1:-1])
NETWORKS = [(kind, next(extras)) for kind in networks.KINDS for extras in (WHOLE, CODED)]


@pytest.mark.parametrize(("kind", "extra"), NETWORKS, ids=str)
@pytest.mark.mpi(min_size=networks.M + 1)
def test_iterates_and_messages_are_the_naive_ones_on_each_network(comm, watch, kind, extra):
    (watched, calls), own = watch(comm), [None, *measured(networks.SHARES)][comm.rank]
    for keywords, factors, sent in networks.cases(kind, extra):
        calls.clear()
        result = dm.solve(own, comm=watched, **keywords)
        assert np.abs(result.factors - factors).max() < 1e-12
        assert messages(calls, comm) == sorted(sent, key=lambda message: message[0])
        assert result.summary["bytes_sent"] == sum(size for _, _, size in sent)


PUSH_PULL = {"method": "push_pull", "init": "spectral", "rounds": 5}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {"method": "auto"}) for kind in ("directed", "matchings", "one peer")),
        *((kind, PUSH_PULL) for kind in ("listed", "listed arcs")),
    ],
    ids=str,
)
@pytest.mark.mpi(min_size=networks.M + 1)
def test_starts_sums_and_ballots_keep_to_the_links_and_end_alike(comm, watch, kind, settings):
    (watched, calls), (keywords, rounds) = watch(comm), networks.KINDS[kind]
    data, keywords = measured(networks.SHARES), keywords | settings | {"rank": 2, "tolerance": 1e-6}
    result = dm.solve([None, *data][comm.rank], comm=watched, **keywords)
    sent = messages(calls, comm)
    assert result.status == "converged"
    assert {(a, b) for a, b, _ in sent} <= {arc for each in rounds for arc in each.arcs}
    assert result.summary["bytes_sent"] == sum(size for _, _, size in sent)
    if comm.rank == 0:
        local = dm.solve(data, **keywords)
        for key in ("iterations", "gossip_rounds", "bytes_sent"):
            assert local.summary[key] == result.summary[key]
        assert relative_distance(local.matrix(), result.matrix()) < 1e-9


@pytest.mark.parametrize("method", ["tracking", ADMM], ids=len)
@pytest.mark.mpi(min_size=6)
def test_a_sleeping_agent_sends_only_its_votes_and_the_clock_adds_no_byte(comm, watch, method):
    keys = {"activation": 0.5, "delay": 2, "latency": 1, "step_size": 0.1, "iterations": 10}
    result, calls = watched_run(watch, comm, method=method, **keys)
    sizes = comm.allreduce([call.size for call in to_agents(calls)])
    assert {*sizes} == {networks.HEADER, networks.HEADER + 8 * 24 * (1 + (method == "tracking"))}
    assert sum(sizes) == result.summary["bytes_sent"]
