"""Links over which messages come late, agents that sleep, and agents that lie: all by the seed.

The transport still delivers every round. Each receiver keeps the last `delay` + 1 messages of a
link, and the seed says which of them it may use. With h_ji as what agent i uses of j's numbers,

    x_i <- x_i + sum_j W_ij (h_ji − x_i)    for what is pulled.

What is pushed leaves its sender at once, and is added by its receiver once, however late. So the
sum over the agents and the links is kept, as in Tian, Sun and Scutari, "Achieving linear
convergence in distributed asynchronous multiagent optimization", IEEE TAC 65, 2020.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, place_of
from dmsense_mpi.gossip.attacks import Attack
from dmsense_mpi.gossip.clock import Clock
from dmsense_mpi.gossip.links import Links, Memory, Side
from dmsense_mpi.gossip.transport import Transport, decode, encode
from dmsense_mpi.network.topology import Round
from dmsense_mpi.seeds import stream
from dmsense_mpi.settings import Network


class _Inbox(NamedTuple):
    """What becomes of each message that arrives in a round."""

    side: Side
    sent: Array  # whether a new one comes
    read: Array  # whether its receiver is awake
    ages: Array  # in rounds, of the message that the receiver then uses


class Unreliable(Links):
    """Under `network.delay`, `activation` or `faults`. The faulty agents make the `attack`."""

    def __init__(
        self, transport: Transport, clock: Clock | None, network: Network, attack: type[Attack]
    ) -> None:
        super().__init__(transport, clock)
        topology, self._network, self._attack = self.schedule.topology, network, attack
        self._liars = sorted({*network.faulty_among(topology.names)} & {*transport.agents})
        self._awake = np.ones(topology.agents, bool)
        self.mixes = bool(network.unreliable)  # the transport knows of failing links itself

    def begin_descent(self) -> None:
        """What is still under way belongs to the states that have been given up."""
        super().begin_descent()
        self.memory.arrays, self.times.arrays = {}, {}

    def begin_iteration(self) -> Array | None:
        """All are awake in the first, so that each has heard of its neighbours."""
        super().begin_iteration()
        if self._network.activation == 1 or not self.iteration:
            return None
        draws = stream(self.transport.seed, "activation", self.iteration).random(len(self._awake))
        self._awake = draws < self._network.activation
        return self._awake

    def gossip(
        self, header: Array, rows: Array, arrays: Sequence[Array], rounds: range, pulled: int
    ) -> None:
        name = self.next_stream(f"{pulled}+{rows.shape[1] - pulled}", guarded=self._network.late)
        for number in rounds:
            out, into = self.memory.sides(number)
            sent = rows[out.row]
            if self._liars and arrays and len(sent):
                parts = [part[out.row] for part in decode(rows, arrays)]
                sent = encode(self._forged(parts, out, number), len(sent))
            received, inbox, links = self._round(name, header, sent, number)

            own, shares = rows[into.row, :pulled], links.of_links(pushing=True)[:, None]
            towards = self._delayed(self.memory, name, inbox, received[:, :pulled], own) - own
            towards[~(inbox.read & (links.weights[into.link] > 0))] = 0
            into.add(rows[:, :pulled], links.weights[into.link, None] * towards)
            if pulled < rows.shape[1]:
                given = shares[out.link] * rows[out.row, pulled:]
                out.add(rows[:, pulled:], -np.where(self._awake[out.own, None], given, 0))
                due = self._due(name, inbox, shares[into.link] * received[:, pulled:])
                into.add(rows[:, pulled:], due)

    def exchange(self, header: Array, messages: Array, number: int) -> Array:
        length, (out, _) = int(np.prod(messages.shape[1:])), self.memory.sides(number)
        stale = bool(self._network.late or self._network.link_failure)
        name = self.next_stream(f"{length} {messages.dtype}", guarded=stale)
        (sent,) = self._forged([messages.copy()], out, number)
        sent, own = (each.reshape(len(each), length) for each in (sent, messages))
        received, inbox, _ = self._round(name, header, sent, number)
        return self._delayed(self.memory, name, inbox, received, own).reshape(messages.shape)

    def _round(
        self, name: str, header: Array, sent: Array, number: int
    ) -> tuple[Array, _Inbox, Round]:
        """Deliver the rows of those that are awake. The clock waits only for what is used."""
        awake, delay = self._awake, self._network.delay
        links = self.schedule.round(seed := self.transport.seed, number)
        ages = np.zeros((len(links.weights), 2), int)  # for each direction
        if delay:
            ages = stream(seed, "delay", number).integers(delay + 1, size=ages.shape)

        def inbox_of(memory: Memory) -> _Inbox:
            side = memory.sides(number)[1]
            sent = awake[side.peer] & (links.weights[side.link] > 0)
            return _Inbox(side, sent, awake[side.own], ages[side.link, 1 * (side.peer > side.own)])

        if self.clock:
            size, inbox = header.nbytes + sent.itemsize * sent.shape[1], inbox_of(self.times)
            arrivals = self.clock.arrivals(number, size)[:, None]
            used = self._delayed(self.times, name, inbox, arrivals, 0.0)[:, 0]
            self.clock.wait(number, inbox.read * used)
        silent = ~awake[self.transport.agents]
        return self.delivered(header, sent, number, silent), inbox_of(self.memory), links

    def _delayed(
        self, memory: Memory, name: str, inbox: _Inbox, new: Array, own: Array | float
    ) -> Array:
        """The row that was the newest on each link so many rounds ago, or else its first.

        Until anything has come over a link, the receiver's `own` stands in.
        """
        box = memory.of(name, self._network.delay + 1, new.shape[1], dtype=new.dtype)
        begun, places = memory.of(f"{name}.begun", dtype=bool), inbox.side.place
        held = box[places]
        newest = np.where(inbox.sent[:, None], new, held[:, 0])[:, None]
        held = np.where(begun[places, None, None], np.hstack([newest, held[:, :-1]]), newest)
        box[places] = held
        begun[places] |= inbox.sent
        return np.where(begun[places, None], held[np.arange(len(held)), inbox.ages], own)

    def _due(self, name: str, inbox: _Inbox, shares: Array) -> Array:
        """What was pushed at least so long ago, and has not been added yet."""
        ages = np.arange(self._network.delay + 1)
        box = self.memory.of(f"{name}.pushed", len(ages), shares.shape[1])
        held = np.roll(box[inbox.side.place], 1, axis=1)
        overdue = held[:, 0].copy()  # since the receiver was asleep
        held[:, 0] = np.where(inbox.sent[:, None], shares, 0)
        held[:, -1] += overdue
        taken = (inbox.read[:, None] & (ages >= inbox.ages[:, None]))[..., None]
        box[inbox.side.place] = np.where(taken, 0, held)
        return np.where(taken, held, 0).sum(axis=1)

    def _forged(self, parts: list[Array], out: Side, number: int) -> list[Array]:
        """These arrays, with a message for each link, after the attack has changed them."""
        scale = self._network.faults.scale if self._network.faults else 1.0
        for agent in (agent for agent in self._liars if self._awake[agent]):
            rng = stream(self.transport.seed, f"attack of {agent}", number)
            attack = self._attack(agent, self.iteration, scale, rng)
            for arc in np.flatnonzero(out.own == agent):
                for part in parts:
                    forged = np.asarray(attack.forge(part[arc, ...], int(out.peer[arc])))
                    kinds = "biuf" + "c" * np.iscomplexobj(part)
                    if forged.shape != part.shape[1:] or forged.dtype.kind not in kinds:
                        raise InputError(
                            f"{place_of(attack.forge)} must return numbers like those of the "
                            f"message, which has shape {part.shape[1:]} and is of {part.dtype}"
                        )
                    part[arc] = forged
        return parts
