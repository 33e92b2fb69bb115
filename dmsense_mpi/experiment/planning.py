"""From an experiment to a `Plan`. Only rank 0 does this, so only it needs the files."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, located, suggestion
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.schema import Experiment, Generated
from dmsense_mpi.experiment.truth import load_truth, read_array
from dmsense_mpi.experiment.validation import read_experiment
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.registry import METHODS
from dmsense_mpi.methods.starts import STARTS
from dmsense_mpi.network.files import read_topology
from dmsense_mpi.network.generators import generate
from dmsense_mpi.network.topology import Topology

_generate = lru_cache(maxsize=4)(generate)  # a sweep asks for the same graph again and again


def plan_file(path: Path, settings: dict[str, Any]) -> Plan:
    """The plan for an experiment file, with the dotted keys in `settings` replaced."""
    return plan_experiment(read_experiment(path, settings), path)


def plan_experiment(experiment: Experiment, path: Path) -> Plan:
    """The plan for an experiment whose paths are relative to the file at `path`."""
    folder = path.absolute().parent
    with located(path):
        _require_sources(experiment)
    topology = load_topology(experiment, path)
    given = given_start(experiment, folder)
    truth = load_truth(experiment.data, experiment.seed, folder)
    with located(path):
        return make_plan(experiment, topology, folder, given, truth)


def given_start(experiment: Experiment, folder: Path) -> Array | None:
    """The factors in the file that `solver.init` names, if it names one."""
    init = experiment.solver.init
    return read_array(folder / init) if init and init.lower().endswith(".npy") else None


def load_topology(experiment: Experiment, path: Path) -> Topology:
    """The topology that the experiment in the file at `path` names or describes."""
    source = experiment.network.topology
    if not isinstance(source, Generated):
        return read_topology(path.parent / str(source))
    with located(f"{path}: network.topology"):
        return _generate(replace(source, seed=experiment.seed) if source.seed is None else source)


def make_plan(
    experiment: Experiment,
    topology: Topology,
    folder: Path,
    given: Array | None,
    truth: Array | None,
    method: type[Method[Any]] | None = None,
) -> Plan:
    """Check the keys against each other, and fill in the method's own choices."""
    solver, network = experiment.solver, experiment.network
    method = method or METHODS.get(solver.method)
    if method is None:
        hint = suggestion(solver.method, METHODS)
        raise InputError(f"solver.method: unknown method '{solver.method}'. {hint}")
    if given is None and solver.init not in (None, *STARTS):
        hint = suggestion(str(solver.init), STARTS)
        raise InputError(f"solver.init: '{solver.init}' is no start and no .npy file. {hint}")
    _require_consistent(experiment)
    solver = replace(
        solver,
        init=solver.init or method.init,
        iterations=method.iterations if solver.iterations is None else solver.iterations,
        loss_scale=solver.loss_scale or (1.0 if solver.loss == "soft_l1" else None),
    )
    gossip = network.gossip or ("plain" if network.link_failure else method.gossip)
    network = replace(network, gossip=gossip)
    experiment = replace(experiment, solver=solver, network=network)
    return Plan(experiment, method, method.schedule(topology, network), folder, given, truth)


def _require_sources(experiment: Experiment) -> None:
    data = experiment.data
    _refuse_first(
        (not (data.synthetic or data.files), "data needs either 'synthetic' or 'files'"),
        (data.synthetic and data.files, "data has both 'synthetic' and 'files'. Remove one."),
        (data.synthetic and data.truth, "synthetic data have their own truth. Remove data.truth."),
        (
            data.truth and bool(data.truth.factor) == bool(data.truth.matrix),
            "data.truth needs either 'factor' or 'matrix'",
        ),
        (experiment.network.topology is None, "network.topology is missing"),
    )


def _require_consistent(experiment: Experiment) -> None:
    network, solver = experiment.network, experiment.solver
    _refuse_first(
        (
            network.target_rho and network.rounds != "auto",
            "network.target_rho takes the place of network.rounds. Remove one.",
        ),
        (
            network.link_failure and network.gossip == "chebyshev",
            "network.link_failure goes with gossip: plain only. When links fail, Chebyshev "
            "gossip makes the agents' disagreement grow.",
        ),
        (
            solver.loss == "likelihood"
            and solver.step_size == "auto"
            and solver.method in ("dgd2", "tracking"),
            "no fixed step suits the likelihood near a small start. Use solver.method: auto, or "
            "set solver.step_size and solver.init yourself.",
        ),
        (
            solver.loss_scale and solver.loss != "soft_l1",
            "solver.loss_scale goes with loss: soft_l1 only",
        ),
    )


def _refuse_first(*faults: tuple[object, str]) -> None:
    for present, message in faults:
        if present:
            raise InputError(message)
