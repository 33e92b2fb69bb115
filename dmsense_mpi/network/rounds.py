"""The links of one round of messages, and their weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array

ROUNDING = 1e-12  # of a weight or an eigenvalue
_YAML_BYTES = 1000  # that writing a link takes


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
        """What its links leave each agent of 1."""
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
