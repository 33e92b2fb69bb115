"""sweep.csv: a row for each run of a sweep."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dmsense_mpi.errors import InputError, reading
from dmsense_mpi.formats.rows import inert, restored
from dmsense_mpi.formats.text import read_lines
from dmsense_mpi.formats.writing import write_text, writing
from dmsense_mpi.results import result
from dmsense_mpi.studies.sweep_file import Point

TABLE = "sweep.csv"
UNFINISHED = "unfinished"  # an empty file beside a table that lacks rows
Row = dict[str, Any]


def row_of(point: Point, folder: Path) -> Row:
    """That of a finished run."""
    summary = result.read_summary(folder)
    scalars = {key: v for key, v in summary.items() if not isinstance(v, list | dict)}
    del scalars["format"]
    scalars |= {"lost_agents": lost} if (lost := summary.get("lost_agents")) else {}
    for name, bar in summary.get("uncertainty", {}).items():
        scalars |= {f"{name}_{key}": v for key, v in bar.items() if not isinstance(v, list)}
    return {**point.labels, "run": point.name, **scalars}


def write_table(out: Path, rows: Sequence[Row], whole: bool = True) -> None:
    """The tidy table: the swept keys, then `run`, then each run's summary."""
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list({key: None for row in rows for key in row}), lineterminator="\n"
    )
    writer.writerow({key: inert(key) for key in writer.fieldnames})
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    write_text(out / UNFINISHED, "")
    write_text(out / TABLE, text.getvalue())
    if whole:
        with writing(out):
            (out / UNFINISHED).unlink()


def read_table(out: Path) -> tuple[list[str], list[dict[str, str]]]:
    """The swept keys and the rows of a sweep's table."""
    with reading(out / TABLE, "a sweep's table"):
        table = csv.reader(read_lines(out / TABLE))
        names, *rows = ([*map(restored, row)] for row in table if any(row))
        if not rows:
            raise InputError("has no finished run yet")
        return names[: names.index("run")], [dict(zip(names, row, strict=False)) for row in rows]


def _cell(value: Any) -> Any:
    """A spreadsheet must not take the user's text for a formula."""
    if isinstance(value, dict | list):
        return json.dumps(value)
    return inert(value) if isinstance(value, str) else value
