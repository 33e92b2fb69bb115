"""The agents' reports to the logger, gathered into batches so that logging costs little.

A batch is one row for each agent: the number of reports, and then the reports. Each report is the
counters, the agent's loss and its factor. The number `SYNC` asks for the log to reach the disk, and
`END` closes the channel.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.team import Channel
from dmsense_mpi.methods.method import State

Status = Literal["converged", "iteration_limit", "diverged", "interrupted"]
SYNC, END = 0, -1
_MOST_REPORTS = 256
_MOST_BYTES = 2**21  # of all agents' batches together, unless a single report is more


class Counters(NamedTuple):
    """The cost of a run so far, for one agent. All but the seconds are the same for all."""

    iteration: int = 0
    gossip_rounds: int = 0
    gradient_evaluations: int = 0
    numbers_sent: int = 0  # over one link, one way
    seconds: float = 0.0


_COUNTERS = len(Counters._fields)


class Reports(NamedTuple):
    """A batch, as the logger reads it."""

    counters: Array  # (b, counters): agent 0's
    losses: Array  # (b, m)
    factors: Array  # (b, m, d, r)


class Ending(NamedTuple):
    """How the agents in one process ended."""

    status: Status
    counters: Counters
    factors: Array
    step_size: float | None
    seconds: dict[str, float]  # computing, exchanging and waiting, in this job


class Fit(NamedTuple):
    """Sums over the agents in one process, at the common estimate."""

    loss: float
    holdout_loss: float
    squared_misfit: float
    squared_data: float


@dataclass(frozen=True)
class Layout:
    """The shape of a batch."""

    agents: int
    dimension: int
    rank: int
    dtype: np.dtype[np.inexact]

    @property
    def width(self) -> int:
        return _COUNTERS + 1 + self.dimension * self.rank * self.dtype.itemsize // 8

    @property
    def capacity(self) -> int:
        return max(1, min(_MOST_REPORTS, _MOST_BYTES // (8 * self.agents * self.width)))

    @property
    def length(self) -> int:
        return 1 + self.capacity * self.width

    def read(self, batch: Array) -> Reports:
        count = int(batch[0, 0])
        reports = (
            batch[:, 1 : 1 + count * self.width].reshape(self.agents, count, -1).swapaxes(0, 1)
        )
        factors = np.ascontiguousarray(reports[:, :, _COUNTERS + 1 :]).view(self.dtype)
        return Reports(
            reports[:, 0, :_COUNTERS],
            reports[:, :, _COUNTERS],
            factors.reshape(count, self.agents, self.dimension, self.rank),
        )


class Reporter:
    """The agents' end. All agents make the same calls, so their batches line up."""

    def __init__(self, channel: Channel, layout: Layout, agents_here: int) -> None:
        self._channel, self._width, self._capacity = channel, layout.width, layout.capacity
        self._batch = np.zeros((agents_here, layout.length))
        self._count = 0

    def add(self, counters: Counters, state: State) -> None:
        start = 1 + self._count * self._width
        report = self._batch[:, start : start + self._width]
        report[:, :_COUNTERS] = counters
        report[:, _COUNTERS] = state.loss
        report[:, _COUNTERS + 1 :].view(state.factor.dtype)[:] = state.factor.reshape(
            len(report), -1
        )
        self._count += 1
        if self._count == self._capacity:
            self.flush()

    def flush(self) -> None:
        if self._count:
            self._send(self._count)

    def finish(self, signal: int) -> None:
        """Send what is left and then `signal`. On return the logger has written every report."""
        self.flush()
        self._send(signal)
        self._channel.wait()

    def _send(self, head: int) -> None:
        self._batch[:, 0] = head
        self._channel.send(self._batch[:, : 1 + self._count * self._width])
        self._count = 0
