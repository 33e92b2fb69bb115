"""`dmsense check`."""

from pathlib import Path

import click

from dmsense_mpi.cli import options
from dmsense_mpi.cli.outcome import table


@click.command()
@click.argument("config", type=options.PATH)
@options.assignments
def check(config: Path, assignments: tuple[str, ...]) -> None:
    """Validate the experiment in CONFIG and all its data, and show what a run would cost."""
    from dmsense_mpi.studies.check import forecast

    plan = options.plan(config, assignments)
    with plan.loaded():
        rows, warnings = forecast(plan)
    click.echo(table(f"{config} is valid", rows))
    for warning in warnings:
        click.echo(f"warning: {warning}", err=True)
