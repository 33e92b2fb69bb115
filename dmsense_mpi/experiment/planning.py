"""From an experiment to a `Plan`. One process does this, so only it needs the files."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, located, refuse_first, suggestion
from dmsense_mpi.experiment.lookup import Code, find
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.schema import Experiment
from dmsense_mpi.experiment.truth import read_array, read_truth
from dmsense_mpi.experiment.validation import read_experiment
from dmsense_mpi.methods import METHODS
from dmsense_mpi.methods.starts import STARTS, require_a_step
from dmsense_mpi.network.files import read_topology
from dmsense_mpi.network.generators import generate
from dmsense_mpi.network.settings import Generated
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.sensing.kinds import KINDS
from dmsense_mpi.sensing.synthetic import true_factor

_generate = lru_cache(maxsize=4)(generate)  # a sweep asks for the same graph again and again


def plan_file(path: Path, settings: Mapping[str, Any]) -> Plan:
    """The plan for an experiment file, with the dotted keys in `settings` replaced."""
    return plan_experiment(read_experiment(path, settings), path)


def plan_experiment(experiment: Experiment, path: Path) -> Plan:
    """The plan for an experiment whose paths are relative to the file at `path`."""
    folder, data = path.absolute().parent, experiment.data
    with located(path):
        _require_sources(experiment)
        code = look_up(experiment)
    topology = load_topology(experiment, path)
    given = given_start(experiment, folder)
    truth = read_truth(data.truth, folder) if data.truth else None
    if data.synthetic:
        truth = true_factor(code["operator"].load(), data.synthetic, experiment.seed)
    with located(path):
        return make_plan(experiment, code, topology, folder, given, truth)


def look_up(experiment: Experiment, method: type | None = None) -> dict[str, Code]:
    """What the experiment's names stand for. A caller may hand over the `method` itself."""
    solver, data = experiment.solver, experiment.data
    code = {
        "method": Code("", "", method) if method else find("solver.method", solver.method, METHODS)
    }
    if data.files or data.synthetic:
        code["operator"] = find("data.operator", data.operator, KINDS)
    return code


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
    code: dict[str, Code],
    topology: Topology,
    folder: Path,
    given: Array | None,
    truth: Array | None,
) -> Plan:
    """Check the keys against each other, and fill in the method's own choices."""
    solver, network, method = experiment.solver, experiment.network, code["method"].load()
    if given is None and solver.init not in (None, *STARTS):
        hint = suggestion(str(solver.init), STARTS)
        raise InputError(f"solver.init: '{solver.init}' is no start and no .npy file. {hint}")
    if experiment.log.theory and truth is None:
        raise InputError("log.theory needs a truth: synthetic data, or data.truth")
    if method.fixed_step:
        require_a_step(solver)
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
    return Plan(experiment, code, method.schedule(topology, network), folder, given, truth)


def _require_sources(experiment: Experiment) -> None:
    data = experiment.data
    refuse_first(
        (not (data.synthetic or data.files), "data needs either 'synthetic' or 'files'"),
        (data.synthetic and data.files, "data has both 'synthetic' and 'files'. Remove one."),
        (data.synthetic and data.truth, "synthetic data have their own truth. Remove data.truth."),
        (experiment.network.topology is None, "network.topology is missing"),
    )


def _require_consistent(experiment: Experiment) -> None:
    network, solver = experiment.network, experiment.solver
    refuse_first(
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
            solver.loss_scale and solver.loss != "soft_l1",
            "solver.loss_scale goes with loss: soft_l1 only",
        ),
    )
