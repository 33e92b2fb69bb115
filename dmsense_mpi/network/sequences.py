"""`network.sequence`: other links in every round."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.network.graphs import Graph, empty_adjacency, hops
from dmsense_mpi.network.topology import (
    ROUNDING,
    Round,
    Topology,
    Tree,
    asymptotic_rho,
    gain,
    mean_square_rho,
    shallowest_tree,
)
from dmsense_mpi.network.weights import Weighted


def matchings(topology: Topology) -> list[Round]:
    """Pairs that average. Each link, in order, joins the first round in which its ends are free."""
    if topology.directed:
        raise InputError("matchings need links that go both ways, but the topology is directed.")
    _require_short(topology.degrees.max())
    busy, places = [0] * topology.agents, np.zeros(len(topology.links), int)  # rounds, as bits
    for link, (a, b) in enumerate(zip(*topology.links.T.tolist(), strict=True)):
        free = ~(busy[a] | busy[b]) & ((busy[a] | busy[b]) + 1)
        busy[a], busy[b], places[link] = busy[a] | free, busy[b] | free, free.bit_length() - 1
    rounds = (topology.links[places == place] for place in range(places.max(initial=0) + 1))
    return [Round(topology.agents, links, np.full(len(links), 0.5)) for links in rounds]


def one_peer(topology: Topology) -> list[Round]:
    """In round k, agent i sends half to i + 2^k: the one-peer exponential graph.

    See Ying et al., "Exponential graph is provably efficient for decentralized deep training".
    """
    agents, half = np.arange(topology.agents), np.full(topology.agents, 0.5)
    shifts = 2 ** np.arange((len(agents) - 1).bit_length())
    links = (np.column_stack([agents, (agents + shift) % len(agents)]) for shift in shifts)
    rounds = [Round(len(agents), each, half, half) for each in links] or [topology.scaled(1)]
    _require_within(topology, rounds, "Use `generator: exponential`, or `sequence: matchings`.")
    return rounds


def union(parts: Sequence[Weighted]) -> Graph:
    """The graph of all these links, with the agents in the order in which they first appear."""
    names = list(dict.fromkeys(name for part in parts for name in part.graph.names))
    adjacent = adjacent_in([renumbered(part, names) for part in parts])
    return Graph(names, adjacent, directed=bool((adjacent != adjacent.T).any()))


def renumbered(part: Weighted, names: Sequence[str]) -> Round:
    """A round among these agents. Those that it does not name sit it out."""
    (graph, round_, _), number = part, {name: i for i, name in enumerate(names)}
    for name in (name for name in graph.names if name not in number):
        raise InputError(f"has the agent '{name}', which the topology does not have.")
    links = np.array([number[name] for name in graph.names])[round_.links]
    links = links if round_.directed else np.sort(links, axis=1)
    order = np.lexsort(links.T[::-1])
    weights, shares = round_.weights[order], None if round_.shares is None else round_.shares[order]
    rule = None if round_.rule == "fastest" else round_.rule  # which needs all agents linked
    return Round(len(names), links[order], weights, shares, rule, round_.as_pulled)


def in_sequence(topology: Topology, rounds: Sequence[Round]) -> Topology:
    """The topology on whose links these rounds take turns."""
    _require_short(len(rounds))
    _require_within(topology, rounds, "Add it there, or leave network.topology out.")
    adjacent = adjacent_in(rounds)
    used = Graph(topology.names, adjacent, directed=True)
    used.require_connected(used.links())
    balanced = all(round_.balanced for round_ in rounds)
    rho = (mean_square_rho if balanced else asymptotic_rho)(rounds)
    if rho > 1 - ROUNDING:
        raise InputError(
            "a pass through its rounds leaves some disagreement as it is (rho = 1). Leave the "
            "agents a weight of their own."
        )
    tree = shallowest_tree(hops(adjacent))
    return replace(
        topology,
        sequence=tuple(rounds),
        rho=rho,
        eigenvalues=np.zeros(0),
        diameter=_broadcast_rounds(rounds),
        tree=replace(tree, delay=_relay_rounds(tree, rounds) - tree.rounds),
        gain=1.0 if balanced else gain(rounds),
    )


def _require_short(rounds: int) -> None:
    if rounds > limits.SEQUENCE_ROUNDS:
        raise InputError(f"has {rounds:,} rounds, past the limit of {limits.SEQUENCE_ROUNDS:,}.")


def _require_within(topology: Topology, rounds: Sequence[Round], remedy: str) -> None:
    for a, b in np.argwhere(adjacent_in(rounds) & ~adjacent_in([topology]))[:1]:
        raise InputError(
            f"{topology.label(a)} would send to {topology.label(b)}, but the topology has no such "
            f"link. {remedy}"
        )


def adjacent_in(rounds: Sequence[Round]) -> Array:
    """Whether agent a sends to agent b in any of them."""
    adjacent = empty_adjacency(rounds[0].agents)
    for round_ in rounds:
        adjacent[*round_.links.T] = True
        adjacent[*round_.links.T[::-1]] |= not round_.directed
    return adjacent


def _broadcast_rounds(rounds: Sequence[Round]) -> int:
    """The rounds until every agent has heard of every other."""
    agents = rounds[0].agents
    heard = np.packbits(np.eye(agents, dtype=bool), axis=1)  # by each agent
    everyone, done = np.bitwise_or.reduce(heard), 0
    arcs = [round_.arriving(range(agents)) for round_ in rounds]
    limits.require_memory(max(len(each.own) for each in arcs) * len(everyone), "such rounds")
    while (heard != everyone).any():
        own, peer, _ = arcs[done % len(arcs)]
        receivers, starts = np.unique(own, return_index=True)
        heard[receivers] |= np.bitwise_or.reduceat(heard[peer], starts)
        done += 1
    return done


def _relay_rounds(tree: Tree, rounds: Sequence[Round]) -> int:
    """The rounds of a relay in which each message waits for a round that has its link."""
    agents, back = np.arange(len(tree.parents)), tree.back
    inward, outward = np.zeros((2, len(agents), len(rounds)), bool)  # when an agent's link is up
    for place, round_ in enumerate(rounds):
        senders, receivers, _ = round_.leaving(range(len(agents)))
        inward[senders[receivers == tree.parents[senders]], place] = True
        outward[receivers[senders == back.parents[receivers]], place] = True

    def arrival(up: Array, ready: int) -> int:
        return ready + int(np.roll(up, -ready).argmax()) + 1

    ready = np.zeros(len(agents), int)  # with its children's sums
    known = np.zeros(len(agents), int)  # with the total
    for agent in np.argsort(-tree.depths):
        if (parent := tree.parents[agent]) != agent:
            times = ready if tree.depths[agent] else known
            times[parent] = max(times[parent], arrival(inward[agent], ready[agent]))
    known = np.maximum(known, ready)
    for agent in np.argsort(back.depths)[np.count_nonzero(back.depths == 0) :]:
        known[agent] = arrival(outward[agent], known[back.parents[agent]])
    return int(known.max())
