"""The road from the agents' ranks to the logger."""

import numpy as np
from mpi4py import MPI

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.reports import Channel, Receiver, Signal
from dmsense_mpi.mpi.news import tell_saving
from dmsense_mpi.mpi.waiting import PATIENCE_WITH_LOGGER, Tag, Waiter


class ReportLine(Channel):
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
