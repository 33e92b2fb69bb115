"""Maxima and votes, as they travel from rank to rank along a path."""

from collections import Counter
from contextlib import closing, contextmanager

import networkx as nx
import numpy as np
import pytest

from dmsense_mpi.engine.ballot import Ballot, Event
from dmsense_mpi.experiment.networks import with_sequence
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.gossip.schedule import schedule_for
from dmsense_mpi.mpi.transport import MpiTransport
from dmsense_mpi.mpi.waiting import Waiter
from dmsense_mpi.network.weights import from_graph
from dmsense_mpi.settings import Compression, Network
from tests.support import at_rest, method_on

AGENTS = 6


@contextmanager
def mix_on(comm):
    schedule = schedule_for(from_graph(nx.path_graph(AGENTS)), Network(rounds=1), accuracy=0.1)
    with closing(MpiTransport(schedule, 0, Waiter(comm), comm.rank, 0)) as transport:
        yield Mix(transport)


def test_maxima_cross_the_whole_path_in_a_diameter_of_rounds(first_ranks):
    if not (comm := first_ranks(AGENTS)):
        return
    with mix_on(comm) as mix:
        (maxima,) = mix.agree(np.array([[comm.rank, -comm.rank, np.sqrt(comm.rank % 4)]]))
    assert maxima.tolist() == [[AGENTS - 1, 0, np.sqrt(3)]]
    assert mix.rounds == AGENTS - 1


def test_a_vote_moves_one_link_in_a_round_and_the_ballot_closes_once_all_have_it(first_ranks):
    if not (comm := first_ranks(AGENTS)):
        return
    with mix_on(comm) as mix:
        ballot, state = Ballot(method_on(mix)), at_rest(1)
        ballot.open(state, state, [Event.CHECKPOINT] if comm.rank == 0 else [])
        for rounds in range(1, AGENTS):
            assert not ballot.closed()
            mix(state.factor)
            assert (Event.CHECKPOINT in ballot.result()[0]) == (comm.rank <= rounds)
        assert ballot.closed()


@pytest.mark.parametrize(("last_factor", "converged"), [(1, True), (1 + 1e-6, False)])
def test_one_agent_far_away_that_rests_elsewhere_holds_all_back(
    first_ranks, last_factor, converged
):
    if not (comm := first_ranks(AGENTS)):
        return
    with mix_on(comm) as mix:
        ballot = Ballot(method_on(mix))
        state = at_rest(1, last_factor if comm.rank == AGENTS - 1 else 1)
        ballot.open(state, state, [])
        while not ballot.closed():
            mix(state.factor)
    assert ballot.result() == (set(), converged)


@pytest.mark.parametrize("coding", [None, Compression(bits=2)])
@pytest.mark.parametrize(
    ("graph", "sequence"),
    [
        (nx.cycle_graph(AGENTS, nx.DiGraph), None),
        (nx.lollipop_graph(3, AGENTS - 3), "matchings"),
        (nx.complete_graph(AGENTS), "one_peer"),
    ],
)
def test_any_agents_vote_reaches_all_in_time_from_any_round(first_ranks, graph, sequence, coding):
    if not (comm := first_ranks(AGENTS)):
        return
    topology = with_sequence(from_graph(graph), sequence)
    schedule = schedule_for(topology, Network(rounds=1, compression=coding), accuracy=0.1)
    with closing(MpiTransport(schedule, 0, Waiter(comm), comm.rank, 0)) as transport:
        mix, state = Mix(transport), at_rest(1)
        ballot = Ballot(method_on(mix))
        for voter in np.repeat(range(AGENTS), len(topology.rounds)):
            ballot.open(state, state, [Event.CHECKPOINT] if comm.rank == voter else [])
            while not ballot.closed():
                mix.streams = Counter()
                mix(state.factor)
            assert Event.CHECKPOINT in ballot.result()[0]
            mix(state.factor)  # so that the next ballot opens at another round
