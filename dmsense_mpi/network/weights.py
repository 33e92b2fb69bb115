"""From a graph to a `Topology`: weights by a rule or spelled out, and the checks that all pass."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from dmsense_mpi.arrays import Array, builtin
from dmsense_mpi.errors import InputError, suggestion
from dmsense_mpi.network.graphs import Graph, adjacency_of, empty_adjacency, hops
from dmsense_mpi.network.topology import (
    ROUNDING,
    Round,
    Speeds,
    Topology,
    asymptotic_rho,
    gain,
    shallowest_tree,
)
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

SPEEDS = "latency", "bandwidth"
_SUM = 1e-6  # so far from 1 may be a sum of weights that were typed, or saved in single precision


class Weighted(NamedTuple):
    """A graph with sound weights. It need not be connected."""

    graph: Graph
    round: Round
    speeds: Speeds = MappingProxyType({})

    def connected(self) -> Topology:
        """The topology, if gossip on it brings all agents to agree."""
        graph, round_, speeds = self
        graph.require_connected(round_.links)
        if round_.directed:
            eigenvalues, rho = np.zeros(0), asymptotic_rho([round_])
        else:
            eigenvalues = np.linalg.eigvalsh(round_.matrix())[:-1]
            eigenvalues[np.abs(eigenvalues) < ROUNDING] = 0
            rho = float(np.abs(eigenvalues).max(initial=0.0))
        if rho > 1 - ROUNDING:
            raise InputError(self._never_agreeing())
        distances = hops(graph.adjacent & ~np.eye(round_.agents, dtype=bool))
        return Topology(
            **vars(round_),
            names=tuple(graph.names),
            warnings=graph.warnings,
            speeds=dict(speeds),
            rho=rho,
            eigenvalues=eigenvalues,
            diameter=int(distances.max()),
            tree=shallowest_tree(distances),
            gain=gain([round_]) if round_.directed else 1.0,
        )

    def with_rule(self, rule: str | None) -> "Weighted":
        return by_rule(self.graph, rule) if rule else self

    def with_speeds(self, given: Mapping[str, Any]) -> "Weighted":
        """With those under `latency` and `bandwidth`, by sender and then by receiver."""
        number, speeds = {name: n for n, name in enumerate(self.graph.names)}, dict[str, Any]()
        for key, rows in ((key, given[key]) for key in SPEEDS if given.get(key)):
            if not (isinstance(rows, dict) and all(isinstance(r, dict) for r in rows.values())):
                raise InputError(
                    f"{key} needs a line such as '0: {{1: 0.05}}' for each agent whose links have "
                    f"their own. One number for all links is network.{key} of the experiment."
                )
            cells = ((str(a), str(b), v) for a, row in rows.items() for b, v in row.items())
            for a, b, value in cells:
                ends = number.get(a), number.get(b)
                if None in ends or a == b or not self.graph.adjacent[ends]:
                    raise InputError(f"{key}: there is no link from agent {a} to {b}.")
                numeric, timed = type(builtin(value)) in (int, float), key == "latency"
                if not (numeric and 0 <= value < np.inf and (value or timed)):
                    wanted = "a number of seconds" if timed else "bytes a second, above 0"
                    raise InputError(f"the {key} from {a} to {b} is {value!r}, and not {wanted}.")
                speeds.setdefault(key, {}).setdefault(a, {})[b] = float(value)
        return self._replace(speeds=speeds)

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


def from_rows(rows: Mapping[str, Mapping[str, float]], directed: bool) -> Weighted:
    """`rows[a][b]` is the weight of the link from a to b. An agent may leave out its own."""
    graph = Graph(list(rows), adjacency_of(rows), directed=directed)
    given, number = np.zeros(graph.adjacent.shape), {name: i for i, name in enumerate(rows)}
    for row, weights in zip(given, rows.values(), strict=True):
        row[[number[other] for other in weights]] = list(weights.values())
    return _weighted(graph, given, "Leave its own weight out: it is what the others leave of 1.")


def from_matrix(array: ArrayLike, directed: bool) -> Weighted:
    """Agent i gives the weight W_ij to what agent j sends."""
    matrix = np.asarray(array)
    if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix).all():
        raise InputError("W must hold finite real numbers")
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise InputError(f"W has shape {matrix.shape}, but must be square")
    listed = empty_adjacency(len(matrix))
    given = (matrix.T if directed else matrix).astype(np.float64)
    listed[np.abs(given) > ROUNDING] = True
    np.fill_diagonal(listed, True)
    graph = Graph([str(agent) for agent in range(len(matrix))], listed, directed=directed)
    lines = "row of W, or else each column," if directed else "row of W"
    return _weighted(graph, given, f"Each {lines} must sum to 1.")


def _weighted(graph: Graph, given: Array, remedy: str) -> Weighted:
    """`given[a, b]` is the weight from a to b, wherever the graph has that link or loop."""
    names, links = graph.names, graph.links()
    weights, back = given[*links.T], given[*links.T[::-1]]
    least, dash = (weights, "->") if graph.directed else (np.minimum(weights, back), "-")
    for link in np.flatnonzero(~(least > 0))[:1]:
        a, b = (names[end] for end in links[link])
        raise InputError(
            f"the link {a} {dash} {b} has weight {least[link]:g}. "
            "Weights must be positive; leave out a link that is not used."
        )
    for link in np.flatnonzero((np.abs(weights - back) > ROUNDING) & (not graph.directed))[:1]:
        a, b = (names[end] for end in links[link])
        raise InputError(
            f"agent {a} gives {b} the weight {weights[link]}, but {b} gives {a} {back[link]}. "
            "Both ends of a link must give it the same weight, unless you say `directed: true`."
        )

    own, sent, received = graph.adjacent.diagonal(), given.sum(axis=1), given.sum(axis=0)
    pushed = (np.abs(sent - 1) <= _SUM) | ~own
    pulled = graph.directed and own.all() and np.abs(received - 1).max() <= _SUM
    for agent in () if pulled else np.flatnonzero(~pushed)[:1]:
        raise InputError(
            f"the weights of agent {names[agent]}, its own included, sum to {sent[agent]:.7g} "
            f"and not to 1. {remedy}"
        )
    round_ = Round(len(names), links, weights, weights if graph.directed else None)
    left = round_.own_weights(pushing=bool(pushed.all()))
    for agent in np.flatnonzero(left < -_SUM)[:1]:
        raise InputError(
            f"agent {names[agent]} would have a negative weight for itself: those of its links "
            f"sum to {1 - left[agent]:.7g}, and must sum to at most 1."
        )
    return Weighted(graph, round_ if round_.balanced else _completed(graph, round_, pushed.all()))


def _completed(graph: Graph, round_: Round, pushed: bool) -> Round:
    """Given C, R is C with each row scaled to sum to 1. Given R, C is R with each column so."""
    ends, given = round_.links[:, int(pushed)], round_.weights
    sums = round_.own_weights(pushed).clip(0) + np.bincount(ends, given, round_.agents)
    for agent in np.flatnonzero(sums <= 0)[:1]:
        raise InputError(
            f"agent {graph.names[agent]} has no weight for itself, and no link that "
            f"{'reaches' if pushed else 'leaves'} it."
        )
    weights, shares = (given / sums[ends], given) if pushed else (given, given / sums[ends])
    return Round(round_.agents, round_.links, weights, shares, as_pulled=not pushed)
