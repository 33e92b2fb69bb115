"""The one way in which a rank waits: it gives up the core, and notices a peer that fell silent."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import NamedTuple

from mpi4py import MPI

from dmsense_mpi.errors import DmsenseError, InputError
from dmsense_mpi.gossip.mix import OUT_OF_STEP
from dmsense_mpi.mpi.environment import LONGEST_TICK


class Tag(IntEnum):
    GOSSIP = 1
    REPORT = 2
    ALIVE = 3
    OBJECT = 4
    FAILED = 5
    STOP = 6


class SilenceError(DmsenseError):
    """A rank has given no sign of life for so many seconds."""

    def __init__(self, label: str, rank: int, seconds: float) -> None:
        super().__init__(label, rank, seconds)
        self.label, self.rank, self.how = label, rank, f"has been silent for {seconds:.3g} s"

    def __str__(self) -> str:
        return (
            f"{self.label} {self.how}, so the run ends. Check that host, or raise `timeout` if it "
            "is only slow. --resume continues from the last checkpoint."
        )


class Pace(NamedTuple):
    """How eagerly a rank polls."""

    yields: int  # before the first sleep
    shortest_sleep: float


SHARED_CORE = Pace(200, 1e-4)
OWN_CORE = Pace(10_000, 1e-4)  # some milliseconds: waking up, maybe on another core, costs more
BACKGROUND = Pace(200, 1e-3)  # for the logger, whose every waking may interrupt an agent
_LONGEST_SLEEP = 1e-2
_TIME_SLICE = 1e-3  # seconds: a yield that takes longer has let a busy process run
_FADING, _OFTEN = 0.9, 2.5  # such yields count less with each wait, and these are one wait in four
_RESPITE = 1.0  # seconds for which a rank then only sleeps
_BEACONS_PER_TIMEOUT, _LONGEST_PAUSE = 10, 2.0  # between beacons, in seconds
_OVERDUE = 2.0  # seconds after which a message that has left its sender is not on its way
PATIENCE_WITH_LOGGER = 10.0  # in timeouts: a slow logger is no failure, but a frozen one is
NOTHING = (b"", MPI.BYTE)


class Waiter:
    """Polls requests instead of blocking in MPI.

    Blocking waits spin, which collapses with more ranks than cores; they have no deadline; and
    they keep Python's signal handlers from running. While it waits, and now and then besides, a
    rank tells its listeners that it is alive. So only the rank that really stopped gets named.
    """

    def __init__(self, comm: MPI.Comm) -> None:
        self.comm = comm
        self.seconds = 0.0  # spent waiting
        self.timeout = math.inf
        self.batches = 0  # sent to the logger. Beacons tell it, and so show who is ahead.
        self.pace = SHARED_CORE
        self.now_and_then: Callable[[], None] = lambda: None  # a chore, done with each beacon
        self._slow_yields, self._crowded_until = 0.0, 0.0
        self._labels: Sequence[str] = ()
        self._listeners: Sequence[int] = ()
        self._pause, self._next_beacon = _LONGEST_PAUSE, math.inf
        self._told: dict[int, int] = {}  # each rank's `batches`, as last heard
        self._beacons: list[MPI.Request] = []

    def watch(self, timeout: float, labels: Sequence[str], listeners: Sequence[int]) -> None:
        """From now on, silence counts. `labels` name the ranks in messages."""
        self.timeout, self._labels, self._listeners = timeout, labels, listeners
        self._pause = min(timeout / _BEACONS_PER_TIMEOUT, _LONGEST_PAUSE)
        self._next_beacon = time.monotonic() + self._pause

    @contextmanager
    def alive_while_busy(self) -> Iterator[None]:
        """A thread sends beacons too, so that only a dead or frozen rank is silent."""
        done = threading.Event()

        def beat() -> None:
            under_way: list[MPI.Request] = []
            with suppress(MPI.Exception):  # a listener has died, as our next wait will find
                while not done.wait(_LONGEST_PAUSE / 2):
                    under_way = self._beacons_after(under_way)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    @property
    def patience_from_afar(self) -> float:
        """For a peer that is heard only by its beacons, the last of which may be a pause old."""
        return 1 + 3 * self._pause / self.timeout

    def wait(
        self,
        requests: Sequence[MPI.Request],
        peers: Sequence[int],
        patience: float = 1.0,
        gossip: bool = False,
    ) -> None:
        """Complete `requests`, unless the peer of one is silent for `patience` timeouts.

        With `gossip` they are those of a call to `mix`, which all agents must have made alike.
        """
        began = time.monotonic()
        if began > self._next_beacon:
            self._send_beacons()
        try:
            if not (MPI.Request.Testall(requests) or self._yield_until_done(requests, began)):
                self._sleep_until_done(requests, peers, patience * self.timeout, gossip)
        except MPI.Exception as error:
            if not gossip:
                raise
            hint = "Do all agents pass arrays of the same shapes to mix?"
            raise DmsenseError(f"MPI refused a neighbour's message ({error}). {hint}") from None
        self.seconds += time.monotonic() - began

    def heard_from(self, tag: Tag = Tag.ALIVE, seconds: float = 0.0) -> set[int]:
        """The ranks whose messages with this tag came since the last call, or come in `seconds`."""
        ranks, status, end = set(), MPI.Status(), time.monotonic() + seconds
        while True:
            while self.comm.Iprobe(MPI.ANY_SOURCE, tag, status):
                self.comm.Recv((told := bytearray(8), MPI.BYTE), status.source, tag)
                self._told[status.source] = int.from_bytes(told)
                ranks.add(status.source)
            if time.monotonic() >= end:
                return ranks
            time.sleep(self.pace.shortest_sleep)

    def _send_beacons(self) -> None:
        self._next_beacon = time.monotonic() + self._pause
        self._beacons = self._beacons_after(self._beacons)
        self.heard_from()  # so that they never pile up unread
        self.now_and_then()

    def _beacons_after(self, earlier: list[MPI.Request]) -> list[MPI.Request]:
        """Send one to each listener. Gives all that are still under way."""
        beacon = (self.batches.to_bytes(8), MPI.BYTE)
        sent = [self.comm.Isend(beacon, rank, Tag.ALIVE) for rank in self._listeners]
        return [request for request in earlier + sent if not request.Test()]

    def _yield_until_done(self, requests: Sequence[MPI.Request], now: float) -> bool:
        """Whether they were done in time.

        Our own ranks hand a core back as soon as they wait. Another program keeps it for a whole
        time slice, whereas a rank that wakes from sleep gets it at once. So when yields are often
        slow, we only sleep for a while.
        """
        self._slow_yields *= _FADING
        for _ in range(self.pace.yields if now > self._crowded_until else 0):
            os.sched_yield()
            before, now = now, time.monotonic()
            if now - before > _TIME_SLICE:
                self._slow_yields += 1
                if self._slow_yields > _OFTEN:
                    self._crowded_until = now + _RESPITE
                    return False
            if MPI.Request.Testall(requests):
                return True
        return False

    def _sleep_until_done(
        self, requests: Sequence[MPI.Request], peers: Sequence[int], limit: float, gossip: bool
    ) -> None:
        waited, last_heard, before = 0.0, dict.fromkeys(peers, 0.0), time.monotonic()
        behind_since = math.inf
        while not MPI.Request.Testall(requests):
            time.sleep(min(self.pace.shortest_sleep + waited / 50, _LONGEST_SLEEP))
            now = time.monotonic()
            waited, before = waited + min(now - before, LONGEST_TICK), now
            last_heard.update(dict.fromkeys(self.heard_from(), waited))
            if now > self._next_beacon:
                self._send_beacons()
            if gossip and waited > _OVERDUE:
                # A neighbour that has reported later iterations has sent all for this one.
                ahead = any(
                    self._told.get(peer, 0) > self.batches and not request.Get_status()
                    for request, peer in zip(requests, peers, strict=True)
                )
                behind_since = min(behind_since, waited) if ahead else math.inf
                if waited - behind_since > _OVERDUE:
                    raise InputError(OUT_OF_STEP)
            if waited > limit:
                owed = (p for r, p in zip(requests, peers, strict=True) if not r.Get_status())
                silent = [peer for peer in owed if waited - last_heard[peer] > limit]
                # A rank that freezes while it sends can block our queue in shared memory, and then
                # all seem silent. So if several do, a rank that hears better may speak first.
                perhaps_deaf = gossip and len({*silent}) > 1 and waited < 2 * limit
                if silent and not perhaps_deaf:
                    of_all = 0 if gossip else waited - max(last_heard.values())
                    raise self._silence(silent[0], limit, requests, of_all)

    def _silence(
        self, peer: int, limit: float, requests: Sequence[MPI.Request], of_all: float
    ) -> DmsenseError:
        """Rank 0 hears every agent. If all are silent, they are slow rather than lost."""
        several = sum(not request.Get_status() for request in requests) > 1
        if self.comm.rank == 0 and several and of_all > limit / 2:
            return DmsenseError(
                f"all agents have been silent for {of_all:.3g} s, so the run ends. Raise `timeout` "
                "above the time of an iteration. --resume continues from the last checkpoint."
            )
        return SilenceError(self._labels[peer], peer, limit)
