"""Gossip and exact sums between MPI ranks, by nonblocking messages along the graph's links."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.schedule import Polynomial, Schedule
from dmsense_mpi.gossip.transport import Transport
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
    silent: list[MPI.Prequest]  # which send only the header


class _Route(NamedTuple):
    """The memory of one sum, and the persistent requests of its three phases."""

    rows: Array  # this agent's message, the parent's, and each child's in order
    from_children: list[MPI.Prequest]
    with_parent: list[MPI.Prequest]
    to_children: list[MPI.Prequest]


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
        self._routes: dict[int, _Route] = {}

        tree = schedule.topology.tree
        has_parent, self._central = int(tree.parents[agent]) != agent, not tree.depths[agent]
        self._parents = [int(ranks[tree.parents[agent]])] * has_parent
        self._children: list[int] = ranks[tree.children(agent)].tolist()
        # A total comes from the parent and goes to the children, unless links are one-way.
        self._sources = [int(ranks[tree.back.parents[agent]])] * has_parent
        self._targets: list[int] = ranks[tree.back.children(agent)].tolist()

    def close(self) -> None:
        """Give the persistent requests back to MPI."""
        while self._requests:
            self._requests.pop().Free()
        self._buffers.clear()
        self._posts.clear()
        self._routes.clear()

    def relay(self, header: Array, rows: Array) -> Array:
        width, waited = len(header), self._waiter.seconds
        if not (route := self._routes.get(length := width + rows.shape[1])):
            route = self._routes[length] = self._route(length)
        own, reply = route.rows[:2]
        own[:width], own[width:] = header, rows[0]

        self._complete(route.from_children, self._children)
        for message in route.rows[2:]:
            _merge(own, message, width)
        self._complete(route.with_parent, self._sources + self._parents)
        if not self._central:
            own[:] = reply
        elif self._parents:  # the two halves meet, and a + b has the bits of b + a
            _merge(own, reply, width)
        self._complete(route.to_children, self._targets)

        header[:] = own[:width]
        self.bytes_sent = self.bytes_sent + own.nbytes * (len(self._parents) + len(self._targets))
        self.waiting_seconds += self._waiter.seconds - waited
        return own[None, width:].copy()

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
        wait, waited, merged = self._waiter.wait, self._waiter.seconds, False
        if not polynomial.rounds:
            wait([], [])  # a lone agent must still show that it is alive

        for number, (a, b, c) in enumerate(polynomial.recurrence(), first):
            MPI.Prequest.Startall(current.requests)
            following, (pushing, pulling) = buffers[(number + 1) % turns], current.weights
            self.bytes_sent = self.bytes_sent + current.size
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
                    merged = True
                    break
            current = following

        self.waiting_seconds += self._waiter.seconds - waited
        if merged:
            header[:] = current.head
        return current.payload.copy()

    def exchange(self, header: Array, messages: Array, number: int, silent: Array | None) -> Array:
        place, cut, waited = number % len(self._links), header.nbytes, self._waiter.seconds
        links, size = self._links[place], cut + messages.shape[1]
        if not (post := self._posts.get((place, size))):
            outgoing = np.zeros((len(links.receivers), size), np.uint8)
            incoming = np.zeros((len(links.senders), size), np.uint8)
            receives = self._receives(incoming, links.senders)
            sends = (self._sends(outgoing[:, :end], links.receivers) for end in (size, cut))
            post = _Post(outgoing, incoming, *(receives + each for each in sends))
            self._posts[place, size] = post
        requests, size = (post.silent, cut) if silent else (post.requests, size)
        post.outgoing[:, :cut], post.outgoing[:, cut:] = header.view(np.uint8), messages
        self._complete(requests, links.senders + links.receivers)
        for received in post.incoming[:, :cut].copy():
            np.maximum(header, received.view(np.float64), out=header)
        self.bytes_sent = self.bytes_sent + size * len(links.receivers)
        self.waiting_seconds += self._waiter.seconds - waited
        return post.incoming[:, cut:]

    def _buffer(self, turn: int, width: int, length: int) -> _Buffer:
        place = turn % len(self._links)
        links, round_ = self._links[place], self.schedule.topology.rounds[place]
        rows = np.zeros((len(links.senders) + 2, width + length))
        headers = [row[:width].data.cast("B").cast("Q") for row in rows[:-1]]
        receives = self._receives(rows[1:-1], links.senders)
        return _Buffer(
            rows=rows,
            own=rows[0],
            head=rows[0, :width],
            payload=rows[:1, width:],
            header=headers[0],
            received_headers=headers[1:],
            requests=receives + self._sends(repeat(rows[0]), links.receivers),
            peers=links.senders + links.receivers,
            links=links,
            weights=links.rows(round_),
            size=len(links.receivers) * rows[0].nbytes,
        )

    def _route(self, length: int) -> _Route:
        rows = np.zeros((2 + len(self._children), length))
        return _Route(
            rows,
            self._receives(rows[2:], self._children),
            self._receives(rows[1:2], self._sources) + self._sends(rows[:1], self._parents),
            self._sends(repeat(rows[0]), self._targets),
        )

    def _receives(self, rows: Iterable[Array], ranks: list[int]) -> list[MPI.Prequest]:
        return self._persistent(self._waiter.comm.Recv_init, rows, ranks)

    def _sends(self, rows: Iterable[Array], ranks: list[int]) -> list[MPI.Prequest]:
        return self._persistent(self._waiter.comm.Send_init, rows, ranks)

    def _persistent(
        self, make: Callable[..., MPI.Prequest], rows: Iterable[Array], ranks: list[int]
    ) -> list[MPI.Prequest]:
        requests = [make(row, rank, Tag.GOSSIP) for row, rank in zip(rows, ranks, strict=False)]
        self._requests += requests
        return requests

    def _complete(self, requests: list[MPI.Prequest], peers: list[int]) -> None:
        MPI.Prequest.Startall(requests)
        self._waiter.wait(requests, peers, gossip=True)


def _merge(own: Array, message: Array, width: int) -> None:
    np.maximum(own[:width], message[:width], out=own[:width])
    own[width:] += message[width:]
