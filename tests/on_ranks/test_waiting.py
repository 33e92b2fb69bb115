"""How a rank waits, on a clock that only its own yields and sleeps move."""

from types import SimpleNamespace

import pytest
from mpi4py import MPI

from dmsense_mpi.mpi import waiting

pytestmark = pytest.mark.mpi(min_size=1)


@pytest.fixture
def yields_in(monkeypatch):
    """The yields in so many waits of one poll, if the n-th takes `slowness(n)` seconds."""
    waiter, state = waiting.Waiter(MPI.COMM_SELF), SimpleNamespace(now=1.0, done=False, yields=0)

    def pause(seconds):
        state.now, state.done = state.now + seconds, True

    def count(waits, slowness):
        def give_way():
            state.yields += 1
            pause(slowness(state.yields))

        monkeypatch.setattr(waiting, "os", SimpleNamespace(sched_yield=give_way))
        state.yields = 0
        for _ in range(waits):
            state.done = False
            waiter.wait([], [])
        return state.yields

    requests = SimpleNamespace(Testall=lambda _: state.done)
    monkeypatch.setattr(waiting, "MPI", SimpleNamespace(**vars(MPI) | {"Request": requests}))
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: state.now, sleep=pause))
    return count


def test_a_rank_keeps_yielding_while_that_is_seldom_slow(yields_in):
    assert yields_in(1000, lambda n: 1e-5 if n % 20 else 4e-3) == 1000


def test_it_sleeps_while_others_keep_the_core_and_yields_again_once_they_are_gone(yields_in):
    assert yields_in(1000, lambda n: 1e-5 if n % 2 else 4e-3) < 20
    assert yields_in(20_000, lambda n: 1e-5) > 10_000
