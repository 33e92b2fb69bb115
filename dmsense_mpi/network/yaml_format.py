"""Topologies in YAML: neighbour lists with a rule for the weights, or weights spelled out."""

from fractions import Fraction
from typing import Any

from dmsense_mpi.errors import InputError, suggestion
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.network.weights import Graph, adjacency_of, from_graph, from_weights

_KEYS = {"neighbours": "neighbours", "neighbors": "neighbours", "weights": "weights"}


def from_document(document: Any, rule: str | None = None) -> Topology:
    """The topology that a YAML document describes. A `rule` replaces its weights."""
    sections = _sections(document)
    rows = {str(name): _row(name, row) for name, row in sections["neighbours"].items()}
    for name, row in rows.items():
        for other in row:
            if other not in rows:
                raise InputError(
                    f"agent {name} has the neighbour '{other}', which is not listed as an agent."
                )
    spelled = {name for name, row in rows.items() if isinstance(row, dict)}
    if rule or not spelled:
        rule = rule or str(sections.get("weights") or "metropolis").lower()
        return from_graph(Graph(list(rows), adjacency_of(rows)), rule)
    if listed := [name for name, row in rows.items() if row and name not in spelled]:
        raise InputError(
            f"agent {min(spelled)} spells out its weights, but agent {listed[0]} has a plain "
            "list. Use one form for all agents."
        )
    if sections.get("weights"):
        raise InputError("the weights are spelled out and given by a rule. Remove 'weights'.")
    return from_weights({name: dict(row) for name, row in rows.items()})


def _sections(document: Any) -> dict[str, Any]:
    sections = {}
    for key, value in document.items() if isinstance(document, dict) else ():
        known = _KEYS.get(str(key).lower())
        if known is None:
            raise InputError(f"unknown key '{key}'. {suggestion(str(key), _KEYS)}")
        if known in sections:
            raise InputError(f"the key '{known}' is repeated as '{key}'")
        sections[known] = value
    if not isinstance(sections.get("neighbours"), dict):
        raise InputError("needs 'neighbours', with a line such as '0: [1, 2]' for each agent")
    return sections


def _row(name: Any, row: Any) -> Any:
    """One agent's neighbours: a list of names, or a dict of their weights."""
    if isinstance(row, dict) and row:
        return {str(other): _weight(name, other, weight) for other, weight in row.items()}
    if isinstance(row, list):
        return [str(other) for other in row]
    return [] if row in (None, {}) else [other.strip() for other in str(row).split(",")]


def _weight(name: Any, other: Any, weight: Any) -> float:
    try:
        return float(Fraction(weight))
    except (TypeError, ValueError, ArithmeticError):
        raise InputError(
            f"the weight that agent {name} gives {other} must be a number such as 0.25 or 1/3, "
            f"not {weight!r}"
        ) from None
