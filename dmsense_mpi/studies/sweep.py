"""Running a sweep: an ordinary results folder for each point, and one table of them all."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from dmsense_mpi.engine import job
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import DmsenseError, InputError, located, reading
from dmsense_mpi.experiment.planning import plan_experiment
from dmsense_mpi.formats.locking import locked
from dmsense_mpi.formats.rows import inert, restored
from dmsense_mpi.formats.text import read_lines
from dmsense_mpi.formats.writing import write_text, writing
from dmsense_mpi.mpi.launcher import launch
from dmsense_mpi.results import result
from dmsense_mpi.results.folder import Folder, clear
from dmsense_mpi.studies.sweep_file import Point, describe

TABLE = "sweep.csv"
Row = dict[str, Any]


def run_points(
    points: Sequence[Point], out: Path, overwrite: bool, interrupted: Callable[[], bool]
) -> Iterator[Row]:
    """A row for each point, running those that have not finished, until interrupted."""
    if overwrite:  # all at once, so that continuing never mixes old results with new
        with writing(out):
            (out / TABLE).unlink(missing_ok=True)
        for folder in filter(Path.is_dir, (out / point.name for point in points)):
            with locked(folder):
                clear(folder)
    for point in points:
        folder = out / point.name
        if not _finished(folder):
            if interrupted():
                return
            with located(describe(point.labels) or point.file):
                _run(point, Folder(folder, resume=True), interrupted)
            if not _finished(folder):
                return
        summary = result.read_summary(folder)
        scalars = {key: v for key, v in summary.items() if not isinstance(v, list | dict)}
        del scalars["format"]
        for name, bar in summary.get("uncertainty", {}).items():
            scalars |= {f"{name}_{key}": v for key, v in bar.items() if not isinstance(v, list)}
        yield {**point.labels, "run": point.name, **scalars}


def write_table(out: Path, rows: Sequence[Row]) -> None:
    """The tidy table: the swept keys, then `run`, then each run's summary."""
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list({key: None for row in rows for key in row}), lineterminator="\n"
    )
    writer.writerow({key: inert(key) for key in writer.fieldnames})
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    write_text(out / TABLE, text.getvalue())


def read_table(out: Path) -> tuple[list[str], list[dict[str, str]]]:
    """The swept keys and the rows of a sweep's table."""
    with reading(out / TABLE, "a sweep's table"):
        table = csv.reader(read_lines(out / TABLE))
        names, *rows = ([*map(restored, row)] for row in table if any(row))
        if not rows:
            raise InputError("has no finished run yet")
        return names[: names.index("run")], [dict(zip(names, row, strict=False)) for row in rows]


def _finished(folder: Path) -> bool:
    exists = (folder / result.SUMMARY).exists()
    return exists and result.read_summary(folder)["status"] != "interrupted"


def _run(point: Point, folder: Folder, interrupted: Callable[[], bool]) -> None:
    plan = plan_experiment(point.experiment, point.file)
    if {*plan.digests.values()} != {*point.digests}:
        raise InputError(
            f"the file of {' or '.join(plan.digests)} has changed since the sweep began. Run it "
            "again, which starts anew with the code as it is now."
        )
    if point.backend == "local":
        with closing(folder):
            job.run(Team(), plan, folder, interrupted=interrupted)
        return
    arguments = ["run", str(point.file), "--progress", "none", *folder.flags()]
    arguments += [f"--set={key}={json.dumps(value)}" for key, value in point.settings.items()]
    status = launch(plan, arguments, interrupted, quiet=True)
    if status in (1, 2):
        failure = InputError if status == 2 else DmsenseError
        raise failure("the sweep stops at the failure above. Run it again to continue.")


def _cell(value: Any) -> Any:
    """A spreadsheet must not take the user's text for a formula."""
    if isinstance(value, dict | list):
        return json.dumps(value)
    return inert(value) if isinstance(value, str) else value
