"""The section `network`: its topology and its sequence, and what cannot go with what."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dmsense_mpi.errors import InputError, located, refuse_first
from dmsense_mpi.gossip.schedule import Schedule
from dmsense_mpi.methods.method import Method
from dmsense_mpi.network import sequences
from dmsense_mpi.network.files import read_matrix, read_weighted
from dmsense_mpi.network.generators import generate
from dmsense_mpi.network.graphs import Graph
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.network.weights import SPEEDS, Weighted, by_rule, from_graph, from_matrix
from dmsense_mpi.settings import Experiment, Generated, GossipName, Matrix, Network

_generate = lru_cache(maxsize=4)(generate)  # a sweep asks for the same graph again and again
_SEQUENCES = {"matchings": sequences.matchings, "one_peer": sequences.one_peer}


def load_topology(experiment: Experiment, path: Path) -> Topology:
    """The topology that the experiment in the file at `path` names or describes.

    A generator's agents take the names of `data.files`, if that lists any.
    """
    source, sequence = experiment.network.topology, experiment.network.sequence
    topology = None
    if isinstance(source, Generated):
        seed = experiment.seed if source.seed is None else source.seed
        with located(f"{path}: network.topology"):
            topology = _generate(replace(source, seed=seed))
    elif isinstance(source, Matrix):
        weighted = read_matrix(file := path.parent / source.matrix, None, source.directed)
        with located(file):
            topology = weighted.connected()
    elif source is not None:
        topology = topology_of(path.parent / source)
    rounds = [path.parent / name for name in sequence] if isinstance(sequence, list) else sequence
    with located(path):
        topology = with_sequence(topology, rounds)
    files = experiment.data.files
    names = [*map(str, files)] if isinstance(files, dict) else []
    unnamed = isinstance(source, Generated) and not {*names} & {*topology.names}
    return replace(topology, names=names) if unnamed and len(names) == topology.agents else topology


def topology_of(graph: Any, rule: str | None = None, directed: bool = False) -> Topology:
    """That of a file, a networkx graph or a matrix W."""
    weighted = _weighted(graph, rule, directed)
    with located(_place(graph)):
        return weighted.connected()


def with_sequence(topology: Topology | None, sequence: str | Sequence[Any] | None) -> Topology:
    """A list of rounds can stand for the topology too, which then has all their links."""
    if sequence is None or isinstance(sequence, str):
        if topology is None:
            raise InputError("network.topology is missing")
        with located(f"network.sequence: {sequence}"):
            rounds = _SEQUENCES[sequence](topology) if sequence else ()
            return sequences.in_sequence(topology, rounds) if rounds else topology
    with located("network.sequence"):
        parts, rounds = [_weighted(each, None, False) for each in sequence], []
        own = topology and topology.speeds  # which a round's graph may have been cut from
        topology = topology or from_graph(sequences.union(parts))
        for part, source in zip(parts, sequence, strict=True):
            with located(_place(source)):
                for key in part.speeds if not own else ():
                    raise InputError(f"a link's {key} belongs in network.topology, not in a round.")
                rounds.append(sequences.renumbered(part, topology.names))
        warnings = (
            *topology.warnings,
            *(warning for part in parts for warning in part.graph.warnings),
        )
        return sequences.in_sequence(replace(topology, warnings=warnings), rounds)


def gossip_for(network: Network, topology: Topology, preferred: GossipName) -> GossipName:
    """The kind that `network` names, or else the nearest to a method's own that suits its keys."""
    partial = "target_rho" if network.target_rho else "rounds" if network.rounds != "auto" else ""
    varying = {
        "network.sequence": network.sequence,
        "a directed topology": topology.directed,
        "network.compression": network.compression,
    }
    unlike = next((key for key, value in varying.items() if value), "")
    coding, unreliable = network.compression, network.unreliable
    exact = {
        f"gossip: {network.gossip}": network.gossip in ("chebyshev", "relay"),
        "network.target_rho": network.target_rho,
        "network.compression": coding,
    }
    needing = next((key for key, value in exact.items() if value), "")
    refuse_first(
        (
            unreliable and needing,
            f"{unreliable} does not go with {needing}, which needs every message in its own round "
            "and as it was meant. Remove one.",
        ),
        (
            coding and bool(coding.bits) == bool(coding.keep),
            "network.compression needs either 'bits' or 'keep'.",
        ),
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
        (
            coding and network.gossip == "relay",
            "network.compression does not go with gossip: relay, whose sums are exact. Remove one.",
        ),
        (
            unlike and network.gossip == "chebyshev",
            f"gossip: chebyshev does not go with {unlike}, since it needs the same symmetric W, "
            "applied exactly, in every round. Use gossip: plain.",
        ),
        (
            unlike and network.target_rho,
            f"network.target_rho does not go with {unlike}, since it needs the eigenvalues of one "
            "symmetric W. Set network.rounds.",
        ),
    )
    if network.gossip or network.link_failure or coding or unreliable:
        return network.gossip or "plain"
    preferred = "chebyshev" if partial and preferred == "relay" else preferred
    return "plain" if unlike and preferred == "chebyshev" else preferred


def require_suited(method: type[Method[Any]], experiment: Experiment, schedule: Schedule) -> None:
    """Refuse a method that would go wrong on this network."""
    topology, name, cause = schedule.topology, experiment.solver.method, "a directed topology"
    if topology.sequence:
        failing = schedule.link_failure and all(each.balanced for each in topology.sequence)
        cause = "one-way links in network.sequence" + " that fail (network.link_failure)" * bool(
            failing
        )
    remedy = "or auto, which relays. Relays go with no network.rounds, link_failure or compression"
    network = experiment.network
    refuse_first(
        (
            network.unreliable and method.searches,
            f"{network.unreliable} does not go with solver.method: {name}, whose decisions need "
            "every message in time and as it was meant. Use a method such as tracking.",
        ),
        (
            network.late and not method.asynchronous,
            f"{network.unreliable} does not go with solver.method: {name}, which would settle on a "
            "wrong answer, since late messages do not keep the mean. Use tracking.",
        ),
        (
            not (schedule.keeps_mean or method.directed),
            f"solver.method: {name}, with gossip: {schedule.gossip}, does not suit {cause}: plain "
            f"mixing need not keep the mean there. Use push_pull; {remedy}. A class of your own "
            "that suits it says so with `directed = True`.",
        ),
        (
            experiment.on_failure == "continue"
            and any(each.directed for each in topology.sequence)
            and not method.directed,
            f"on_failure: continue does not go with solver.method: {name} on {cause}, which "
            "would not keep the mean without one agent. Use push_pull, or on_failure: restart.",
        ),
        (
            schedule.compression and not schedule.keeps_mean and experiment.data.anchors,
            f"data.anchors does not go with network.compression on {cause}: the coding's errors "
            "would move the anchors for good. Remove one.",
        ),
        (
            schedule.compression and not method.compressible,
            f"network.compression does not go with solver.method: {name}, which needs its "
            "messages in full. Use a method such as tracking.",
        ),
    )


def _weighted(source: Any, rule: str | None, directed: bool) -> Weighted:
    if isinstance(source, str | os.PathLike):
        return read_weighted(Path(source), rule, directed)
    import networkx as nx

    with located("graph"):
        if isinstance(source, nx.Graph):
            graph = Graph.of(source)
            graph = graph._replace(directed=graph.directed or directed)
            names = dict(zip(source, graph.names, strict=True))
            speeds: dict[str, Any] = {key: {} for key in SPEEDS}
            for key in SPEEDS:
                for a, b, value in source.edges(data=key):
                    if value is not None and a != b:
                        speeds[key].setdefault(names[a], {})[names[b]] = value
            return by_rule(graph, rule or "metropolis").with_speeds(speeds)
        if not isinstance(source, np.ndarray):
            raise InputError(
                "must be a networkx graph, or the path of a topology file, or an array W"
            )
        return from_matrix(source, directed).with_rule(rule)


def _place(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "graph"
