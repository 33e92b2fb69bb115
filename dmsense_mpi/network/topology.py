"""A network as the agents know it: its rounds, its spanning tree, and how fast it mixes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array

ROUNDING = 1e-12  # of a weight or an eigenvalue
_YAML_BYTES = 1000  # that writing a link takes

_SPARSE = 16  # pairs of agents for each link, from which a sparse product is the quicker


# Under `latency` or `bandwidth`: by the name of a sender and then of its receiver.
Speeds = Mapping[str, Mapping[str, Mapping[str, float]]]


class Arcs(NamedTuple):
    """Messages that some agents send, or that they receive, by agent and then by peer."""

    own: Array
    peer: Array
    link: Array  # the number of the link that each takes


@dataclass(frozen=True, eq=False)
class Round:
    """Links that go both ways have one weight, and give a symmetric W.

    One-way links have two. To *pull* is to apply R, whose rows sum to 1, so that agents come to
    agree. To *push* is to apply C, whose columns sum to 1, so that the sum is kept.
    """

    agents: int
    links: Array  # (links, 2), sorted: the lower agent first, or else the sender
    weights: Array  # (links,): that a receiver gives to what it pulls
    shares: Array | None = None  # that a sender pushes, if the links are one-way
    rule: str | None = None  # that gave the weights, unless they were spelled out
    as_pulled: bool = False  # whether it was R that was spelled out, and not C

    @property
    def directed(self) -> bool:
        return self.shares is not None

    @property
    def balanced(self) -> bool:
        """Whether R = C, so that a round keeps the mean."""
        if self.shares is None:
            return True
        gaps = self.weights - self.shares, self.own_weights() - self.own_weights(pushing=True)
        return bool(np.abs(np.concatenate(gaps)).max() <= ROUNDING)

    @property
    def degrees(self) -> Array:
        """The messages that each agent sends."""
        senders = self.links[:, 0] if self.directed else self.links.ravel()
        return np.bincount(senders, minlength=self.agents)

    def of_links(self, pushing: bool = False) -> Array:
        return self.shares if pushing and self.shares is not None else self.weights

    def own_weights(self, pushing: bool = False) -> Array:
        """Each agent's weight for itself: 1 minus those of its links."""
        sides = (0, 1) if not self.directed else (0,) if pushing else (1,)
        given = (np.bincount(self.links[:, s], self.of_links(pushing), self.agents) for s in sides)
        return 1 - sum(given, np.zeros(self.agents))

    def matrix(self, pushing: bool = False) -> Array:
        """W, or R or C: row i has the weights that agent i gives."""
        matrix, (senders, receivers) = np.zeros((self.agents, self.agents)), self.links.T
        matrix[receivers, senders] = self.of_links(pushing)
        if not self.directed:
            matrix[senders, receivers] = self.weights
        np.fill_diagonal(matrix, 1 - matrix.sum(axis=0 if pushing and self.directed else 1))
        return matrix

    def scaled(self, factors: Array | float) -> "Round":
        """With these multiples of the links' weights. The rest stays with the agents."""
        shares = None if self.shares is None else factors * self.shares
        return Round(self.agents, self.links, factors * self.weights, shares)

    def leaving(self, agents: Sequence[int]) -> Arcs:
        return self._arcs(agents, side=0)

    def arriving(self, agents: Sequence[int]) -> Arcs:
        return self._arcs(agents, side=1)

    def document(self, names: Sequence[str]) -> dict[str, Any]:
        """The YAML document that reads back as the same links and weights."""
        limits.require_memory(_YAML_BYTES * len(self.links), f"{len(self.links):,} links in YAML")
        keys, weights = [*map(_plain, names)], self.of_links(not self.as_pulled).tolist()
        rows: dict[Any, dict[Any, float]] = {key: {} for key in keys}
        for own, peer, link in zip(*self.leaving(range(self.agents)), strict=True):
            rows[keys[own]][keys[peer]] = weights[link]
        for key, weight in zip(keys, self.own_weights().tolist(), strict=True):
            rows[key] |= {key: weight} if self.as_pulled else {}
        head = {"directed": True} if self.directed else {}
        if self.rule is None:
            return head | {"neighbours": rows}
        return head | {
            "neighbours": {k: list(row) for k, row in rows.items()},
            "weights": self.rule,
        }

    def _arcs(self, agents: Sequence[int], side: int) -> Arcs:
        ends = [side] if self.directed else [0, 1]
        link, end = np.nonzero(np.isin(self.links[:, ends], agents))
        own = self.links[link, np.take(ends, end)]
        peer = self.links[link].sum(axis=1) - own
        order = np.lexsort((peer, own))
        return Arcs(own[order], peer[order], link[order])


def _plain(name: str) -> int | str:
    """A name that is a whole number as one, so that it is written without quotes."""
    return int(name) if name.isdecimal() and str(int(name)) == name else name


@dataclass(frozen=True, eq=False)
class Tree:
    """Its centre is one agent, its own parent, or else two neighbours, each the other's parent."""

    parents: Array  # (m,)
    depths: Array  # (m,): the links between an agent and the centre
    detour: "Tree | None" = None  # that the total takes from the centre, if links are one-way
    delay: int = 0  # the rounds that a sum waits, if links take turns

    @property
    def back(self) -> "Tree":
        """The tree along which the total returns."""
        return self.detour or self

    @property
    def rounds(self) -> int:
        """The rounds that a sum takes: to the centre, across it, and back."""
        across = (self.depths == 0).sum() - 1
        return int(self.depths.max() + across + self.back.depths.max() + self.delay)

    @property
    def degrees(self) -> Array:
        """The messages that each agent sends for a sum: to its parent, and back to its children."""
        children = np.bincount(self.back.parents[self.depths > 0], minlength=len(self.parents))
        return children + (self.parents != np.arange(len(self.parents)))

    def children(self, agent: int) -> Array:
        return np.flatnonzero((self.parents == agent) & (self.depths > 0))


def shallowest_tree(distances: Array) -> Tree:
    """The spanning tree with the fewest rounds, from the hops from each agent to each other.

    It grows by breadth from a most central agent, or from two linked ones if they save a round:
    that is when no agent is at the full radius from both.
    """
    if (distances != distances.T).any():
        centre = np.argmin(distances.max(axis=0) + distances.max(axis=1), keepdims=True)
        return Tree(*_grown(distances, centre), Tree(*_grown(distances.T, centre)))
    reach = distances.max(axis=1)
    central = np.flatnonzero(reach == reach.min())
    far = (distances[central] == reach.min()).astype(np.float32)
    pairs = np.argwhere((far @ far.T == 0) & (distances[np.ix_(central, central)] == 1))
    return Tree(*_grown(distances, central[pairs[0]] if len(pairs) else central[:1]))


def _grown(distances: Array, centre: Array) -> tuple[Array, Array]:
    """Each agent's next hop towards the centre, and its distance from there."""
    depths = distances[:, centre].min(axis=1).astype(np.intp)
    parents = ((distances == 1) & (depths == depths[:, None] - 1)).argmax(axis=1)
    parents[centre] = centre[::-1]
    return parents, depths


@dataclass(frozen=True, eq=False, kw_only=True)
class Topology(Round):
    """A connected graph with gossip weights that have been checked.

    It is its own round, unless a `sequence` of rounds takes turns on its links. The fields from
    `rho` on then describe the sequence, from its first round.
    """

    names: Sequence[str]
    numbers: Sequence[int] = ()  # that the agents had at first, once some have been lost
    warnings: Sequence[str] = ()  # that its file could also be read in another way
    sequence: Sequence[Round] = ()
    speeds: Speeds = field(default_factory=dict)  # of the links that have their own
    rho: float  # what one round leaves of the agents' disagreement: ‖W − 1 1^T / m‖ for a fixed W
    eigenvalues: Array  # those of a fixed symmetric W but for its 1, ascending; otherwise none
    diameter: int  # the rounds after which every agent has heard of every other
    tree: Tree
    gain: float = 1.0  # the multiple of the mean that is left after pushing, and then pulling

    @property
    def rounds(self) -> Sequence[Round]:
        """The rounds that take turns: those of the sequence, or else the topology itself."""
        return self.sequence or (self,)

    @property
    def symmetric(self) -> bool:
        """Whether every round applies one symmetric W."""
        return not (self.directed or self.sequence)

    def neighbours(self, agent: int) -> Array:
        """The agents that one sends to or hears from, in ascending order."""
        peers = [*self.leaving([agent]).peer, *self.arriving([agent]).peer]
        return np.flatnonzero(np.bincount(peers))  # np.unique would have each rank import numpy.ma

    def speed(self, key: str, senders: Array, receivers: Array, default: float) -> Array:
        """The `latency` or `bandwidth` of these links. A direction with none has the other's."""
        values, own = np.full(len(senders), default), self.speeds.get(key, {})
        for place, ends in enumerate(zip(senders, receivers, strict=True) if own else ()):
            a, b = (self.names[end] for end in ends)
            values[place] = own.get(a, {}).get(b, own.get(b, {}).get(a, default))
        return values

    def document(self, names: Sequence[str]) -> dict[str, Any]:
        return super().document(names) | {
            key: {_plain(a): {_plain(b): v for b, v in row.items()} for a, row in rows.items()}
            for key, rows in self.speeds.items()
        }

    def number(self, agent: int) -> int:
        """The number in the names of an agent's files, which it keeps when others are lost."""
        return self.numbers[agent] if self.numbers else agent

    def label(self, agent: int) -> str:
        """How messages refer to an agent."""
        name, number = self.names[agent], self.number(agent)
        return f"agent {number}" if name == str(number) else f"agent {number} ({name})"


def product(rounds: Iterable[Round], agents: int, pushing: bool = False) -> Array:
    """The matrix of these rounds, one after another."""
    matrix = np.eye(agents)
    for round_ in rounds:
        matrix = _operator(round_, pushing) @ matrix
    return matrix


def mean_square_rho(rounds: Sequence[Round], failure: float = 0.0) -> float:
    """‖P − 1 1^T / m‖ per round, for balanced rounds whose product is P.

    If links fail, it is the root mean square. That comes from M <- E[W^T M W], which a link from a
    to b of weight w raises by Var(w) (M_aa + M_bb − 2 M_ab) (e_a − e_b)(e_a − e_b)^T.
    """
    agents = rounds[0].agents
    if not failure:
        return _per_round(np.linalg.norm(product(rounds, agents) - 1 / agents, 2), rounds)
    moments = np.eye(agents) - 1 / agents
    for round_ in reversed(rounds):
        (a, b), mean = round_.links.T, _operator(round_.scaled(1 - failure)).T
        apart = moments[a, a] + moments[b, b] - 2 * moments[a, b]
        variance = round_.scaled(failure * (1 - failure) * round_.weights * apart)
        moments = mean @ (mean @ moments).T + np.eye(agents) - variance.matrix()
    return _per_round(np.sqrt(np.linalg.eigvalsh(moments)[-1]), rounds)


def asymptotic_rho(rounds: Sequence[Round]) -> float:
    """The second largest magnitude of an eigenvalue of R or C, per round, for any rounds."""
    agents = rounds[0].agents
    deflated = (product(rounds, agents, pushing) - 1 / agents for pushing in (False, True))
    return _per_round(max(np.abs(np.linalg.eigvals(each)).max() for each in deflated), rounds)


def gain(rounds: Sequence[Round]) -> float:
    """m u^T v, where u^T R = u^T and C v = v each sum to 1."""
    agents = rounds[0].agents
    u, v = (
        np.linalg.solve(np.eye(agents) - matrix + 1 / agents, np.full(agents, 1 / agents))
        for matrix in (product(rounds, agents).T, product(rounds, agents, pushing=True))
    )
    return float(agents * u @ v)


def _per_round(left: Any, rounds: Sequence[Round]) -> float:
    return float(left ** (1 / len(rounds))) if left > ROUNDING else 0.0


def _operator(round_: Round, pushing: bool = False) -> Any:
    from scipy.sparse import coo_array  # which no rank needs

    agents = np.arange(round_.agents)
    if _SPARSE * (len(round_.links) + len(agents)) > len(agents) ** 2:
        return round_.matrix(pushing)
    arcs = round_.arriving(range(round_.agents))
    entries = np.concatenate([round_.own_weights(pushing), round_.of_links(pushing)[arcs.link]])
    places = np.concatenate([agents, arcs.own]), np.concatenate([agents, arcs.peer])
    return coo_array((entries, places)).tocsr()
