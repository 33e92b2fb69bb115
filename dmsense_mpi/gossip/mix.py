"""`mix`, the one way in which agents communicate.

It joins three parts that vary apart: the `Schedule` of each round's links and weights, the coding
of a message, and the `Transport`, which is the boundary between the backends.
"""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import overload

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.message import decode, encode
from dmsense_mpi.gossip.polynomials import Polynomial
from dmsense_mpi.gossip.transport import Transport

OUT_OF_STEP = (
    "the agents have made different calls to mix. All must make the same, so let a choice that "
    "bears on them rest on mix.agree or on shared_stream, and not on one agent's own values."
)


class Mix:
    """Averages arrays with the neighbours' arrays. The first axis is the k agents held here.

    Every agent must make the same calls, with the same shapes and the same accuracy.

    A message is one row of float64: a header, merged by maximum, and then the arrays, added up.
    The engine owns `header`, so its news travels with whatever a method sends.
    """

    def __init__(self, transport: Transport) -> None:
        self.transport, self.schedule, self.agents = transport, transport.schedule, transport.agents
        self.header = np.zeros(0)
        self.rounds = 0
        self.seconds = 0.0  # in all mixing steps
        self._recipe = lru_cache(maxsize=64)(self._recipe_for)
        self._tree_rounds = self.schedule.topology.tree.rounds

    @overload
    def __call__(self, array: Array, /, *, accuracy: float | None = None) -> Array: ...
    @overload
    def __call__(
        self, array: Array, second: Array, /, *more: Array, accuracy: float | None = None
    ) -> list[Array]: ...
    def __call__(self, *arrays: Array, accuracy: float | None = None) -> Array | list[Array]:
        """One mixing step of one array or several, which keeps the mean over all agents.

        It is the experiment's ordinary step, unless `accuracy` gives the share of the agents'
        disagreement that may be left. Under `gossip: relay` none is ever left.
        """
        mixed = self._step(None, arrays, accuracy)
        return mixed[0] if len(mixed) == 1 else mixed

    def agree(self, scalars: Array, *arrays: Array, accuracy: float | None = None) -> list[Array]:
        """The maxima of `scalars`, shape (k, s), over all agents, followed by the mixed arrays.

        The maxima are the same on every agent, bit for bit, so decisions may rest on them. For
        that the step takes at least as many rounds as the graph's diameter.
        """
        maxima = scalars.max(axis=0).astype(np.float64)
        mixed = self._step(maxima, arrays, accuracy)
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

    def _step(
        self, maxima: Array | None, arrays: Sequence[Array], accuracy: float | None
    ) -> list[Array]:
        began, header = time.perf_counter(), self.header
        if maxima is not None:
            header = np.concatenate([header, maxima])
        sent = encode(arrays, len(self.agents))
        if self.schedule.gossip == "relay":
            received = self._relayed(header, sent) / self.schedule.topology.agents
        else:
            polynomial, blend = self._recipe(accuracy, maxima is not None, bool(arrays))
            received = self.transport.gossip(header, sent, polynomial, self.rounds)
            self.rounds += polynomial.rounds
            if blend != 1:
                received = blend * received + (1 - blend) * sent
        if maxima is not None:
            self.header[:], maxima[:] = header[: len(self.header)], header[len(self.header) :]
        mixed = decode(received, arrays)
        self.seconds += time.perf_counter() - began
        return mixed

    def _relayed(self, header: Array, rows: Array) -> Array:
        self.rounds += self._tree_rounds
        return self.transport.relay(header, rows)

    def _recipe_for(
        self, accuracy: float | None, agreeing: bool, averaging: bool
    ) -> tuple[Polynomial, float]:
        """The polynomial of a mixing step, and its blend with the identity."""
        schedule = self.schedule
        rounds, blend = schedule.rounds, schedule.blend
        if accuracy is not None:
            rounds, blend = schedule.rounds_for(accuracy), 1.0
        if agreeing:
            rounds = max(rounds if averaging else 0, schedule.topology.diameter)
        return schedule.polynomial(rounds if schedule.topology.agents > 1 else 0), blend
