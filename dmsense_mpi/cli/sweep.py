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
@options.overwrite
def sweep(file: Path, out: Path | None, backend: str, overwrite: bool) -> int:
    """Run the grid of experiments in FILE, and write one table of their results.

    Run it again to continue after an interruption, or after extending the grid.
    """
    from tqdm import tqdm

    from dmsense_mpi.formats.locking import locked
    from dmsense_mpi.results.observers import Lines
    from dmsense_mpi.studies.sweep import TABLE, run_points, write_table
    from dmsense_mpi.studies.sweep_file import read_sweep

    if launched_as():
        raise LaunchError("a sweep starts its own ranks. Run it without mpirun.")
    points, out, rows = read_sweep(file, backend), out or Path("runs", file.stem), []
    log, bar = Lines(), sys.stderr.isatty()
    with locked(out) as doubts:
        for doubt in doubts:
            log.say(f"warning: {doubt}")
        try:
            results = run_points(points, out, overwrite, Interruption())
            for row in tqdm(results, file.stem, len(points), unit="run", disable=not bar):
                rows.append(row)
                if not bar:
                    log.say_if_due(f"{file.stem}: {len(rows):,} of {len(points):,} runs")
        finally:
            if rows:
                write_table(out, rows)
    if len(rows) < len(points):
        again = "Run it again" + " without --overwrite" * overwrite
        click.echo(f"Stopped after {len(rows)} of {len(points)} runs. {again} to continue.")
        return EXIT_STATUS["interrupted"]
    tally = Counter(row["status"] for row in rows)
    click.echo(f"{', '.join(f'{n} {status}' for status, n in tally.items())}: see {out / TABLE}")
    return 0
