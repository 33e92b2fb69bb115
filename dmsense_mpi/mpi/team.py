"""A run on the ranks of a communicator: its set-up, its reports, and its end after a failure."""

import os
import pickle
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import mpi4py
import numpy as np
from mpi4py import MPI

from dmsense_mpi.arrays import Array, slices
from dmsense_mpi.engine.reports import Channel, Receiver, Signal
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import DmsenseError, InputError, explained
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.mpi import ulfm
from dmsense_mpi.mpi.environment import (
    RECOVERS,
    available_cores,
    cores_per_agent,
    limited_threads,
    message_if_killed,
)
from dmsense_mpi.mpi.library import library_name
from dmsense_mpi.mpi.status_lines import tell_begun, tell_fate, tell_saving, tell_status
from dmsense_mpi.mpi.transport import MpiTransport
from dmsense_mpi.mpi.waiting import (
    BACKGROUND,
    NOTHING,
    OWN_CORE,
    PATIENCE_WITH_LOGGER,
    SHARED_CORE,
    SilenceError,
    Tag,
    Waiter,
)
from dmsense_mpi.results.membership import typed_without
from dmsense_mpi.results.observers import Record
from dmsense_mpi.settings import Experiment

T = TypeVar("T")

_LEAST_SET_UP_TIMEOUT = 10.0  # seconds: loading a library holds up every thread
_STARTED_BY_US = "`dmsense run` to start the ranks itself"
_UNPROTECTED = {
    "restart": (_STARTED_BY_US, "go on with --resume."),
    "continue": (
        f"{_STARTED_BY_US}, or Open MPI's `mpirun --with-ft ulfm`",
        "go on with --resume, or with --resume --without NAME.",
    ),
}
PIECE_BYTES = 2**30
_NOTICE_TIME, _SPEAKING_TIME = 0.4, 10.0  # in seconds


class MpiTeam(Team):
    """Rank 0 leads. Any rank holds one agent or none, as `ranks_of` has it."""

    alone = False

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm, self._size = comm, comm.size
        self._waiter = Waiter(comm)
        self._cleanup = ExitStack()
        self._cleanup.callback(comm.Free)
        self._ranks: list[int] = []  # of each agent
        self._names: list[str | None] = [None] * comm.size  # of each rank's agent
        self._labels = [f"rank {rank}" for rank in range(comm.size)]
        self._others = range(1, comm.size) if comm.rank == 0 else range(1)  # in an exchange
        self._setting_up, self._patience = ExitStack(), 1.0  # of the others with the leader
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
            try:
                with team._together():
                    yield team
            except BaseException as error:
                if error is not team._shared_failure and comm.size > 1:
                    team._abort(error)
                raise

    @contextmanager
    def _together(self) -> Iterator[None]:
        try:
            with self._sharing_failures():
                yield
        except DmsenseError as error:
            if error is self._shared_failure:
                self._part()
            raise
        self._part()

    @contextmanager
    def _sharing_failures(self) -> Iterator[None]:
        with self._setting_up:
            self._watch_the_set_up(Experiment.timeout)
            try:
                yield
            except DmsenseError as error:
                if self._between_exchanges:
                    self._exchange(failure=error)
                raise
            self.meet()

    def meet(self) -> None:
        self._exchange()

    def share(self, value: T | None) -> T:
        return self._exchange(shared=value)[1]

    def collect(self, values: Sequence[T]) -> list[T]:
        return self._exchange(values)[0]

    def deal(self, values: Sequence[T]) -> list[T]:
        hands: list[list[T]] = [[] for _ in range(self._size)]
        for rank, value in zip(self._ranks, values if self.leads else (), strict=False):
            hands[rank].append(value)
        return self._exchange(shared=hands[0], hands=hands)[1]

    def seat(self, plan: Plan, record: Record, holding: bool) -> Plan:
        self._ranks = ranks_of(plan, self._size, holding)
        self._warn_if_unprotected(plan, record)
        return plan

    def _warn_if_unprotected(self, plan: Plan, record: Record) -> None:
        """These ranks outlive none, unless a supervisor starts them again."""
        mode = plan.experiment.on_failure
        if mode != "stop" and not os.getenv(RECOVERS):
            needs, remedy = _UNPROTECTED[mode]
            notice = f"on_failure: {mode} needs {needs}. Here a lost rank ends the job. Then"
            record.notices = [*record.notices, f"{notice} {remedy}"]
            message = message_if_killed(f"The job has ended. If a rank was lost, {remedy}")
            self._cleanup.enter_context(message)

    def begun(self, record: Record, out: Path | None) -> None:
        self.meet()
        if self.leads and out:
            tell_begun(out)

    def assign(self, plan: Plan) -> None:
        topology, rank = plan.topology, self._comm.rank
        ranks = self._ranks = self.share(self._ranks)
        self.agents = [ranks.index(rank)] if rank in ranks else []
        places = self.share(self.collect([(socket.gethostname(), available_cores())]))
        roles = ["the logger", *(f"the idle rank {each}" for each in range(1, self._size))]
        for agent, each in enumerate(ranks):
            roles[each], self._names[each] = topology.label(agent), topology.names[agent]
        self._labels = [f"{role} on {host}" for role, (host, _) in zip(roles, places, strict=True)]
        share = cores_per_agent(places[rank], [places[r] for r in ranks]) if self.agents else 0
        self._waiter.pace = OWN_CORE if share else SHARED_CORE if self.agents else BACKGROUND
        self._cleanup.enter_context(limited_threads(max(share, 1)))
        self._watch_the_set_up(plan.experiment.timeout)

    def start(self, plan: Plan, receiver: Receiver | None) -> Channel:
        self.meet()
        self._setting_up.close()
        self._between_exchanges, self._patience = False, PATIENCE_WITH_LOGGER
        ranks = self._ranks
        listeners = {0, *(ranks[peer] for a in self.agents for peer in plan.topology.neighbours(a))}
        if self.leads:  # any idle ranks wait for us
            listeners |= {*range(self._size)} - {*ranks}
        listeners.discard(self._comm.rank)
        self._waiter.watch(plan.experiment.timeout, self._labels, sorted(listeners))
        self._reports = ReportChannel(self._waiter, ranks, receiver)
        return self._reports

    def transport(self, plan: Plan) -> Transport:
        seed, offsets = plan.experiment.seed, self._ranks - np.arange(len(self._ranks))
        transport = MpiTransport(plan.schedule, seed, self._waiter, self.agents[0], offsets)
        return self._cleanup.enter_context(closing(transport))

    def serve(self, interrupted: Callable[[], bool]) -> None:
        stop: list[MPI.Request] = []

        def pass_on_a_stop() -> None:
            if not stop and interrupted():
                stop.append(self._comm.Isend(NOTHING, self._ranks[0], Tag.STOP))

        self._waiter.now_and_then = pass_on_a_stop
        while self.leads and self._reports.receive():
            pass
        self._waiter.now_and_then = lambda: None
        MPI.Request.Testall(stop)
        if self.leads:  # from here on, each sum of the agents waits for us
            self._waiter.pace = SHARED_CORE

    def asked_to_stop(self) -> bool:
        return not self.leads and self.agents == [0] and self._comm.Iprobe(0, Tag.STOP)

    def libraries(self) -> dict[str, str]:
        return {"mpi4py": mpi4py.__version__, "mpi": library_name()}

    def _abort(self, error: BaseException) -> NoReturn:
        """Ranks often fail for one cause, and only the first should say so and end the job."""
        with suppress(MPI.Exception):
            if not _first_to_fail(self._waiter):
                time.sleep(_SPEAKING_TIME)  # and go on only if that rank has died
        if isinstance(error, SilenceError) and os.getenv(RECOVERS):
            tell_fate(error.rank, "silent", error.how)
            end_job(None)
        if isinstance(error, SilenceError) and (name := self._names[error.rank]) is not None:
            flags = typed_without([name])
            error = DmsenseError(f"{error} Add {flags} to leave it out.")
        end_job(error)

    def _exchange(
        self,
        values: Sequence[T] = (),
        shared: Any = None,
        failure: DmsenseError | None = None,
        hands: Sequence[Any] = (),
    ) -> tuple[list[T], Any]:
        """All ranks' `values` to the leader, and then its `shared` to all, or to each its hand.

        Every exchange is of this one form, which lets a rank that has failed join the next.
        """
        self._between_exchanges, collected = False, []
        waiter, others, patience = self._waiter, self._others, self._waiter.patience_from_afar
        if self.leads:
            sent = [(values, failure), *_receive_objects(waiter, others, patience)]
            collected = [value for own, _ in sent for value in own]
            failure = next((each for _, each in sent if each), None)
            replies = [(hands[rank], [rank]) for rank in others] if hands else [(shared, [*others])]
            for reply, ranks in replies:
                _send_object(waiter, (None if failure else reply, failure), ranks, patience)
        else:
            _send_object(waiter, (values, failure), others, patience * self._patience)
            ((shared, failure),) = _receive_objects(waiter, others, patience * self._patience)
        if failure:
            self._shared_failure = failure
            raise failure
        self._between_exchanges = True
        return collected, shared

    def _watch_the_set_up(self, timeout: float) -> None:
        """Loading may take any time, so only a thread can show that a rank is still alive."""
        if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            self._setting_up.close()
            self._waiter.watch(max(timeout, _LEAST_SET_UP_TIMEOUT), self._labels, self._others)
            self._setting_up.enter_context(self._waiter.alive_while_busy())

    def _part(self) -> None:
        """Leave no message unread."""
        self._waiter.watch(self._waiter.timeout, self._labels, [])
        self._exchange()
        for tag in Tag.ALIVE, Tag.STOP:
            self._waiter.heard_from(tag)


def ranks_of(plan: Plan, ranks: int, holding: bool) -> list[int]:
    """Each agent's. With one rank to spare, rank 0 only logs, and cannot be `holding` data.

    After a loss there may still be as many as at first. Then all keep theirs, and so their hosts.
    """
    topology, agents, at_first = plan.topology, plan.topology.agents, plan.founding.agents
    if holding and ranks in {agents + 1, at_first + 1} - {at_first}:
        raise InputError(
            "with one rank more than the graph has nodes, rank 0 only logs and its data would "
            "be left out. Pass None there, or give the graph a node for every rank."
        )
    if ranks == agents or (ranks == agents + 1 and not holding):
        return [*range(ranks - agents, ranks)]
    if ranks in (at_first, at_first + 1):
        return [ranks - at_first + topology.number(agent) for agent in range(agents)]
    raise InputError(
        f"the topology has {agents} agents{' left' * bool(plan.lost)}, so the run needs "
        f"{agents + 1} ranks (one only logs) or {agents}, but it was started with {ranks}."
    )


class ReportChannel(Channel):
    """Batches for the logger. A send does not block, and at most one is ever under way."""

    def __init__(self, waiter: Waiter, senders: list[int], receiver: Receiver | None) -> None:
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
        self._waiter.wait(self._under_way, [0] * len(self._under_way), PATIENCE_WITH_LOGGER)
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
        if self._incoming[0, 0] == Signal.SYNC:
            tell_saving()
        return not self._receiver.ended


def _send_object(waiter: Waiter, value: object, ranks: Sequence[int], patience: float) -> None:
    """The same value to each of these ranks: its size, and then its pieces.

    MPI's own collectives would have no deadline, and in many libraries stop at 2 GiB.
    """
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL) if ranks else b""
    pieces = [memoryview(len(data).to_bytes(8)), *_pieces(data)]
    pairs = [(rank, piece) for rank in ranks for piece in pieces]
    requests = [waiter.comm.Isend((piece, MPI.BYTE), rank, Tag.OBJECT) for rank, piece in pairs]
    waiter.wait(requests, [rank for rank, _ in pairs], patience)


def _receive_objects(waiter: Waiter, ranks: Sequence[int], patience: float) -> list[Any]:
    """A value from each of these ranks."""

    def filled(sizes: Sequence[int]) -> list[bytearray]:
        buffers = [bytearray(size) for size in sizes]
        pairs = [(r, piece) for r, b in zip(ranks, buffers, strict=True) for piece in _pieces(b)]
        requests = [waiter.comm.Irecv((piece, MPI.BYTE), rank, Tag.OBJECT) for rank, piece in pairs]
        waiter.wait(requests, [rank for rank, _ in pairs], patience)
        return buffers

    sizes = [int.from_bytes(size) for size in filled([8] * len(ranks))]
    return [pickle.loads(data) for data in filled(sizes)]


def _pieces(data: bytes | bytearray) -> list[memoryview]:
    return [memoryview(data)[piece] for piece in slices(len(data), PIECE_BYTES)]


def end_job(error: BaseException | None) -> NoReturn:
    """End all ranks, after a failure that the others know nothing of."""
    if isinstance(error, DmsenseError | MemoryError):
        print(f"error: {explained(error)}", file=sys.stderr, flush=True)
    elif error:
        trace = "".join(traceback.format_exception(error))
        print(f"{trace}error: rank {MPI.COMM_WORLD.rank} failed", file=sys.stderr, flush=True)
    status = getattr(error, "exit_status", 1)
    tell_status(status)
    time.sleep(0.1)  # for the launcher to pass the message on
    if ulfm.enabled():
        ulfm.terminate_daemon()
    MPI.COMM_WORLD.Abort(status)
    os._exit(status)  # MPICH's Abort can return before the launcher has ended this rank


def _first_to_fail(waiter: Waiter) -> bool:
    """The lowest rank wins a tie."""
    comm = waiter.comm
    if waiter.heard_from(Tag.FAILED, _NOTICE_TIME / 4):
        return False
    notices = [comm.Isend(NOTHING, rank, Tag.FAILED) for rank in range(comm.size)]
    MPI.Request.Testall(notices)  # a frozen rank never takes its own
    return min(waiter.heard_from(Tag.FAILED, _NOTICE_TIME), default=comm.rank) >= comm.rank
