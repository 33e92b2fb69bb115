"""From an experiment to a `Plan`. One process does this, so only it needs the files."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dmsense_mpi.arrays import Array, builtin
from dmsense_mpi.catalog import METHODS
from dmsense_mpi.errors import (
    InputError,
    blaming,
    listed,
    located,
    place_of,
    refuse_first,
    suggestion,
)
from dmsense_mpi.experiment.classes import look_up
from dmsense_mpi.experiment.lookup import Code, find
from dmsense_mpi.experiment.networks import (
    gossip_for,
    load_topology,
    require_suited,
    topology_of,
    with_sequence,
)
from dmsense_mpi.experiment.plan import Plan, application_of, kind_of
from dmsense_mpi.experiment.schema import (
    checked,
    dotted,
    read_experiment,
    require_a_source,
    require_compatible,
    validate,
)
from dmsense_mpi.experiment.truth import (
    above_the_floor,
    as_factor,
    read_array,
    read_truth,
    read_truth_names,
)
from dmsense_mpi.gossip.compression import damping_of
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.starts import STARTS, require_a_step
from dmsense_mpi.network.generators import graph_of
from dmsense_mpi.network.remainder import remainder
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.sensing.kind import kind_named
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.synthetic import generate, true_factor
from dmsense_mpi.settings import Experiment, Generated, Network, Synthetic

if TYPE_CHECKING:
    import networkx as nx

# Keys of `solver` for which a stored run may have other defaults.
_OPEN = "method", "rank", "loss", "loss_scale", "ridge"
_PATH_ITERATIONS = 20_000  # the default limit where a ridge or a scale is chosen by many descents


def plan_file(config: Path | Mapping[str, Any], settings: Mapping[str, Any]) -> Plan:
    """The plan for an experiment file or its dict, with the dotted keys in `settings` replaced."""
    if isinstance(config, Path):
        return plan_experiment(read_experiment(config, settings), config)
    return plan_experiment(validate(dict(config), settings), Path("experiment"))


def plan_experiment(experiment: Experiment, path: Path) -> Plan:
    """The plan for an experiment whose paths are relative to the file at `path`."""
    folder, data = path.absolute().parent, experiment.data
    with located(path):
        require_a_source(experiment)
        unnamed = _unnamed(experiment)
        experiment, code = look_up(experiment, folder)
    topology = load_topology(experiment, path)
    truth = None
    if data.synthetic:
        kind = kind_of(code["operator"])
        truth = None if data.truth else true_factor(kind, data.synthetic, experiment.seed)
        if data.synthetic.shares:  # which may not suit so many agents; this draws nothing
            generate(kind, data.synthetic, experiment.seed, [], topology.agents)
    with located(path):
        plan = _plan(experiment, code, topology, folder, unnamed, truth)
    return _with_its_truth(plan)


def plan_call(
    operator: str,
    graph: Any,
    rule: Any,
    directed: bool,
    rank: Any,
    method: Any,
    init: Any,
    truth: Any,
    keywords: Mapping[str, Any],
) -> Plan:
    """The plan for the arguments of `solve`, whose data are in memory."""
    own = method if isinstance(method, type) and issubclass(method, Method) else None
    init = os.fspath(init) if isinstance(init, os.PathLike) else init
    earlier = init if hasattr(init, "summary") else None  # a `Result`
    given = None if earlier or isinstance(init, str | None) else np.asarray(init)
    solver = {"rank": rank, "method": own.__name__ if own else method and str(method)}
    solver["init"] = init if isinstance(init, str | None) else "given"
    named = os.fspath(truth) if isinstance(truth, str | os.PathLike) else None
    document = {"data": {"operator": operator, "truth": named}, "solver": solver}
    rounds, settings = keywords.get("sequence"), dotted(keywords)
    if not isinstance(rounds, str | list | tuple | None):
        raise InputError("sequence must be a name, or a list with a graph for each round")
    if listed := [*rounds] if isinstance(rounds, list | tuple) else []:  # graphs and matrices too
        settings["network.sequence"] = ["given"] * len(listed)
    attack = _taken_out(settings)
    experiment = validate(document, settings)
    if given is not None and not (given.dtype.kind in "iufc" and np.isfinite(given).all()):
        raise InputError("init must hold finite numbers")
    if not isinstance(rule := builtin(rule), str | None):
        raise InputError("weights must name a rule. A topology file can spell out its own.")
    with located("truth"):
        factor = (
            None
            if truth is None or named
            else as_factor(truth, "factor", _shape_of_truth(experiment))
        )
    if rule and listed:
        raise InputError("weights does not go with a list as sequence: each round has its own.")
    topology = None if graph is None and listed else topology_of(graph, rule, bool(directed))
    topology = with_sequence(topology, listed or experiment.network.sequence)
    unnamed = _unnamed(experiment)
    experiment, code = look_up(experiment, Path.cwd(), own, attack)
    plan = _plan(experiment, code, topology, Path.cwd(), unnamed, factor, given, earlier)
    return _with_its_truth(plan)


def _taken_out(settings: dict[str, Any]) -> type | None:
    """An attack that is given as a class. Its name takes its place in the settings."""
    faults, key = settings.get("network.faults"), "network.faults.attack"
    attack = settings.get(key) or (faults.get("attack") if isinstance(faults, dict) else None)
    if not isinstance(attack, type):
        return None
    settings.pop(key, None)
    settings[key] = attack.__name__  # last, so that it counts
    return attack


def as_stored(plan: Plan, stored: Experiment) -> Plan:
    """The plan for a resumed run, which keeps its settings wherever the experiment names none."""
    solver, network, code = plan.experiment.solver, plan.experiment.network, plan.code
    kept = {key: getattr(stored.solver, key) for key in plan.unnamed}
    if kept.get("method") == "dgd2":
        code = code | {"method": find("solver.method", "dgd2", METHODS, plan.folder)}
    else:  # no other can have been a default, and a stored file is not to choose what code runs
        kept.pop("method", None)
    if replace(solver, **kept) == solver:
        return replace(plan, unnamed=())
    solver = replace(solver, **kept, iterations=solver.iterations if plan.limit_named else None)
    network = network if plan.gossip_named else replace(network, gossip=None)
    experiment = replace(plan.experiment, solver=solver, network=network)
    with located("cannot resume with the stored settings"):
        inputs = plan.truth, plan.given, plan.earlier
        again = _plan(experiment, code, plan.topology, plan.folder, [], *inputs)
    return replace(again, truth_names=plan.truth_names)


def _unnamed(experiment: Experiment) -> list[str]:
    solver = vars(experiment.solver)
    return [key for key in _OPEN if solver[key] is None or (key, solver[key]) == ("loss", "auto")]


def _plan(
    experiment: Experiment,
    code: dict[str, Code],
    topology: Topology,
    folder: Path,
    unnamed: list[str],
    truth: Array | None,
    given: Array | None = None,
    earlier: Any = None,
) -> Plan:
    """Check the keys against each other, and fill in the defaults that depend on others."""
    method, solver = code["method"].load(), experiment.solver
    if solver.rank is None and not method.searches:
        why = (
            " That method is the default for synthetic data, a step_size, a compression, and "
            "agents that sleep, lag or lie."
        )
        raise InputError(
            f"solver.rank is missing. Give a number, as {solver.method} cannot find it."
            + why * (solver.method == "dgd2")
        )
    scale = solver.loss_scale or ("auto" if solver.loss == "soft_l1" else None)
    solver = replace(
        solver, rank=solver.rank or "auto", loss=solver.loss or "squared", loss_scale=scale
    )
    application = application_of(code, experiment := replace(experiment, solver=solver))
    require_compatible(experiment, application.kind, method)
    network, named = experiment.network, bool(experiment.network.gossip)
    gossip, coding = gossip_for(network, topology, method.gossip), network.compression
    coding = coding and replace(coding, damping=damping_of(coding))
    network = _for_its_agents(replace(network, gossip=gossip, compression=coding), topology)
    application = application_of(code, replace(experiment, network=network))
    experiment = application.planned(method, folder)
    solver, starts = experiment.solver, application.starts
    if solver.init and solver.init.lower().endswith(".npy"):
        given = read_array(path := folder / solver.init)
        earlier = path.parent if _is_a_named_estimate(path) else None
    elif solver.init not in (None, *starts) and os.path.isdir(folder / str(solver.init)):  # noqa: PTH112 (never raises)
        earlier = earlier or folder / str(solver.init)
    refuse_first(
        (
            given is None and not earlier and solver.init not in (None, *starts),
            f"solver.init: '{solver.init}' is no start, no .npy file and no folder. "
            + suggestion(str(solver.init), starts),
        ),
        (
            experiment.log.theory and truth is None and not experiment.data.truth,
            "log.theory needs a truth: synthetic data, or data.truth",
        ),
        (
            solver.rank == "auto" and not method.searches,
            "solver.rank: auto goes with solver.method: auto only. Give a number.",
        ),
        (
            solver.rank == "auto" and given is not None and not earlier,
            "solver.rank: auto starts from one column of its own. Give the number of the start's "
            "columns as solver.rank, or remove solver.init.",
        ),
    )
    if method.fixed_step:
        require_a_step(solver)

    limited = solver.iterations is not None
    if not limited:
        iterations = max(
            method.iterations, _PATH_ITERATIONS * ("auto" in (solver.ridge, solver.loss_scale))
        )
        solver = replace(solver, iterations=iterations)
    solver = replace(solver, init=solver.init or method.init)
    experiment = replace(experiment, solver=solver)
    if code["method"].file:  # its defaults have passed no check yet
        with located(place_of(method)):
            checked(Experiment, asdict(experiment))
            if method.init not in STARTS:
                raise InputError(f"init is '{method.init}'. {suggestion(str(method.init), STARTS)}")
    with blaming(code["method"].file):
        schedule = method.variant(gossip).schedule(topology, network)
    require_suited(method.variant(gossip), experiment, schedule)
    return Plan(
        experiment, code, schedule, folder, given, truth, named, limited, unnamed, earlier=earlier
    )


def _for_its_agents(network: Network, topology: Topology) -> Network:
    """With the faulty ones by their names."""
    seconds, faults = network.gradient_seconds, network.faults
    if isinstance(seconds, list) and len(seconds) != topology.agents:
        raise InputError(
            f"network.gradient_seconds lists {len(seconds)} numbers, but there are "
            f"{topology.agents} agents. Give one for each, or one for all."
        )
    if not faults:
        return network
    faulty = {agent_called(str(each), topology, "network.faults.agents") for each in faults.agents}
    if len(faulty) == topology.agents:
        raise InputError("network.faults.agents names every agent, and so leaves no estimate.")
    return replace(
        network, faults=replace(faults, agents=[topology.names[a] for a in sorted(faulty)])
    )


def _is_a_named_estimate(path: Path) -> bool:
    """Its rows are matched by the names beside it, as those of a whole results folder are."""
    return path.name == "estimate.npy" and all(
        path.with_name(name).exists() for name in ("rows.csv", "summary.json")
    )


def _shape_of_truth(experiment: Experiment) -> list[int] | None:
    data = experiment.data
    refuse_first(
        (data.rows == "private", "data.truth does not go with rows: private, as it has all rows."),
        (data.shape == "auto", "data.truth needs two numbers as data.shape, and not auto."),
    )
    return data.sizes


def _with_its_truth(plan: Plan) -> Plan:
    data = plan.experiment.data
    if data.pooled_truth and data.rows:
        raise InputError(
            "data.truth: pooled does not go with a table whose rows stay at their sites. That run "
            "is itself the fit of all the data. Remove data.truth."
        )
    if (truth := data.truth) and (truth.matrix or not data.pooled_truth):
        factor = read_truth(truth, plan.folder, _shape_of_truth(plan.experiment))
        names = read_truth_names(truth, plan.folder)
        plan = replace(plan, truth=factor, truth_names=names)
    if plan.experiment.solver.floor and plan.truth is not None:
        return replace(plan, truth=above_the_floor(plan.truth))
    return plan


def synthetic(
    operator: str = "dense", *, agents: int = 1, seed: int = 0, **problem: Any
) -> tuple[list[Measurements], Array]:
    """Each agent's share of a random problem, and its true factor, as an experiment makes them.

    `problem` holds the keys of `data.synthetic`: `dimension`, `rank`, `measurements` and others.
    """
    network = checked(Generated, {"generator": "complete", "agents": agents, "seed": seed})
    kind, spec, seed = kind_named(operator), checked(Synthetic, problem), network.seed or 0
    shares = generate(kind, spec, seed, range(network.agents), network.agents)
    return shares, true_factor(kind, spec, seed)


def topology(generator: str, agents: int, **options: Any) -> "nx.Graph":
    """The graph that `network.topology` generates from these keys, with the nodes 0, 1, ..."""
    if "weights" in options:
        raise InputError("a graph holds no weights. Pass their rule to solve.")
    return graph_of(checked(Generated, {"generator": generator, "agents": agents, **options}))


def without(plan: Plan, names: Iterable[str]) -> Plan:
    """The plan without these agents too. The method chooses its rounds anew."""
    founding = plan.founding
    lost = sorted({agent_called(name, founding, "--without") for name in (*plan.lost, *names)})
    if len(lost) == len(plan.lost):
        return plan
    with located(f"cannot go on without {listed([*map(founding.label, lost)])}"):
        topology = remainder(founding, lost)
        with blaming(plan.code["method"].file):
            schedule = plan.method.schedule(topology, plan.experiment.network)
        require_suited(plan.method, plan.experiment, schedule)
        if len(replace(plan, schedule=schedule).faulty) == topology.agents:
            raise InputError("only faulty agents would be left (network.faults).")
    return replace(plan, schedule=schedule, first=founding)


def agent_called(word: str, topology: Topology, option: str) -> int:
    """By its name; or else by that in another letter case, by its label, or by its number."""
    names = list(topology.names)
    if word in names:
        return names.index(word)
    typed = word.strip().casefold()
    alike = [agent for agent, name in enumerate(names) if name.casefold() == typed]
    # Beside names that are numbers, such as 1 to m, a number is no agent's place.
    places = not any(name.isdecimal() for name in names)
    for agent in range(topology.agents):
        if typed == topology.label(agent).casefold() or (places and typed == str(agent)):
            alike.append(agent)
    if len(alike) != 1:
        hint = suggestion(word, names) if len(names) <= 20 else f"It has {listed(names)}."
        raise InputError(f"{option}: the topology has no agent '{word}'. {hint}")
    return alike[0]
