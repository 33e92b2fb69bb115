"""Gossip between MPI ranks: nonblocking sends and receives with the graph's neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.polynomials import Polynomial
from dmsense_mpi.gossip.schedule import Schedule
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.mpi.relay import Branch
from dmsense_mpi.mpi.waiting import Tag, Waiter


class _Buffer(NamedTuple):
    """The memory of one round, and the persistent requests that fill and send it."""

    rows: Array  # this agent's message, each neighbour's in order, and this agent's previous one
    own: Array  # the first row
    payload: Array  # its part after the header, shape (1, length)
    header: memoryview  # of the first row; bytes compare and copy far faster than small arrays
    received_headers: list[memoryview]
    requests: list[MPI.Prequest]


class MpiTransport(Transport):
    """One agent's side of the gossip. Agent i is rank `first_rank` + i."""

    def __init__(
        self, schedule: Schedule, seed: int, waiter: Waiter, agent: int, first_rank: int
    ) -> None:
        super().__init__(schedule, [agent], seed)
        neighbours, self._links = schedule.topology.neighbours(agent)
        self._ranks: Sequence[int] = (neighbours + first_rank).tolist()
        self._peers = [*self._ranks, *self._ranks]
        self._waiter = waiter
        self._weights = _row_of(schedule.topology.weights[self._links])
        self._buffers: dict[tuple[int, int], tuple[_Buffer, _Buffer]] = {}
        self._branch = Branch(schedule.topology.tree, waiter, agent, first_rank)

    def close(self) -> None:
        """Give the persistent requests back to MPI."""
        for pair in self._buffers.values():
            for request in (*pair[0].requests, *pair[1].requests):
                request.Free()
        self._buffers.clear()
        self._branch.close()

    def relay(self, header: Array, rows: Array) -> Array:
        waited = self._waiter.seconds
        total = self._branch.total(header, rows)
        self.bytes_sent += (8 * len(header) + total.nbytes) * self._branch.degree
        self.waiting_seconds += self._waiter.seconds - waited
        return total

    def gossip(self, header: Array, rows: Array, polynomial: Polynomial, first: int) -> Array:
        """Two buffers take turns, and a round completes its sends: none is reused in flight."""
        width, weights, failing = len(header), self._weights, self.schedule.link_failure
        shape = width, rows.shape[1]
        if shape not in self._buffers:
            self._buffers[shape] = self._allocate(*shape), self._allocate(*shape)
        current, following = self._buffers[shape]
        current.own[:width], current.payload[...] = header, rows
        chebyshev = self.schedule.gossip == "chebyshev"
        if chebyshev:
            current.rows[-1] = 0  # its weight in the first round is 0, but it may hold NaN
        wait, waited, news = self._waiter.wait_for_neighbours, self._waiter.seconds, False
        if not self._ranks:
            wait([], [])  # a lone agent must still show that it is alive

        for round_, (a, b, c) in enumerate(polynomial.recurrence(), first):
            MPI.Prequest.Startall(current.requests)
            if failing:
                weights = _row_of(self.schedule.link_weights(self.seed, round_)[self._links])
            coefficients = weights
            if a != 1 or b or c:
                coefficients = a * weights
                coefficients[0] += b
                coefficients[-1] = c
            if chebyshev:
                following.rows[-1] = current.own
            wait(current.requests, self._peers)

            coefficients.dot(current.rows, following.own)
            following.header[:] = current.header
            for received in current.received_headers:
                if received != current.header:
                    current.rows[:-1, :width].max(axis=0, out=following.own[:width])
                    news = True
                    break
            current, following = following, current

        self.bytes_sent += current.own.nbytes * len(self._ranks) * polynomial.rounds
        self.waiting_seconds += self._waiter.seconds - waited
        if news:
            header[:] = current.own[:width]
        return current.payload.copy()

    def _allocate(self, width: int, length: int) -> _Buffer:
        rows, comm = np.zeros((len(self._ranks) + 2, width + length)), self._waiter.comm
        headers = [row[:width].data.cast("B").cast("Q") for row in rows[:-1]]
        requests = [
            *(comm.Recv_init(rows[i], rank, Tag.GOSSIP) for i, rank in enumerate(self._ranks, 1)),
            *(comm.Send_init(rows[0], rank, Tag.GOSSIP) for rank in self._ranks),
        ]
        return _Buffer(rows, rows[0], rows[:1, width:], headers[0], headers[1:], requests)


def _row_of(link_weights: Array) -> Array:
    """This agent's row of W, in the order of a buffer's rows."""
    return np.concatenate([[1 - link_weights.sum()], link_weights, [0.0]])
