"""`mix`, the one way in which agents communicate.

It joins three parts that vary apart: the `Schedule` of each round's links and weights, the coding
of a message, and the `Transport`, which is the boundary between the backends.
"""

import time
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import overload

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.coded import CompressedGossip
from dmsense_mpi.gossip.compression import coder_for
from dmsense_mpi.gossip.schedule import Polynomial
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
        self.streams: Counter[int] | None = None  # of the iteration, outside which none is coded
        schedule, self.coded = self.schedule, None
        if schedule.compression and schedule.topology.agents > 1:
            self.coded = CompressedGossip(transport, coder_for(schedule.compression))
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

        Over one-way links the ordinary step can do only half of that. It pulls `arrays`, on which
        the agents come to agree, and pushes those in `push`, whose mean is kept. These follow the
        others in the list that it then gives.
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

    def _step(
        self, maxima: Array | None, arrays: Sequence[Array], accuracy: float | None, pulled: int
    ) -> list[Array]:
        """The first `pulled` of the arrays are pulled."""
        began, header = time.perf_counter(), self.header
        streams = self.streams if self.coded else None
        if maxima is not None:
            header, streams = np.concatenate([header, maxima]), None
        sent = encode(arrays, len(self.agents))
        polynomial, blend = self._recipe(accuracy, maxima is None, not arrays, streams is None)
        if polynomial is None:
            received = self._relayed(header, sent) / self.schedule.topology.agents
        else:
            pulled = 0 if self._keeps_mean else sum(map(length_of, arrays[:pulled]))
            first, self.rounds = self.rounds, self.rounds + polynomial.rounds
            if self.coded and streams is not None:
                rounds, lengths = range(first, self.rounds), [*map(length_of, arrays)]
                received = self.coded.gossip(streams, header, sent, lengths, rounds, pulled)
            else:
                received = self.transport.gossip(header, sent, polynomial, first, pulled)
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
        self, accuracy: float | None, mixing: bool, empty: bool, in_full: bool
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
            rounds, blend = schedule.rounds_for(accuracy, coded=not in_full), 1.0
        if not mixing:
            rounds = max(0 if empty else rounds, self.reach)
            rounds += -rounds % len(schedule.topology.rounds)
        return schedule.polynomial(rounds if schedule.topology.agents > 1 else 0), blend


def encode(arrays: Sequence[Array], agents: int) -> Array:
    """The rows, shape (agents, length). A lone array is not copied."""
    if len(arrays) == 1:
        return _as_rows(arrays[0])
    return np.concatenate([np.empty((agents, 0)), *map(_as_rows, arrays)], axis=1)


def length_of(array: Array) -> int:
    """The numbers that an array takes in a row."""
    return array.size // len(array) * (2 if array.dtype.kind == "c" else 1)


def decode(rows: Array, like: Sequence[Array]) -> list[Array]:
    """The arrays in contiguous rows, in the shapes of those that were encoded."""
    if len(like) == 1:
        return [_like(like[0], rows)]
    parts, start = [], 0
    for array in like:
        stop = start + length_of(array)
        parts.append(_like(array, np.ascontiguousarray(rows[:, start:stop])))
        start = stop
    return parts


def _as_rows(array: Array) -> Array:
    rows = array.reshape(len(array), -1)
    if array.dtype.kind == "c":
        return np.ascontiguousarray(rows, np.complex128).view(np.float64)
    return rows


def _like(array: Array, rows: Array) -> Array:
    return (rows.view(np.complex128) if array.dtype.kind == "c" else rows).reshape(array.shape)
