"""Gossip in short messages, each of which codes the change from what the neighbour holds.

After Koloskova, Stich and Jaggi, "Decentralized stochastic optimization and gossip algorithms with
compressed communication", ICML 2019. Both ends of a link from i to j hold the same copy c_ij of
agent i's numbers x_i. With the coding Q and the damping gamma, a round is

    c_ij <- c_ij + Q(x_i − c_ij),    x_i <- x_i + gamma (sum_j W_ij c_ji − sum_j W_ji c_ij).

What one agent loses another gains, so the mean is kept however coarse Q is, and the error of Q
dies out with the change. What is pulled over one-way links moves by gamma R_ij (c_ji − x_i).
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.compression import Coder
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.network.topology import Arcs

_WORKING_COPIES = 4  # of the copies' memory, while a round is coded


class _Side(NamedTuple):
    """The messages that the agents held here send in one round, or those that they receive."""

    link: Array  # of each, in the round
    copy: Array  # its row among a stream's copies
    row: Array  # and its agent's in the stack
    agents: Array  # the different rows,
    starts: Array  # and the first message of each

    def add(self, rows: Array, terms: Array) -> None:
        """To each agent's row, the terms of its messages."""
        rows[self.agents] += np.add.reduceat(terms, self.starts)


class CompressedGossip:
    """The copies on the links of the agents held here.

    Each *stream* has its own: the n-th array of one length that an iteration mixes. So a method
    may send further arrays in some iterations, and its usual ones keep their copies.
    """

    def __init__(self, transport: Transport, coder: Coder) -> None:
        self._transport, self._coder, self._schedule = transport, coder, transport.schedule
        self._copies: dict[str, Array] = {}  # by stream: (links of the agents held here, length)
        agents, rounds = transport.agents, self._schedule.topology.rounds
        arcs = [each for r in rounds for each in (r.leaving(agents), r.arriving(agents))]
        keys = [self._keys(each, arriving=place % 2) for place, each in enumerate(arcs)]
        known = np.unique(np.concatenate(keys))  # by agent, so that each one's are a slice
        owners = known // (2 * self._schedule.topology.agents)
        self._count, self._ends = len(known), np.searchsorted(owners, agents[1:])
        self._sides = []  # of each round, first those that leave
        for (own, _, link), key in zip(arcs, keys, strict=True):
            row = np.searchsorted(agents, own)
            groups = np.unique(row, return_index=True)
            self._sides.append(_Side(link, np.searchsorted(known, key), row, *groups))

    def gossip(
        self,
        earlier: Counter[int],
        header: Array,
        rows: Array,
        lengths: Sequence[int],
        rounds: range,
        pulled: int,
    ) -> Array:
        """As `Transport.gossip`. Each array, of these `lengths` in the rows, is coded by itself.

        It is added to `earlier`, which counts this iteration's arrays of each length.
        """
        schedule, rows = self._schedule, rows.astype(np.float64, order="C")
        lengths = [length for length in lengths if length]
        streams = [self._stream(length, earlier) for length in lengths]
        copies = np.hstack([np.empty((self._count, 0)), *map(self._copies.__getitem__, streams)])
        for number in rounds:
            place = 2 * (number % (len(self._sides) // 2))
            out, into = self._sides[place : place + 2]
            sent = self._packed(rows[out.row] - copies[out.copy], lengths)
            received = self._transport.exchange(header, sent, number)

            links = schedule.round(self._transport.seed, number).scaled(schedule.damping)
            for side, packed in (out, sent), (into, received):
                up = links.weights[side.link] > 0
                copies[side.copy[up]] += self._unpacked(packed[up], lengths)
            shares, theirs = links.of_links(pushing=True)[:, None], copies[into.copy]
            if pulled:
                towards = theirs[:, :pulled] - rows[into.row, :pulled]
                into.add(rows[:, :pulled], links.weights[into.link, None] * towards)
            into.add(rows[:, pulled:], shares[into.link] * theirs[:, pulled:])
            out.add(rows[:, pulled:], -shares[out.link] * copies[out.copy, pulled:])
        for name, (a, b) in zip(streams, _spans(lengths), strict=True):
            self._copies[name][:] = copies[:, a:b]
        return rows

    def saved(self) -> dict[str, list[Array]]:
        """Each agent's copies, by stream."""
        return {name: np.split(rows, self._ends) for name, rows in self._copies.items()}

    def restore(self, saved: Mapping[str, Sequence[Array]]) -> None:
        self._copies = {name: np.concatenate(rows) for name, rows in saved.items()}

    def _keys(self, arcs: Arcs, arriving: int) -> Array:
        return (2 * arcs.own + arriving) * self._schedule.topology.agents + arcs.peer

    def _stream(self, length: int, earlier: Counter[int]) -> str:
        """The name of the next one of this length. Its copies begin at zero."""
        earlier[length] += 1
        if (name := f"{length}.{earlier[length]}") not in self._copies:
            size = 8.0 * _WORKING_COPIES * self._count * length
            limits.require_memory(size, "the neighbours' copies (network.compression)")
            self._copies[name] = np.zeros((self._count, length))
        return name

    def _packed(self, rows: Array, lengths: Sequence[int]) -> Array:
        parts = (self._coder.pack(rows[:, a:b]) for a, b in _spans(lengths))
        return np.hstack([np.empty((len(rows), 0), np.uint8), *parts])

    def _unpacked(self, packed: Array, lengths: Sequence[int]) -> Array:
        cuts = zip(_spans(map(self._coder.size, lengths)), lengths, strict=True)
        parts = (self._coder.unpack(packed[:, a:b], length) for (a, b), length in cuts)
        return np.hstack([np.empty((len(packed), 0)), *parts])


def _spans(lengths: Iterable[int]) -> Iterable[tuple[int, int]]:
    return pairwise(accumulate(lengths, initial=0))
