"""Links over which messages come late, agents that sleep, and agents that lie: all by the seed.

The transport still delivers every round. Each receiver keeps the last `delay` + 1 messages of a
link, and the seed says which of them it may use. With h_ji as what agent i uses of j's numbers,

    x_i <- x_i + sum_j W_ij (h_ji − x_i)    for what is pulled.

What is pushed leaves its sender at once, and is added by its receiver once, however late. So the
sum over the agents and the links is kept, as in Tian, Sun and Scutari, "Achieving linear
convergence in distributed asynchronous multiagent optimization", IEEE TAC 65, 2020.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, place_of
from dmsense_mpi.gossip.attacks import Attack
from dmsense_mpi.gossip.clock import Clock
from dmsense_mpi.gossip.links import Links, Memory, Side, next_stream
from dmsense_mpi.gossip.messages import decode, encode, length_of
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.network.topology import Round
from dmsense_mpi.seeds import stream
from dmsense_mpi.settings import Network

_TIMES = "times."  # begins the name of what is saved of the arrivals


class _Mail(NamedTuple):
    """For the messages of a round that arrive on a `Side`."""

    side: Side
    sent: Array  # whether a new one comes
    read: Array  # whether its receiver is awake
    ages: Array  # of the one that it then uses


class Unreliable(Links):
    """The `faulty` agents make the `attack`."""

    def __init__(
        self,
        transport: Transport,
        clock: Clock | None,
        network: Network,
        attack: type[Attack],
        faulty: Sequence[int],
    ) -> None:
        super().__init__(transport, clock)
        self._network, self._attack = network, attack
        self._liars = sorted({*faulty} & {*transport.agents})
        self._iteration, self._awake = 0, np.ones(self.schedule.topology.agents, bool)
        self.mixes = bool(network.unreliable)  # the transport knows of failing links itself

    @cached_property
    def _times(self) -> Memory:
        """When the messages on all agents' links arrived."""
        return Memory(self.schedule.topology, range(len(self._awake)))

    def awake_in(self, iteration: int) -> Array | None:
        """All are in the first, so that each has heard of its neighbours."""
        self._iteration, chance = iteration, self._network.activation
        if chance == 1 or not iteration:
            return None
        draws = stream(self.transport.seed, "activation", iteration).random(len(self._awake))
        self._awake = draws < chance
        return self._awake

    def begin_descent(self) -> None:
        """What is still under way belongs to the states that have been given up."""
        vars(self).pop("memory", None)
        vars(self).pop("_times", None)

    def gossip(
        self,
        earlier: Counter[int],
        header: Array,
        arrays: Sequence[Array],
        rounds: range,
        pulled: int,
    ) -> Array:
        rows = encode(arrays, len(self.transport.agents)).astype(np.float64, order="C")
        cut = sum(map(length_of, arrays[:pulled]))
        name = f"{next_stream(earlier, rows.shape[1])}.{cut}"
        for number in rounds:
            (out, into), links = self.memory.sides(number), self._links(number)
            sent = rows[out.row]
            if self._liars and arrays and len(sent):
                parts = [part[out.row] for part in decode(rows, arrays)]
                sent = encode(self._forged(parts, out, number), len(sent))
            received, mail = self._round(name, header, sent, number, links)

            own, shares = rows[into.row, :cut], links.of_links(pushing=True)[:, None]
            towards = self._heard(self.memory, name, mail, received[:, :cut], own) - own
            towards[~(mail.read & (links.weights[into.link] > 0))] = 0
            into.add(rows[:, :cut], links.weights[into.link, None] * towards)
            if cut < rows.shape[1]:
                given = shares[out.link] * rows[out.row, cut:]
                out.add(rows[:, cut:], -np.where(self._awake[out.own, None], given, 0))
                due = self._due(name, mail, shares[into.link] * received[:, cut:])
                into.add(rows[:, cut:], due)
        return rows

    def exchange(self, earlier: Counter[int], header: Array, messages: Array, number: int) -> Array:
        length, (out, _) = int(np.prod(messages.shape[1:])), self.memory.sides(number)
        name = f"{next_stream(earlier, length)}.{messages.dtype}"
        (sent,) = self._forged([messages.copy()], out, number)
        sent, own = (each.reshape(len(each), length) for each in (sent, messages))
        received, mail = self._round(name, header, sent, number, self._links(number))
        return self._heard(self.memory, name, mail, received, own).reshape(messages.shape)

    def saved(self) -> dict[str, list[Array]]:
        times, here = self._times.arrays if self.clock else {}, len(self.transport.agents)
        return super().saved() | {_TIMES + name: [each] * here for name, each in times.items()}

    def restore(self, saved: Mapping[str, Sequence[Array]]) -> None:
        super().restore({k: rows for k, rows in saved.items() if not k.startswith(_TIMES)})
        for name in (name for name in saved if name.startswith(_TIMES)):
            self._times.arrays[name.removeprefix(_TIMES)] = saved[name][0].copy()

    def _links(self, number: int) -> Round:
        return self.schedule.round(self.transport.seed, number)

    def _round(
        self, name: str, header: Array, sent: Array, number: int, links: Round
    ) -> tuple[Array, _Mail]:
        """Deliver the rows of those that are awake. The clock waits only for what is used."""
        awake, delay = self._awake, self._network.delay
        ages = np.zeros((len(links.weights), 2), int)  # for each direction
        if delay:
            ages = stream(self.transport.seed, "delay", number).integers(delay + 1, size=ages.shape)

        def mail_of(memory: Memory) -> _Mail:
            side = memory.sides(number)[1]
            sent = awake[side.peer] & (links.weights[side.link] > 0)
            return _Mail(side, sent, awake[side.own], ages[side.link, 1 * (side.peer > side.own)])

        if self.clock:
            size, mail = header.nbytes + sent.itemsize * sent.shape[1], mail_of(self._times)
            arrivals = self.clock.arrivals(number, size)[:, None]
            used = self._heard(self._times, name, mail, arrivals, 0.0)[:, 0]
            self.clock.wait(number, mail.read * used)
        silent = ~awake[self.transport.agents]
        return self.delivered(header, sent, number, silent), mail_of(self.memory)

    def _heard(
        self, memory: Memory, name: str, mail: _Mail, new: Array, own: Array | float
    ) -> Array:
        """The row that was the newest on each link so many rounds ago, or else its first.

        Until anything has come over a link, the receiver's `own` stands in.
        """
        box = memory.of(name, self._network.delay + 1, new.shape[1], dtype=new.dtype)
        begun, places = memory.of(f"{name}.begun", dtype=bool), mail.side.place
        held = box[places]
        newest = np.where(mail.sent[:, None], new, held[:, 0])[:, None]
        held = np.where(begun[places, None, None], np.hstack([newest, held[:, :-1]]), newest)
        box[places] = held
        begun[places] |= mail.sent
        return np.where(begun[places, None], held[np.arange(len(held)), mail.ages], own)

    def _due(self, name: str, mail: _Mail, shares: Array) -> Array:
        """What was pushed at least so long ago, and has not been added yet."""
        ages = np.arange(self._network.delay + 1)
        box = self.memory.of(f"{name}.pushed", len(ages), shares.shape[1])
        held = np.roll(box[mail.side.place], 1, axis=1)
        overdue = held[:, 0].copy()  # since the receiver was asleep
        held[:, 0] = np.where(mail.sent[:, None], shares, 0)
        held[:, -1] += overdue
        taken = (mail.read[:, None] & (ages >= mail.ages[:, None]))[..., None]
        box[mail.side.place] = np.where(taken, 0, held)
        return np.where(taken, held, 0).sum(axis=1)

    def _forged(self, parts: list[Array], out: Side, number: int) -> list[Array]:
        """These arrays, with a message for each link, after the attack has changed them."""
        scale = self._network.faults.scale if self._network.faults else 1.0
        for agent in (agent for agent in self._liars if self._awake[agent]):
            rng = stream(self.transport.seed, f"attack of {agent}", number)
            attack = self._attack(agent, self._iteration, scale, rng)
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
