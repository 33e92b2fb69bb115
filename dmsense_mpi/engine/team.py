"""The processes of one run: one that holds all agents, or the ranks of a communicator."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar, cast

from dmsense_mpi.engine.reports import Channel, Receiver
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.transport import LocalTransport, Transport
from dmsense_mpi.results.observers import Record

T = TypeVar("T")


class Team:
    """A team of one process, and the interface that `MpiTeam` extends to many.

    The exchanges `meet`, `share`, `collect` and `deal` serve the set-up and the final collection,
    and every process makes the same ones.
    A `DmsenseError` on one process is raised on all at the next.
    """

    leads = True  # whether this process plans, logs and concludes
    agents: Sequence[int] = ()  # the agents held here; none on a rank that only logs
    alone = True  # whether all agents' data are given to this process
    plan: Plan | None = None  # with which a leader goes on, if these processes have outlived others

    def meet(self) -> None:
        """Wait until every process has come this far."""

    def share(self, value: T | None) -> T:
        """The leader's value, on every process."""
        return cast(T, value)

    def collect(self, values: Sequence[T]) -> list[T]:
        """All processes' values in one list, on the leader; an empty list elsewhere."""
        return list(values)

    def deal(self, values: Sequence[T]) -> list[T]:
        """Of the leader's values, one for each agent, those of the agents held here."""
        return list(values)

    def record_for(self, plan: Plan | None, record: Record) -> Record:
        """The record to keep, given the caller's."""
        return record

    def seat(self, plan: Plan, record: Record, holding: bool) -> Plan:
        """On the leader, which may be `holding` data in memory: decide who gets which agents.

        Gives the plan without those of any processes that these have outlived.
        """
        return plan

    def replicate(self, plan: Plan, record: Record) -> None:
        """Leave the leader's plan and record to whoever may have to take its place."""

    def begun(self, record: Record, out: Path | None) -> None:
        """From now on, this run goes on from the checkpoints in `out` after a fault."""

    def assign(self, plan: Plan) -> None:
        """Take up the agents of this process."""
        self.agents = range(plan.topology.agents)

    def start(self, plan: Plan, receiver: Receiver | None) -> Channel:
        """End the set-up, and open the road to the leader's `receiver`.

        From now on a busy process counts as silent. Until the next exchange, any failure ends all.
        """
        assert receiver
        return receiver

    def transport(self, plan: Plan) -> Transport:
        """The links of the agents held here."""
        return LocalTransport(plan.schedule, plan.experiment.seed)

    def serve(self, interrupted: Callable[[], bool]) -> None:
        """On a process with no agents, receive reports until the last, and pass on a stop."""

    def asked_to_stop(self) -> bool:
        """Whether such a process has passed one on to us."""
        return False

    def libraries(self) -> dict[str, str]:
        """The versions of the libraries that connect the processes."""
        return {}
