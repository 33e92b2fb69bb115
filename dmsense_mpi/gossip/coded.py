"""Gossip in short messages, each of which codes the change from what the neighbour holds.

After Koloskova, Stich and Jaggi, "Decentralized stochastic optimization and gossip algorithms with
compressed communication", ICML 2019. Both ends of a link from i to j hold the same copy c_ij of
agent i's numbers x_i. With the coding Q and the damping gamma, a round is

    c_ij <- c_ij + Q(x_i − c_ij),    x_i <- x_i + gamma (sum_j W_ij c_ji − sum_j W_ji c_ij).

What one agent loses another gains, so the mean is kept however coarse Q is, and the error of Q
dies out with the change. What is pulled over one-way links moves by gamma R_ij (c_ji − x_i).
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.gossip.clock import Clock
from dmsense_mpi.gossip.compression import Coder
from dmsense_mpi.gossip.links import Links
from dmsense_mpi.gossip.transport import Transport, decode, encode, length_of
from dmsense_mpi.network.topology import Round


class CompressedGossip(Links):
    """Each array is coded by itself, and is a stream with copies of its own.

    So a method may send further arrays in some iterations, and its usual ones keep their copies.
    """

    mixes = True

    def __init__(self, transport: Transport, clock: Clock | None, coder: Coder) -> None:
        super().__init__(transport, clock)
        self._coder, self._keeps_mean = coder, self.schedule.keeps_mean

    def gossip(
        self, header: Array, rows: Array, arrays: Sequence[Array], rounds: range, pulled: int
    ) -> None:
        pulled = 0 if self._keeps_mean else pulled
        lengths = [length for length in map(length_of, arrays) if length]
        streams = [self.memory.of(self.next_stream(length), length) for length in lengths]
        copies = np.hstack(streams or [self.memory.of("none", 0)])
        for number in rounds:
            out, into = self.memory.sides(number)
            links = self._updated(copies, header, rows[out.row], lengths, number)
            shares, theirs = links.of_links(pushing=True)[:, None], copies[into.place]
            if pulled:
                towards = theirs[:, :pulled] - rows[into.row, :pulled]
                into.add(rows[:, :pulled], links.weights[into.link, None] * towards)
            into.add(rows[:, pulled:], shares[into.link] * theirs[:, pulled:])
            out.add(rows[:, pulled:], -shares[out.link] * copies[out.place, pulled:])
        for kept, (a, b) in zip(streams, _spans(lengths), strict=True):
            kept[:] = copies[:, a:b]

    def exchange(self, header: Array, messages: Array, number: int) -> Array:
        """Gives the copies of the neighbours' messages. Integers must be exact, so go uncoded."""
        if self.schedule.link_failure:
            raise InputError("mix.exchange does not go with both compression and link_failure.")
        if messages.dtype.kind not in "fc" or not messages.size:
            return self.promptly(header, messages, number)
        length = length_of(messages)
        copies = self.memory.of(self.next_stream(f"{length} by link", guarded=True), length)
        self._updated(copies, header, encode([messages], len(messages)), [length], number)
        return decode(copies[self.memory.sides(number)[1].place], [messages])[0]

    def _updated(
        self, copies: Array, header: Array, rows: Array, lengths: Sequence[int], number: int
    ) -> Round:
        """Bring the copies at both ends towards the `rows` that leave. Gives that round's links."""
        out, into = self.memory.sides(number)
        sent = self._packed(rows - copies[out.place], lengths)
        received = self.promptly(header, sent, number)
        links = self.schedule.round(self.transport.seed, number).scaled(self.schedule.damping)
        for side, packed in (out, sent), (into, received):
            up = links.weights[side.link] > 0
            copies[side.place[up]] += self._unpacked(packed[up], lengths)
        return links

    def _packed(self, rows: Array, lengths: Sequence[int]) -> Array:
        parts = (self._coder.pack(rows[:, a:b]) for a, b in _spans(lengths))
        return np.hstack([np.empty((len(rows), 0), np.uint8), *parts])

    def _unpacked(self, packed: Array, lengths: Sequence[int]) -> Array:
        cuts = zip(_spans(map(self._coder.size, lengths)), lengths, strict=True)
        parts = (self._coder.unpack(packed[:, a:b], length) for (a, b), length in cuts)
        return np.hstack([np.empty((len(packed), 0)), *parts])


def _spans(lengths: Iterable[int]) -> Iterable[tuple[int, int]]:
    return pairwise(accumulate(lengths, initial=0))
