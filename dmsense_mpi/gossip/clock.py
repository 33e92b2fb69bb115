"""The simulated clock: when each agent would get this far, on links and processors of these speeds.

The times follow from the sizes of the messages and from the seed. So every process works out those
of all m agents, and no message changes.
"""

from typing import NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.gossip.schedule import Schedule
from dmsense_mpi.network.topology import ROUNDING
from dmsense_mpi.settings import Network


class _Hops(NamedTuple):
    """Messages that travel at the same time."""

    senders: Array
    receivers: Array
    latency: Array
    bandwidth: Array


class Clock:
    """A message takes its link's latency, and its bytes over the bandwidth. None waits in line."""

    def __init__(self, schedule: Schedule, network: Network, seed: int) -> None:
        self._schedule, self._network, self._seed = schedule, network, seed
        topology = schedule.topology
        tree, everyone = topology.tree, np.arange(topology.agents)
        self.now = np.zeros(topology.agents)  # never changed in place
        seconds = np.array(network.gradient_seconds)
        self._gradient = seconds[topology.numbers or everyone] if seconds.ndim else seconds
        self._arcs = [each.arriving(range(topology.agents)) for each in topology.rounds]
        self._rounds = [self._hops(each.peer, each.own) for each in self._arcs]

        linked = tree.parents != everyone  # two agents in the centre are each other's parent
        inwards = (everyone[linked & (tree.depths == n)] for n in range(tree.depths.max(), -1, -1))
        outwards = (everyone[tree.back.depths == n + 1] for n in range(tree.back.depths.max()))
        self._relay = [self._hops(level, tree.parents[level]) for level in inwards]
        self._relay += [self._hops(tree.back.parents[level], level) for level in outwards]

    def compute(self, gradients: Array | float) -> None:
        """Advance by the time of so many gradients, for all agents or for each."""
        self.now = self.now + self._gradient * gradients

    def gossip(self, rounds: range, size: int) -> None:
        """In each of these rounds of the run, agents wait for a message over every link that is up.

        Once all clocks gain the same in two passes, they will gain that in every further two.
        """
        number, period, earlier = rounds.start, 2 * len(self._rounds), self.now
        while number < rounds.stop:
            up: Array | bool = True
            if self._schedule.link_failure:
                links = self._arcs[number % len(self._arcs)].link
                up = self._schedule.round(self._seed, number).weights[links] > 0
            self.wait(number, up * self.arrivals(number, size))
            number += 1
            if (number - rounds.start) % period == 0 and not self._schedule.link_failure:
                gain, skipped = self.now - earlier, (rounds.stop - number) // period
                if np.ptp(gain) <= ROUNDING * self.now.max():
                    self.now, number = self.now + skipped * gain.max(), number + skipped * period
                earlier = self.now

    def relay(self, size: int) -> None:
        for hops in self._relay:
            self._wait(hops, self._arrivals(hops, size))

    def arrivals(self, number: int, size: int) -> Array:
        """When messages that leave now arrive, in the order of that round's `arriving`."""
        return self._arrivals(self._rounds[number % len(self._rounds)], size)

    def wait(self, number: int, arrivals: Array) -> None:
        """Let the receivers wait for the messages of that round, which arrive at these times."""
        self._wait(self._rounds[number % len(self._rounds)], arrivals)

    def _arrivals(self, hops: _Hops, size: int) -> Array:
        return self.now[hops.senders] + hops.latency + size / hops.bandwidth

    def _wait(self, hops: _Hops, arrivals: Array) -> None:
        self.now = self.now.copy()
        np.maximum.at(self.now, hops.receivers, arrivals)

    def _hops(self, senders: Array, receivers: Array) -> _Hops:
        topology, network = self._schedule.topology, self._network
        latency = topology.speed("latency", senders, receivers, network.latency)
        bandwidth = topology.speed("bandwidth", senders, receivers, network.bandwidth or np.inf)
        return _Hops(senders, receivers, latency, bandwidth)
