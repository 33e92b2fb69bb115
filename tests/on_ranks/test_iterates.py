"""MPI ranks, the local backend and a naive reference all compute the same iterates."""

from contextlib import closing
from functools import partial

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.gossip.schedule import schedule_for
from dmsense_mpi.gossip.transport import LocalTransport
from dmsense_mpi.mpi import team
from dmsense_mpi.mpi.transport import MpiTransport
from dmsense_mpi.mpi.waiting import Waiter
from dmsense_mpi.network.weights import from_graph
from dmsense_mpi.settings import Network
from tests import networks
from tests.on_ranks.sizes import on, own_share
from tests.support import (
    RECORDED,
    assert_repeats,
    dense_problem,
    measured,
    metropolis,
    naive_dgd2,
    relative_distance,
)


@pytest.mark.open_mpi
@pytest.mark.parametrize("agents", [on(1, 1), on(2, 1), on(2, 2), on(4, 3), on(6, 6), on(9, 8)])
def test_dgd2_is_the_papers_equation_3(comm, agents):
    graph = nx.lollipop_graph(3, agents - 3) if agents > 2 else nx.path_graph(agents)
    _, shares = dense_problem(range(20, 20 + 3 * agents, 3), complex_valued=agents % 3 == 0)
    start = np.random.default_rng(1).normal(size=(agents, 6, 3)) / 4
    mixing = np.linalg.matrix_power(metropolis(graph), 4)
    expected = naive_dgd2(shares, mixing, start, 0.1, 12)
    assert relative_distance(expected, start) > 0.1

    data = measured(shares)
    settings = {"init": start, "step_size": 0.1, "rounds": 4, "iterations": 12}
    on_ranks = dm.solve(own_share(data, comm), graph, 3, comm=comm, **settings)
    assert np.abs(on_ranks.factors - expected).max() < 1e-12
    if comm.rank == 0:
        assert np.abs(dm.solve(data, graph, 3, **settings).factors - expected).max() < 1e-12


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "dgd2", "init": "spectral", "init_iterations": 20, "gossip": "chebyshev"},
        {"method": "tracking", "link_failure": 0.2},
        {"method": "auto", "link_failure": 0.2},
        {"method": "auto", "gossip": "chebyshev"},
        {"method": "auto"},
        {"method": "tracking", "gossip": "relay"},
    ],
    ids=str,
)
@pytest.mark.mpi(min_size=5)
def test_both_backends_converge_alike(comm, settings):
    truth, shares = dense_problem([60] * 4)
    data, graph = measured(shares), nx.path_graph(4)
    settings = settings | {"truth": truth, "tolerance": 1e-7}
    on_ranks = dm.solve(own_share(data, comm), graph, 2, comm=comm, **settings)
    assert on_ranks.status == "converged"
    assert on_ranks.summary["relative_error"] < 1e-5
    if comm.rank == 0:
        local = dm.solve(data, graph, 2, **settings)
        for key in ("iterations", "gossip_rounds", "gradient_evaluations", "bytes_sent"):
            assert local.summary[key] == on_ranks.summary[key]
        assert np.abs(local.factors - on_ranks.factors).max() < 1e-9


@pytest.mark.parametrize("gossip", ["plain", "chebyshev"])
@pytest.mark.mpi(min_size=6)
@pytest.mark.open_mpi
def test_large_messages_are_not_overwritten_in_flight(comm, gossip):
    """At this size MPI reads from the sender's buffer, and the hub is slower than the leaves."""
    graph = nx.lollipop_graph(4, 2)
    schedule = schedule_for(from_graph(graph), Network(rounds=5, gossip=gossip), accuracy=0.1)
    eigenvalues, vectors = np.linalg.eigh(metropolis(graph))
    mixing = (vectors * schedule.polynomial(5)(eigenvalues)) @ vectors.T
    rng = np.random.default_rng(0)
    with closing(MpiTransport(schedule, 0, Waiter(comm), comm.rank, 0)) as transport:
        mix = Mix(transport)
        for _ in range(10):
            stack = np.asfortranarray(rng.normal(size=(6, 2000, 10)))
            mixed = mix(stack[comm.rank, None])
            assert np.abs(mixed - np.tensordot(mixing[comm.rank], stack, 1)).max() < 1e-12


@pytest.mark.parametrize(
    "graph",
    [
        on(1, nx.path_graph(1)),
        on(2, nx.path_graph(2)),
        on(7, nx.star_graph(6)),
        on(8, nx.cycle_graph(8)),
        on(7, nx.barbell_graph(3, 1)),
    ],
    ids=str,
)
@pytest.mark.open_mpi
def test_a_total_has_the_same_bits_on_every_rank_and_in_process(comm, graph):
    schedule, rng = schedule_for(from_graph(graph), Network(), 0.1), np.random.default_rng(0)
    with closing(MpiTransport(schedule, 0, Waiter(comm), comm.rank, 0)) as transport:
        mix, local = Mix(transport), Mix(LocalTransport(schedule, 0))
        for size in [1, 20_000] * 3:
            stack = rng.normal(size=(len(graph), size))
            total = mix.total(stack[comm.rank, None])[0]
            mix(stack[comm.rank, None])  # gossip shares the links
            assert np.abs(total - stack.sum(axis=0)).max() < 1e-13
            assert np.array_equal(total, local.total(stack)[0])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("method", "rank"), [on(3, "auto", 1), on(4, "auto", "auto"), on(4, "tracking", 1)]
)
def test_the_rank_is_judged_alike_on_both_backends(comm, method, rank):
    data = measured(dense_problem([50, 70, 90], noise=0.05)[1])
    solve = partial(dm.solve, graph=nx.path_graph(3), rank=rank, method=method, tolerance=1e-7)
    on_ranks = solve(own_share(data, comm), comm=comm)
    assert on_ranks.status == "converged"
    assert on_ranks.summary["rank"] == (1 if rank == 1 else 2)
    assert ("rank_too_low" in on_ranks.summary["warning_codes"]) == (rank == 1)
    assert method != "auto" or (on_ranks.factors == on_ranks.factors[0]).all()
    if comm.rank == 0:
        assert relative_distance(on_ranks.matrix(), solve(data).matrix()) < 1e-6


@pytest.mark.mpi(min_size=3)
@pytest.mark.open_mpi
def test_one_ranks_bad_input_is_raised_on_all_and_leaves_the_communicator_usable(comm):
    _, shares = dense_problem([30], dimension=5 if comm.rank == 1 else 6)
    with pytest.raises(dm.InputError, match=r"agent 1.*5"):
        dm.solve(measured(shares)[0], nx.path_graph(3), 2, comm=comm)
    with pytest.raises(dm.InputError, match=r"needs 6 ranks .* or 5, but it was started with 3"):
        dm.solve(measured(shares)[0], nx.path_graph(5), 2, comm=comm)
    with pytest.raises(dm.InputError, match="rank 0 only logs and its data would be left out"):
        dm.solve(measured(shares)[0], nx.path_graph(2), 2, comm=comm)
    with pytest.raises(dm.InputError, match="5 agents left"):
        dm.solve(measured(shares)[0], nx.cycle_graph(6), 2, comm=comm, without=0)
    assert comm.allreduce(1) == 3


@pytest.mark.mpi(min_size=3)
def test_objects_that_travel_in_many_pieces_arrive_whole(comm, monkeypatch):
    monkeypatch.setattr(team, "PIECE_BYTES", 100)
    with team.MpiTeam.guarded(comm) as ranks:
        shared = ranks.share(ranks.collect([list(range(500 * comm.rank))]))
    assert shared == [[], list(range(500)), list(range(1000))]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.mpi(min_size=4)
@pytest.mark.parametrize("lost", [0, 1])
def test_a_script_with_a_rank_for_each_agent_goes_on_without_one(comm, lost):
    data, graph = measured(dense_problem([50, 70, 90, 60], noise=0.05)[1]), nx.cycle_graph(4)
    result = dm.solve(data[comm.rank], graph, 2, method="auto", comm=comm, without=lost)
    assert result.summary["lost_agents"] == [str(lost)]
    if comm.rank == 1:
        left = dm.solve(data[:lost] + data[lost + 1 :], nx.path_graph(3), 2, method="auto")
        assert relative_distance(result.matrix(), left.matrix()) < 1e-6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.mpi(min_size=4)
def test_a_search_begun_in_process_goes_on_alike_on_ranks(comm, tmp_path):
    data = measured(dense_problem([50, 70, 90], noise=0.05)[1])
    solve = partial(dm.solve, graph=nx.path_graph(3), rank="auto", method="auto")
    if comm.rank == 0:
        local = solve(data)
        solve(data, iterations=local.summary["iterations"] // 2, out=tmp_path)
    on_ranks = solve(own_share(data, comm), comm=comm, out=tmp_path, resume=True)
    if comm.rank == 0:
        assert (on_ranks.status, on_ranks.summary["rank"]) == ("converged", 2)
        assert relative_distance(on_ranks.matrix(), local.matrix()) < 1e-7


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.mpi(min_size=4)
def test_the_recorded_runs_repeat_on_ranks(comm):
    for run in RECORDED.values():
        if run["experiment"]["network"]["topology"]["agents"] == 3:
            assert_repeats(run, dm.run(run["experiment"], comm=comm))


@pytest.mark.parametrize("kind", ["directed", "listed"])
@pytest.mark.mpi(min_size=networks.M)
def test_coded_streams_resume_on_ranks_from_either_backend(comm, tmp_path, kind):
    data, keys = measured(networks.SHARES), networks.KINDS[kind][0] | networks.EXTRAS[3]
    solve = partial(dm.solve, rank=2, method="push_pull", rounds=2, step_size=0.05, **keys)
    on_ranks = partial(solve, data[comm.rank], comm=comm, init=networks.START)
    whole = on_ranks(iterations=20)
    on_ranks(iterations=7, out=tmp_path / "ranks")
    if comm.rank == 0:
        solve(data, init=networks.START, iterations=7, out=tmp_path / "local")
    for folder, rounding in ("ranks", 0), ("local", 1e-12):
        resumed = on_ranks(iterations=20, out=tmp_path / folder, resume=True)
        assert np.abs(resumed.factors - whole.factors).max() <= rounding
        assert resumed.summary["bytes_sent"] == whole.summary["bytes_sent"]
