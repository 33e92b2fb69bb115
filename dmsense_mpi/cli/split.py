"""`dmsense split`: one file of measurements for each agent."""

from pathlib import Path
from typing import Literal

import click

from dmsense_mpi.cli import options
from dmsense_mpi.errors import blaming
from dmsense_mpi.formats.text import ending


@click.command()
@click.argument("file", type=options.PATH)
@click.option("--agents", type=int, required=True, metavar="M", help="The number of agents.")
@click.option(
    "--out",
    type=options.PATH,
    required=True,
    metavar="DIR",
    help="The folder for agent0, agent1, ...",
)
@click.option("--operator", metavar="NAME", help="Where the file cannot tell, as mine.py:Class.")
@click.option("--dimension", type=click.IntRange(1), help="For such a class, if it needs one.")
@click.option(
    "--shape", type=click.IntRange(1), nargs=2, metavar="ROWS COLUMNS", help="data.shape."
)
@click.option("--index-base", type=click.IntRange(0, 1), default=0, help="data.index_base.")
@options.overwrite
def split(
    file: Path, agents: int, out: Path, operator: str | None, dimension: int | None,
    shape: tuple[int, int] | None, index_base: Literal[0, 1], overwrite: bool,
) -> None:  # fmt: skip
    """Cut a file of pooled measurements into one file per agent, in the same format."""
    from dmsense_mpi.experiment.classes import find_operator
    from dmsense_mpi.experiment.plan import kind_of
    from dmsense_mpi.sensing.split import split_file
    from dmsense_mpi.settings import Data

    code = find_operator(operator, Path.cwd()) if operator else None
    named = kind_of(code) if code else None
    data = Data(dimension=dimension, index_base=index_base, shape=list(shape) if shape else None)
    with blaming(code.file if code else ""):
        kind, layout, total = split_file(file, agents, out, overwrite, named, data)
    fewest, left_over = divmod(total, agents)
    each = f"{fewest} or {fewest + 1}" if left_over else fewest
    dealt = f"Dealt {total} {layout.dealt} to {agents} agents, {each} each."
    click.echo(f"{dealt} In the experiment file:")
    click.echo(f"  data.files: {out / f'agent{{agent}}{ending(file)}'}")
    click.echo(f"  data.operator: {operator or kind.name}")
    for key in "shape", "index_base":
        if value := getattr(data, key):
            click.echo(f"  data.{key}: {value}")
