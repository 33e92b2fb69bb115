"""`dmsense sweep`."""

import sys
from collections import Counter
from pathlib import Path

import click

from dmsense_mpi.cli import options
from dmsense_mpi.cli.outcome import EXIT_STATUS
from dmsense_mpi.cli.signals import Interruption
from dmsense_mpi.errors import LaunchError
from dmsense_mpi.mpi.environment import launched_as


@click.command()
@click.argument("file", type=options.PATH)
@click.option(
    "--out", type=options.PATH, help="The sweep's folder.  [default: runs/ and FILE's name]"
)
@options.backend(default="local")
@click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N",
    help="The most local runs at once.  [default: the available cores]",
)  # fmt: skip
@options.overwrite
def sweep(file: Path, out: Path | None, backend: str, jobs: int | None, overwrite: bool) -> int:
    """Run the grid of experiments in FILE, and write one table of their results.

    Run it again to continue after an interruption, or after extending the grid.
    """
    from tqdm import tqdm

    from dmsense_mpi.formats.writing import locked
    from dmsense_mpi.results.observers import Lines
    from dmsense_mpi.studies.sweep import run_points
    from dmsense_mpi.studies.sweep_file import read_sweep
    from dmsense_mpi.studies.sweep_table import TABLE, write_table

    if launched_as():
        raise LaunchError("a sweep starts its own ranks. Run it without mpirun.")
    points, out, rows = read_sweep(file, backend), out or Path("runs", file.stem), []
    log, on_a_terminal, finished = Lines(), sys.stderr.isatty(), 0
    tqdm.monitor_interval = 0  # no thread may be running when the workers are forked

    def progress(count: int) -> None:
        nonlocal finished
        finished += count
        bar.update(count)
        if not on_a_terminal:
            log.say_if_due(f"{file.stem}: {finished:,} of {len(points):,} runs")

    with locked(out) as doubts:
        for doubt in doubts:
            log.say(f"warning: {doubt}")
        bar = tqdm(None, file.stem, len(points), unit="run", miniters=1, disable=not on_a_terminal)
        try:
            for row in run_points(points, out, overwrite, Interruption(), jobs, progress):
                rows.append(row)
        finally:
            bar.close()
            if rows:
                write_table(out, rows, whole=len(rows) == len(points))
    if len(rows) < len(points):
        again = "Run it again" + " without --overwrite" * overwrite
        click.echo(f"Stopped after {finished} of {len(points)} runs. {again} to continue.")
        return EXIT_STATUS["interrupted"]
    if short := sum("lost_agents" in row for row in rows):
        log.say(f"warning: {short} of {len(rows)} runs lost an agent, and so ended on other data.")
    tally = Counter(row["status"] for row in rows)
    click.echo(f"{', '.join(f'{n} {status}' for status, n in tally.items())}: see {out / TABLE}")
    return 0
