"""Ranks that outlive another, and begin again in place: only under Open MPI's `--with-ft ulfm`.

Every attempt ends in a shrink of its communicator. That has the same result on all who live, so
they agree whether any was lost, even in the last exchange.
"""

import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import cast

from mpi4py import MPI

from dmsense_mpi.errors import DmsenseError, InputError, listed
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.mpi.team import MpiTeam, end_job, ranks_of
from dmsense_mpi.mpi.waiting import PATIENCE_WITH_LOGGER
from dmsense_mpi.results.folder import Folder
from dmsense_mpi.results.membership import typed_without
from dmsense_mpi.results.observers import Record
from dmsense_mpi.settings import Experiment

_NOTICE_TIME = 1.0  # seconds: a link to a dying rank may fail before its death is known


class _Scratch(Folder):
    """For the checkpoints of a run that was given no folder."""


class Survivors(MpiTeam):
    """One attempt. `founders` are the ranks that there were at first."""

    def __init__(self, comm: MPI.Intracomm, founders: MPI.Group) -> None:
        super().__init__(comm)
        self._founders = founders
        self._record: Record | None = None  # as the leader has left it
        self._seats: dict[str, int] = {}  # each agent's rank among the founders
        self.successor: Survivors | None = None

    @classmethod
    def attempts(cls, comm: MPI.Intracomm) -> Iterator[AbstractContextManager["Survivors"]]:
        """As many as it takes for one to end with no rank lost."""
        team = cls(_shrunk(comm, Experiment.timeout), comm.group)
        try:
            yield team._attempt()
            while team.successor:
                yield (team := team.successor)._attempt()
        finally:
            if isinstance(team._record, _Scratch) and team._record.path:
                shutil.rmtree(team._record.path, ignore_errors=True)

    def record_for(self, plan: Plan | None, record: Record) -> Record:
        continuing = plan and plan.experiment.on_failure == "continue"
        if self._record or not continuing or record.resume or isinstance(record, Folder):
            return self._record or record
        return _Scratch(Path(tempfile.mkdtemp(prefix="dmsense-")), without=record.without)

    def seat(self, plan: Plan, record: Record, holding: bool) -> Plan:
        whole = self._founders.size == self._size
        if not self._seats:
            ranks = ranks_of(plan, self._founders.size, holding and self._founders.rank == 0)
            self._seats = dict(zip(plan.topology.names, ranks, strict=True))
        if whole and plan.experiment.on_failure != "continue":
            self._warn_if_unprotected(plan, record)
        plan = plan if whole else self._without_the_dead(plan, record)
        self._ranks = self._ranks_for(plan)
        return plan

    def _without_the_dead(self, plan: Plan, record: Record) -> Plan:
        topology, mode = plan.topology, plan.experiment.on_failure
        gone = [a for a, rank in enumerate(self._ranks_for(plan)) if rank == MPI.UNDEFINED]
        fault = listed([*map(topology.label, gone)]) or "a rank with no data"
        fault += " were lost" if gone[1:] else " was lost"
        names, kept = [topology.names[agent] for agent in gone], "The checkpoints are kept"
        if mode != "continue":
            flags = typed_without(names)
            hint = f", and with {flags} the others go on alone" * bool(names)
            raise DmsenseError(f"{fault}. {kept}: --resume continues from the last{hint}.")
        record.lose(names)
        record.notices = [*record.notices, f"{fault}. The other ranks have gone on in place."]
        try:
            return record.planned(plan)
        except InputError as error:
            raise DmsenseError(
                f"{fault}, and the run {error}\n{kept}: --resume continues from the last."
            ) from None

    def replicate(self, plan: Plan, record: Record) -> None:
        """Any rank may come to log, so all get the truth and the start if the run is to go on."""
        bare = plan.for_other_ranks()
        plan = plan if plan.experiment.on_failure == "continue" else bare
        left = (plan, record.again(), self._seats) if self.leads else None
        self.plan, self._record, self._seats = self.share(left)

    def begun(self, record: Record, out: Path | None) -> None:
        super().begun(record, out)
        self._record = self.share(record.again(out) if self.leads else None)

    def _ranks_for(self, plan: Plan) -> list[int]:
        seats = [self._seats[name] for name in plan.topology.names]
        return self._founders.Translate_ranks(seats, self._comm.group)

    @contextmanager
    def _attempt(self) -> Iterator["Survivors"]:
        with self._cleanup:  # which frees no buffer until the shrink has ended all messages
            failure = None
            try:
                with self._together():
                    yield self
            except BaseException as error:
                failure = error
                if error is not self._shared_failure and self._size > 1:
                    if not self._peer_lost():
                        self._abort(error)
                    self._comm.Revoke()
            living = _shrunk(self._comm, min(self._waiter.timeout, Experiment.timeout))
        if living.size < self._size:
            team = self.successor = Survivors(living, self._founders)
            team.plan, team._record, team._seats = self.plan, self._record, self._seats
            return
        living.Free()
        if failure:
            raise failure

    def _peer_lost(self) -> bool:
        deadline = time.monotonic() + _NOTICE_TIME
        while not (self._comm.Is_revoked() or self._comm.Get_failed().size):
            if time.monotonic() > deadline:
                return False
            with suppress(MPI.Exception):
                self._comm.Iprobe()  # so that MPI learns of failures
            time.sleep(_NOTICE_TIME / 100)
        return True


def _shrunk(comm: MPI.Intracomm, timeout: float) -> MPI.Intracomm:
    """The ranks that live. A frozen one would hold this up for ever."""
    limit = PATIENCE_WITH_LOGGER * timeout
    silence = DmsenseError(
        f"the ranks could not tell in {limit:.3g} s which of them still live, so the run ends. "
        "--resume continues from the last checkpoint."
    )
    (timer := threading.Timer(limit + comm.rank, end_job, [silence])).start()
    try:  # the lowest rank that lives is the first to speak
        return cast(MPI.Intracomm, comm.Shrink())
    finally:
        timer.cancel()
