"""`mix`, the one way in which agents communicate.

It joins parts that vary apart: the `Schedule` of each round's links and weights, what the `Links`
make of a message, any simulated `Clock`, and the `Transport`, which is the boundary between the
backends.
"""

import time
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import overload

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.gossip.attacks import Attack, Flip
from dmsense_mpi.gossip.clock import Clock
from dmsense_mpi.gossip.coded import CompressedGossip
from dmsense_mpi.gossip.compression import coder_for
from dmsense_mpi.gossip.links import Links
from dmsense_mpi.gossip.schedule import Polynomial
from dmsense_mpi.gossip.transport import Transport, decode, encode, length_of
from dmsense_mpi.gossip.unreliable import Unreliable
from dmsense_mpi.settings import Network

_IDEAL = Network()
OUT_OF_STEP = (
    "the agents have made different calls to mix. All must make the same, so let a choice that "
    "bears on them rest on mix.agree or on shared_stream, and not on one agent's own values."
)


class Mix:
    """Averages arrays with the neighbours' arrays. The first axis is the k agents held here.

    Every agent must make the same calls, with the same shapes and the same accuracy.

    A message is one row of float64: a header, merged by maximum, and then the arrays, added up.
    The engine owns `header`, so its votes travel with whatever a method sends.
    """

    def __init__(
        self, transport: Transport, network: Network = _IDEAL, attack: type[Attack] = Flip
    ) -> None:
        self.transport, self.schedule = transport, (schedule := transport.schedule)
        self.agents = np.array(transport.agents)  # (k,): their numbers
        self.header = np.zeros(0)
        self.rounds = 0
        self.seconds = 0.0  # in all mixing steps
        timed = network.latency or network.bandwidth or network.gradient_seconds
        clock = (
            Clock(schedule, network, transport.seed) if timed or schedule.topology.speeds else None
        )
        self.clock, self.links = clock, Links(transport, clock)
        if schedule.compression:
            self.links = CompressedGossip(transport, clock, coder_for(schedule.compression))
        elif network.unreliable or network.link_failure:
            self.links = Unreliable(transport, clock, network, attack)
        self.reach = schedule.whole(schedule.topology.diameter)  # rounds, for news to reach all
        self._tree_rounds = schedule.whole(schedule.topology.tree.rounds)
        self._keeps_mean = schedule.keeps_mean
        self._recipe = lru_cache(maxsize=64)(self._recipe_for)

    @overload
    def __call__(self, array: Array, /, *, accuracy: float | None = None) -> Array: ...
    @overload
    def __call__(
        self, array: Array, second: Array, /, *more: Array, accuracy: float | None = None
    ) -> list[Array]: ...
    @overload
    def __call__(
        self, *arrays: Array, push: Sequence[Array], accuracy: float | None = None
    ) -> list[Array]: ...
    def __call__(
        self, *arrays: Array, push: Sequence[Array] | None = None, accuracy: float | None = None
    ) -> Array | list[Array]:
        """One mixing step of one array or several, which keeps the mean over all agents.

        It is the experiment's ordinary step, unless `accuracy` gives the share of the agents'
        disagreement that may be left. With 0, and under `gossip: relay`, a relay leaves none.

        Over one-way or late links the ordinary step can do only half of that. It pulls `arrays`, on
        which the agents come to agree, and pushes those in `push`, whose mean is kept. These follow
        the others in the list that it then gives.
        """
        if push is None:
            mixed = self._step(None, arrays, accuracy, len(arrays))
            return mixed[0] if len(mixed) == 1 else mixed
        if isinstance(push, np.ndarray):
            raise TypeError("push takes a list of arrays, as in mix(factor, push=[tracker])")
        return self._step(None, (*arrays, *push), accuracy, len(arrays))

    def agree(self, scalars: Array, *arrays: Array, accuracy: float | None = None) -> list[Array]:
        """The maxima of `scalars`, shape (k, s), over all agents, followed by the mixed arrays.

        The maxima are the same on every agent, bit for bit, so decisions may rest on them. For
        that the step takes at least as many rounds as the graph's diameter.
        """
        maxima = scalars.max(axis=0).astype(np.float64)
        mixed = self._step(maxima, arrays, accuracy, 0)
        return [np.tile(maxima, (len(scalars), 1)), *mixed]

    @overload
    def total(self, array: Array, /) -> Array: ...
    @overload
    def total(self, array: Array, second: Array, /, *more: Array) -> list[Array]: ...
    def total(self, *arrays: Array) -> Array | list[Array]:
        """The sums of one array or several over all agents: the same on each, bit for bit.

        They are relayed along the topology's spanning tree, whatever `network.gossip` is.
        """
        began = time.perf_counter()
        sums = decode(self._relayed(self.header, encode(arrays, len(self.agents))), arrays)
        self.seconds += time.perf_counter() - began
        return sums[0] if len(sums) == 1 else sums

    def exchange(self, messages: Array) -> Array:
        """One round with a message for each link, in the shape (k, D, ...) or else (k, 1, ...).

        Slot s goes to `neighbours[:, s]`. It gives what those have sent, and zeros in unused slots.
        """
        began, used, messages = time.perf_counter(), self.neighbours >= 0, np.asarray(messages)
        shapes = used.shape, (len(used), 1)
        if messages.shape[:2] not in shapes or messages.dtype.kind not in "biufc":
            raise ValueError(
                f"mix.exchange takes numbers of shape (k, D, ...), with (k, D) = {used.shape} as "
                f"in mix.neighbours, and not {messages.shape} of {messages.dtype}"
            )
        received = np.zeros(used.shape + messages.shape[2:], messages.dtype)
        sent = np.broadcast_to(messages, received.shape)[used]
        send = self.links.promptly if self.links.streams is None else self.links.exchange
        received[used] = send(self.header, sent, self.rounds)
        self.rounds += bool(used.size)
        self.seconds += time.perf_counter() - began
        return received

    @cached_property
    def neighbours(self) -> Array:
        """Each agent's, shape (k, D) for the largest degree D: ascending, and then −1."""
        return self._in_slots(self.schedule.topology.arriving(self.transport.agents).peer, -1)

    @cached_property
    def weights(self) -> Array:
        """Those of the links to the `neighbours`, and 0 in unused slots."""
        topology = self.schedule.topology
        return self._in_slots(topology.weights[topology.arriving(self.transport.agents).link], 0.0)

    def _in_slots(self, values: Array, unused: float) -> Array:
        if not (topology := self.schedule.topology).symmetric:
            cause = "network.sequence" if topology.sequence else "a directed topology"
            raise InputError(f"mix.exchange needs fixed links that go both ways, and not {cause}.")
        slots = np.full((len(self.agents), topology.degrees.max()), unused)
        slots[np.arange(slots.shape[1]) < topology.degrees[self.agents, None]] = values
        slots.flags.writeable = False
        return slots

    def _step(
        self, maxima: Array | None, arrays: Sequence[Array], accuracy: float | None, pulled: int
    ) -> list[Array]:
        """Mix the arrays, of which the first `pulled` are pulled. Merge any `maxima` in place."""
        began, header = time.perf_counter(), self.header
        by_link = self.links.mixes and self.links.streams is not None
        if maxima is not None:
            header, by_link = np.concatenate([header, maxima]), False
        sent = encode(arrays, len(self.agents))
        polynomial, blend = self._recipe(accuracy, maxima is None, not arrays, by_link)
        if polynomial is None:
            received = self._relayed(header, sent) / self.schedule.topology.agents
        else:
            first, self.rounds = self.rounds, self.rounds + polynomial.rounds
            pulled = sum(map(length_of, arrays[:pulled])) if by_link or not self._keeps_mean else 0
            if by_link and polynomial.rounds:
                received = sent.astype(np.float64, order="C")  # a copy
                self.links.gossip(header, received, arrays, range(first, self.rounds), pulled)
            else:
                received = self.transport.gossip(header, sent, polynomial, first, pulled)
                if self.clock:
                    self.clock.gossip(range(first, self.rounds), 8 * (len(header) + sent.shape[1]))
            if blend != 1:
                received = blend * received + (1 - blend) * sent
        if maxima is not None:
            self.header[:], maxima[:] = header[: len(self.header)], header[len(self.header) :]
        mixed = decode(received, arrays)
        self.seconds += time.perf_counter() - began
        return mixed

    def _relayed(self, header: Array, rows: Array) -> Array:
        self.rounds += self._tree_rounds
        if self.clock:
            self.clock.relay(8 * (len(header) + rows.shape[1]))
        return self.transport.relay(header, rows)

    def _recipe_for(
        self, accuracy: float | None, mixing: bool, empty: bool, coded: bool
    ) -> tuple[Polynomial | None, float]:
        """The polynomial of a mixing step or else of an agreement, and its blend with I.

        There is none where only a relay gives the mean that is asked for.
        """
        schedule, ordinary = self.schedule, mixing and accuracy is None
        exact = schedule.gossip == "relay" or accuracy == 0
        if exact or not (self._keeps_mean or ordinary or empty):
            return None, 1.0
        rounds, blend = schedule.rounds, schedule.blend
        if accuracy is not None:
            rounds, blend = schedule.rounds_for(accuracy, coded), 1.0
        if not mixing:
            rounds = max(0 if empty else rounds, self.reach)
            rounds += -rounds % len(schedule.topology.rounds)
        return schedule.polynomial(rounds if schedule.topology.agents > 1 else 0), blend
