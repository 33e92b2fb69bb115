"""The processes of one run: one that holds all agents, or the ranks of a communicator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

from dmsense_mpi.arrays import Array
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.local import LocalMix
from dmsense_mpi.gossip.mix import Mix

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")
V = TypeVar("V")


class Channel(Protocol):
    """The one-way road from the agents to the logger."""

    def send(self, batch: Array) -> None:
        """Hand over one row for each agent held here. `batch` may be reused at once."""

    def wait(self) -> None:
        """Return once the logger has taken every batch."""


class Team:
    """A team of one process, and the interface that `MpiTeam` extends to many.

    Its exchanges serve set-up and the final collection. Every process must make the same calls.
    """

    backend = "local"
    leads = True  # whether this process plans, logs and writes the results
    agents: Sequence[int] = ()  # the agents held here; none on a rank that only logs

    def share(self, value: T) -> T:
        """The leader's value, on every process."""
        return value

    def collect(self, value: T) -> list[T]:
        """Every process's value, on the leader; an empty list elsewhere."""
        return [value]

    def assign(self, plan: Plan) -> None:
        """Decide who holds which agents."""
        self.agents = range(plan.topology.agents)

    def connect(self, plan: Plan) -> Mix:
        """The gossip of the agents held here."""
        return LocalMix(plan.schedule, plan.experiment.seed)

    def channel(self, length: int, deliver: Callable[[Array], None]) -> Channel:
        """The channel for rows of up to `length` numbers. The leader's `deliver` gets all m."""
        return _Direct(deliver)

    def serve(self) -> None:
        """On a process with no agents, deliver batches until the channel closes."""

    @contextmanager
    def running(self, plan: Plan) -> Iterator[None]:
        """The part of a run in which a silent process is a failure. Set-up may take any time."""
        yield

    def together(self, action: Callable[[], T]) -> T:
        """Run `action` on every process. If it fails on any, all raise the first failure."""
        return action()

    def lead(self, action: Callable[[], T]) -> T:
        """What `action` returns on the leader, on every process. If it fails there, all raise."""
        return cast(T, self.share(self.together(action if self.leads else lambda: None)))

    def decide(self, values: list[T], judge: Callable[[list[T]], V]) -> V:
        """What the leader's `judge` makes of all processes' values, on every process."""
        joined = [value for own in self.collect(values) for value in own]
        return self.lead(lambda: judge(joined))


@contextmanager
def team_on(comm: "MPI.Intracomm | None") -> Iterator[Team]:
    """The team of a communicator's ranks, or of this process alone."""
    if comm is None:
        yield Team()
        return
    from dmsense_mpi.mpi.team import MpiTeam

    with MpiTeam.guarded(comm) as team:
        yield team


class _Direct:
    def __init__(self, deliver: Callable[[Array], None]) -> None:
        self._deliver = deliver

    def send(self, batch: Array) -> None:
        self._deliver(batch)

    def wait(self) -> None:
        pass
