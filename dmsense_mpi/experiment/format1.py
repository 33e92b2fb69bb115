"""The upgrade of a `config.yaml` of format 1, on loading."""

from typing import Any


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """With the defaults that it stored as null: no ridge for a table, and 1 as `soft_l1`'s scale.

    A stored file is known by listing every key. It has had a scale and `data.rows` ever since.
    """
    solver, data = document.get("solver"), document.get("data")
    if not (isinstance(solver, dict) and {"init_scale", "init_iterations"} <= solver.keys()):
        return document
    if solver.get("loss") == "soft_l1" and solver.get("loss_scale", 1) is None:
        solver = solver | {"loss_scale": 1.0}
    table = isinstance(data, dict) and data.get("shape") and "rows" not in data
    if table and solver.get("ridge", 0) is None:
        solver = solver | {"ridge": 0.0}
    return document | {"solver": solver}
