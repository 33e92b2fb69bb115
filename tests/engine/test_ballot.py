"""What a ballot makes of the agents' votes. on_ranks/ has how they travel."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from dmsense_mpi.engine.ballot import Ballot, Event
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.gossip.schedule import schedule_for
from dmsense_mpi.gossip.transport import LocalTransport
from dmsense_mpi.network.weights import from_graph
from dmsense_mpi.settings import Network
from tests.support import at_rest, method_on

REST = at_rest(3)


def new_method(**settings):
    schedule = schedule_for(from_graph(nx.path_graph(3)), Network(rounds=1), accuracy=0.1)
    return method_on(Mix(LocalTransport(schedule)), **settings)


def verdict(before, after, **settings):
    ballot = Ballot(new_method(**settings))
    ballot.open(before, after, [])
    return ballot.result()


def with_last(factor):
    return replace(REST, factor=REST.factor * np.array([1, 1, factor])[:, None, None])


def test_the_first_ballot_cannot_end_a_run():
    assert Ballot(new_method()).result() == ({Event.UNSETTLED}, False)


def test_agents_at_rest_in_one_place_have_converged_unless_the_tolerance_is_0():
    assert verdict(REST, REST) == (set(), True)
    assert verdict(REST, REST, tolerance=0) == ({Event.UNSETTLED}, False)


def test_one_agent_that_still_moves_is_enough():
    assert verdict(with_last(1 + 1e-6), REST) == ({Event.UNSETTLED}, False)


@pytest.mark.parametrize(("apart", "converged"), [(1e-6, False), (1e-13, True)])
def test_agents_at_rest_must_agree_to_the_tolerance(apart, converged):
    assert verdict(with_last(1 + apart), with_last(1 + apart)) == (set(), converged)


def test_rest_at_the_loss_of_zero_is_no_convergence():
    at_zero = replace(REST, loss=new_method().objective.value(0 * REST.factor))
    assert verdict(at_zero, at_zero) == (set(), False)


@pytest.mark.parametrize("bad", [np.nan, 1e200])
def test_one_agents_overflow_is_divergence(bad):
    assert verdict(REST, with_last(bad)) == ({Event.DIVERGED, Event.UNSETTLED}, False)


def test_a_resumed_ballot_keeps_its_verdict_but_not_the_earlier_jobs_interruption():
    first, second = new_method(), new_method()
    Ballot(first).open(REST, REST, [Event.INTERRUPTED, Event.CHECKPOINT])
    ballot = Ballot(second)
    ballot.restore(first.mix.header, opened=0)
    assert ballot.result() == (set(), True)
