"""`dmsense compare`."""

from pathlib import Path

import click

from dmsense_mpi.cli import options
from dmsense_mpi.cli.plot import where

_COSTS = ("rounds", "bytes", "gradients", "seconds")


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.PATH)
@click.option("--accuracy", default=1e-6, show_default=True, help="What the metric must fall to.")
@click.option(
    "--metric", default="relative_error", show_default=True, metavar="NAME",
    help="A column of metrics.csv.",
)  # fmt: skip
@click.option(
    "--cost", type=click.Choice(_COSTS, case_sensitive=False), default="rounds", show_default=True,
    help="What the best setting has least of.",
)  # fmt: skip
@click.option(
    "--x", type=click.Choice([*_COSTS, "iteration"], case_sensitive=False),
    help="The figure's axis.  [default: the cost]",
)  # fmt: skip
@click.option(
    "--tune", multiple=True, metavar="KEY",
    help="A swept key of which each method gets its best value, or none. May be repeated.  "
    "[default: those of the step, the start, the method's options and the mixing]",
)  # fmt: skip
@click.option(
    "--methods", metavar="KEY",
    help="The swept key that names the methods.  [default: solver.method, or else case if the "
    "cases differ in it]",
)  # fmt: skip
@where
@click.option(
    "--format", "ending", type=click.Choice(["png", "pdf", "svg"], case_sensitive=False),
    default="png", show_default=True, help="Of the figure.",
)  # fmt: skip
@click.option(
    "--out", type=options.PATH, help="The folder to write in.  [default: the first FOLDER]"
)
def compare(
    folders: tuple[Path, ...],
    accuracy: float,
    metric: str,
    cost: str,
    x: str | None,
    tune: tuple[str, ...],
    methods: str | None,
    wanted: dict[str, list[str]],
    ending: str,
    out: Path | None,
) -> None:
    """Tabulate and draw what each method pays to reach an accuracy, at its best swept setting.

    It writes comparison.csv, comparison.md and a figure with a panel for each problem.
    """
    from dmsense_mpi.formats.writing import write_text
    from dmsense_mpi.studies import comparison, figure, report
    from dmsense_mpi.studies.contest import contestants
    from dmsense_mpi.studies.runs import COLUMNS, find_runs

    runs, stem = find_runs(folders, wanted), (out or folders[0]) / "comparison"
    column = metric if metric in runs[0].metrics else COLUMNS.get(metric, metric)
    goal = comparison.Goal(accuracy, column, cost)
    entries = comparison.compare(contestants(runs, tune, methods), goal)
    click.echo(report.as_text(entries, goal))
    write_text(stem.with_suffix(".csv"), report.as_csv(entries, goal))
    write_text(stem.with_suffix(".md"), report.as_markdown(entries, goal))
    with figure.styled():
        figure.write(report.draw(entries, goal, x or cost), stem.with_suffix(f".{ending}"))
    click.echo(f"Wrote {stem}.csv, .md and .{ending}")
