"""Topologies in YAML: neighbour lists with a rule for the weights, or weights spelled out."""

from fractions import Fraction
from typing import Any

from pydantic import TypeAdapter, ValidationError

from dmsense_mpi.errors import InputError, suggestion
from dmsense_mpi.network.graphs import Graph, adjacency_of
from dmsense_mpi.network.spelled import from_rows
from dmsense_mpi.network.weights import Weighted, by_rule

_KEYS = {key: key for key in ("neighbours", "weights", "directed")} | {"neighbors": "neighbours"}


def from_document(document: Any, rule: str | None, directed: bool) -> Weighted:
    """The graph that a YAML document describes. A `rule` replaces its weights."""
    sections = _sections(document)
    directed |= _flag(sections.get("directed") or False)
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
        return by_rule(Graph(list(rows), adjacency_of(rows), directed=directed), rule)
    if listed := [name for name, row in rows.items() if row and name not in spelled]:
        raise InputError(
            f"agent {min(spelled)} spells out its weights, but agent {listed[0]} has a plain "
            "list. Use one form for all agents."
        )
    if sections.get("weights"):
        raise InputError("the weights are spelled out and given by a rule. Remove 'weights'.")
    return from_rows({name: dict(row) for name, row in rows.items()}, directed)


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


def _flag(directed: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(directed)
    except ValidationError:
        raise InputError(f"directed is {directed!r}, but should be true or false") from None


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
