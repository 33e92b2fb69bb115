"""From a graph to a `Topology`: the weight rules, and the checks that all weights pass."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, get_args

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, suggestion
from dmsense_mpi.network.contraction import gain, lasting_rho
from dmsense_mpi.network.graphs import Graph
from dmsense_mpi.network.hops import hops
from dmsense_mpi.network.rounds import ROUNDING, Round
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.network.tree import shallowest_tree
from dmsense_mpi.settings import WeightRule

if TYPE_CHECKING:
    import networkx as nx

RULES = get_args(WeightRule)
# A link's weight, from the degree that decides it and the graph's largest such degree. That is the
# larger of its ends' degrees; on a one-way link, the receiver's to pull or the sender's to push.
_BY_DEGREE: dict[str, Callable[[Array, int], Array]] = {
    "metropolis": lambda degree, largest: 1 / (1 + degree),
    "lazy_metropolis": lambda degree, largest: 0.5 / (1 + degree),
    "max_degree": lambda degree, largest: np.full(len(degree), 1 / (1 + largest)),
}


class Weighted(NamedTuple):
    """A graph with sound weights. It need not be connected."""

    graph: Graph
    round: Round

    def connected(self) -> Topology:
        """The topology, if gossip on it brings all agents to agree."""
        graph, round_ = self
        graph.require_connected(round_.links)
        if round_.directed:
            eigenvalues, rho = np.zeros(0), lasting_rho([round_])
        else:
            eigenvalues = np.linalg.eigvalsh(round_.matrix())[:-1]
            eigenvalues[np.abs(eigenvalues) < ROUNDING] = 0
            rho = float(np.abs(eigenvalues).max(initial=0.0))
        if rho > 1 - ROUNDING:
            raise InputError(self._never_agreeing())
        distances = hops(graph.adjacent & ~np.eye(round_.agents, dtype=bool))
        return Topology(
            **vars(round_), names=tuple(graph.names), doubts=graph.doubts, rho=rho,
            eigenvalues=eigenvalues, diameter=int(distances.max()), tree=shallowest_tree(distances),
            gain=gain([round_]) if round_.directed else 1.0,
        )  # fmt: skip

    def with_rule(self, rule: str | None) -> "Weighted":
        return by_rule(self.graph, rule) if rule else self

    def _never_agreeing(self) -> str:
        if self.round.own_weights().max() < ROUNDING**0.5:
            return (
                "no agent has any weight left for itself, and the values swing between them for "
                "ever (rho = 1). Leave some agent a weight of its own."
            )
        a, b = (self.graph.names[end] for end in self.round.links[self.round.weights.argmin()])
        return f"the link {a} - {b} weighs so little that the graph is disconnected"


def from_graph(graph: "nx.Graph | Graph", rule: str = "metropolis") -> Topology:
    """The topology of a graph, with this rule's weights."""
    return by_rule(graph if isinstance(graph, Graph) else Graph.of(graph), rule).connected()


def by_rule(graph: Graph, rule: str) -> Weighted:
    if rule not in RULES:
        raise InputError(f"unknown weights '{rule}'. {suggestion(rule, RULES)}")
    agents, links, shares = len(graph.names), graph.links(), None
    if rule not in _BY_DEGREE:
        if graph.directed:
            raise InputError(f"weights: {rule} does not go with a directed graph. Remove it.")
        from dmsense_mpi.network.fastest import fastest_weights  # and with it SciPy

        graph.require_connected(links)
        weights = fastest_weights(agents, links)
    elif graph.directed:
        shares, weights = (_by_degree(rule, links[:, [side]]) for side in (0, 1))
    else:
        weights = _by_degree(rule, links)
    return Weighted(graph, Round(agents, links, weights, shares, rule))


def _by_degree(rule: str, ends: Array) -> Array:
    degrees = np.bincount(ends.ravel())
    return _BY_DEGREE[rule](degrees[ends].max(axis=1), degrees.max(initial=0))
