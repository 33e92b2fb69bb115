"""Rounds in which each link carries a message of its own, and what its ends remember of them.

What is remembered belongs to a *stream*: the n-th array of one length that an iteration sends.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.gossip.clock import Clock
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.network.topology import Topology

_WORKING_COPIES = 4  # of what is remembered, during a round


class Side(NamedTuple):
    """The messages that some agents send in one round, or those that they receive."""

    own: Array  # of each message: the agent,
    peer: Array  # the other end,
    link: Array  # and its link's number in the round
    place: Array  # its row in a stream's memory,
    row: Array  # and its agent's in the stack
    agents: Array  # the different rows,
    starts: Array  # and the first message of each

    def add(self, rows: Array, terms: Array) -> None:
        """To each agent's row, the terms of its messages."""
        rows[self.agents] += np.add.reduceat(terms, self.starts)


class Memory:
    """Arrays by name, with a row for each end of a link that these agents have."""

    def __init__(self, topology: Topology, agents: Sequence[int]) -> None:
        self.arrays: dict[str, Array] = {}
        arcs = [each for r in topology.rounds for each in (r.leaving(agents), r.arriving(agents))]
        keys = [(2 * a.own + n % 2) * topology.agents + a.peer for n, a in enumerate(arcs)]
        known = np.unique(np.concatenate(keys))  # by agent, so that each one's are a slice
        self.count = len(known)
        self._ends = np.searchsorted(known // (2 * topology.agents), agents[1:])
        self._sides = []
        for each, key in zip(arcs, keys, strict=True):
            row = np.searchsorted(agents, each.own)
            groups = np.unique(row, return_index=True)
            self._sides.append(Side(*each, np.searchsorted(known, key), row, *groups))

    def sides(self, number: int) -> list[Side]:
        """The messages that leave in that round of the run, and those that arrive."""
        place = 2 * number % len(self._sides)
        return self._sides[place : place + 2]

    def of(self, name: str, *shape: int, dtype: np.typing.DTypeLike = np.float64) -> Array:
        """It begins at zero."""
        if name not in self.arrays:
            size = _WORKING_COPIES * self.count * np.prod(shape, dtype=float)
            limits.require_memory(
                size * np.dtype(dtype).itemsize,
                "the neighbours' messages (network.compression or network.delay)",
            )
            self.arrays[name] = np.zeros((self.count, *shape), dtype)
        return self.arrays[name]

    def saved(self) -> dict[str, list[Array]]:
        """Each agent's rows."""
        return {name: np.split(rows, self._ends) for name, rows in self.arrays.items()}

    def restore(self, saved: Mapping[str, Sequence[Array]]) -> None:
        self.arrays = {name: np.concatenate(rows) for name, rows in saved.items()}


class Slots(NamedTuple):
    """The neighbours of the k agents held here, in D slots for the largest degree D."""

    neighbours: Array  # (k, D), ascending, and then −1
    weights: Array  # (k, D)
    used: Array  # (k, D)

    @classmethod
    def of(cls, topology: Topology, agents: Sequence[int]) -> "Slots":
        if not topology.symmetric:
            cause = "network.sequence" if topology.sequence else "a directed topology"
            raise InputError(
                f"mix.exchange and its slots do not go with {cause}, since a slot is a link that "
                "goes both ways in every round."
            )
        arcs = topology.arriving(agents)
        used = np.arange(topology.degrees.max()) < topology.degrees[agents, None]
        neighbours, weights = np.full(used.shape, -1), np.zeros(used.shape)
        neighbours[used], weights[used] = arcs.peer, topology.weights[arcs.link]
        neighbours.flags.writeable = weights.flags.writeable = False
        return cls(neighbours, weights, used)


class Links:
    """Those of the agents held here. Every message arrives whole, and in its own round."""

    mixes = False  # whether `gossip` takes the place of the transport's

    def __init__(self, transport: Transport, clock: Clock | None) -> None:
        self.transport, self.schedule, self.clock = transport, transport.schedule, clock

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.schedule.topology, self.transport.agents)

    def gossip(
        self,
        earlier: Counter[int],
        header: Array,
        arrays: Sequence[Array],
        rounds: range,
        pulled: int,
    ) -> Array:
        """As `Transport.gossip`, with the first `pulled` of the arrays pulled.

        `earlier` counts this iteration's streams of each length, and these are added to it.
        """
        raise NotImplementedError

    def exchange(self, earlier: Counter[int], header: Array, messages: Array, number: int) -> Array:
        """What arrives in that round, given a message for each link, as the `Side`s list them."""
        return self.promptly(header, messages, number)

    def promptly(self, header: Array, messages: Array, number: int) -> Array:
        """The same, for the set-up."""
        if self.clock:
            size = messages.itemsize * int(np.prod(messages.shape[1:]))
            self.clock.gossip(range(number, number + 1), header.nbytes + size)
        return self.delivered(header, messages, number)

    def delivered(
        self, header: Array, messages: Array, number: int, silent: Array | None = None
    ) -> Array:
        """By the transport, as the bytes that they are."""
        shape = messages.shape[1:]
        rows = np.ascontiguousarray(messages).reshape(len(messages), int(np.prod(shape)))
        received = self.transport.exchange(header, rows.view(np.uint8), number, silent)
        return np.array(received).view(messages.dtype).reshape(len(received), *shape)

    def awake_in(self, iteration: int) -> Array | None:
        """Begin that iteration. Gives whether each of the m agents is awake, unless all are."""
        return None

    def begin_descent(self) -> None:
        """The method has started anew."""

    def saved(self) -> dict[str, list[Array]]:
        return self.memory.saved() if "memory" in vars(self) else {}

    def restore(self, saved: Mapping[str, Sequence[Array]]) -> None:
        if saved:
            self.memory.restore(saved)


def next_stream(earlier: Counter[int], length: int) -> str:
    """The name of the iteration's next one of this length."""
    earlier[length] += 1
    return f"{length}.{earlier[length]}"
