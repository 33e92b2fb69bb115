"""A run on the ranks of a communicator."""

import math
import os
import socket
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NoReturn, TypeVar

import mpi4py
import numpy as np
from mpi4py import MPI

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.reports import Channel, Receiver
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import DmsenseError, InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.mpi import cores
from dmsense_mpi.mpi.library import library_name
from dmsense_mpi.mpi.transport import MpiTransport
from dmsense_mpi.mpi.waiting import BACKGROUND, NOTHING, OWN_CORE, SHARED_CORE, Tag, Waiter

T = TypeVar("T")

_PATIENCE_WITH_LOGGER = 10.0  # in timeouts: a slow logger is no failure, but a frozen one is
_NOTICE_TIME, _SPEAKING_TIME = 0.4, 10.0  # in seconds, when ranks fail


class MpiTeam(Team):
    """With m+1 ranks, rank 0 only logs. With m ranks it is agent 0 as well."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._waiter = Waiter(comm)
        self._cleanup = ExitStack()
        self._labels: list[str] = []
        self._between_exchanges = True  # so that the other ranks are sure to come to the next
        self._shared_failure: DmsenseError | None = None
        self.leads = comm.rank == 0

    @classmethod
    @contextmanager
    def guarded(cls, comm: MPI.Intracomm) -> Iterator["MpiTeam"]:
        """A team on a copy of `comm`, so that its messages never meet the caller's.

        A failure that all ranks know of is raised on all. Any other would leave ranks waiting, and
        so ends the job.
        """
        team = cls(comm.Dup())
        with team._cleanup:
            team._cleanup.callback(team._comm.Free)
            try:
                try:
                    yield team
                except DmsenseError as error:
                    if team._between_exchanges:
                        team.meet(error)
                    raise
                team.meet()
                team._waiter.watch(math.inf, team._labels, [])
                team._barrier()
                team._waiter.heard_from()
            except BaseException as error:
                if error is not team._shared_failure and comm.size > 1:
                    team._abort(error)
                raise

    def meet(self, failure: DmsenseError | None = None) -> None:
        """Every exchange begins so, which lets a rank that has failed join whichever is next."""
        self._between_exchanges = False
        self._barrier()
        failures = self._comm.gather(failure) or []
        self._shared_failure = self._comm.bcast(next(filter(None, failures), None))
        if self._shared_failure:
            raise self._shared_failure
        self._between_exchanges = True

    def share(self, value: T | None) -> T:
        self.meet()
        return self._comm.bcast(value if self.leads else None)

    def collect(self, values: Sequence[T]) -> list[T]:
        self.meet()
        return [value for own in self._comm.gather(values) or [] for value in own]

    def assign(self, plan: Plan) -> None:
        topology, rank = plan.topology, self._comm.rank
        self._first = _first_agent_rank(topology.agents, self._comm.size)
        self.agents = [rank - self._first] if rank >= self._first else []
        places = self.share(self.collect([(socket.gethostname(), cores.available())]))
        roles = ["the logger"] * self._first + list(map(topology.label, range(topology.agents)))
        self._labels = [f"{role} on {host}" for role, (host, _) in zip(roles, places, strict=True)]
        share = cores.fair_share(places[rank], places[self._first :]) if self.agents else 0
        self._waiter.pace = OWN_CORE if share else SHARED_CORE if self.agents else BACKGROUND
        self._cleanup.enter_context(cores.limited_to(max(share, 1)))

    def start(self, plan: Plan, receiver: Receiver | None) -> Channel:
        self.meet()
        self._between_exchanges = False
        neighbours = [rank for a in self.agents for rank in plan.topology.neighbours(a)[0]]
        listeners = {0, *(int(rank) + self._first for rank in neighbours)} - {self._comm.rank}
        self._waiter.watch(plan.experiment.timeout, self._labels, sorted(listeners))
        self._reports = _Reports(self._waiter, range(self._first, self._comm.size), receiver)
        return self._reports

    def transport(self, plan: Plan) -> Transport:
        seed, agent = plan.experiment.seed, self.agents[0]
        transport = MpiTransport(plan.schedule, seed, self._waiter, agent, self._first)
        return self._cleanup.enter_context(closing(transport))

    def serve(self) -> None:
        while self._reports.receive():
            pass

    def libraries(self) -> dict[str, str]:
        return {"mpi4py": mpi4py.__version__, "mpi": library_name()}

    def _abort(self, error: BaseException) -> NoReturn:
        if not self._first_to_fail():
            time.sleep(_SPEAKING_TIME)  # that rank ends the job meanwhile, unless it has died
        if isinstance(error, DmsenseError):
            print(f"error: {error}", file=sys.stderr, flush=True)
        else:
            trace = "".join(traceback.format_exception(error))
            print(f"{trace}error: rank {self._comm.rank} failed", file=sys.stderr, flush=True)
        time.sleep(0.1)  # for the launcher to pass the message on
        status = getattr(error, "exit_status", 1)
        MPI.COMM_WORLD.Abort(status)
        os._exit(status)  # MPICH's Abort can return before the launcher has ended this rank

    def _first_to_fail(self) -> bool:
        """Ranks often fail for one cause, and only one should say so. The lowest wins a tie."""
        comm, waiter = self._comm, self._waiter
        if waiter.heard_from(Tag.FAILED, _NOTICE_TIME / 4):
            return False
        notices = [comm.Isend(NOTHING, rank, Tag.FAILED) for rank in range(comm.size)]
        MPI.Request.Testall(notices)  # a frozen rank never takes its own
        return min(waiter.heard_from(Tag.FAILED, _NOTICE_TIME), default=comm.rank) >= comm.rank

    def _barrier(self) -> None:
        """It leaves the core free, and can name who is missing."""
        comm, others = self._comm, range(1, self._comm.size)
        if self.leads:
            arrivals = [comm.Irecv((bytearray(), MPI.BYTE), rank, Tag.MEET) for rank in others]
            self._waiter.wait(arrivals, others, self._waiter.patience_from_afar)
            self._waiter.wait([comm.Isend(NOTHING, rank, Tag.MEET) for rank in others], others)
        else:
            both = [
                comm.Isend(NOTHING, 0, Tag.MEET),
                comm.Irecv((bytearray(), MPI.BYTE), 0, Tag.MEET),
            ]
            self._waiter.wait(both, [0, 0], _PATIENCE_WITH_LOGGER)


def _first_agent_rank(agents: int, ranks: int) -> int:
    if ranks not in (agents, agents + 1):
        raise InputError(
            f"the topology has {agents} agents, so the run needs {agents + 1} ranks (one only "
            f"logs) or {agents}, but it was started with {ranks}."
        )
    return ranks - agents


class _Reports(Channel):
    """Batches for the logger. A send does not block, and at most one is ever under way."""

    def __init__(self, waiter: Waiter, senders: range, receiver: Receiver | None) -> None:
        self._waiter, self._senders, self._receiver = waiter, senders, receiver
        self._outgoing, self._incoming = np.empty(0), np.empty((0, 0))
        self._under_way: list[MPI.Request] = []

    def send(self, batch: Array) -> None:
        self.wait()
        self._waiter.batches += 1
        if len(self._outgoing) < batch.shape[1]:
            self._outgoing = np.empty(batch.shape[1])
        message = self._outgoing[: batch.shape[1]]
        message[:] = batch[0]
        self._under_way = [self._waiter.comm.Issend(message, 0, Tag.REPORT)]
        if self._receiver:
            self.receive()

    def wait(self) -> None:
        self._waiter.wait(self._under_way, [0] * len(self._under_way), _PATIENCE_WITH_LOGGER)
        self._under_way = []

    def receive(self) -> bool:
        """Deliver the agents' next batch. False if that was the last."""
        assert self._receiver
        if self._incoming.shape[1] != (length := self._receiver.shape.length):
            self._incoming = np.empty((len(self._senders), length))
        pairs = zip(self._incoming, self._senders, strict=True)
        requests = [self._waiter.comm.Irecv(row, rank, Tag.REPORT) for row, rank in pairs]
        self._waiter.wait(requests, self._senders, self._waiter.patience_from_afar)
        self._receiver.send(self._incoming)
        return not self._receiver.ended
