"""What the engine tells of a run: before it, while it goes, and at its end."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, Literal, NamedTuple

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic

Status = Literal["converged", "stalled", "iteration_limit", "diverged", "interrupted"]


class Counters(NamedTuple):
    """The cost of a run so far, for one agent. All but the bytes and seconds are common."""

    iteration: int
    gossip_rounds: int
    gradient_evaluations: float  # the mean over the agents
    bytes_sent: Any  # a number, or one for each agent
    seconds: float
    simulated_seconds: float = 0.0  # of the slowest agent


class Reports(NamedTuple):
    """The reports of b iterations from all m agents."""

    counters: dict[str, Array]  # each of the `Counters`, shape (b, m)
    losses: Array  # (b, m)
    own: list[Array]  # each of the method's `log_columns`, shape (b, m)
    factors: Array  # (b, m, d, r)


class Ending(NamedTuple):
    """How the agents in one process ended."""

    status: Status
    optimality: Literal["global", "local"] | None
    warnings: Sequence[Diagnostic]  # of the strategy
    factors: Array
    step_size: float | None
    ridge: float | None
    ridge_path: list[list[float]] | None
    loss_scale: float | None  # if it was chosen
    counters: Counters
    fitted: Counters  # at the end of the fit, and so before any sequel
    seconds: dict[str, float]  # computing, exchanging and waiting, in this job
    sequel: Any  # its result, if it has come to one


class Goodness(NamedTuple):
    """How well the common estimate fits the data of some agents, as sums over them."""

    loss: float
    holdout_loss: float
    squared_misfit: float
    squared_data: float
    weight: float  # of those two
    chi_squared: float  # of counts
    counts_tested: int
    events: float
    sites: list[tuple[int, float]]  # for each agent: its measurements, and their RMS residual

    @classmethod
    def of_all(cls, parts: Sequence["Goodness"]) -> "Goodness":
        return cls(*(reduce(add, each) for each in zip(*parts, strict=True)))
