"""A sweep file, and the runs that it stands for."""

import hashlib
import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dmsense_mpi import limits
from dmsense_mpi.errors import InputError, located, suggestion
from dmsense_mpi.experiment.classes import look_up
from dmsense_mpi.experiment.validation import validate
from dmsense_mpi.formats.yaml_files import read_yaml
from dmsense_mpi.settings import Experiment

_SECTIONS = ("experiment", "set", "cases", "grid", "exclude")
# These keys count in a folder's name only once they are set, so that a new key renames no stored
# run. Each has its default, unless that is empty.
_OPTIONAL_IN_NAME = {
    "solver": dict.fromkeys(("options", "ridge", "floor", "coarse")),
    "data": dict.fromkeys(("balance", "space", "anchors", "readout", "shape", "predict"))
    | {"synthetic": {"shares": None}},
    "network": {"sequence": None, "compression": None, "topology": {"directed": None}},
    "uncertainty": None,
    "on_failure": Experiment.on_failure,
    "restarts": Experiment.restarts,
}
BACKEND = "backend"  # a key that a sweep can set beside the experiment's own


@dataclass(frozen=True)
class Point:
    """One run of a sweep."""

    labels: dict[str, Any]  # its case, and its value of each key of the grid
    file: Path  # the experiment that it varies
    settings: dict[str, Any]
    experiment: Experiment
    backend: str
    digests: list[str]  # of the user's code that it names

    @cached_property
    def name(self) -> str:
        """Its folder's name. That follows from what is run, so a grid can be extended later."""
        folder = str(self.file.resolve().parent)  # which the experiment's paths are relative to
        _drop_unset(experiment := asdict(self.experiment), _OPTIONAL_IN_NAME)
        text = json.dumps([experiment, folder, self.backend, *self.digests], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]


def read_sweep(path: Path, backend: str) -> list[Point]:
    """Every case at every point of the grid but those excluded. `backend` is the default one."""
    sweep = read_yaml(path)
    with located(path):
        sweep = {key.lower(): value for key, value in _mapping(sweep, "a sweep").items()}
        for key in sweep.keys() - set(_SECTIONS):
            raise InputError(f"unknown key '{key}'. {suggestion(key, _SECTIONS)}")
        if not isinstance(sweep.get("experiment"), str):
            raise InputError("needs 'experiment', the path of the experiment file to vary")
        common = {BACKEND: backend} | _mapping(sweep.get("set"), "set")
        cases = _mapping(sweep.get("cases"), "cases") or {"": None}
        grid = _mapping(sweep.get("grid"), "grid")
        for key, values in grid.items():
            if not (isinstance(values, list) and values):
                raise InputError(f"grid: {key} needs a list of values, such as [1, 2, 4]")
        if len(cases) * math.prod(map(len, grid.values())) > limits.SWEEP_RUNS:
            raise InputError(f"has more than the limit of {limits.SWEEP_RUNS:,} runs")
        # A grid key such as "data.synthetic.rank, solver.rank" moves several keys together.
        axes = [[key.strip() for key in keys.split(",")] for keys in grid]
        combinations = [
            (case, {key: value for keys, value in zip(axes, values, strict=True) for key in keys})
            for case, *values in itertools.product(cases, *grid.values())
        ]
        dropped = _excluded(
            sweep.get("exclude"),
            [({"case": case} if case else {}) | swept for case, swept in combinations],
        )

    file = path.parent / sweep["experiment"]
    document, points = read_yaml(file), []
    for case, swept in (each for place, each in enumerate(combinations) if place not in dropped):
        labels = {"case": case} if case else {}
        labels |= {first: swept[first] for first, *_ in axes}
        with located(f"{path}, with {describe(labels)}" if labels else path):
            settings = common | _mapping(cases[case], f"the case {case}") | swept
            chosen = str(settings.pop(BACKEND)).lower()
            if chosen not in ("local", "mpi"):
                raise InputError(f"backend is '{chosen}', but should be local or mpi")
            experiment = validate(document, settings)
            named, code = look_up(experiment, file.absolute().parent)
            solver = replace(experiment.solver, options=named.solver.options)
            digests = [each.digest for each in code.values() if each.file]
            points.append(
                Point(labels, file, settings, replace(experiment, solver=solver), chosen, digests)
            )
    return points


def describe(labels: dict[str, Any]) -> str:
    """A point's labels in a message."""
    return ", ".join(f"{key} = {value}" for key, value in labels.items())


def _drop_unset(section: Any, defaults: dict[str, Any]) -> None:
    """A section may be absent, or a file's name."""
    for key, default in defaults.items() if isinstance(section, dict) else ():
        if isinstance(default, dict):
            _drop_unset(section.get(key), default)
        elif (section.get(key) or None) == default:
            section.pop(key, None)


def _mapping(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"{name} must hold lines of the form 'key: value'")
    return {str(key): item for key, item in (value or {}).items()}


def _excluded(entries: Any, points: Sequence[dict[str, Any]]) -> set[int]:
    """The places of the points that have all the labels of some entry."""
    if entries is None:
        return set()
    if not (isinstance(entries, list) and all(isinstance(e, dict) and e for e in entries)):
        raise InputError("exclude needs a list of entries, such as - {case: ring, seed: [0, 1]}")
    dropped: set[int] = set()
    for number, entry in enumerate(entries, 1):
        with located(f"exclude, entry {number}"):
            dropped |= set.intersection(*(_having(str(k), v, points) for k, v in entry.items()))
    if len(dropped) == len(points):
        raise InputError("exclude leaves no run")
    return dropped


def _having(key: str, wanted: Any, points: Sequence[dict[str, Any]]) -> set[int]:
    """Every value must occur, or a misspelt one in a list would pass unseen."""
    if key not in points[0]:
        hint = suggestion(key, points[0]) if points[0] else "This sweep has neither."
        raise InputError(f"'{key}' is not `case` or a key of the grid. {hint}")
    swept = [point[key] for point in points]
    several = isinstance(wanted, list) and wanted and wanted not in swept  # a value may be a list
    values = wanted if several else [wanted]
    values = [*map(str, values)] if key == "case" else values
    for value in values:
        if value not in swept:
            hint = suggestion(str(value), dict.fromkeys(map(str, swept)))
            raise InputError(f"matches nothing, since no run has {key} = {value}. {hint}")
    return {place for place, value in enumerate(swept) if value in values}
