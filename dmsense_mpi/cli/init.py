"""`dmsense init`."""

import shlex
from importlib.resources import files
from pathlib import Path

import click

from dmsense_mpi.cli import options
from dmsense_mpi.formats.writing import require_new, write_text

_STARTER = ("experiment.yaml", "topology.yaml")


@click.command()
@click.argument("folder", type=options.PATH)
@options.overwrite
def init(folder: Path, overwrite: bool) -> None:
    """Write a starter experiment and its topology into FOLDER."""
    require_new([folder / name for name in _STARTER], overwrite)
    for name in _STARTER:
        write_text(folder / name, files("dmsense_mpi").joinpath("starter", name).read_text("utf-8"))
    click.echo(f"Wrote {' and '.join(_STARTER)}. Run them with:")
    click.echo(f"  dmsense run {shlex.quote(str(folder / _STARTER[0]))}")
