"""The rounds of a mixing step: how many, of which kind, and with which weights on the links."""

from dataclasses import dataclass, replace

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, refuse_first
from dmsense_mpi.gossip.polynomials import Chebyshev, Polynomial, Power
from dmsense_mpi.network.topology import Topology, gossip_matrix
from dmsense_mpi.seeds import stream
from dmsense_mpi.settings import GossipName, Network


@dataclass(frozen=True, eq=False)
class Schedule:
    """The ordinary mixing step, blend p(W) + (1 − blend) I, and the way to any other accuracy."""

    topology: Topology
    gossip: GossipName
    rho: float  # of one round; with failing links, its root mean square
    link_failure: float = 0.0
    rounds: int = 1
    blend: float = 1.0

    @property
    def _interval(self) -> tuple[float, float]:
        eigenvalues = self.topology.eigenvalues
        return (float(eigenvalues[0]), float(eigenvalues[-1])) if len(eigenvalues) else (0.0, 0.0)

    def rounds_for(self, accuracy: float) -> int:
        """The fewest rounds that leave at most this share of any disagreement."""
        if self.gossip == "relay":
            return self.topology.tree.rounds
        if self.gossip == "chebyshev":
            return Chebyshev.rounds_for(accuracy, *self._interval)
        return Power.rounds_for(accuracy, self.rho)

    def polynomial(self, rounds: int) -> Polynomial:
        return Chebyshev(rounds, *self._interval) if self.gossip == "chebyshev" else Power(rounds)

    def link_weights(self, seed: int, round_: int) -> Array:
        """Every link's weight in one round of the run: 0 where it fails. Alike on all agents."""
        draws = stream(seed, "link failures", round_).random(len(self.topology.weights))
        return np.where(draws < self.link_failure, 0.0, self.topology.weights)

    def spectrum(self) -> Array:
        """The eigenvalues of the ordinary mixing step but for its 1, with every link up."""
        if self.gossip == "relay":
            return np.zeros_like(self.topology.eigenvalues)
        return 1 - self.blend + self.blend * self.polynomial(self.rounds)(self.topology.eigenvalues)


def gossip_for(network: Network, preferred: GossipName) -> GossipName:
    """The kind that `network` names, or else the nearest to a method's own that suits its keys."""
    partial = "target_rho" if network.target_rho else "rounds" if network.rounds != "auto" else ""
    refuse_first(
        (
            network.target_rho and network.rounds != "auto",
            "network.target_rho takes the place of network.rounds. Remove one.",
        ),
        (
            network.link_failure and network.gossip == "chebyshev",
            "network.link_failure goes with gossip: plain only. When links fail, Chebyshev "
            "gossip makes the agents' disagreement grow.",
        ),
        (
            network.link_failure and network.gossip == "relay",
            "network.link_failure goes with gossip: plain only. A relay's tree has no other path "
            "around a failed link.",
        ),
        (
            partial and network.gossip == "relay",
            f"network.{partial} does not go with gossip: relay, whose every step is exact and "
            "takes the rounds of its tree. Remove one.",
        ),
    )
    if network.gossip or network.link_failure:
        return network.gossip or "plain"
    return "chebyshev" if partial and preferred == "relay" else preferred


def schedule_for(
    topology: Topology, network: Network, accuracy: float, even: bool = False
) -> Schedule:
    """The schedule that `network` asks for. Under `rounds: auto` it reaches `accuracy`.

    `even` rounds that K up to an even number, which makes W^K positive semidefinite.
    """
    rho = _rho_with_failures(topology, network.link_failure)
    schedule = Schedule(topology, network.gossip or "plain", rho, network.link_failure)
    if network.gossip == "relay":
        return replace(schedule, rounds=topology.tree.rounds)
    if network.rounds != "auto":
        return replace(schedule, rounds=network.rounds)
    rounds = schedule.rounds_for(network.target_rho or accuracy)
    if rounds > limits.ROUNDS_PER_MIX:
        raise InputError(
            f"with rho = {rho:.12g}, a mixing step would take {rounds:,} rounds. Use a better "
            "connected topology, or set network.rounds."
        )
    if network.target_rho is None:
        return replace(schedule, rounds=rounds + (rounds % 2 if even and rho > 0 else 0))
    slowest = max(schedule.polynomial(rounds)(topology.eigenvalues), default=0.0)
    return replace(schedule, rounds=rounds, blend=float((1 - network.target_rho) / (1 - slowest)))


def _rho_with_failures(topology: Topology, failure: float) -> float:
    """The square root of the second eigenvalue of E[W^2] when each link fails independently."""
    agents, links, weights = topology.agents, topology.links, topology.weights
    if failure == 0 or agents == 1:
        return topology.rho
    mean = gossip_matrix(agents, links, (1 - failure) * weights)
    variance = np.eye(agents) - gossip_matrix(agents, links, failure * (1 - failure) * weights**2)
    return float(np.sqrt(np.linalg.eigvalsh(mean @ mean + 2 * variance)[-2]))
