"""Exact sums between MPI ranks: nonblocking sends and receives along the spanning tree."""

from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from dmsense_mpi.arrays import Array
from dmsense_mpi.mpi.waiting import Tag, Waiter
from dmsense_mpi.network.topology import Tree


class _Route(NamedTuple):
    """The memory of one sum, and the persistent requests of its three legs."""

    rows: Array  # this agent's message, the parent's, and each child's in order
    from_children: list[MPI.Prequest]
    with_parent: list[MPI.Prequest]
    to_children: list[MPI.Prequest]


class Branch:
    """One agent's place in the tree. `ranks` has each agent's."""

    def __init__(self, tree: Tree, waiter: Waiter, agent: int, ranks: Array) -> None:
        parent = int(tree.parents[agent])
        self._parents = [int(ranks[parent])] * (parent != agent)
        self._children: list[int] = ranks[tree.children(agent)].tolist()
        # The total comes from the parent and goes to the children, unless links are one-way.
        self._sources = [int(ranks[tree.back.parents[agent]])] * (parent != agent)
        self._heirs: list[int] = ranks[tree.back.children(agent)].tolist()
        self._central, self._waiter = not tree.depths[agent], waiter
        self._routes: dict[int, _Route] = {}
        self.degree = len(self._parents) + len(self._heirs)

    def close(self) -> None:
        """Give the persistent requests back to MPI."""
        for route in self._routes.values():
            for request in (*route.from_children, *route.with_parent, *route.to_children):
                request.Free()
        self._routes.clear()

    def total(self, header: Array, row: Array) -> Array:
        """The sum of all agents' rows, shape (1, length). `header` becomes their maximum."""
        width = len(header)
        if (length := width + row.shape[1]) not in self._routes:
            self._routes[length] = self._allocate(length)
        route = self._routes[length]
        own, reply = route.rows[:2]
        own[:width], own[width:] = header, row[0]

        self._complete(route.from_children, self._children)
        for message in route.rows[2:]:
            _merge(own, message, width)
        self._complete(route.with_parent, self._sources + self._parents)
        if not self._central:
            own[:] = reply
        elif self._parents:  # the two halves meet, and a + b has the bits of b + a
            _merge(own, reply, width)
        self._complete(route.to_children, self._heirs)

        header[:] = own[:width]
        return own[None, width:].copy()

    def _complete(self, requests: list[MPI.Prequest], peers: list[int]) -> None:
        MPI.Prequest.Startall(requests)
        self._waiter.wait(requests, peers, gossip=True)

    def _allocate(self, length: int) -> _Route:
        rows, comm = np.zeros((2 + len(self._children), length)), self._waiter.comm
        return _Route(
            rows,
            [comm.Recv_init(rows[i], rank, Tag.GOSSIP) for i, rank in enumerate(self._children, 2)],
            [comm.Recv_init(rows[1], rank, Tag.GOSSIP) for rank in self._sources]
            + [comm.Send_init(rows[0], rank, Tag.GOSSIP) for rank in self._parents],
            [comm.Send_init(rows[0], rank, Tag.GOSSIP) for rank in self._heirs],
        )


def _merge(own: Array, message: Array, width: int) -> None:
    np.maximum(own[:width], message[:width], out=own[:width])
    own[width:] += message[width:]
