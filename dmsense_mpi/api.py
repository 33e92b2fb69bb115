"""The Python interface: the same engine as `dmsense run`, in a notebook or in an mpi4py script."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine import job
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import InputError, located
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.truth import as_factor
from dmsense_mpi.methods.method import Method
from dmsense_mpi.network.settings import WeightRule
from dmsense_mpi.results.destination import Destination
from dmsense_mpi.results.folder import Folder
from dmsense_mpi.results.observers import Record
from dmsense_mpi.results.progress import Bar
from dmsense_mpi.results.result import Result
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.split import split

if TYPE_CHECKING:  # only the leader plans, and so only it imports networkx and pydantic
    import networkx as nx
    from mpi4py import MPI

    from dmsense_mpi.network.topology import Topology

FilePath = str | os.PathLike[str]
Shares = Measurements | Sequence[Measurements] | Mapping[Any, Measurements] | None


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
    **keys: Any,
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
        keys: Keys of an experiment file, such as `iterations` and `log_every`.
    """
    with team_on(comm) as team:
        shares = _listed(data, graph)
        kinds = team.collect(
            [s.operator.kind or type(s.operator).__name__ for s in shares if len(s.y)]
        )
        plan, record = None, _record(team, out, resume, overwrite)
        if team.leads:
            operator = "mixed" if len(set(kinds)) > 1 else next(iter(kinds), "none")
            plan = _plan(operator, graph, rank, method, weights, init, truth, keys)
        plan = job.announce(team, plan, record)
        shares = _dealt(shares, isinstance(data, Measurements), plan, team.agents, bool(comm))
        result = _result(team, plan, record, progress, shares)
    return _warned(result, team.leads and not progress)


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
    with team_on(comm) as team:
        plan, record = None, _record(team, out, resume, overwrite)
        if team.leads:
            from dmsense_mpi.experiment import planning, validation

            if isinstance(config, Mapping):
                experiment = validation.validate(dict(config), settings or {})
                plan = planning.plan_experiment(experiment, Path("experiment"))
            else:
                plan = planning.plan_file(Path(config), settings or {})
        result = _result(team, job.announce(team, plan, record), record, progress)
    return _warned(result, team.leads and not progress)


def team_on(comm: "MPI.Intracomm | None") -> AbstractContextManager[Team]:
    """The team of a communicator's ranks, or of this process alone."""
    if comm is None:
        return nullcontext(Team())
    from dmsense_mpi.mpi.team import MpiTeam

    return MpiTeam.guarded(comm)


def _record(team: Team, out: FilePath | None, resume: bool, overwrite: bool) -> Record:
    if team.leads and resume and not out:
        raise InputError("resume needs the `out` of the earlier run")
    return Folder(Destination(Path(out), resume=resume, overwrite=overwrite)) if out else Record()


def _result(
    team: Team, plan: Plan, record: Record, progress: bool, shares: list[Measurements] | None = None
) -> Result:
    outcome = job.run(team, plan, record, Bar() if progress else None, shares)
    return team.share(outcome.result(record.metrics()) if outcome else None)


def _warned(result: Result, aloud: bool) -> Result:
    for warning in result.summary["warnings"] if aloud else ():
        warnings.warn(warning, stacklevel=3)
    return result


def _plan(
    operator: str, graph: Any, rank: int, method: Any, rule: str | None,
    init: Any, truth: ArrayLike | None, keys: Mapping[str, Any],
) -> Plan:  # fmt: skip
    from dmsense_mpi.experiment import planning, validation

    own = method if isinstance(method, type) and issubclass(method, Method) else None
    settings = {
        "data.operator": operator,
        "solver.rank": rank,
        "solver.method": own.__name__ if own else str(method),
        "solver.init": init if isinstance(init, str | None) else "given",
    }
    experiment = validation.validate({}, settings | validation.from_keywords(keys))
    code, given = planning.look_up(experiment, own), planning.given_start(experiment, Path.cwd())
    if not isinstance(init, str | None):
        given = _finite(init, "init")
    with located("truth"):
        factor = None if truth is None else as_factor(truth, "factor")
    return planning.make_plan(experiment, code, _topology(graph, rule), Path.cwd(), given, factor)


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


def _dealt(
    shares: list[Measurements], pooled: bool, plan: Plan, agents: Sequence[int], on_ranks: bool
) -> list[Measurements]:
    """One share for each agent held here."""
    if shares and not agents:
        raise InputError(
            "with one rank more than the graph has nodes, rank 0 only logs and its data would "
            "be left out. Pass None there, or give the graph a node for every rank."
        )
    if pooled and len(agents) > 1:
        return split(shares[0], len(agents))
    if len(shares) != len(agents):
        where = plan.topology.label(agents[0]) if on_ranks else f"a graph of {len(agents)} nodes"
        raise InputError(f"{where} needs {len(agents)} Measurements, but got {len(shares)}")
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
