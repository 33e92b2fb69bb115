"""The rounds of a mixing step: how many, of which kind, and with which weights on the links.

A step is a polynomial p(W) with p(1) = 1, whose degree is its number of rounds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.gossip.compression import damping_of
from dmsense_mpi.network.topology import Round, Topology, asymptotic_rho, mean_square_rho
from dmsense_mpi.seeds import stream
from dmsense_mpi.settings import Compression, GossipName, Network

# One round is x' = a W x + b x + c x_previous. A recurrence lists (a, b, c), round by round.
Recurrence = Iterator[tuple[float, float, float]]


@dataclass(frozen=True)
class Power:
    """Plain gossip: p(W) = W^K."""

    rounds: int

    def __call__(self, eigenvalues: Array) -> Array:
        return eigenvalues**self.rounds

    def recurrence(self) -> Recurrence:
        return repeat((1.0, 0.0, 0.0), self.rounds)

    @staticmethod
    def rounds_for(accuracy: float, rho: float) -> int:
        """The fewest rounds with rho^K <= accuracy."""
        return 1 if rho <= accuracy else math.ceil(math.log(accuracy) / math.log(rho))


@dataclass(frozen=True)
class Chebyshev:
    """The polynomial of degree K that is smallest on [low, high], where W's eigenvalues lie.

    With the interval's centre c and half-width h, p(x) = T_K((x − c)/h) / T_K((1 − c)/h).
    """

    rounds: int
    low: float
    high: float

    def __call__(self, eigenvalues: Array) -> Array:
        previous = current = np.ones_like(eigenvalues)
        for a, b, c in self.recurrence():
            previous, current = current, (a * eigenvalues + b) * current + c * previous
        return current

    def recurrence(self) -> Recurrence:
        """The Chebyshev semi-iteration, whose coefficients stay bounded for every K."""
        centre = (self.high + self.low) / 2
        ratio = (self.high - centre) / (1 - centre)
        omega = 1.0
        for done in range(self.rounds):
            yield omega / (1 - centre), -omega * centre / (1 - centre), 1 - omega
            omega = 1 / (1 - ratio**2 * (omega / 4 if done else 1 / 2))

    @staticmethod
    def rounds_for(accuracy: float, low: float, high: float) -> int:
        """The fewest rounds with |p| <= accuracy on [low, high]."""
        ratio = (high - low) / (2 - high - low)
        if ratio <= accuracy:
            return 1
        return math.ceil(math.acosh(1 / accuracy) / math.acosh(1 / ratio))


Polynomial = Power | Chebyshev


@dataclass(frozen=True, eq=False)
class Schedule:
    """The ordinary mixing step, blend p(W) + (1 − blend) I, and the way to any other accuracy."""

    topology: Topology
    gossip: GossipName
    rho: float  # of one round; with failing links, its root mean square
    link_failure: float = 0.0
    rounds: int = 1
    blend: float = 1.0
    compression: Compression | None = None
    damping: float = 1.0  # the share of its weights that a coded round uses,
    coded_rho: float = 0.0  # and its rho but for the coding's errors

    @property
    def keeps_mean(self) -> bool:
        """Whether every round keeps the agents' mean. If not, only a relay gives the mean."""
        rounds = self.topology.rounds
        if self.link_failure or not self.topology.sequence:
            return not any(each.directed for each in rounds)
        return all(each.balanced for each in rounds)

    @property
    def description(self) -> str:
        period, coding = len(self.topology.sequence), self.compression or Compression()
        parts = {
            f"{self.gossip} gossip": True,
            "one-way links": self.topology.directed,
            f"a sequence of {period} round{'s' * (period > 1)}": period,
            f"in {coding.bits}-bit numbers": coding.bits,
            f"keeping {coding.keep} of the entries": coding.keep,
        }
        return ", ".join(text for text, applies in parts.items() if applies)

    @property
    def _interval(self) -> tuple[float, float]:
        eigenvalues = self.topology.eigenvalues
        return (float(eigenvalues[0]), float(eigenvalues[-1])) if len(eigenvalues) else (0.0, 0.0)

    def whole(self, rounds: int) -> int:
        """Whole passes through a sequence that hold its first `rounds`, wherever they begin.

        All steps but the ordinary one take whole passes, so that one never skips a round's links.
        If it takes whole passes too, every step begins with the sequence's first round.
        """
        period = len(self.topology.rounds)
        return period * (math.ceil(rounds / period) + bool(self.rounds % period))

    def rounds_for(self, accuracy: float, coded: bool = False) -> int:
        """The fewest rounds that leave at most this share of any disagreement."""
        if self.gossip == "relay":
            return self.whole(self.topology.tree.rounds)
        if self.gossip == "chebyshev":
            return Chebyshev.rounds_for(accuracy, *self._interval)
        rho = self.coded_rho if coded and self.compression else self.rho
        return self.whole(Power.rounds_for(accuracy, rho))

    def polynomial(self, rounds: int) -> Polynomial:
        return Chebyshev(rounds, *self._interval) if self.gossip == "chebyshev" else Power(rounds)

    def round(self, seed: int, number: int) -> Round:
        """That round of the run, with the weight 0 on links that fail. Alike on all agents."""
        links = self.topology.rounds[number % len(self.topology.rounds)]
        if not self.link_failure:
            return links
        draws = stream(seed, "link failures", number).random(len(links.weights))
        return links.scaled(draws >= self.link_failure)

    def spectrum(self) -> Array:
        """The eigenvalues of a symmetric ordinary step but for its 1, with every link up."""
        eigenvalues = self.topology.eigenvalues
        if self.gossip == "relay":
            return np.zeros_like(eigenvalues)
        damped = self.damping * eigenvalues + (1 - self.damping)
        return 1 - self.blend + self.blend * self.polynomial(self.rounds)(damped)

    def left(self) -> float:
        """What the ordinary step leaves of the agents' disagreement."""
        if self.topology.symmetric or self.gossip == "relay":
            return float(np.abs(self.spectrum()).max(initial=0))
        return (self.coded_rho if self.compression else self.rho) ** self.rounds


def schedule_for(
    topology: Topology, network: Network, accuracy: float, even: bool = False
) -> Schedule:
    """The schedule that `network` asks for. Under `rounds: auto` it reaches `accuracy`.

    `even` rounds that K up to an even number, which makes a symmetric W^K positive semidefinite.
    """
    schedule = Schedule(
        topology,
        network.gossip or "plain",
        topology.rho,
        network.link_failure,
        rounds=len(topology.rounds),
        compression=network.compression,
    )
    schedule = replace(schedule, rho=(rho := _rho(schedule, damping=1.0)))
    if compression := network.compression:
        damping = damping_of(compression)
        schedule = replace(schedule, damping=damping, coded_rho=(rho := _rho(schedule, damping)))
    if network.rounds != "auto":
        return replace(schedule, rounds=network.rounds)
    if network.activation < 1:  # more rounds would only pull the others back to those that sleep
        return schedule
    rounds = schedule.rounds_for(network.target_rho or accuracy, coded=bool(compression))
    if rounds > limits.ROUNDS_PER_MIX:
        raise InputError(
            f"with rho = {rho:.12g}, a mixing step would take {rounds:,} rounds. Use a better "
            "connected topology, or set network.rounds."
        )
    if network.target_rho is None:
        even = even and rho > 0 and topology.symmetric and network.gossip != "relay"
        return replace(schedule, rounds=rounds + (rounds % 2 if even else 0))
    slowest = max(schedule.polynomial(rounds)(topology.eigenvalues), default=0.0)
    return replace(schedule, rounds=rounds, blend=float((1 - network.target_rho) / (1 - slowest)))


def schedule_for_trackers(topology: Topology, network: Network) -> Schedule:
    """One agent's curvature can be m times the pooled one, so mix to 1/m, or 0.1 at least."""
    return schedule_for(topology, network, accuracy=min(0.1, 1 / topology.agents))


def _rho(schedule: Schedule, damping: float) -> float:
    """The rho of a round that uses this share of its weights, as links fail independently."""
    topology, failure = schedule.topology, schedule.link_failure
    if (failure == 0 and damping == 1) or topology.agents == 1:
        return topology.rho
    if schedule.keeps_mean:
        rho = mean_square_rho([each.scaled(damping) for each in topology.rounds], failure)
    else:
        rho = asymptotic_rho([each.scaled(damping * (1 - failure)) for each in topology.rounds])
    return min(rho, 1 - float(np.finfo(float).eps))
