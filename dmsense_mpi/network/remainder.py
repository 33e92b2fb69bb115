"""What is left of a network without some of its agents, and whose loss it would not survive."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, listed
from dmsense_mpi.network.graphs import Graph, components_of
from dmsense_mpi.network.sequences import adjacent_in, in_sequence
from dmsense_mpi.network.topology import Round, Topology
from dmsense_mpi.network.weights import Weighted, by_rule

_MOST_PARTS = 5  # that a message lists


def remainder(topology: Topology, lost: Collection[int]) -> Topology:
    """The other agents, in their order, with weights and a tree of their own."""
    kept = np.setdiff1d(range(topology.agents), list(lost))
    if not len(kept):
        raise InputError("no agent would be left.")
    _require_one_part(topology, kept)
    names = [topology.names[agent] for agent in kept]
    left = _among(topology, kept, names).connected()
    rounds = [_among(each, kept, names).round for each in topology.sequence]
    rounds = [each for each in rounds if len(each.links)]
    left = in_sequence(left, rounds) if rounds else left
    return replace(left, numbers=kept.tolist(), warnings=topology.warnings, speeds=topology.speeds)


def cut_agents(topology: Topology) -> list[int]:
    """The agents whose loss would leave the others in several parts. No leaf of the tree is one."""
    everyone, parts = np.arange(topology.agents), _parts_of(topology)
    inner = np.union1d(topology.tree.parents, topology.tree.back.parents).tolist()
    return [agent for agent in inner if len(parts(np.delete(everyone, agent))) > 1]


def _among(round_: Round, kept: Array, names: list[str]) -> Weighted:
    """The round among those `kept`, with new weights by its rule.

    If its weights were spelled out, that of a lost link stays with the agent that is left.
    """
    used = np.isin(round_.links, kept).all(axis=1)
    shares = None if round_.shares is None else round_.shares[used]
    links = np.searchsorted(kept, round_.links[used])
    left = Round(len(kept), links, round_.weights[used], shares)
    graph = Graph(names, adjacent_in([left]), directed=round_.directed)
    return by_rule(graph, round_.rule) if round_.rule else Weighted(graph, left)


def _require_one_part(topology: Topology, kept: Array) -> None:
    if len(parts := _parts_of(topology)(kept)) > 1:
        named = [f"[{listed([topology.label(a) for a in part], 10)}]" for part in parts]
        raise InputError(
            f"the graph falls into {len(parts)} parts that cannot agree: "
            f"{listed(named, _MOST_PARTS)}. Bring an agent back, or leave out all but one part."
        )


def _parts_of(topology: Topology) -> Callable[[Array], list[list[int]]]:
    """For some agents, the groups of them within which all reach all."""
    directed = any(each.directed for each in topology.rounds)  # only then is SciPy needed
    adjacent, everyone = adjacent_in(topology.rounds), np.arange(topology.agents)
    links = np.argwhere(adjacent if directed else np.triu(adjacent))

    def parts(kept: Array) -> list[list[int]]:
        left = links[np.isin(everyone, kept)[links].all(axis=1)]
        labels = components_of(left, topology.agents, directed)[kept]
        return sorted(kept[labels == label].tolist() for label in np.unique(labels))

    return parts
