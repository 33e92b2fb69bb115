"""`data.shape`, `solver.ridge` and `solver.floor`, checked against the other keys."""

from typing import Any

from dmsense_mpi.errors import refuse_first
from dmsense_mpi.methods.method import Method
from dmsense_mpi.sensing.kind import Kind
from dmsense_mpi.settings import Experiment


def require_possible(experiment: Experiment, kind: Kind, method: type[Method[Any]]) -> None:
    """Refuse by name what cannot go together."""
    data, solver = experiment.data, experiment.solver
    keys = {"data.shape": data.shape, "data.predict": data.predict, "solver.floor": solver.floor}
    kind.require_takes(keys)
    models = {"data.shape": data.shape, "solver.floor": solver.floor, "solver.ridge": solver.ridge}
    used = next((key for key, value in models.items() if value), "")
    beside_shape = {
        "data.dimension, whose place it takes": data.dimension,
        "data.synthetic, whose problems are square": data.synthetic,
        "solver.floor: a rectangular Z has no identity to add": solver.floor,
        "log.theory, which is about a positive semidefinite Z": experiment.log.theory,
        "solver.loss: likelihood, which is for counts": solver.loss == "likelihood",
    }
    beside_ridge = {
        f"solver.loss: {solver.loss}, but with the squared loss only": solver.loss != "squared",
        "data.space or data.anchors, since it would shrink the map": data.space,
        "uncertainty: a bootstrap cannot show by how much it shrinks Z": experiment.uncertainty,
    }
    refuse_first(
        (used and not method.iterative, f"{used} needs an iterative method, not {solver.method}."),
        *((data.shape and v, f"data.shape does not go with {k}.") for k, v in beside_shape.items()),
        *(
            (solver.ridge and v, f"solver.ridge does not go with {k}.")
            for k, v in beside_ridge.items()
        ),
    )
