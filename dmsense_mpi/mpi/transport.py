"""Gossip between MPI ranks: nonblocking sends and receives with the graph's neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.schedule import Polynomial, Schedule
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.mpi.relay import Branch
from dmsense_mpi.mpi.waiting import Tag, Waiter
from dmsense_mpi.network.topology import Round


class _Links(NamedTuple):
    """This agent's part in one round of the sequence."""

    senders: list[int]  # the ranks that it hears from,
    receivers: list[int]  # and those that it sends to
    arriving: Array  # the numbers of the links from the first,
    leaving: Array  # and of those to the second

    def rows(self, round_: Round) -> tuple[Array, Array]:
        """Its rows of C and of R, in the order of a buffer's rows."""
        shares, weights = round_.of_links(pushing=True), round_.weights[self.arriving]
        return (
            np.concatenate([[1 - shares[self.leaving].sum()], shares[self.arriving], [0.0]]),
            np.concatenate([[1 - weights.sum()], weights, [0.0]]),
        )


@dataclass(frozen=True, slots=True)  # whose fields are quicker to read than a tuple's
class _Buffer:
    """The memory of one round, and the persistent requests that fill and send it."""

    rows: Array  # this agent's message, each neighbour's in order, and this agent's previous one
    own: Array  # the first row
    head: Array  # its header,
    payload: Array  # and the rest, shape (1, length)
    header: memoryview  # of the first row; bytes compare and copy far faster than small arrays
    received_headers: list[memoryview]
    requests: list[MPI.Prequest]
    peers: list[int]  # of each request
    links: _Links
    weights: tuple[Array, Array]  # `links.rows`, with no link down
    size: int  # of all that it sends, in bytes


class _Post(NamedTuple):
    """The same for a round in which each link has a message of its own: rows of bytes."""

    outgoing: Array
    incoming: Array
    requests: list[MPI.Prequest]


class MpiTransport(Transport):
    """One agent's side of the gossip. Agent i is rank i + `offsets`, one for all or for each."""

    def __init__(
        self, schedule: Schedule, seed: int, waiter: Waiter, agent: int, offsets: Array | int
    ) -> None:
        super().__init__(schedule, [agent], seed)
        self._waiter, self._links = waiter, []
        ranks = np.arange(schedule.topology.agents) + offsets
        for round_ in schedule.topology.rounds:
            into, out = round_.arriving([agent]), round_.leaving([agent])
            senders, receivers = (ranks[arcs.peer].tolist() for arcs in (into, out))
            self._links.append(_Links(senders, receivers, into.link, out.link))
        self._turns = max(2, len(self._links))  # of the buffers
        self._buffers: dict[tuple[int, int], list[_Buffer]] = {}
        self._posts: dict[tuple[int, int], _Post] = {}
        self._requests: list[MPI.Prequest] = []
        self._branch = Branch(schedule.topology.tree, waiter, agent, ranks)

    def close(self) -> None:
        """Give the persistent requests back to MPI."""
        while self._requests:
            self._requests.pop().Free()
        self._buffers.clear()
        self._posts.clear()
        self._branch.close()

    def relay(self, header: Array, rows: Array) -> Array:
        waited = self._waiter.seconds
        total = self._branch.total(header, rows)
        self.bytes_sent += (8 * len(header) + total.nbytes) * self._branch.degree
        self.waiting_seconds += self._waiter.seconds - waited
        return total

    def gossip(
        self, header: Array, rows: Array, polynomial: Polynomial, first: int, pulled: int
    ) -> Array:
        """The buffers take turns, and a round completes its sends: none is reused in flight."""
        width, turns, failing = len(header), self._turns, self.schedule.link_failure
        if not (buffers := self._buffers.get(shape := (width, rows.shape[1]))):
            buffers = self._buffers[shape] = [self._buffer(turn, *shape) for turn in range(turns)]
        current = buffers[first % turns]
        current.head[...], current.payload[...] = header, rows
        chebyshev = self.schedule.gossip == "chebyshev"
        if chebyshev:
            current.rows[-1] = 0  # its weight in the first round is 0, but it may hold NaN
        wait, waited, news = self._waiter.wait, self._waiter.seconds, False
        if not polynomial.rounds:
            wait([], [])  # a lone agent must still show that it is alive

        for number, (a, b, c) in enumerate(polynomial.recurrence(), first):
            MPI.Prequest.Startall(current.requests)
            following, (pushing, pulling) = buffers[(number + 1) % turns], current.weights
            self.bytes_sent += current.size
            if failing:
                pushing, pulling = current.links.rows(self.schedule.round(self.seed, number))
            if chebyshev:
                pushing = a * pushing
                pushing[0] += b
                pushing[-1] = c
                following.rows[-1] = current.own
            wait(current.requests, current.peers, gossip=True)

            pushing.dot(current.rows, following.own)
            if pulled:
                following.payload[0, :pulled] = pulling @ current.rows[:, width : width + pulled]
            following.header[:] = current.header
            for received in current.received_headers:
                if received != current.header:
                    current.rows[:-1, :width].max(axis=0, out=following.head)
                    news = True
                    break
            current = following

        self.waiting_seconds += self._waiter.seconds - waited
        if news:
            header[:] = current.head
        return current.payload.copy()

    def exchange(self, header: Array, messages: Array, number: int) -> Array:
        place, cut, waited = number % len(self._links), header.nbytes, self._waiter.seconds
        links, size = self._links[place], cut + messages.shape[1]
        if not (post := self._posts.get((place, size))):
            outgoing = np.zeros((len(links.receivers), size), np.uint8)
            incoming = np.zeros((len(links.senders), size), np.uint8)
            requests = self._persistent(links, incoming, outgoing)
            post = self._posts[place, size] = _Post(outgoing, incoming, requests)
        post.outgoing[:, :cut], post.outgoing[:, cut:] = header.view(np.uint8), messages
        MPI.Prequest.Startall(post.requests)
        self._waiter.wait(post.requests, links.senders + links.receivers, gossip=True)
        for received in post.incoming[:, :cut].copy():
            np.maximum(header, received.view(np.float64), out=header)
        self.bytes_sent += post.outgoing.nbytes
        self.waiting_seconds += self._waiter.seconds - waited
        return post.incoming[:, cut:]

    def _buffer(self, turn: int, width: int, length: int) -> _Buffer:
        place = turn % len(self._links)
        links, round_ = self._links[place], self.schedule.topology.rounds[place]
        rows, copies = np.zeros((len(links.senders) + 2, width + length)), len(links.receivers)
        headers = [row[:width].data.cast("B").cast("Q") for row in rows[:-1]]
        return _Buffer(
            rows, rows[0], rows[0, :width], rows[:1, width:], headers[0], headers[1:],
            self._persistent(links, rows[1:-1], [rows[0]] * copies),
            links.senders + links.receivers, links, links.rows(round_), copies * rows[0].nbytes,
        )  # fmt: skip

    def _persistent(
        self, links: _Links, incoming: Array, outgoing: Array | Sequence[Array]
    ) -> list[MPI.Prequest]:
        comm = self._waiter.comm
        requests = [
            *(comm.Recv_init(*to, Tag.GOSSIP) for to in zip(incoming, links.senders, strict=True)),
            *(
                comm.Send_init(*to, Tag.GOSSIP)
                for to in zip(outgoing, links.receivers, strict=True)
            ),
        ]
        self._requests += requests
        return requests
