"""How far the common estimate is from each agent's exact measurements."""

from collections.abc import Iterator

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.problem import Problem
from dmsense_mpi.methods.method import Stage
from dmsense_mpi.methods.outer.multipliers import tolerated, violations
from dmsense_mpi.results.facts import Violations
from dmsense_mpi.results.violations import MOST_NAMED


@np.errstate(all="ignore")
def violations_of(problem: Problem, terms: Stage, estimate: Array) -> Iterator[Violations]:
    """Those of each agent held here that has any exact measurements."""
    plan, objective = problem.plan, problem.objective
    predictions = objective.measure(np.stack([estimate] * len(problem.parts)))
    own = problem.agents, problem.parts, predictions, terms.arrays["scale"]
    for agent, (share, _), predicted, scale in zip(*own, strict=True):
        if not (share.exact and (rows := np.flatnonzero(share.binding)).size):
            continue
        sizes = violations(predicted, share.y, share.binding)
        unmet = np.flatnonzero(~(sizes <= tolerated(plan.experiment.solver.tolerance) * scale))
        worst = unmet[np.argsort(-sizes[unmet] / scale[unmet], kind="stable")]
        places = share.exact.places[rows[worst]]  # the parts of a complex value have one
        worst = worst[np.sort(np.unique(places, return_index=True)[1])]
        label = plan.topology.label(agent)
        named = [
            (sizes[k] / scale[k], f"{share.exact.where(rows[k])} of {label} by {sizes[k]:.2g}")
            for k in worst[:MOST_NAMED]
        ]
        yield Violations(float(sizes.max()), len(worst), named)
