"""A sweep: its file of settings to vary, a results folder for each point, and a table of all."""

import hashlib
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import MISSING, asdict, dataclass, fields, is_dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from dmsense_mpi import limits
from dmsense_mpi.engine import job
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import DmsenseError, InputError, located, suggestion
from dmsense_mpi.experiment.classes import look_up
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.planning import plan_experiment
from dmsense_mpi.experiment.schema import validate
from dmsense_mpi.formats.writing import locked, make_folder, writing
from dmsense_mpi.formats.yaml_files import read_yaml
from dmsense_mpi.mpi.environment import available_cores, limited_threads, thread_variables
from dmsense_mpi.mpi.library import mpiexec
from dmsense_mpi.mpi.supervisor import supervise
from dmsense_mpi.results import result
from dmsense_mpi.results.folder import Folder, clear
from dmsense_mpi.settings import Experiment
from dmsense_mpi.studies.runs import SHARED, TABLE
from dmsense_mpi.studies.workers import Task, run_tasks

_SECTIONS = ("experiment", "set", "cases", "grid", "exclude")
# These keys count in a folder's name only if they differ from their default, so that a new key
# renames no stored run.
_OPTIONAL_IN_NAME = {
    "solver": dict.fromkeys(("options", "ridge", "floor", "coarse")),
    "data": dict.fromkeys(("balance", "space", "anchors", "readout", "shape", "predict"))
    | {"columns": None, "rows": None, "synthetic": {"shares": None}},
    "network": dict.fromkeys(("sequence", "compression", "latency", "bandwidth", "delay", "faults"))
    | {"gradient_seconds": None, "activation": None, "topology": {"directed": None}},
    **dict.fromkeys(("uncertainty", "on_failure", "restarts")),
}
BACKEND = "backend"  # a key that a sweep can set beside the experiment's own

_SMALL = 2**23  # numbers in all the matrices of a problem that takes less memory than Python does
Row = dict[str, Any]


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
        experiment = _without_defaults(self.experiment, _OPTIONAL_IN_NAME)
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


def _without_defaults(section: Any, optional: dict[str, Any]) -> dict[str, Any]:
    """The section as a dict, without those `optional` keys that have their default.

    0 is not None: a table with `ridge: 0` gets another fit than one with no `ridge`.
    """
    values = asdict(section)
    for field in (field for field in fields(section) if field.name in optional):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if is_dataclass(value := getattr(section, field.name)) and optional[field.name]:
            values[field.name] = _without_defaults(value, optional[field.name])
        elif value == default and not optional[field.name]:
            del values[field.name]
    return values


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


def run_points(
    points: Sequence[Point],
    out: Path,
    overwrite: bool,
    interrupted: Callable[[], bool],
    jobs: int | None = 1,
    progress: Callable[[int], object] = lambda count: None,
) -> Iterator[Row]:
    """A row for each point in order, running those that have not finished, until interrupted.

    Up to `jobs` local runs go at once; None is as many as the cores hold. Runs on ranks follow,
    each alone, since its ranks divide all cores among them. `progress` is told how many more
    points have finished.
    """
    copies = Counter(point.name for point in points)
    distinct = {point.name: point for point in reversed(points)}
    due = [distinct[name] for name in copies if overwrite or not _finished(out / name)]
    _require_possible(due, interrupted)
    if overwrite:
        _clear(out, [*copies])
    if earlier := len(points) - sum(copies[point.name] for point in due):
        progress(earlier)

    # The threads follow from the sweep and not from `jobs`, since they affect the rounding.
    available = len(available_cores())
    threads = max(1, available // max(1, sum(p.backend == "local" for p in distinct.values())))
    local = [point for point in due if point.backend == "local"]
    jobs = min(jobs or available // (_users_threads() or threads), len(local))
    if jobs > 1:
        tasks = [_task(point, out / point.name) for point in local]
        try:
            with limited_threads(threads):  # which the workers inherit
                for place in run_tasks(tasks, jobs, interrupted):
                    if _finished(out / local[place].name):
                        progress(copies[local[place].name])
        except (Exception, KeyboardInterrupt):
            yield from _finished_rows(points, out)
            raise
        if not all(_finished(out / point.name) for point in local):
            yield from _finished_rows(points, out)
            return
    for point in points:
        folder = out / point.name
        if not _finished(folder):
            if interrupted():
                return
            with limited_threads(threads) if point.backend == "local" else nullcontext():
                _run(point, folder, interrupted)
            if not _finished(folder):
                return
            progress(copies[point.name])
        yield _row_of(point, folder)


def _finished(folder: Path) -> bool:
    exists = (folder / result.SUMMARY).exists()
    return exists and result.read_summary(folder)["status"] != "interrupted"


def _finished_rows(points: Sequence[Point], out: Path) -> Iterator[Row]:
    """Up to the first gap. Those beyond it are the quick ones, which would flatter a median."""
    for point in points:
        if not _finished(out / point.name):
            return
        yield _row_of(point, out / point.name)


def _require_possible(points: Sequence[Point], interrupted: Callable[[], bool]) -> None:
    """Plan one seed of each setting. That reads no measurements."""
    settings: dict[str, Point] = {}
    for point in points:
        settings.setdefault(repr(replace(point.experiment, seed=0)), point)
    refusals = []
    with limited_threads(1):  # OpenMP's threads, once started, do not survive a fork
        for point in settings.values():
            if interrupted():
                return
            try:
                with located(_place(point)):
                    _plan(point)
            except InputError as error:
                refusals.append(str(error))
    if refusals and len(settings) == 1:
        raise InputError(refusals[0])
    if refusals:
        raise InputError(
            f"{refusals[0]}\n{len(refusals):,} of {len(settings):,} settings cannot run, so none "
            "was started. Correct them, or list them under `exclude` in the sweep file."
        )
    if any(point.backend == "mpi" for point in points):
        mpiexec(2)  # it refuses if there is no launcher


def _clear(out: Path, names: Sequence[str]) -> None:
    """All at once, so that continuing never mixes old results with new."""
    with writing(out):
        (out / TABLE).unlink(missing_ok=True)
    for folder in filter(Path.is_dir, (out / name for name in names)):
        with locked(folder), writing(folder):
            clear(folder)
            (folder / SHARED).unlink(missing_ok=True)


def _users_threads() -> int:
    return max(map(int, re.findall(r"=(\d+)", thread_variables())), default=0)


def _task(point: Point, folder: Path) -> Task:
    def accompanied() -> None:
        make_folder(folder)
        with writing(folder):
            (folder / SHARED).touch()

    experiment, synthetic = point.experiment, point.experiment.data.synthetic
    small = synthetic and synthetic.measurements * synthetic.dimension**2 <= _SMALL
    size = experiment.data, experiment.network.topology, experiment.solver.rank
    return Task(partial(_run, point, folder), None if small else repr(size), accompanied)


def _place(point: Point) -> object:
    return describe(point.labels) or point.file


def _plan(point: Point) -> Plan:
    plan = plan_experiment(point.experiment, point.file)
    if {*plan.digests.values()} != {*point.digests}:
        raise InputError(
            f"the file of {' or '.join(plan.digests)} has changed since the sweep began. Run it "
            "again, which starts anew with the code as it is now."
        )
    return plan


def _run(point: Point, path: Path, interrupted: Callable[[], bool]) -> None:
    with located(_place(point)):
        plan, folder = _plan(point), Folder(path, resume=True)
        if point.backend == "local":
            with closing(folder):
                job.run(Team(), plan, folder, interrupted=interrupted)
            return
        settings = [f"--set={key}={json.dumps(value)}" for key, value in point.settings.items()]
        experiment = [str(point.file), *settings]
        status = supervise(plan, experiment, folder, "none", interrupted, quiet=True)
        if status in (1, 2):
            failure = InputError if status == 2 else DmsenseError
            raise failure("the sweep stops at the failure above. Run it again to continue.")


def _row_of(point: Point, folder: Path) -> Row:
    """That of a finished run."""
    summary = result.read_summary(folder)
    scalars = {key: v for key, v in summary.items() if not isinstance(v, list | dict)}
    del scalars["format"]
    scalars |= {"lost_agents": lost} if (lost := summary.get("lost_agents")) else {}
    for name, bar in summary.get("uncertainty", {}).items():
        scalars |= {f"{name}_{key}": v for key, v in bar.items() if not isinstance(v, list)}
    return {**point.labels, "run": point.name, **scalars}
