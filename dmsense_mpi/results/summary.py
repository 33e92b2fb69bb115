"""What a run concludes: its answers, and the summary with its warnings."""

import math
import platform
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.methods.method import Conclusion
from dmsense_mpi.results import models, rank, result, theory
from dmsense_mpi.results.counts import beyond_shot_noise
from dmsense_mpi.results.facts import Ending, Fit, Totals, Violations
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.predictions import Asked
from dmsense_mpi.results.uncertainty import share_left, with_error_bars
from dmsense_mpi.results.violations import of_exact
from dmsense_mpi.sensing.kind import Answers
from dmsense_mpi.version import __version__

_CLOSE_FIT = 1e-3  # a smaller misfit may be all that a slow method has yet to remove
_NO_BARS = {
    "iteration_limit": Diagnostic(
        "no_error_bars",
        "there are no error bars, since the fit has not ended. Raise "
        "solver.iterations, and resume.",
    ),
    "zero": Diagnostic("no_error_bars", "there are no error bars, since the fit is zero."),
}


def final_factors(endings: list[Ending], logger: Logger) -> Array:
    """All agents' last iterates; after divergence, their last finite ones in the log."""
    if _status(endings) == "diverged":
        return logger.last_factors
    return np.concatenate([ending.factors for ending in endings])


class Examinations(NamedTuple):
    """What the agents are to hold against their own data, once the loop has ended."""

    rank: bool
    axes: Array | None
    map: bool


def examinations(logger: Logger, endings: list[Ending], fits: list[Fit]) -> Examinations:
    mapped = bool(logger.plan.experiment.data.space) and _status(endings) != "diverged"
    return Examinations(
        _rank_in_doubt(logger, endings, fits), _axes_in_doubt(logger, endings, fits), mapped
    )


def _rank_in_doubt(logger: Logger, endings: list[Ending], fits: list[Fit]) -> bool:
    """Whether the fit is at rest with no column to spare, and its method does not examine it."""
    status = _status(endings)
    resting = status == "converged" or (status == "iteration_limit" and logger.levelled_off)
    if not resting or logger.plan.method.examines_fit or logger.plan.experiment.data.space:
        return False
    quality = _quality(logger, final_factors(endings, logger).mean(axis=0), _pooled(fits))
    return quality["misfit"] > _CLOSE_FIT and quality["effective_rank"] == quality["rank"]


def _axes_in_doubt(logger: Logger, endings: list[Ending], fits: list[Fit]) -> Array | None:
    """After a loss, an orthonormal basis of the fit, which the data may no longer determine.

    Maps and counts have tests of their own, and a ridge settles what the data leave open.
    """
    experiment, model = logger.plan.experiment, logger.totals.model
    tested = experiment.data.space or logger.totals.counted or endings[0].chosen["ridge"]
    if tested or not logger.plan.lost or _status(endings) in ("diverged", "interrupted"):
        return None
    estimate = final_factors(endings, logger).mean(axis=0)
    columns = _quality(logger, estimate, _pooled(fits))["effective_rank"]
    roots = logger.plan.kind.comparable(model.roots(model.low_rank(estimate)))
    return np.linalg.svd(roots, full_matrices=False).U[:, :columns] if columns else None


def conclude(
    logger: Logger, endings: list[Ending], fits: list[Fit], findings: list[Diagnostic],
    mapped: Answers | None, violations: list[Violations], asked: Asked | None,
    libraries: dict[str, str],
) -> result.Outcome:  # fmt: skip
    """`libraries` holds the versions of those that the backend uses: none, in one process."""
    plan, totals = logger.plan, logger.totals
    status, factors = _status(endings), final_factors(endings, logger)
    estimate, fit = factors.mean(axis=0), _pooled(fits)
    low_rank, chosen = totals.model.low_rank, endings[0].chosen
    answers = Answers() if totals.nodes.table else mapped
    answers = answers or plan.kind.answers(low_rank(estimate), plan.truth)
    wanted, refitted = plan.experiment.uncertainty, endings[0].refitted
    if wanted and refitted and np.any(estimate):
        answers = with_error_bars(answers, plan, totals, estimate, refitted, fit.events)
    answers += models.answers(plan, totals, estimate, asked, fit.squared_data / fit.weight)
    answers += of_exact(violations, totals.exact, status, plan.method.iterative)
    status = "stalled" if answers.refuted and status == "converged" else status
    quality = _quality(logger, estimate, fit)
    doubts = [] if status in ("diverged", "interrupted") else list(answers.warnings)
    conclusion = endings[0].conclusion or Conclusion()
    doubts = [*conclusion.warnings, *doubts] if mapped else [*doubts, *conclusion.warnings]
    doubts += findings
    if status == "iteration_limit":
        doubts += logger.lost.at_the_limit(endings[0].fitted.iteration)
    if plan.experiment.solver.loss == "likelihood" and status in ("converged", "stalled"):
        doubts += beyond_shot_noise(fit, share_left(totals, estimate))
    if wanted and "uncertainty" not in answers.values and status not in ("diverged", "interrupted"):
        doubts.append(_NO_BARS["iteration_limit" if status == "iteration_limit" else "zero"])
    solver, width = plan.experiment.solver, estimate.shape[1]
    if solver.rank == "auto" and width > 1 and not solver.ridge:  # one column was checked before
        doubts += rank.too_few_measurements(totals, width)
    if solver.rank == "auto" and conclusion.optimality == "local" and plan.kind.indexed:
        doubts += rank.not_the_nearest(totals, width)
    for warning in doubts:
        logger.progress.say(f"warning: {warning}")

    summary: dict[str, Any] = {"format": result.FORMAT, "status": status}
    summary["optimality"] = conclusion.optimality
    summary["backend"] = "mpi" if libraries else "local"
    summary |= _cost(plan, totals, endings) | logger.lost.values() | quality | chosen
    summary |= answers.values
    if plan.experiment.log.theory and logger.last_row:
        summary |= theory.landmarks(logger.record.metrics())
    summary["warnings"] = [each.message for each in (*totals.warnings, *doubts)]
    summary["warning_codes"] = [each.code for each in (*totals.warnings, *doubts)]
    summary["seconds_by_process"] = [ending.seconds for ending in endings]
    ours = {"dmsense_mpi": __version__, "python": platform.python_version()}
    summary["versions"] = ours | {"numpy": np.__version__} | libraries | plan.digests
    summary = {key: _finite(value) for key, value in summary.items() if value is not None}
    tables: dict[str, Any] = {
        result.ESTIMATE: low_rank(estimate),
        result.FACTORS: low_rank(factors),
    }
    tables |= answers.tables
    if totals.nodes.names and result.COORDINATES in tables:
        names = {"name": np.array(totals.nodes.names, object)}
        tables[result.COORDINATES] = names | dict(tables[result.COORDINATES])
    return result.Outcome(summary, tables)


def _status(endings: list[Ending]) -> str:
    return "diverged" if any(each.status == "diverged" for each in endings) else endings[0].status


def _pooled(fits: list[Fit]) -> Fit:
    return Fit(*map(sum, zip(*fits, strict=True)))


def _cost(plan: Plan, totals: Totals, endings: list[Ending]) -> dict[str, Any]:
    counters, fitted, wanted = endings[0].counters, endings[0].fitted, plan.experiment.uncertainty
    bootstrap = {
        "gossip_rounds": counters.gossip_rounds - fitted.gossip_rounds,
        "seconds": counters.seconds - fitted.seconds,
    }
    return {
        "method": plan.experiment.solver.method,
        "operator": plan.experiment.data.operator,
        "agents": plan.topology.agents,
        "dimension": totals.dimension,
        "measurements": totals.measurements,
        "iterations": fitted.iteration,
        "gradient_evaluations": counters.gradient_evaluations,
        "gossip_rounds": counters.gossip_rounds,
        "bytes_sent": int(sum(np.sum(ending.counters.bytes_sent) for ending in endings)),
        "rho": plan.topology.rho,
        "gossip": plan.schedule.gossip,
        "rounds_per_mix": plan.schedule.rounds,
        "step_size": endings[0].step_size,
        "seconds": max(ending.counters.seconds for ending in endings),
        "bootstrap": asdict(wanted) | bootstrap if wanted else None,
    }


def _quality(logger: Logger, estimate: Array, fit: Fit) -> dict[str, Any]:
    plan, row = logger.plan, logger.last_row
    # A ridge has already taken off what noise would give.
    count = math.inf if plan.experiment.solver.ridge else logger.totals.independent
    roots = logger.totals.model.roots(logger.totals.model.low_rank(estimate))
    eigenvalues = np.linalg.svd(plan.kind.comparable(roots), compute_uv=False) ** 2
    misfit, agents = math.sqrt(fit.squared_misfit / (fit.squared_data or 1)), plan.topology.agents
    return {
        "loss": fit.loss / agents,
        "holdout_loss": fit.holdout_loss / agents if plan.experiment.data.holdout else None,
        "misfit": misfit,
        **{key: row.get(key) for key in ("consensus_error", "relative_error", "distance")},
        "rank": estimate.shape[1],
        "eigenvalues": eigenvalues.tolist(),
        "effective_rank": rank.effective_rank(eigenvalues, misfit, len(roots), count),
    }


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
