"""`dmsense plot`."""

from pathlib import Path

import click

from dmsense_mpi.cli import options


def _conditions(
    _: click.Context, __: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for condition in given:
        key, _equals, value = condition.partition("=")
        wanted.setdefault(key.strip(), []).append(value.strip())
    return wanted


where = click.option(
    "--where", "wanted", multiple=True, metavar="KEY=VALUE", callback=_conditions,
    help="Take only a sweep's runs with this value. Repeat a key for several values.",
)  # fmt: skip


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--x", "xs", multiple=True, metavar="NAME",
    help="iteration (the default), rounds, bytes, gradients, seconds, or a swept key.",
)  # fmt: skip
@click.option(
    "--y", "ys", multiple=True, metavar="NAME",
    help="A column of metrics.csv, singular_values, network, state, map, residuals or a swept key.",
)  # fmt: skip
@where
@click.option(
    "--success", default=1e-3, show_default=True,
    help="The relative error below which a run counts as a success.",
)  # fmt: skip
@click.option("--out", type=options.PATH, help="A .png, .pdf or .svg.  [default: FOLDER/plot.png]")
def plot(
    folders: tuple[Path, ...],
    xs: tuple[str, ...],
    ys: tuple[str, ...],
    wanted: dict[str, list[str]],
    success: float,
    out: Path | None,
) -> None:
    """Draw one run, several runs or a sweep, with a panel for each --x and --y.

    Runs that differ only in their seed give their median and a band. Against a swept key it draws
    final values. Against two, it maps the rate of success.
    """
    from dmsense_mpi.studies.figure import save_figure
    from dmsense_mpi.studies.runs import find_runs

    out = out or folders[0] / "plot.png"
    save_figure(find_runs(folders, wanted), xs, ys, success, out)
    click.echo(f"Wrote {out}")
