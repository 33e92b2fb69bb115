"""What a run says of Z beyond U: a table's two factors, the floor, and the entries asked for."""

from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results import coverage, result
from dmsense_mpi.results.facts import Totals
from dmsense_mpi.results.predictions import Asked, Predictor
from dmsense_mpi.sensing.kind import Answers
from dmsense_mpi.sensing.models import Rectangle, WithFloor
from dmsense_mpi.sensing.nodes import SIDES

_SHRUNK = Diagnostic(
    "shrunk_to_zero",
    "the ridge has shrunk the whole fit to 0: it is too strong, or under ridge: auto, no fit "
    "predicted the held-out measurements better than 0 does.",
)


def answers(
    plan: Plan, totals: Totals, estimate: Array, asked: Asked | None, mean_square: float
) -> Answers:
    """`estimate` is the whole factor, and `mean_square` that of y."""
    model, nodes, unmeasured = totals.model, totals.nodes, totals.unmeasured
    left = right = model.low_rank(estimate)
    values: dict[str, Any] = {"index_base": nodes.index_base or None}
    tables: dict[str, Any] = {}
    warnings: list[Diagnostic] = []
    if isinstance(model, WithFloor):
        values["floor"] = float(model.floor(estimate))
    if isinstance(model, Rectangle):
        measured = (
            estimate if totals.coverage is None else (totals.coverage > 0)[:, None] * estimate
        )
        left, right = model.sides(model.balanced(measured))
        left[unmeasured[0]] = right[unmeasured[1]] = 0  # and not only to rounding
        values["shape"], tables = list(model.shape), {result.LEFT: left, result.RIGHT: right}
        if plan.kind.indexed and not plan.experiment.solver.ridge:
            warnings += coverage.between_entries(totals, left, right, mean_square)
    sides = nodes.table or [nodes], SIDES, result.NAMES, unmeasured
    for side, what, file, places in zip(*sides, strict=False):
        values[f"unmeasured_{what}s"] = side.named_at(places) or None
        if side.names and "predict" in plan.kind.models:
            tables[file] = {"name": np.array(side.names, object)}
    if plan.experiment.solver.ridge and not (left.any() or values.get("floor")) and mean_square:
        warnings.append(_SHRUNK)
    if asked:
        predictor = Predictor(left, right, values.get("floor", 0.0), unmeasured)
        columns = *asked.labels, predictor.values(asked)
        tables[result.PREDICTIONS] = dict(zip(("i", "j", "value"), columns, strict=True))
        warnings += predictor.doubts(asked)
    return Answers(values | {"files": sorted(tables) or None}, tables, warnings)
