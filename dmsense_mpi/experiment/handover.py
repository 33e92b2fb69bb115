"""A plan as a file of JSON and arrays, from the process that starts the ranks to rank 0."""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.formats.writing import replacing

_TYPE = "dmsense type"


def save_plan(plan: Plan, path: Path) -> None:
    arrays: list[Any] = []

    def encode(value: Any) -> Any:
        if is_dataclass(value):
            return {_TYPE: type(value).__name__, **vars(value)}
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {_TYPE: "array", "number": len(arrays) - 1}
        return {_TYPE: "path", "text": str(value)} if isinstance(value, Path) else value.item()

    text = json.dumps(plan, default=encode)
    with replacing(path) as file:
        np.savez(file, *arrays, plan=text)


def load_plan(path: Path) -> Plan:
    """Nothing is built but paths, arrays and the dataclasses that a `Plan` is declared to hold."""
    with np.load(path) as archive:
        makers = {kind.__name__: kind for kind in _dataclasses_in(Plan)}
        makers |= {
            "array": lambda number: archive[f"arr_{number}"],
            "path": lambda text: Path(text),
        }

        def decode(keys: dict[str, Any]) -> Any:
            return makers[keys.pop(_TYPE)](**keys) if _TYPE in keys else keys

        return json.loads(archive["plan"].item(), object_hook=decode)


def _dataclasses_in(annotation: Any) -> list[Any]:
    own = [annotation] if isinstance(annotation, type) and is_dataclass(annotation) else []
    inside = [field.type for field in fields(annotation)] if own else get_args(annotation)
    return own + [kind for part in inside for kind in _dataclasses_in(part)]
