"""Options that several commands share."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from dmsense_mpi.experiment.plan import Plan

PATH = click.Path(path_type=Path)

assignments = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Replace a key of the experiment, as in --set solver.rank=6. May be repeated.",
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace what is already there.")
backend = partial(
    click.option,
    "--backend",
    type=click.Choice(["mpi", "local"], case_sensitive=False),
    show_default=True,
    help="One agent on each MPI rank, or all agents in this process.",
)


def plan(config: Path, assignments: tuple[str, ...]) -> "Plan":
    """The plan for CONFIG with its `--set` options."""
    from dmsense_mpi.experiment.planning import plan_file
    from dmsense_mpi.experiment.schema import parse_settings

    return plan_file(config, parse_settings(assignments))
