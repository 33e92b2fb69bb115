"""The Python interface: the same runtime as `dmsense run`, in a notebook or in an mpi4py script."""

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.job import Job, Loader, load_shares
from dmsense_mpi.engine.team import Team, team_on
from dmsense_mpi.errors import InputError, located, suggestion
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.schema import GossipName, LossName, WeightRule
from dmsense_mpi.experiment.truth import as_factor
from dmsense_mpi.methods.method import Method
from dmsense_mpi.results.destination import Destination
from dmsense_mpi.results.progress import Bar
from dmsense_mpi.results.result import Result, load
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.split import split

if TYPE_CHECKING:
    import networkx as nx
    from mpi4py import MPI

    from dmsense_mpi.network.topology import Topology

FilePath = str | os.PathLike[str]
Shares = Measurements | Sequence[Measurements] | Mapping[Any, Measurements] | None


class Options(TypedDict, total=False):
    """The keys of an experiment file that `solve` takes, with the same meanings and defaults."""

    seed: int
    loss: LossName
    loss_scale: float
    step_size: float | str
    init_scale: float
    init_iterations: int
    iterations: int
    tolerance: float
    holdout: float
    rounds: int | str
    gossip: GossipName
    target_rho: float
    link_failure: float
    log_every: int
    log_theory: bool
    checkpoint_every: int
    checkpoint_seconds: float
    timeout: float


def solve(
    data: Shares,
    graph: "nx.Graph | FilePath | None",
    rank: int,
    *,
    method: str | type[Method[Any]] = "dgd2",
    weights: WeightRule | None = None,
    init: str | ArrayLike | None = None,
    truth: ArrayLike | None = None,
    comm: "MPI.Intracomm | None" = None,
    out: FilePath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **options: Unpack[Options],
) -> Result:
    """Recover Z = U U^H from measurements that are spread over a graph.

    Args:
        data: One `Measurements` for each node, as a list in the graph's order or a dict by node;
            or one pooled `Measurements`, which is dealt out. With `comm`, this rank's own, and
            None on a rank 0 that only logs.
        graph: A networkx graph or a topology file. With `comm`, only rank 0's arguments count.
        rank: The number of columns of U: an upper bound on the rank of Z.
        method: A method's name, or a subclass of `Method`. "auto" needs no tuning.
        weights: The rule for the gossip weights. The default is the file's, or "metropolis".
        init: "small_random", "spectral", or factors of shape (d, r) or (m, d, r) or their file.
        truth: The factor X of a known answer X X^H. It is used for the error measures alone.
        comm: An mpi4py communicator of m or m + 1 ranks, all of which make this call and get the
            result. Without it all agents run in this process, and no MPI is needed.
        out: A results folder to write, which `resume` and `overwrite` refer to.
        progress: Whether to show a bar.
    """

    def make_plan(operator: str) -> Plan:
        from dmsense_mpi.experiment import planning
        from dmsense_mpi.experiment import validation as experiment_file

        own_method = method if isinstance(method, type) and issubclass(method, Method) else None
        settings: dict[str, Any] = {"solver.rank": rank, "data.operator": operator}
        settings["solver.method"] = own_method.__name__ if own_method else str(method)
        settings["solver.init"] = init if isinstance(init, str | None) else "given"
        experiment = experiment_file.validate({}, settings | _dotted(options))
        given = planning.given_start(experiment, Path.cwd())
        if not isinstance(init, str | None):
            given = _finite(init, "init")
        with located("truth"):
            factor = None if truth is None else as_factor(truth, "factor")
        topology = _topology(graph, weights)
        return planning.make_plan(experiment, topology, Path.cwd(), given, factor, own_method)

    def own_shares(plan: Plan, agents: Sequence[int]) -> Sequence[Measurements]:
        if not agents and _listed(data, graph):
            raise InputError(
                "with one rank more than the graph has nodes, rank 0 only logs and its data would "
                "be left out. Pass None there, or give the graph a node for every rank."
            )
        if isinstance(data, Measurements):
            return split(data, len(agents)) if len(agents) > 1 else [data]
        shares = _listed(data, graph)
        if len(shares) != len(agents):
            where = plan.topology.label(agents[0]) if comm else f"a graph of {len(agents)} nodes"
            raise InputError(f"{where} needs {len(agents)} Measurements, but got {len(shares)}")
        return shares

    with team_on(comm) as team:
        kinds = team.together(lambda: [s.operator.kind for s in _listed(data, graph) if len(s.y)])
        operator = team.decide(kinds, lambda all_: all_[0] if len(set(all_)) == 1 else "dense")
        return _complete(
            team, lambda: make_plan(operator), own_shares, out, resume, overwrite, progress
        )


def run(
    config: FilePath | Mapping[str, Any],
    settings: Mapping[str, Any] | None = None,
    *,
    comm: "MPI.Intracomm | None" = None,
    out: FilePath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> Result:
    """Run an experiment file, or a dict of the same form, as `dmsense run` does.

    `settings` replaces dotted keys, like `--set`. The other arguments are those of `solve`.
    """

    def make_plan() -> Plan:
        from dmsense_mpi.experiment import planning
        from dmsense_mpi.experiment import validation as experiment_file

        if isinstance(config, Mapping):
            experiment = experiment_file.validate(dict(config), settings or {})
            return planning.plan_experiment(experiment, Path("experiment"))
        return planning.plan_file(Path(config), dict(settings or {}))

    with team_on(comm) as team:
        return _complete(team, make_plan, load_shares, out, resume, overwrite, progress)


def _complete(
    team: Team,
    make_plan: Callable[[], Plan],
    shares: Loader,
    out: FilePath | None,
    resume: bool,
    overwrite: bool,
    progress: bool,
) -> Result:
    """Run into `out`, or without checkpoints into a folder that is then removed, and load it."""

    def plan_for_folder() -> Plan:
        plan = make_plan()
        if out is not None:
            return plan
        if resume:
            raise InputError("resume needs the `out` of the earlier run")
        never = replace(plan.experiment.checkpoint, every=0)
        return replace(plan, experiment=replace(plan.experiment, checkpoint=never))

    with ExitStack() as stack:
        path = team.lead(lambda: out or stack.enter_context(tempfile.TemporaryDirectory()))
        destination = Destination(Path(path), resume=team.share(resume), overwrite=overwrite)
        folder, summary = Job(team, destination, Bar() if progress else None).run(
            plan_for_folder, shares
        )
        for warning in summary["warnings"] if team.leads and not progress else ():
            warnings.warn(warning, stacklevel=3)
        return team.lead(lambda: load(folder))


def _dotted(options: Mapping[str, Any]) -> dict[str, Any]:
    """Keyword arguments under their keys in an experiment file."""
    from dmsense_mpi.experiment.validation import KEYS

    settings = {}
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise InputError(
                f"unknown option '{name}'. {suggestion(name, Options.__annotations__)}"
            )
        keys = [key for key in KEYS if name in (key.replace(".", "_"), key.rpartition(".")[2])]
        settings[min(keys, key=len)] = value
    return settings


def _listed(data: Shares, graph: Any) -> list[Measurements]:
    if isinstance(data, Mapping):
        missing = [node for node in getattr(graph, "nodes", ()) if node not in data]
        if missing or len(data) != len(getattr(graph, "nodes", ())):
            raise InputError("a dict of data needs a networkx graph whose nodes are its keys")
        data = [data[node] for node in graph]
    shares = list(data) if isinstance(data, Sequence) else [] if data is None else [data]
    if not all(isinstance(share, Measurements) for share in shares):
        raise InputError("data must be Measurements, as dmsense_mpi.measurements(...) makes them")
    return shares


def _topology(graph: Any, rule: str | None) -> "Topology":
    import networkx as nx

    from dmsense_mpi.network.files import read_topology
    from dmsense_mpi.network.weights import from_graph

    if not isinstance(rule, str | None):
        raise InputError("weights must name a rule. A topology file can spell out its own.")
    if isinstance(graph, str | os.PathLike):
        return read_topology(Path(graph), rule)
    with located("graph"):
        if not isinstance(graph, nx.Graph):
            raise InputError("must be a networkx graph, or the path of a topology file")
        return from_graph(graph, rule or "metropolis")


def _finite(values: ArrayLike, name: str) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "iufc" or not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers")
    return array
