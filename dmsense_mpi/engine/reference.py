"""`truth: pooled`: before the run, the agents find the fit that its errors are measured against."""

from dataclasses import replace

import numpy as np

from dmsense_mpi.engine.examination import Pool
from dmsense_mpi.engine.setup import Holding
from dmsense_mpi.engine.team import Team
from dmsense_mpi.engine.trials import Trials
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.sensing.totals import Totals

_STALLED = Diagnostic(
    "reference_stalled",
    "data.truth: pooled: the fit of all the data has stalled, so the errors are distances from a "
    "fit that may be wrong. To see why, run these data with solver.method: auto.",
)


@np.errstate(all="ignore")
def with_pooled_truth(
    team: Team, plan: Plan, totals: Totals, holding: Holding | None
) -> tuple[Plan, Totals]:
    """On the leader. Its sums are those of the set-up, and no cost of the method."""
    pool = Pool(team)
    if holding:
        verdict = Trials(holding, pool.total, pool.largest).whole_fit()
        holding.problem.work.evaluations = 0
        verdict = pool.close(verdict and verdict._replace(factors=verdict.factors[:1]))
    else:
        verdict = pool.serve()
    if not team.leads:
        return plan, totals
    truth = totals.model.low_rank(verdict.factors[0]) if verdict else np.zeros(1)
    if not 0 < np.linalg.norm(truth) < np.inf:
        raise InputError(
            "data.truth: pooled: the fit of all the data is zero or does not come to rest, so no "
            "error is relative to it. To see why, run these data with solver.method: auto."
        )
    warnings = [_STALLED] * bool(verdict and verdict.status != "converged")
    return replace(plan, truth=truth), totals._replace(warnings=(*totals.warnings, *warnings))
