"""The Python interface: the same engine as `dmsense run`, in a notebook or in an mpi4py script."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from numpy.typing import ArrayLike

from dmsense_mpi.arrays import Array
from dmsense_mpi.catalog import OPERATORS
from dmsense_mpi.engine import job
from dmsense_mpi.engine.setup import InMemory
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.methods.method import Method
from dmsense_mpi.mpi import ulfm
from dmsense_mpi.results.folder import Folder
from dmsense_mpi.results.observers import Bar, Record
from dmsense_mpi.results.result import Result
from dmsense_mpi.sensing.kind import kind_named
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.operator import Block
from dmsense_mpi.settings import WeightRule

if TYPE_CHECKING:  # only the leader plans, and so only it imports networkx and pydantic
    import networkx as nx
    from mpi4py import MPI

FilePath = str | os.PathLike[str]
Shares = Measurements | Sequence[Measurements | None] | Mapping[Any, Measurements] | None


def solve(
    data: Shares,
    graph: "nx.Graph | FilePath | Array | None",
    rank: int | Literal["auto"] | None = None,
    *,
    method: str | type[Method[Any]] | None = None,
    weights: WeightRule | None = None,
    directed: bool = False,
    init: FilePath | ArrayLike | Result | None = None,
    truth: str | ArrayLike | None = None,
    comm: "MPI.Intracomm | None" = None,
    out: FilePath | None = None,
    resume: bool = False,
    without: Any = (),
    overwrite: bool = False,
    progress: bool = False,
    **keys: Any,
) -> Result:
    """Recover Z = U U^H from measurements that are spread over a graph.

    Args:
        data: One `Measurements` for each node, as a list in the graph's order or a dict by node;
            or one pooled `Measurements`, which is dealt out. With `comm`, this rank's own, and
            None on a rank 0 that only logs.
        graph: A networkx graph, a topology file, or the gossip matrix W. A list of such in
            `sequence` can take its place. With `comm`, only rank 0's arguments count.
        rank: The number of columns of U: an upper bound on the rank of Z. The method "auto" can
            find it, and does so by default.
        method: A name, "file.py:Class", or a subclass of `Method`. "auto" needs no tuning.
            That is the default, unless a key such as `step_size` or `delay` asks for "dgd2".
        weights: The rule for the gossip weights. The default is the file's, or "metropolis".
        directed: Whether the links of a matrix are one-way. A `DiGraph` says so itself.
        init: "small_random", "spectral", or factors of shape (d, r) or (m, d, r) or their file.
            An earlier `Result`, or its folder, is matched to the data by names.
        truth: The factor X of a known answer X X^H, its file, or a state's name: "ghz", "w" or
            bits. For a table it may be Z, and "pooled" is the fit of all data. Only errors use it.
        comm: An mpi4py communicator of m or m + 1 ranks, all of which make this call and get the
            result; of a table, with only the rows that are theirs to know. Without it all agents
            run in this process, and no MPI is needed.
        out: A results folder to write, which `resume` and `overwrite` refer to.
        without: The name of an agent to go on without, or a list of them. In `data`, such an
            agent may have None, or no place.
        progress: Whether to show a bar.
        keys: Keys of an experiment file, such as `iterations`, `ridge` and `uncertainty`.
    """
    without = _names(without)
    for attempt in attempts_on(comm):
        with attempt as team:
            shares, plan = _listed(data, graph, gaps=resume or bool(without)), team.plan
            present = [share for share in shares if share is not None]
            operators = [share.operator for share in present if len(share.y)]
            kinds = set(team.collect([each.kind or _name_of(type(each)) for each in operators]))
            shapes = team.collect([_shape_of(share) for share in present if share.is_block])
            if team.leads and not plan:
                from dmsense_mpi.experiment.planning import plan_call

                if shapes and keys.get("shape") is None:
                    keys["shape"] = shapes[0]
                kind = _one_kind(kinds)
                plan = plan_call(kind, graph, weights, directed, rank, method, init, truth, keys)
            own = shares[0] if isinstance(data, Measurements) else shares
            result = _result(team, plan, _record(out, resume, without, overwrite), progress, own)
    return _warned(result, team.leads and not progress)


def run(
    config: FilePath | Mapping[str, Any],
    settings: Mapping[str, Any] | None = None,
    *,
    comm: "MPI.Intracomm | None" = None,
    out: FilePath | None = None,
    resume: bool = False,
    without: Any = (),
    overwrite: bool = False,
    progress: bool = False,
) -> Result:
    """Run an experiment file, or a dict of the same form, as `dmsense run` does.

    `settings` replaces dotted keys, like `--set`. The other arguments are those of `solve`.
    """
    without = _names(without)
    for attempt in attempts_on(comm):
        with attempt as team:
            plan = team.plan
            if team.leads and not plan:
                from dmsense_mpi.experiment.planning import plan_file

                source = config if isinstance(config, Mapping) else Path(config)
                plan = plan_file(source, settings or {})
            result = _result(team, plan, _record(out, resume, without, overwrite), progress)
    return _warned(result, team.leads and not progress)


def attempts_on(comm: "MPI.Intracomm | None") -> Iterable[AbstractContextManager[Team]]:
    """One team, and then that of its survivors whenever MPI lets it outlive a rank."""
    if comm is None or not ulfm.enabled():
        return [team_on(comm)]
    from dmsense_mpi.mpi.survivors import Survivors

    return Survivors.attempts(comm)


def team_on(comm: "MPI.Intracomm | None") -> AbstractContextManager[Team]:
    """The team of a communicator's ranks, or of this process alone."""
    if comm is None:
        return nullcontext(Team())
    from dmsense_mpi.mpi.team import MpiTeam

    return MpiTeam.guarded(comm)


def _record(out: FilePath | None, resume: bool, without: list[str], overwrite: bool) -> Record:
    if not out:
        return Record(resume=resume, without=without)
    return Folder(Path(out), resume=resume, overwrite=overwrite, without=without)


def _names(agents: Any) -> list[str]:
    several = isinstance(agents, Iterable) and not isinstance(agents, str)
    return [*map(str, agents)] if several else [] if agents is None else [str(agents)]


def _result(
    team: Team, plan: Plan | None, record: Record, progress: bool, data: InMemory = None
) -> Result:
    plan = plan if team.leads else None
    record = team.record_for(plan, record)
    with closing(record):
        outcome = job.run(team, plan, record, Bar() if progress else None, data)
        metrics = record.metrics() if team.leads else {}
    for notice in () if progress else record.notices:
        warnings.warn(notice, stacklevel=3)
    metrics, tables = team.share((metrics, outcome.tables if outcome.whole else None))
    if tables is not None:
        return outcome._replace(tables=tables).result(metrics)
    if outcome.sites and not team.alone and (not team.leads or outcome.private):
        (outcome,) = outcome.sites.values()
    return outcome.result(metrics)


def _warned(result: Result, aloud: bool) -> Result:
    for warning in result.summary["warnings"] if aloud else ():
        warnings.warn(warning, stacklevel=3)
    return result


def _listed(data: Shares, graph: Any, gaps: bool) -> list[Measurements | None]:
    """With `gaps`, some agents may have been lost."""
    if isinstance(data, Mapping):
        nodes = getattr(graph, "nodes", ())
        if not all(key in nodes for key in data) or (len(data) < len(nodes) and not gaps):
            raise InputError("a dict of data needs a networkx graph whose nodes are its keys")
        data = [data.get(node) for node in nodes]
    shares = list(data) if isinstance(data, Sequence) else [] if data is None else [data]
    if not all(isinstance(share, Measurements) or (gaps and share is None) for share in shares):
        raise InputError("data must be Measurements, as dmsense_mpi.measurements(...) makes them")
    return [*shares]


def _shape_of(share: Measurements) -> list[int] | str:
    open_size = share.ends and not share.ends.sized
    return "auto" if open_size else [*cast(Block, share.operator).shape]


def _one_kind(kinds: set[str]) -> str:
    for name in kinds if len(kinds) > 1 else ():
        if name in OPERATORS and kind_named(name).alone:
            raise InputError(
                f"{name} have an intensity of their own, and cannot be fitted together "
                f"with {' or '.join(sorted(kinds - {name}))}."
            )
    return "mixed" if len(kinds) > 1 else min(kinds, default="none")


def _name_of(operator: type) -> str:
    """A user's class must not pass for the shipped kind of its name."""
    return operator.__name__ + " (own)" * (operator.__name__.lower() in OPERATORS)
