"""A run on the ranks of a communicator."""

import os
import shlex
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import mpi4py
import numpy as np
from mpi4py import MPI

from dmsense_mpi.engine.reports import Channel, Receiver
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import DmsenseError, InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.mpi import cores, news, parcels
from dmsense_mpi.mpi.aborting import end_job, wait_to_speak
from dmsense_mpi.mpi.library import library_name
from dmsense_mpi.mpi.processes import last_words
from dmsense_mpi.mpi.reports import ReportLine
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
from dmsense_mpi.results.lost import flags_without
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

    def seat(self, plan: Plan, record: Record, holding: bool) -> Plan:
        self._ranks = ranks_of(plan, self._size, holding)
        self._warn_if_unprotected(plan, record)
        return plan

    def _warn_if_unprotected(self, plan: Plan, record: Record) -> None:
        """These ranks outlive none, unless a supervisor starts them again."""
        mode = plan.experiment.on_failure
        if mode != "stop" and not os.getenv(news.RECOVERS):
            needs, remedy = _UNPROTECTED[mode]
            notice = f"on_failure: {mode} needs {needs}. Here a lost rank ends the job. Then"
            record.notices = [*record.notices, f"{notice} {remedy}"]
            farewell = last_words(f"The job has ended. If a rank was lost, {remedy}")
            self._cleanup.enter_context(farewell)

    def begun(self, record: Record, out: Path | None) -> None:
        self.meet()
        if self.leads and out:
            news.tell_begun(out)

    def assign(self, plan: Plan) -> None:
        topology, rank = plan.topology, self._comm.rank
        ranks = self._ranks = self.share(self._ranks)
        self.agents = [ranks.index(rank)] if rank in ranks else []
        places = self.share(self.collect([(socket.gethostname(), cores.available())]))
        roles = ["the logger", *(f"the idle rank {each}" for each in range(1, self._size))]
        for agent, each in enumerate(ranks):
            roles[each], self._names[each] = topology.label(agent), topology.names[agent]
        self._labels = [f"{role} on {host}" for role, (host, _) in zip(roles, places, strict=True)]
        share = cores.fair_share(places[rank], [places[r] for r in ranks]) if self.agents else 0
        self._waiter.pace = OWN_CORE if share else SHARED_CORE if self.agents else BACKGROUND
        self._cleanup.enter_context(cores.limited_to(max(share, 1)))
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
        self._reports = ReportLine(self._waiter, ranks, receiver)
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

    def asked_to_stop(self) -> bool:
        return not self.leads and self.agents == [0] and self._comm.Iprobe(0, Tag.STOP)

    def libraries(self) -> dict[str, str]:
        return {"mpi4py": mpi4py.__version__, "mpi": library_name()}

    def _abort(self, error: BaseException) -> NoReturn:
        wait_to_speak(self._waiter)
        if isinstance(error, SilenceError) and os.getenv(news.RECOVERS):
            news.tell_fate(error.rank, "silent", error.how)
            end_job(None)
        if isinstance(error, SilenceError) and (name := self._names[error.rank]) is not None:
            error = DmsenseError(
                f"{error} Add {shlex.join(flags_without([name]))} to leave it out."
            )
        end_job(error)

    def _exchange(
        self, values: Sequence[T] = (), shared: Any = None, failure: DmsenseError | None = None
    ) -> tuple[list[T], Any]:
        """All ranks' `values` to the leader, and then its `shared` to all.

        Every exchange is of this one form, which lets a rank that has failed join the next.
        """
        self._between_exchanges, collected = False, []
        waiter, others, patience = self._waiter, self._others, self._waiter.patience_from_afar
        if self.leads:
            sent = [(values, failure), *parcels.receive(waiter, others, patience)]
            collected = [value for own, _ in sent for value in own]
            failure = next((each for _, each in sent if each), None)
            parcels.send(waiter, (None if failure else shared, failure), others, patience)
        else:
            parcels.send(waiter, (values, failure), others, patience * self._patience)
            ((shared, failure),) = parcels.receive(waiter, others, patience * self._patience)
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
