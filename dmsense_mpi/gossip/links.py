"""Rounds in which each link carries a message of its own, and what its ends remember of them.

What is remembered belongs to a *stream*: the n-th array of one length that an iteration sends.
"""

import inspect
import math
import traceback
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.clock import Clock
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.network.topology import Topology

CLOCK, _TIMES = "clock", "times."  # names among what is saved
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
    """Arrays by name, with a row for each link of these agents in each direction."""

    def __init__(self, topology: Topology, agents: Sequence[int]) -> None:
        self._topology, self._agents, self.arrays = topology, agents, dict[str, Array]()

    @cached_property
    def _layout(self) -> tuple[list[Side], Array]:
        """The sides of each round, first those that leave, and the agent of each row."""
        topology, agents, sides = self._topology, self._agents, []
        arcs = [each for r in topology.rounds for each in (r.leaving(agents), r.arriving(agents))]
        keys = [(2 * a.own + n % 2) * topology.agents + a.peer for n, a in enumerate(arcs)]
        known = np.unique(np.concatenate(keys))  # by agent, so that each one's are a slice
        for each, key in zip(arcs, keys, strict=True):
            row = np.searchsorted(agents, each.own)
            groups = np.unique(row, return_index=True)
            sides.append(Side(*each, np.searchsorted(known, key), row, *groups))
        return sides, known // (2 * topology.agents)

    def sides(self, number: int) -> list[Side]:
        """The messages that leave in that round of the run, and those that arrive."""
        place = 2 * (number % len(self._topology.rounds))
        return self._layout[0][place : place + 2]

    def of(self, name: str, *shape: int, dtype: np.typing.DTypeLike = np.float64) -> Array:
        """The array of this name, with rows of this shape. A new one holds zeros."""
        if name not in self.arrays:
            shape = len(self._layout[1]), *shape
            size = _WORKING_COPIES * np.dtype(dtype).itemsize * math.prod(shape)
            limits.require_memory(size, "the neighbours' messages (network.compression or delay)")
            self.arrays[name] = np.zeros(shape, dtype)
        return self.arrays[name]

    def by_agent(self, name: str) -> list[Array]:
        return np.split(self.arrays[name], np.searchsorted(self._layout[1], self._agents[1:]))


class Links:
    """The links of the agents held here. Every message arrives whole, and in its own round."""

    mixes = False  # whether `gossip` takes the place of the transport's during an iteration

    def __init__(self, transport: Transport, clock: Clock | None) -> None:
        self.transport, self.schedule, self.clock = transport, transport.schedule, clock
        topology, self.iteration = self.schedule.topology, 0
        self.memory = Memory(topology, transport.agents)
        self.times = Memory(topology, range(topology.agents))  # of arrivals, for the clock
        self._senders: dict[str, list[int]] = {}  # of each stream
        # The iteration's streams so far, by kind. Outside one, all is whole, prompt and honest.
        self.streams: Counter[object] | None = None

    def begin_descent(self) -> None:
        """Forget which lines sent each stream, since the method starts anew."""
        self._senders.clear()

    def begin_iteration(self) -> Array | None:
        """Gives whether each of the m agents is awake, unless all are."""
        self.streams = Counter()
        return None

    def next_stream(self, kind: object, guarded: bool = False) -> str:
        """The name of the iteration's next stream of this kind.

        A `guarded` stream must be sent by the same lines of code in every iteration.
        """
        assert self.streams is not None
        self.streams[kind] += 1
        name = f"{kind}.{self.streams[kind]}"
        lines = (
            [line for _, line in traceback.walk_stack(inspect.currentframe())] if guarded else []
        )
        if self._senders.setdefault(name, lines) != lines:
            raise ValueError(
                "in earlier iterations another line sent a message of this size at this point, and "
                "neighbours would take one for the other. Send the regular messages first, each "
                "from one line, and then any that only some iterations have."
            )
        return name

    def gossip(
        self, header: Array, rows: Array, arrays: Sequence[Array], rounds: range, pulled: int
    ) -> None:
        """Mix the `rows`, which encode the `arrays`, in place. Otherwise as `Transport.gossip`."""
        raise NotImplementedError

    def promptly(self, header: Array, messages: Array, number: int) -> Array:
        """What arrives in that round, given a message for each link, as the `Side`s list them."""
        if self.clock:
            self.clock.gossip(range(number, number + 1), header.nbytes + messages[:1].nbytes)
        return self.delivered(header, messages, number, None)

    exchange = promptly  # during an iteration

    def delivered(self, header: Array, messages: Array, number: int, silent: Array | None) -> Array:
        """What arrives when the transport carries the messages as bytes. No time is simulated."""
        shape = messages.shape[1:]
        rows = np.ascontiguousarray(messages).reshape(len(messages), math.prod(shape))
        received = self.transport.exchange(header, rows.view(np.uint8), number, silent)
        return np.array(received).view(messages.dtype).reshape(len(received), *shape)

    def saved(self) -> dict[str, list[Array]]:
        """For each agent's checkpoint: its own rows of the memory, and all that the clock needs."""
        common = {_TIMES + name: each for name, each in self.times.arrays.items()}
        common |= {CLOCK: self.clock.now} if self.clock else {}
        own = {name: self.memory.by_agent(name) for name in self.memory.arrays}
        return own | {name: [each] * len(self.transport.agents) for name, each in common.items()}

    def restore(self, saved: Mapping[str, Sequence[Array]]) -> None:
        """Take up what was `saved`, but for the `CLOCK`: the loop restores that in any resume."""
        for name, rows in saved.items():
            if name.startswith(_TIMES):
                self.times.arrays[name.removeprefix(_TIMES)] = rows[0].copy()
            elif name != CLOCK:
                self.memory.arrays[name] = np.concatenate(rows)
