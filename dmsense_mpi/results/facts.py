"""What the engine tells of a run: before it, while it goes, and at its end."""

from typing import Any, Literal, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, number_type
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.methods.method import Conclusion
from dmsense_mpi.sensing.anchors import Anchors
from dmsense_mpi.sensing.models import Model
from dmsense_mpi.sensing.nodes import Nodes

Status = Literal["converged", "stalled", "iteration_limit", "diverged", "interrupted"]


class Values(NamedTuple):
    """How all agents read their values, which any one's data may decide."""

    in_parts: bool = False  # whether they are complex, so that each is two measurements
    marks_count: bool = True  # whether a column `exact` marks those that must hold


class Totals(NamedTuple):
    """What all agents' data amount to."""

    nodes: Nodes
    values: Values
    model: Model
    anchors: Anchors | None  # under `data.space`, where there may be none
    complex_valued: bool
    measurements: int
    independent: int  # of those that are fitted
    rows: tuple[int, ...]  # in which each agent holds those
    counted: bool  # whether all are counts
    measured: int  # of the d rows of U, those that any measurement reaches
    coverage: Array | None  # how many reach each, if the operators tell
    exact: int  # measurements; a complex value counts once
    weight: float
    held_weight: float
    coarse: bool | None  # as chosen for `solver.coarse`
    warnings: tuple[Diagnostic, ...]  # all that is doubtful before the run

    @property
    def dimension(self) -> int:
        return self.nodes.dimension

    @property
    def free(self) -> int:
        """The independent measurements that are not exact. A complex value counts once."""
        return self.independent // (1 + self.values.in_parts) - self.exact

    @property
    def unmeasured(self) -> list[Array]:
        """The rows of Z that no measurement reaches, and its columns."""
        rows = np.zeros(0, int) if self.coverage is None else np.flatnonzero(self.coverage == 0)
        height = self.nodes.shape[0]
        return (
            [rows[rows < height], rows[rows >= height] - height] if self.nodes.table else [rows] * 2
        )

    @property
    def dtype(self) -> np.dtype[np.inexact]:
        return number_type(self.complex_valued)


class Counters(NamedTuple):
    """The cost of a run so far, for one agent. The first three are the same for all."""

    iteration: int
    gossip_rounds: int
    gradient_evaluations: int
    bytes_sent: Any  # a number, or one for each agent
    seconds: float


class Reports(NamedTuple):
    """The reports of b iterations from all m agents."""

    counters: dict[str, Array]  # each of the `Counters`, shape (b, m)
    losses: Array  # (b, m)
    own: list[Array]  # each of the method's `log_columns`, shape (b, m)
    factors: Array  # (b, m, d, r)


class Refitted(NamedTuple):
    """What a bootstrap has found."""

    factors: Array  # (resamples, d, r); none in a process without agent 0
    unrested: int  # those that `solver.iterations` ended, or a NaN


class Ending(NamedTuple):
    """How the agents in one process ended."""

    status: Status
    counters: Counters
    factors: Array
    step_size: float | None
    seconds: dict[str, float]  # computing, exchanging and waiting, in this job
    conclusion: Conclusion | None
    fitted: Counters  # at the end of the fit, and so before any bootstrap
    refitted: Refitted | None
    chosen: dict[str, Any]  # the ridge, for the summary


class Violations(NamedTuple):
    """Of one agent's exact measurements, at the common estimate."""

    worst: float  # the largest |p − y|
    unmet: int
    named: list[tuple[float, str]]  # the worst of those: by what share of its scale, and which


class Fit(NamedTuple):
    """Sums over the agents in one process, at the common estimate."""

    loss: float
    holdout_loss: float
    squared_misfit: float
    squared_data: float
    weight: float  # of those two
    chi_squared: float  # of counts
    counts_tested: int
    events: float
