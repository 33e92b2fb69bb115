"""`dmsense doctor`."""

import click

from dmsense_mpi.cli.outcome import table
from dmsense_mpi.mpi import checks
from dmsense_mpi.mpi.environment import launched_as


@click.command()
def doctor() -> None:
    """Check the MPI library, its launcher, BLAS and shared memory, and try two ranks.

    Under mpirun or srun, it times an exchange among the ranks that were started.
    """
    if launched_as():
        click.echo(checks.time_an_exchange(), nl=False)
        return
    rows: dict[str, str] = {}
    try:
        rows.update(checks.findings())
    finally:
        click.echo(table("dmsense doctor", rows))
