"""Maxima and votes, as they travel from rank to rank."""

from dataclasses import dataclass, replace

import networkx as nx
import numpy as np
import pytest
from mpi4py import MPI

import dmsense_mpi as dm
from dmsense_mpi.methods.lbfgs import Memory
from tests.support import dense_problem, measured, relative_distance

AGENTS, RANK = 6, MPI.COMM_WORLD.rank


# The start of `solve` meets these.
DATA = measured([(a, a[:, 0, 0] + a[:, 1, 1]) for a, _ in dense_problem([30] * AGENTS)[1]])
pytestmark = [pytest.mark.mpi(min_size=AGENTS), pytest.mark.filterwarnings("ignore::UserWarning")]


class Resting(dm.Method):
    """It mixes, but stays where it started."""

    def start(self, given):
        return dm.State(self.start_and_step(given)[0], np.ones(1))

    def step(self, state):
        self.mix(state.factor)
        return state


class Agreeing(Resting):
    def step(self, state):
        (Agreeing.maxima,) = self.mix.agree(np.array([[RANK, -RANK, np.sqrt(RANK % 4)]]))
        return state


class Diverging(Resting):
    """Each voter diverges in another round. Its messages stay finite, so only its vote tells."""

    directed, steps = True, 0

    @dataclass
    class Options:
        voter: int = 0

    def step(self, state):
        self.mix(np.ones_like(state.factor))
        Diverging.steps += 1
        diverged = self.options.voter == RANK < Diverging.steps
        return replace(state, factor=np.nan * state.factor) if diverged else state


def solve(comm, graph, method, last_factor=1, **keys):
    init = np.stack([np.eye(6, 2)] * AGENTS)
    init[-1] *= last_factor
    keys = {"init": init, "step_size": 0.1, "rounds": 1, "iterations": 60} | keys
    return dm.solve(DATA[comm.rank], graph, 2, method=method, comm=comm, **keys)


def test_maxima_cross_the_whole_path_in_a_diameter_of_rounds(comm):
    result = solve(comm, nx.path_graph(AGENTS), Agreeing, iterations=1)
    assert comm.allgather(Agreeing.maxima.tolist()) == [[[AGENTS - 1, 0, np.sqrt(3)]]] * AGENTS
    assert np.diff(result.metrics["gossip_rounds"]).tolist() == [AGENTS - 1]


@pytest.mark.parametrize(("last_factor", "converged"), [(1, True), (1 + 1e-6, False)])
def test_one_agent_far_away_that_rests_elsewhere_holds_all_back(comm, last_factor, converged):
    result = solve(comm, nx.path_graph(AGENTS), Resting, last_factor)
    assert (result.status == "converged") == converged


@pytest.mark.parametrize(
    ("graph", "sequence", "compression"),
    [
        (nx.path_graph(AGENTS), None, None),
        (nx.cycle_graph(AGENTS, nx.DiGraph), None, {"bits": 2}),
        (nx.lollipop_graph(3, AGENTS - 3), "matchings", None),
        (nx.complete_graph(AGENTS), "one_peer", {"bits": 2}),
    ],
)
def test_any_agents_vote_stops_all_at_one_iteration(comm, graph, sequence, compression):
    keys = {"sequence": sequence, "compression": compression, "tolerance": 0}
    for voter in range(AGENTS):
        Diverging.steps = 0
        assert solve(comm, graph, Diverging, options={"voter": voter}, **keys).status == "diverged"
        assert voter < min(steps := comm.allgather(Diverging.steps)) == max(steps) < 60


def test_newton_steps_go_on_where_a_rank_rounds_otherwise(comm, monkeypatch):
    truth, shares = dense_problem([40] * AGENTS, 12)
    exact = Memory.step
    monkeypatch.setattr(Memory, "step", lambda *given: exact(*given) * (1 + 1e-3 * (RANK == 3)))
    result = dm.solve(measured(shares)[RANK], nx.path_graph(AGENTS), 2, comm=comm, coarse=True)
    assert result.summary["iterations"] < 20
    assert relative_distance(result.matrix(), truth @ truth.T) < 1e-9
