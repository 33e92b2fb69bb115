"""`dmsense run`."""

import gc
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dmsense_mpi.cli import options
from dmsense_mpi.cli.outcome import EXIT_STATUS, describe
from dmsense_mpi.errors import LaunchError
from dmsense_mpi.mpi import library
from dmsense_mpi.mpi.environment import (
    PLAN_FILE,
    Interruption,
    await_the_plan,
    few_blas_threads,
    launched_as,
    release_shared_memory,
)
from dmsense_mpi.mpi.status_lines import tell_running

if TYPE_CHECKING:
    from dmsense_mpi.results.folder import Folder


@click.command()
@click.argument("config", type=options.PATH)
@click.option("--out", type=options.PATH, help="The results folder.  [default: a new one in runs/]")
@options.assignments
@options.backend(default="mpi")
@click.option("--resume", is_flag=True, help="Continue from the last checkpoint in --out.")
@click.option(
    "--without",
    multiple=True,
    metavar="NAME",
    help="Go on without this agent, now and in later resumes. May be repeated.",
)
@options.overwrite
@click.option(
    "--progress",
    type=click.Choice(["bar", "lines", "none"], case_sensitive=False),
    help="How to show progress. Warnings are always shown.  "
    "[default: a bar on a terminal, lines under mpirun or in a log]",
)
def run(
    config: Path,
    out: Path | None,
    assignments: tuple[str, ...],
    backend: str,
    resume: bool,
    without: tuple[str, ...],
    overwrite: bool,
    progress: str | None,
) -> int:
    """Run the experiment in CONFIG.

    Under mpirun, mpiexec or srun this is one rank. Alone, it starts the ranks itself.

    Exit status: 0 finished, 2 bad input, 3 diverged, 4 stopped early, and can be resumed.
    """
    interrupted = Interruption()  # before the slow imports, so that an early signal does not kill
    launched = launched_as()
    progress = progress or ("bar" if sys.stderr.isatty() and not launched else "lines")
    experiment = [str(config), *(word for each in assignments for word in ("--set", each))]

    def folder() -> "Folder":
        from dmsense_mpi.results.folder import Folder

        return Folder(out, config.stem, overwrite, resume=resume, without=without)

    if backend == "mpi" and not launched:
        from dmsense_mpi.mpi.supervisor import head_start, supervise

        # As `Folder.flags` has them, but without waiting for its imports.
        flags = [*["--out", str(out)] * bool(out), *["--overwrite"] * overwrite]
        fresh = head_start(config, ["run", *experiment, *flags, "--progress", progress])
        with nullcontext() if resume or without else fresh as early:
            with _uncollected():
                plan = options.plan(config, assignments)
            return supervise(plan, experiment, folder(), progress, interrupted, early=early)
    if backend == "local" and launched and launched.ranks > 1:
        raise LaunchError("--backend local is one process. Run it without mpirun.")

    with _uncollected(), few_blas_threads() if backend == "mpi" else nullcontext():
        from dmsense_mpi.api import attempts_on
        from dmsense_mpi.engine import job
        from dmsense_mpi.experiment.plan import Plan
        from dmsense_mpi.results.observers import Bar, Lines, Quiet

    await_the_plan()
    for attempt in attempts_on(library.world() if backend == "mpi" else None):
        with attempt as team:
            release_shared_memory()
            own = None
            if team.leads:
                tell_running()
                with suppress(KeyError, FileNotFoundError):  # no supervisor, or on another host
                    own = Plan.load(Path(os.environ[PLAN_FILE]))
                own = team.plan or own or options.plan(config, assignments)
            shown = {"bar": Bar, "lines": Lines, "none": Quiet}[progress]()
            with closing(record := team.record_for(own, folder())):
                outcome = job.run(team, own, record, shown, None, interrupted, interrupted.loading)
    if not team.leads:
        return 0
    again = ["dmsense", "run", *experiment, *["--backend", "local"] * (backend == "local")]
    again += ["--out", str(record.out), "--resume"]
    assert own
    click.echo(describe(outcome.summary, own.experiment, record.out, shlex.join(again)))
    return EXIT_STATUS[outcome.summary["status"]]


@contextmanager
def _uncollected() -> Iterator[None]:
    """Imports make many objects that last. Searching them for garbage takes a sixth of a start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
