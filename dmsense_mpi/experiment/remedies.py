"""A setting that a warning recommends may not go with others that the experiment has."""

from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.settings import Experiment


def with_conditions(warning: Diagnostic, experiment: Experiment) -> Diagnostic:
    """The warning, with the keys that must go for its remedies to be accepted."""
    data, network, solver = experiment.data, experiment.network, experiment.solver
    given = (solver.init or "").lower().endswith((".npy", "given"))
    obstacles: dict[str, dict[str, object]] = {
        "solver.method: auto": {
            "network.compression": network.compression,
            network.unreliable: network.unreliable,
            "solver.options": solver.options,
        },
        "solver.rank: auto": {"solver.init": given},
        "solver.loss: likelihood": {"data.balance": data.balance, "solver.ridge": solver.ridge},
        "set solver.ridge": {"uncertainty": experiment.uncertainty},
        "data.rows: private": {
            "solver.method": solver.method != "auto",
            "solver.loss": solver.loss == "soft_l1",
            "uncertainty": experiment.uncertainty,
            "network.compression": network.compression,
        },
        "raise network.rounds": {"network.target_rho": network.target_rho},
    }
    named = (
        keys for remedy, keys in obstacles.items() if remedy.lower() in warning.message.lower()
    )
    if keys := [key for each in named for key, present in each.items() if present]:
        return warning._replace(message=f"{warning} For that, remove {' and '.join(keys)}.")
    return warning
