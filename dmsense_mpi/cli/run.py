"""`dmsense run`."""

import shlex
import sys
from contextlib import closing
from pathlib import Path

import click

from dmsense_mpi.cli import options
from dmsense_mpi.cli.outcome import EXIT_STATUS, describe
from dmsense_mpi.cli.signals import Interruption
from dmsense_mpi.errors import LaunchError
from dmsense_mpi.mpi import launcher, library
from dmsense_mpi.mpi.environment import launched_as


@click.command()
@click.argument("config", type=options.PATH)
@click.option("--out", type=options.PATH, help="The results folder.  [default: a new one in runs/]")
@options.assignments
@options.backend(default="mpi")
@click.option("--resume", is_flag=True, help="Continue from the last checkpoint in --out.")
@options.overwrite
@click.option(
    "--progress",
    type=click.Choice(["bar", "lines", "none"], case_sensitive=False),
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
    from dmsense_mpi.api import team_on
    from dmsense_mpi.engine import job
    from dmsense_mpi.results.folder import Folder
    from dmsense_mpi.results.observers import Bar, Lines

    launched = launched_as()
    progress = progress or ("bar" if sys.stderr.isatty() and not launched else "lines")
    folder, plan = Folder(out, config.stem, resume, overwrite), None
    experiment = [str(config), *(word for each in assignments for word in ("--set", each))]
    if backend == "mpi" and not launched:
        arguments = ["run", *experiment, *folder.flags(), "--progress", progress]
        plan = options.plan(config, assignments)
        folder.require_free()
        return launcher.launch(plan, arguments, interrupted)
    if backend == "local" and launched and launched.ranks > 1:
        raise LaunchError("--backend local is one process. Run it without mpirun.")

    with team_on(library.world() if backend == "mpi" else None) as team, closing(folder):
        if team.leads:
            launcher.tell_launcher()
            plan = launcher.launchers_plan() or options.plan(config, assignments)
        shown = {"bar": Bar(), "lines": Lines()}.get(progress)
        outcome = job.run(team, plan, folder, shown, interrupted=interrupted)
    if not outcome:
        return 0
    again = ["dmsense", "run", *experiment, *["--backend", "local"] * (backend == "local")]
    again += ["--out", str(folder.out), "--resume"]
    click.echo(describe(outcome.summary, folder.out, shlex.join(again)))
    return EXIT_STATUS[outcome.summary["status"]]
