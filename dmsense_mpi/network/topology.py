"""A network as the agents know it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.network.tree import Tree

_YAML_BYTES = 1000  # that writing a link takes


@dataclass(frozen=True, eq=False)
class Topology:
    """A connected graph with symmetric gossip weights that have been checked."""

    names: Sequence[str]
    links: Array  # (links, 2): the two agents' numbers, the lower first, in sorted order
    weights: Array  # (links,)
    eigenvalues: Array  # (m - 1,): those of W but for its 1, ascending
    diameter: int
    tree: Tree
    rule: str | None = None  # that gave the weights, unless they were spelled out
    doubts: Sequence[str] = ()  # of how its file was read

    @property
    def agents(self) -> int:
        return len(self.names)

    @property
    def degrees(self) -> Array:
        return np.bincount(self.links.ravel(), minlength=self.agents)

    @property
    def rho(self) -> float:
        """‖W − 1 1^T / m‖: what one round leaves of the agents' disagreement, at worst."""
        return float(np.abs(self.eigenvalues).max(initial=0.0))

    def matrix(self) -> Array:
        """The gossip matrix W."""
        return gossip_matrix(self.agents, self.links, self.weights)

    def document(self) -> dict[str, Any]:
        """The YAML document that reads back as the same topology."""
        limits.require_memory(_YAML_BYTES * len(self.links), f"{len(self.links):,} links in YAML")
        names = [_plain(name) for name in self.names]
        rows: dict[Any, dict[Any, float]] = {name: {} for name in names}
        for (i, j), weight in zip(self.links, self.weights.tolist(), strict=True):
            rows[names[i]][names[j]] = rows[names[j]][names[i]] = weight
        if self.rule is None:
            return {"neighbours": rows}
        return {"neighbours": {name: list(row) for name, row in rows.items()}, "weights": self.rule}

    def neighbours(self, agent: int) -> tuple[Array, Array]:
        """An agent's neighbours in ascending order, and the numbers of the links to them."""
        links = np.flatnonzero((self.links == agent).any(axis=1))
        return self.links[links].sum(axis=1) - agent, links

    def label(self, agent: int) -> str:
        """How messages refer to an agent."""
        name = self.names[agent]
        return f"agent {agent}" if name == str(agent) else f"agent {agent} ({name})"


def gossip_matrix(agents: int, links: Array, weights: Array) -> Array:
    """The symmetric matrix with these link weights, whose diagonal makes each row sum to 1."""
    matrix = np.zeros((agents, agents))
    matrix[links[:, 0], links[:, 1]] = matrix[links[:, 1], links[:, 0]] = weights
    np.fill_diagonal(matrix, 1 - matrix.sum(axis=1))
    return matrix


def _plain(name: str) -> int | str:
    """A name that is a whole number as one, so that it is written without quotes."""
    return int(name) if name.isdecimal() and str(int(name)) == name else name
