"""From an experiment to a `Plan`. One process does this, so only it needs the files."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, builtin
from dmsense_mpi.errors import InputError, blaming, located, place_of, refuse_first, suggestion
from dmsense_mpi.experiment.classes import look_up
from dmsense_mpi.experiment.lookup import Code
from dmsense_mpi.experiment.models import require_possible
from dmsense_mpi.experiment.networks import (
    gossip_for,
    load_topology,
    require_suited,
    topology_of,
    with_sequence,
)
from dmsense_mpi.experiment.plan import Plan, kind_in, kind_of, method_of
from dmsense_mpi.experiment.space import in_space
from dmsense_mpi.experiment.truth import (
    above_the_floor,
    as_factor,
    read_array,
    read_truth,
    read_truth_names,
)
from dmsense_mpi.experiment.validation import checked, dotted, read_experiment, validate
from dmsense_mpi.gossip.compression import damping_of
from dmsense_mpi.methods.auto.search import Searching
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.starts import LANDMARKS, STARTS, require_a_step
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.sensing.synthetic import generate, true_factor
from dmsense_mpi.settings import Experiment


def plan_file(config: Path | Mapping[str, Any], settings: Mapping[str, Any]) -> Plan:
    """The plan for an experiment file or its dict, with the dotted keys in `settings` replaced."""
    if isinstance(config, Path):
        return plan_experiment(read_experiment(config, settings), config)
    return plan_experiment(validate(dict(config), settings), Path("experiment"))


def plan_experiment(experiment: Experiment, path: Path) -> Plan:
    """The plan for an experiment whose paths are relative to the file at `path`."""
    folder, data = path.absolute().parent, experiment.data
    with located(path):
        _require_sources(experiment)
        experiment, code = look_up(experiment, folder)
    topology = load_topology(experiment, path)
    truth = None
    if data.synthetic:
        kind = kind_of(code["operator"])
        truth = true_factor(kind, data.synthetic, experiment.seed)
        if data.synthetic.shares:  # which may not suit so many agents; this draws nothing
            generate(kind, data.synthetic, experiment.seed, [], topology.agents)
    with located(path):
        plan = _plan(experiment, code, topology, folder, truth)
    return _with_its_truth(plan)


def plan_call(
    operator: str, graph: Any, rule: Any, directed: bool, rank: Any, method: Any, init: Any,
    truth: Any, keywords: Mapping[str, Any],
) -> Plan:  # fmt: skip
    """The plan for the arguments of `solve`, whose data are in memory."""
    own = method if isinstance(method, type) and issubclass(method, Method) else None
    given = None if isinstance(init, str | None) else np.asarray(init)
    solver = {"rank": rank, "method": own.__name__ if own else method and str(method)}
    solver["init"] = init if given is None else "given"
    named = os.fspath(truth) if isinstance(truth, str | os.PathLike) else None
    document = {"data": {"operator": operator, "truth": named}, "solver": solver}
    rounds, settings = keywords.get("sequence"), dotted(keywords)
    if not isinstance(rounds, str | list | tuple | None):
        raise InputError("sequence must be a name, or a list with a graph for each round")
    if listed := [*rounds] if isinstance(rounds, list | tuple) else []:  # graphs and matrices too
        settings["network.sequence"] = ["given"] * len(listed)
    experiment = validate(document, settings)
    if given is not None and not (given.dtype.kind in "iufc" and np.isfinite(given).all()):
        raise InputError("init must hold finite numbers")
    if not isinstance(rule := builtin(rule), str | None):
        raise InputError("weights must name a rule. A topology file can spell out its own.")
    with located("truth"):
        factor = (
            None if truth is None or named else as_factor(truth, "factor", experiment.data.shape)
        )
    if rule and listed:
        raise InputError("weights does not go with a list as sequence: each round has its own.")
    topology = None if graph is None and listed else topology_of(graph, rule, bool(directed))
    topology = with_sequence(topology, listed or experiment.network.sequence)
    experiment, code = look_up(experiment, Path.cwd(), own)
    return _with_its_truth(_plan(experiment, code, topology, Path.cwd(), factor, given))


def _plan(
    experiment: Experiment,
    code: dict[str, Code],
    topology: Topology,
    folder: Path,
    truth: Array | None,
    given: Array | None = None,
) -> Plan:
    """Check the keys against each other, and fill in the method's own choices."""
    if experiment.data.space or experiment.data.anchors is not None:
        experiment = in_space(experiment, kind_in(code, experiment), folder)
    solver, network, method = experiment.solver, experiment.network, code["method"].load()
    spatial = experiment.data.space
    require_possible(experiment, kind_in(code, experiment), method)
    if solver.init and solver.init.lower().endswith(".npy"):
        given = read_array(folder / solver.init)
    if given is None and solver.init not in (None, *((LANDMARKS,) if spatial else STARTS)):
        hint = suggestion(str(solver.init), [LANDMARKS] if spatial else STARTS)
        raise InputError(f"solver.init: '{solver.init}' is no start and no .npy file. {hint}")
    if experiment.log.theory and truth is None and not experiment.data.truth:
        raise InputError("log.theory needs a truth: synthetic data, or data.truth")
    if solver.loss_scale and solver.loss != "soft_l1" and not spatial:
        raise InputError("solver.loss_scale goes with loss: soft_l1 only, or with data.space")
    if experiment.data.balance and solver.loss == "likelihood":
        raise InputError("data.balance does not go with the likelihood: counts have no units")
    if solver.rank == "auto" and not method.examines_fit:
        raise InputError("solver.rank: auto goes with solver.method: auto only. Give a number.")
    if experiment.uncertainty and not issubclass(method, Searching):
        raise InputError(f"uncertainty goes with solver.method: auto only, not {solver.method}.")
    if experiment.uncertainty and not solver.tolerance:
        raise InputError("uncertainty needs a fit that stops, so solver.tolerance cannot be 0.")
    if solver.rank == "auto" and given is not None:
        raise InputError("solver.rank: auto starts from one column of its own. Remove solver.init.")
    if method.fixed_step:
        require_a_step(solver)
    iterations = max(method.iterations, Searching.iterations * (solver.ridge == "auto"))
    limited = solver.iterations is not None
    solver = replace(
        solver,
        init=solver.init or (LANDMARKS if spatial else method.init),
        iterations=iterations if solver.iterations is None else solver.iterations,
        loss_scale=solver.loss_scale or (1.0 if solver.loss == "soft_l1" and not spatial else None),
    )
    gossip, named = gossip_for(network, topology, method.gossip), bool(network.gossip)
    coding = network.compression
    coding = coding and replace(coding, damping=damping_of(coding))
    network = replace(network, gossip=gossip, compression=coding)
    experiment = replace(experiment, solver=solver, network=network)
    if code["method"].file:  # its defaults have passed no check yet
        with located(place_of(method)):
            checked(Experiment, asdict(experiment))
            if method.init not in STARTS:
                raise InputError(f"init is '{method.init}'. {suggestion(str(method.init), STARTS)}")
    with blaming(code["method"].file):
        schedule = method_of(code, experiment).schedule(topology, network)
    require_suited(method_of(code, experiment), experiment, schedule)
    return Plan(
        experiment, code, schedule, folder, given, truth, gossip_named=named, limit_named=limited
    )


def _with_its_truth(plan: Plan) -> Plan:
    data = plan.experiment.data
    if truth := data.truth:
        factor, names = (
            read_truth(truth, plan.folder, data.shape),
            read_truth_names(truth, plan.folder),
        )
        plan = replace(plan, truth=factor, truth_names=names)
    if plan.experiment.solver.floor and plan.truth is not None:
        return replace(plan, truth=above_the_floor(plan.truth))
    return plan


def _require_sources(experiment: Experiment) -> None:
    data = experiment.data
    refuse_first(
        (not (data.synthetic or data.files), "data needs either 'synthetic' or 'files'"),
        (data.synthetic and data.files, "data has both 'synthetic' and 'files'. Remove one."),
        (data.synthetic and data.truth, "synthetic data have their own truth. Remove data.truth."),
        (
            data.synthetic and data.readout is not None,
            "synthetic counts have no errors of readout. Remove data.readout.",
        ),
    )
