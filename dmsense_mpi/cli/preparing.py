"""The commands that come before a run: `doctor`, `init`, `split`, `topology` and `check`."""

import shlex
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import click

from dmsense_mpi import limits
from dmsense_mpi.cli import options
from dmsense_mpi.cli.outcome import table
from dmsense_mpi.errors import blaming, listed
from dmsense_mpi.formats.text import ending
from dmsense_mpi.formats.writing import require_new, write_text
from dmsense_mpi.mpi import library
from dmsense_mpi.mpi.environment import launched_as
from dmsense_mpi.settings import Generated, GeneratorName, GossipName, Network, WeightRule

if TYPE_CHECKING:
    from dmsense_mpi.network.topology import Topology

_STARTER = ("experiment.yaml", "topology.yaml")
_RULE = click.Choice(get_args(WeightRule), case_sensitive=False)
_WEIGHTS = click.option("--weights", type=_RULE, help="Replace the weights by this rule's.")
_DIRECTED = click.option("--directed", is_flag=True, help="Take a matrix's links to be one-way.")
_MOST_LISTED = 40  # agents


@click.command()
def doctor() -> None:
    """Check the MPI library, its launcher, BLAS and shared memory, and try two ranks.

    Under mpirun or srun, it times an exchange among the ranks that were started.
    """
    if launched_as():
        click.echo(library.time_an_exchange(), nl=False)
        return
    rows: dict[str, str] = {}
    try:
        rows.update(library.installation_checks())
    finally:
        click.echo(table("dmsense doctor", rows))


@click.command()
@click.argument("folder", type=options.PATH)
@options.overwrite
def init(folder: Path, overwrite: bool) -> None:
    """Write a starter experiment and its topology into FOLDER."""
    require_new([folder / name for name in _STARTER], overwrite)
    for name in _STARTER:
        text = resources.files("dmsense_mpi").joinpath("starter", name).read_text("utf-8")
        write_text(folder / name, text)
    click.echo(f"Wrote {' and '.join(_STARTER)}. Run them with:")
    click.echo(f"  dmsense run {shlex.quote(str(folder / _STARTER[0]))}")


@click.command()
@click.argument("config", type=options.PATH)
@options.assignments
@click.option("--agent", metavar="NAME", help="Read only this agent's own files, as on its host.")
def check(config: Path, assignments: tuple[str, ...], agent: str | None) -> None:
    """Validate the experiment in CONFIG and all its data, and show what a run would cost."""
    from dmsense_mpi.experiment.planning import agent_called
    from dmsense_mpi.studies.check import check_agent, forecast

    # An agent's host need not have the files that only rank 0 reads.
    leaders = () if agent is None else ("data.truth=", "solver.init=")
    plan = options.plan(config, (*assignments, *leaders))
    with plan.loaded():
        if agent is None:
            headline, (rows, warnings) = f"{config} is valid", forecast(plan)
        else:
            number = agent_called(agent, plan.topology, "--agent")
            headline = f"The files of {plan.topology.label(number)} are valid"
            rows, warnings = check_agent(plan, number)
    click.echo(table(headline, rows))
    for warning in warnings:
        click.echo(f"warning: {warning}", err=True)


@click.command()
@click.argument("file", type=options.PATH)
@click.option("--agents", type=int, required=True, metavar="M", help="The number of agents.")
@click.option("--out", type=options.PATH, required=True, help="The folder for agent0, agent1, ...")
@click.option("--operator", metavar="NAME", help="Where the file cannot tell, as mine.py:Class.")
@click.option("--dimension", type=click.IntRange(1), help="For such a class, if it needs one.")
@click.option(
    "--shape", type=click.IntRange(1), nargs=2, metavar="ROWS COLUMNS", help="data.shape."
)
@click.option("--index-base", type=click.IntRange(0, 1), default=0, help="data.index_base.")
@click.option("--columns", metavar="MAPPING", help="data.columns, as '{i: user, j: film}'.")
@options.overwrite
def split(
    file: Path,
    agents: int,
    out: Path,
    operator: str | None,
    dimension: int | None,
    shape: tuple[int, int] | None,
    index_base: Literal[0, 1],
    columns: str | None,
    overwrite: bool,
) -> None:
    """Cut a file of pooled measurements into one file per agent, in the same format."""
    from dmsense_mpi.experiment.classes import find_operator
    from dmsense_mpi.experiment.plan import kind_of
    from dmsense_mpi.experiment.schema import checked
    from dmsense_mpi.formats.yaml_files import parse_yaml
    from dmsense_mpi.sensing.split import split_file
    from dmsense_mpi.settings import Data

    code = find_operator(operator, Path.cwd()) if operator else None
    named = kind_of(code) if code else None
    keys = {"dimension": dimension, "index_base": index_base, "shape": shape and list(shape)}
    data = checked(Data, keys | {"columns": columns and parse_yaml(columns)}, "data.")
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
    if columns:
        click.echo(f"  data.columns: {columns}")


@click.group(context_settings={"token_normalize_func": lambda word: word.replace("-", "_")})
def topology() -> None:
    """Generate, convert and inspect topologies."""


@topology.command()
@click.argument(
    "generator", type=click.Choice(get_args(GeneratorName), case_sensitive=False), metavar="KIND"
)
@click.option("--agents", type=click.IntRange(1, limits.AGENTS), required=True)
@click.option("--weights", type=_RULE, default="metropolis", show_default=True)
@click.option("--rows", type=click.IntRange(1), help="Of a grid or torus.")
@click.option("--degree", type=click.IntRange(1), help="Of a random_regular graph.  [default: 3]")
@click.option("--radius", type=click.FloatRange(0, min_open=True), help="Of a geometric graph.")
@click.option("--probability", type=click.FloatRange(0, 1, min_open=True), help="Of erdos_renyi.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Of a random graph.")
@click.option("--directed", is_flag=True, help="Of ring, exponential or erdos_renyi.")
@click.option("--out", type=options.PATH, help="The file to write.  [default: print YAML]")
@options.overwrite
def generate(out: Path | None, overwrite: bool, **spec: Any) -> None:
    """Generate a connected graph.

    KIND is ring, path, star, grid, torus, complete, exponential, barbell, random_regular,
    geometric or erdos_renyi.
    """
    from dmsense_mpi.network import files, generators

    network = generators.generate(Generated(**spec))
    if out:
        _write(network, out, overwrite)
    else:
        click.echo(files.format_topology(network, Path("topology.yaml")), nl=False)


@topology.command()
@click.argument("source", type=options.PATH)
@click.argument("target", type=options.PATH)
@_WEIGHTS
@_DIRECTED
@options.overwrite
def convert(
    source: Path, target: Path, weights: str | None, directed: bool, overwrite: bool
) -> None:
    """Write the topology in SOURCE to TARGET, in the format that its ending names."""
    _write(_read(source, weights, directed), target, overwrite)


@topology.command()
@click.argument("file", type=options.PATH)
@_WEIGHTS
@_DIRECTED
def show(file: Path, weights: str | None, directed: bool) -> None:
    """Check the topology in FILE, and show how well it mixes."""
    network = _read(file, weights, directed)
    click.echo(_describe(network, file))
    if network.agents <= _MOST_LISTED:
        neighbours = {
            network.label(agent): ", ".join(map(str, network.leaving([agent]).peer)) or "none"
            for agent in range(network.agents)
        }
        click.echo(table("Sends to" if network.directed else "Neighbours", neighbours))


def _read(path: Path, rule: str | None, directed: bool) -> "Topology":
    from dmsense_mpi.network.files import read_topology

    network = read_topology(path, rule, directed)
    for warning in network.warnings:
        click.echo(f"warning: {warning}", err=True)
    return network


def _write(network: "Topology", path: Path, overwrite: bool) -> None:
    from dmsense_mpi.network.files import YAML_ENDINGS, format_topology, read_topology

    text = format_topology(network, path)
    require_new([path], overwrite)
    write_text(path, text.rstrip("\n") + "\n")
    if path.suffix.lower() not in YAML_ENDINGS:
        if network.rule != "metropolis":
            click.echo("warning: only YAML keeps the weights; these become Metropolis's.", err=True)
        if network.speeds:
            click.echo(f"warning: only YAML keeps the {' and '.join(network.speeds)}.", err=True)
        if read_topology(path).names != network.names:
            click.echo(f"warning: {path} names or orders the agents in another way.", err=True)
    click.echo(_describe(network, path))


def _describe(network: "Topology", path: Path) -> str:
    from dmsense_mpi.methods.dgd2 import Dgd2
    from dmsense_mpi.network.remainder import cut_agents

    def needed(gossip: GossipName) -> int:
        return Dgd2.schedule(network, Network(gossip=gossip)).rounds

    degrees = network.degrees
    rows = {
        "degrees": f"{degrees.min()} to {degrees.max()}, mean {degrees.mean():.3g}",
        "diameter": network.diameter,
        "weights": network.rule or "spelled out",
        "rho": f"{network.rho:.6g}",
    }
    if not network.directed:
        rows["least eigenvalue"] = f"{network.eigenvalues.min(initial=1):.4g}"
        rows["K for rho^K <= m^-6"] = (
            f"{needed('plain'):,} rounds, or {needed('chebyshev'):,} of Chebyshev gossip"
        )
    rows["an exact sum"] = f"{network.tree.rounds:,} rounds, with gossip: relay"
    cutting = [network.label(agent) for agent in cut_agents(network)]
    rows["cut by the loss of"] = listed(cutting, _MOST_LISTED) or "no single agent"
    links = f"{len(network.links)}{' one-way' * network.directed} links"
    return table(f"{path}: {network.agents} agents, {links}", rows)
