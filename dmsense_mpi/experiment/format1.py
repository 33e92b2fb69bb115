"""The upgrade of a `config.yaml` of format 1, on loading."""

from typing import Any


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """A map under `soft_l1` stored no `loss_scale` for the scale 1, which was then the default.

    A stored file is known by listing every key, and has had a value there ever since.
    """
    solver = document.get("solver")
    stored = isinstance(solver, dict) and {"init_scale", "init_iterations"} <= solver.keys()
    if (
        stored
        and solver
        and solver.get("loss") == "soft_l1"
        and solver.get("loss_scale", 1) is None
    ):
        return document | {"solver": solver | {"loss_scale": 1.0}}
    return document
