"""The Python interface: the same engine as `dmsense run`, in a notebook or in an mpi4py script."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine import job
from dmsense_mpi.engine.team import Team
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.methods.method import Method
from dmsense_mpi.results.folder import Folder
from dmsense_mpi.results.observers import Bar, Record
from dmsense_mpi.results.result import Result
from dmsense_mpi.sensing.blocks import Block
from dmsense_mpi.sensing.kinds import KINDS, kind_named
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.settings import WeightRule

if TYPE_CHECKING:  # only the leader plans, and so only it imports networkx and pydantic
    import networkx as nx
    from mpi4py import MPI

FilePath = str | os.PathLike[str]
Shares = Measurements | Sequence[Measurements] | Mapping[Any, Measurements] | None


def solve(
    data: Shares,
    graph: "nx.Graph | FilePath | Array | None",
    rank: int | Literal["auto"] | None = None,
    *,
    method: str | type[Method[Any]] | None = None,
    weights: WeightRule | None = None,
    directed: bool = False,
    init: str | ArrayLike | None = None,
    truth: str | ArrayLike | None = None,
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
        graph: A networkx graph, a topology file, or the gossip matrix W. A list of such in
            `sequence` can take its place. With `comm`, only rank 0's arguments count.
        rank: The number of columns of U: an upper bound on the rank of Z. The method "auto" can
            find it, given "auto". With `space` or `anchors` it may be left out.
        method: A name, "file.py:Class", or a subclass of `Method`. "auto" needs no tuning.
            The default is "dgd2"; for a map, a table, projectors, `uncertainty` or `ridge="auto"`
            it is "auto".
        weights: The rule for the gossip weights. The default is the file's, or "metropolis".
        directed: Whether the links of a matrix are one-way. A `DiGraph` says so itself.
        init: "small_random", "spectral", or factors of shape (d, r) or (m, d, r) or their file.
        truth: The factor X of a known answer X X^H, its file, or a state's name: "ghz", "w" or
            bits. For a table it may be Z. It is used for the error measures alone.
        comm: An mpi4py communicator of m or m + 1 ranks, all of which make this call and get the
            result. Without it all agents run in this process, and no MPI is needed.
        out: A results folder to write, which `resume` and `overwrite` refer to.
        progress: Whether to show a bar.
        keys: Keys of an experiment file, such as `iterations`, `ridge` and `uncertainty`.
    """
    with team_on(comm) as team:
        shares, plan = _listed(data, graph), None
        operators = [share.operator for share in shares if len(share.y)]
        kinds = set(team.collect([each.kind or _name_of(type(each)) for each in operators]))
        blocks = [share.operator for share in shares if isinstance(share.operator, Block)]
        shapes = team.collect([block.shape for block in blocks])
        if team.leads:
            from dmsense_mpi.experiment.planning import plan_call

            for name in kinds if len(kinds) > 1 else ():
                if name in KINDS and kind_named(name).alone:
                    raise InputError(
                        f"{name} have an intensity of their own, and cannot be fitted together "
                        f"with {' or '.join(sorted(kinds - {name}))}."
                    )
            operator = "mixed" if len(kinds) > 1 else min(kinds, default="none")
            if shapes and keys.get("shape") is None:
                keys["shape"] = list(shapes[0])
            plan = plan_call(operator, graph, weights, directed, rank, method, init, truth, keys)
        own = shares[0] if isinstance(data, Measurements) else shares
        result = _result(team, plan, out, resume, overwrite, progress, own)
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
        plan = None
        if team.leads:
            from dmsense_mpi.experiment.planning import plan_file

            plan = plan_file(
                config if isinstance(config, Mapping) else Path(config), settings or {}
            )
        result = _result(team, plan, out, resume, overwrite, progress)
    return _warned(result, team.leads and not progress)


def team_on(comm: "MPI.Intracomm | None") -> AbstractContextManager[Team]:
    """The team of a communicator's ranks, or of this process alone."""
    if comm is None:
        return nullcontext(Team())
    from dmsense_mpi.mpi.team import MpiTeam

    return MpiTeam.guarded(comm)


def _result(
    team: Team, plan: Plan | None, out: FilePath | None, resume: bool, overwrite: bool,
    progress: bool, data: Measurements | list[Measurements] | None = None,
) -> Result:  # fmt: skip
    if plan and resume and not out:
        raise InputError("resume needs the `out` of the earlier run")
    record = Folder(Path(out), resume=resume, overwrite=overwrite) if out else Record()
    with closing(record):
        outcome = job.run(team, plan, record, Bar() if progress else None, data)
        result = outcome.result(record.metrics()) if outcome else None
    for notice in () if progress else record.notices:
        warnings.warn(notice, stacklevel=3)
    return team.share(result)


def _warned(result: Result, aloud: bool) -> Result:
    for warning in result.summary["warnings"] if aloud else ():
        warnings.warn(warning, stacklevel=3)
    return result


def _listed(data: Shares, graph: Any) -> list[Measurements]:
    if isinstance(data, Mapping):
        missing = [node for node in getattr(graph, "nodes", ()) if node not in data]
        if missing or len(data) != len(getattr(graph, "nodes", ())):
            raise InputError("a dict of data needs a networkx graph whose nodes are its keys")
        data = [data[node] for node in graph]
    shares = list(data) if isinstance(data, Sequence) else [] if data is None else [data]
    if not all(isinstance(share, Measurements) for share in shares):
        raise InputError("data must be Measurements, as dmsense_mpi.measurements(...) makes them")
    return [share.for_a_run() for share in shares]


def _name_of(operator: type) -> str:
    """A user's class must not pass for the shipped kind of its name."""
    return operator.__name__ + " (own)" * (operator.__name__.lower() in KINDS)
