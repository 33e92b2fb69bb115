"""What makes a run the same run, so that a checkpoint is never taken up by another."""

import hashlib
import json
import re
from dataclasses import asdict, fields, is_dataclass
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.problem import Problem
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.network.topology import Round
from dmsense_mpi.settings import flattened

_OWNER = re.compile(r"the data of agent (\d+)")  # a key of the identity
_ONCE_UNSET = {"network.compression": None}  # in the runs of versions that did not have them
# Keys that a resumed run may change, or that are compared in another way: files by their content.
_FREE_KEYS = re.compile(
    r"(solver\.iterations|log|checkpoint|timeout|uncertainty|on_failure|restarts"
    r"|solver\.(options|coarse)|data\.files|data\.truth|data\.anchors|data\.readout|data\.predict"
    r"|network\.(topology|sequence|compression)|solver\.init)(\..*)?"
)


def identities(problem: Problem | None, in_full: bool = False) -> dict[int, dict[str, Any]]:
    """That of each agent held here, by its number."""
    if not problem:
        return {}
    settings, topology = _settings(problem.plan), problem.plan.topology
    prints = problem.fingerprints(in_full)
    marks = (_digest(np.flatnonzero(e)) for e in problem.objective.exact)
    return {
        topology.number(agent): settings
        | {f"the data of {topology.label(agent)}": data}
        | {f"the exact marks of {topology.label(agent)}": exact}
        for agent, data, exact in zip(problem.agents, prints, marks, strict=True)
    }


def owners(identity: dict[str, Any]) -> list[int]:
    """The number of the agent whose identity this is."""
    return [int(found[1]) for key in identity if (found := _OWNER.match(key))]


def require_unchanged(before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to resume another run. Keys that only a later version knows are not compared."""
    changes = [
        f"{key} changed" if key.startswith("the ") else f"{key} was {old} and is now {now[key]}"
        for key, old in (_ONCE_UNSET | before).items()
        if key in now and now[key] != old
    ]
    if changes:
        raise InputError(
            f"cannot resume: {'; '.join(changes)}. Undo that, or start anew with another --out."
        )


def _settings(plan: Plan) -> dict[str, Any]:
    """All that decides the iterates, but the data."""
    experiment, topology = plan.experiment, plan.founding
    settings, coding = flattened(asdict(experiment)), experiment.network.compression
    kept = {key: value for key, value in settings.items() if not _FREE_KEYS.fullmatch(key)}
    for field in fields(options) if is_dataclass(options := plan.method.Options) else ():
        kept[f"solver.options.{field.name}"] = experiment.solver.options.get(field.name, "unset")
    if "operator" not in plan.code:  # data in memory are known by their fingerprints alone
        del kept["data.operator"]
    return kept | {
        "the start": experiment.solver.init if plan.given is None else _digest(plan.given),
        "the anchors": _digest(np.array(json.dumps(experiment.data.anchors, sort_keys=True))),
        "the topology": _digest(*(array for each in topology.rounds for array in _numbers(each))),
        "network.compression": coding and {k: v for k, v in asdict(coding).items() if v},
    }


def _numbers(round_: Round) -> list[Array]:
    """The fastest weights follow from the links, but each processor rounds them its own way."""
    links = round_.links.astype("<i8")
    if round_.rule == "fastest":
        return [links]
    return [links, round_.weights, *([] if round_.shares is None else [round_.shares])]


def _digest(*arrays: Array) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
