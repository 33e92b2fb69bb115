"""The commands for many runs: `sweep`, `plot` and `compare`."""

import sys
from collections import Counter
from pathlib import Path

import click

from dmsense_mpi.cli import options
from dmsense_mpi.cli.outcome import EXIT_STATUS
from dmsense_mpi.errors import LaunchError
from dmsense_mpi.mpi.environment import Interruption, launched_as
from dmsense_mpi.studies import COSTS, FIGURE_FORMATS


@click.command()
@click.argument("file", type=options.PATH)
@click.option(
    "--out", type=options.PATH, help="The sweep's folder.  [default: runs/ and FILE's name]"
)
@options.backend(default="local")
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="The most local runs at once.  [default: the available cores]",
)
@options.overwrite
def sweep(file: Path, out: Path | None, backend: str, jobs: int | None, overwrite: bool) -> int:
    """Run the grid of experiments in FILE, and write one table of their results.

    Run it again to continue after an interruption, or after extending the grid.
    """
    from tqdm import tqdm

    from dmsense_mpi.formats.writing import locked
    from dmsense_mpi.results.observers import Lines
    from dmsense_mpi.studies.runs import TABLE, write_table
    from dmsense_mpi.studies.sweep import read_sweep, run_points

    if launched_as():
        raise LaunchError("a sweep starts its own ranks. Run it without mpirun.")
    points, out, rows = read_sweep(file, backend), out or Path("runs", file.stem), []
    log, on_a_terminal, finished = Lines(), sys.stderr.isatty(), 0
    tqdm.monitor_interval = 0  # no thread may be running when the workers are forked

    def progress(count: int) -> None:
        nonlocal finished
        finished += count
        bar.update(count)
        if not on_a_terminal:
            log.say_if_due(f"{file.stem}: {finished:,} of {len(points):,} runs")

    with locked(out) as warnings:
        for warning in warnings:
            log.say(f"warning: {warning}")
        bar = tqdm(None, file.stem, len(points), unit="run", miniters=1, disable=not on_a_terminal)
        try:
            for row in run_points(points, out, overwrite, Interruption(), jobs, progress):
                rows.append(row)
        finally:
            bar.close()
            if rows:
                write_table(out, rows, whole=len(rows) == len(points))
    if len(rows) < len(points):
        again = "Run it again" + " without --overwrite" * overwrite
        click.echo(f"Stopped after {finished} of {len(points)} runs. {again} to continue.")
        return EXIT_STATUS["interrupted"]
    if short := sum("lost_agents" in row for row in rows):
        log.say(f"warning: {short} of {len(rows)} runs lost an agent, and so ended on other data.")
    tally = Counter(row["status"] for row in rows)
    click.echo(f"{', '.join(f'{n} {status}' for status, n in tally.items())}: see {out / TABLE}")
    return 0


def _conditions(
    _: click.Context, __: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for condition in given:
        key, _equals, value = condition.partition("=")
        wanted.setdefault(key.strip(), []).append(value.strip())
    return wanted


_WHERE = click.option(
    "--where",
    "wanted",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_conditions,
    help="Take only a sweep's runs with this value. Repeat a key for several values.",
)


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--x",
    "xs",
    multiple=True,
    metavar="NAME",
    help="iteration (the default), rounds, bytes, gradients, seconds, simulated_seconds, or a "
    "swept key.",
)
@click.option(
    "--y",
    "ys",
    multiple=True,
    metavar="NAME",
    help="A column of metrics.csv, singular_values, network, state, map, residuals, "
    "explained_variance, loadings or a swept key.",
)
@_WHERE
@click.option(
    "--success",
    default=1e-3,
    show_default=True,
    help="The relative error below which a run counts as a success.",
)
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
    from dmsense_mpi.results.result import PLOT
    from dmsense_mpi.studies.figure import save_figure
    from dmsense_mpi.studies.runs import find_runs

    out = out or folders[0] / PLOT
    save_figure(find_runs(folders, wanted), xs, ys, success, out)
    click.echo(f"Wrote {out}")


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.PATH)
@click.option("--accuracy", default=1e-6, show_default=True, help="What the metric must fall to.")
@click.option(
    "--metric",
    default="relative_error",
    show_default=True,
    metavar="NAME",
    help="A column of metrics.csv.",
)
@click.option(
    "--cost",
    type=click.Choice(COSTS, case_sensitive=False),
    default="rounds",
    show_default=True,
    help="What the best setting has least of.",
)
@click.option(
    "--x",
    type=click.Choice([*COSTS, "iteration"], case_sensitive=False),
    help="The figure's axis.  [default: the cost]",
)
@click.option(
    "--tune",
    multiple=True,
    metavar="KEY",
    help="A swept key of which each method gets its best value, or none. May be repeated.  "
    "[default: those of the step, the start, the method's options and the mixing]",
)
@click.option(
    "--methods",
    metavar="KEY",
    help="The swept key that names the methods.  [default: solver.method, or else case if the "
    "cases differ in it]",
)
@_WHERE
@click.option(
    "--format",
    "ending",
    type=click.Choice(FIGURE_FORMATS, case_sensitive=False),
    default="png",
    show_default=True,
    help="Of the figure.",
)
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
    from dmsense_mpi.studies import comparison, figure
    from dmsense_mpi.studies.runs import COLUMNS, find_runs

    runs, stem = find_runs(folders, wanted), (out or folders[0]) / "comparison"
    column = metric if metric in runs[0].metrics else COLUMNS.get(metric, metric)
    goal = comparison.Goal(accuracy, column, cost)
    entries = comparison.compare(comparison.contestants(runs, tune, methods), goal)
    click.echo(comparison.as_text(entries, goal))
    write_text(stem.with_suffix(".csv"), comparison.as_csv(entries, goal))
    write_text(stem.with_suffix(".md"), comparison.as_markdown(entries, goal))
    with figure.styled():
        figure.write(comparison.draw(entries, goal, x or cost), stem.with_suffix(f".{ending}"))
    click.echo(f"Wrote {stem}.csv, .md and .{ending}")
