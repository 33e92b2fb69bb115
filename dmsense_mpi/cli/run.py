"""`dmsense run`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dmsense_mpi.cli import options
from dmsense_mpi.cli.outcome import EXIT_STATUS, describe
from dmsense_mpi.cli.signals import Interruption
from dmsense_mpi.errors import InputError
from dmsense_mpi.mpi import launcher
from dmsense_mpi.mpi import library as mpi_library
from dmsense_mpi.results.progress import STYLES

if TYPE_CHECKING:
    from dmsense_mpi.experiment.plan import Plan


@click.command()
@click.argument("config", type=options.PATH)
@click.option("--out", type=options.PATH, help="The results folder.  [default: a new one in runs/]")
@options.assignments
@options.backend(default="mpi")
@click.option("--resume", is_flag=True, help="Continue from the last checkpoint in --out.")
@options.overwrite
@click.option(
    "--progress",
    type=click.Choice(list(STYLES), case_sensitive=False),
    help="How to show progress.  [default: a bar on a terminal, lines under mpirun or in a log]",
)
def run(
    config: Path,
    out: Path | None,
    assignments: tuple[str, ...],
    backend: str,
    resume: bool,
    overwrite: bool,
    progress: str | None,
) -> int:
    """Run the experiment in CONFIG.

    Under mpirun, mpiexec or srun this is one rank. Alone, it starts the ranks itself.

    Exit status: 0 finished, 2 bad input, 3 diverged, 4 stopped early with a checkpoint.
    """
    interrupted = Interruption()  # before the slow imports, so that an early signal does not kill
    from dmsense_mpi.results.destination import Destination

    launched = mpi_library.launched_as()
    progress = progress or ("bar" if sys.stderr.isatty() and not launched else "lines")
    destination = Destination(out, config.stem, resume, overwrite)
    experiment = [str(config), *(word for each in assignments for word in ("--set", each))]

    def make_plan() -> "Plan":
        from dmsense_mpi.experiment.planning import plan_file
        from dmsense_mpi.experiment.validation import parse_settings

        return plan_file(config, parse_settings(assignments))

    if backend == "mpi" and not launched:
        ranks = make_plan().topology.agents + 1
        destination.require_free()
        arguments = ["run", *experiment, *destination.flags(), "--progress", progress]
        return launcher.launch(ranks, arguments, interrupted)
    if backend == "local" and launched and launched[1] != 1:
        raise InputError("--backend local is one process. Run it without mpirun.")

    from dmsense_mpi.engine.job import Job
    from dmsense_mpi.engine.team import team_on

    with team_on(mpi_library.world() if backend == "mpi" else None) as team:
        if team.leads:
            launcher.tell_launcher()
        out, summary = Job(team, destination, STYLES[progress](), interrupted).run(make_plan)
    if team.leads:
        again = ["dmsense", "run", *experiment, *["--backend", "local"] * (backend == "local")]
        click.echo(describe(summary, out, shlex.join([*again, "--out", str(out), "--resume"])))
    return EXIT_STATUS[summary["status"]]
