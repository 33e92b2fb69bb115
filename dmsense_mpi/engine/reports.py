"""The agents' reports to the logger, gathered into batches so that logging costs little.

A batch is one row for each agent: a head, and then the reports. Each report is the counters, the
agent's loss, the method's own columns and the factor. The head is the number of reports, or else a
`Signal`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.gossip.mix import OUT_OF_STEP
from dmsense_mpi.results.facts import Counters, Reports
from dmsense_mpi.results.logger import Logger

_MOST_REPORTS = 256
_MOST_BYTES = 2**21  # of all agents' batches together, unless a single report is more
_COUNTERS = len(Counters._fields)


class Signal(IntEnum):
    SYNC = 0  # the log is to reach the disk
    END = -1
    RANK = -2  # the next number is the rank of the factors from now on
    PROGRESS = -3  # the next number is how many of the fits that follow the main one have ended
    ALIVE = -4  # the agents are replaying a search, and so have nothing to report
    AFRESH = -5  # the replay has failed


class Channel:
    """The one-way road from the agents to the logger."""

    def send(self, batch: Array) -> None:
        """Hand over one row for each agent held here. `batch` may be reused at once."""

    def wait(self) -> None:
        """Return once the logger has taken every batch."""


@dataclass(frozen=True)
class Shape:
    """The shape of a batch."""

    agents: int
    dimension: int
    rank: int
    dtype: np.dtype[np.inexact]
    columns: int  # of the method's own

    @cached_property
    def width(self) -> int:
        return _COUNTERS + 1 + self.columns + self.dimension * self.rank * self.dtype.itemsize // 8

    @property
    def length(self) -> int:
        capacity = max(1, min(_MOST_REPORTS, _MOST_BYTES // (8 * self.agents * self.width)))
        return 1 + capacity * self.width


class Reporter:
    """The agents' end. All agents make the same calls, so their batches line up."""

    def __init__(self, channel: Channel, shape: Shape, agents_here: int) -> None:
        self._channel, self._used = channel, 1
        self._shape, self._batch = shape, np.zeros((agents_here, shape.length))

    def add(self, scalars: Sequence[Any], factors: Array) -> None:
        if factors.shape[2] != self._shape.rank:
            self.signal(Signal.RANK, factors.shape[2])
            self._shape = replace(self._shape, rank=factors.shape[2])
            self._batch = np.zeros((len(self._batch), self._shape.length))
        report = self._batch[:, self._used : self._used + self._shape.width]
        for place, scalar in enumerate(scalars):
            report[:, place] = scalar
        report[:, len(scalars) :].view(factors.dtype)[:] = factors.reshape(len(report), -1)
        self._used += report.shape[1]
        if self._used == self._batch.shape[1]:
            self.flush()

    def flush(self) -> None:
        if self._used > 1:
            self._batch[:, 0] = self._used // self._shape.width
            self._channel.send(self._batch[:, : self._used])
            self._used = 1

    def signal(self, *numbers: int) -> None:
        """Send what is left, and then a `Signal`. On return the logger has every report."""
        self.flush()
        self._channel.send(np.tile(np.array(numbers, float), (len(self._batch), 1)))
        self._channel.wait()


class Receiver(Channel):
    """The logger's end. Within one process it is the whole road."""

    def __init__(self, logger: Logger, shape: Shape) -> None:
        self._logger, self.shape, self.ended = logger, shape, False

    def send(self, batch: Array) -> None:
        """Take one batch from all agents."""
        shape, head = self.shape, int(batch[0, 0])
        if (batch[:, 0] != head).any():
            raise InputError(OUT_OF_STEP)
        self.ended = head == Signal.END
        if head == Signal.SYNC:
            self._logger.record.sync()
        elif head == Signal.RANK:
            self.shape = replace(shape, rank=int(batch[0, 1]))
        elif head == Signal.PROGRESS:
            self._logger.progress.finished(int(batch[0, 1]))
        elif head == Signal.AFRESH:
            self._logger.progress.say("the search starts afresh, and keeps its best fit so far")
        elif head > 0:
            rows = batch[:, 1 : 1 + head * shape.width].reshape(shape.agents, head, -1)
            rows = rows.swapaxes(0, 1)
            scalars = np.moveaxis(rows[:, :, : _COUNTERS + 1 + shape.columns], 2, 0)
            factors = np.ascontiguousarray(rows[:, :, len(scalars) :]).view(shape.dtype)
            factors = factors.reshape(head, shape.agents, shape.dimension, shape.rank)
            counters, (losses, *own) = scalars[:_COUNTERS], scalars[_COUNTERS:]
            named = dict(zip(Counters._fields, counters, strict=True))
            if np.ptp(named["gossip_rounds"], axis=1).any():
                raise InputError(OUT_OF_STEP)
            self._logger.log(Reports(named, losses, own, factors))
