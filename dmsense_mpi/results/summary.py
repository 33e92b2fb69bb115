"""What a run concludes: its answers, and the summary with its warnings."""

import math
import platform
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.application import Answers, Application, Solution
from dmsense_mpi.experiment.remedies import with_conditions
from dmsense_mpi.results import result, theory
from dmsense_mpi.results.facts import Ending, Goodness
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.predictions import Predictor
from dmsense_mpi.sensing.measurements import beyond_shot_noise
from dmsense_mpi.sensing.nodes import SIDES
from dmsense_mpi.sensing.totals import Totals
from dmsense_mpi.version import __version__

CLOSE_FIT = 1e-3  # a smaller misfit may be all that a slow method has yet to remove
_MET, _UNBEGUN = 1e-8, 0.99  # misfits. A loss is also level near a small start.
_NEGLIGIBLE = 1e-5  # of the largest eigenvalue: what surplus columns keep under gradient descent
_SEEN = 30.0  # in misfits: the data would show a surplus column of that share, so it is none
_ROUNDING = 1e-13
_NOISE_MARGIN = 3.0
_ERRORS = "consensus_error", "relative_error", "distance", "worst_error"
_SET_UP = "gossip_rounds", "gradient_evaluations", "bytes_sent", "simulated_seconds"
_SYMPTOMS = "rank_too_low", "unconfirmed_minimum"
_SHRUNK = Diagnostic(
    "shrunk_to_zero",
    "the ridge has shrunk the whole fit to 0: it is too strong, or under ridge: auto, no fit "
    "predicted the held-out measurements better than 0 does.",
)


class Due(NamedTuple):
    """What the agents are to test on their own data, once the loop has ended."""

    rank: bool  # whether one more column would fit far better
    rest: bool  # whether a method that does not search has come to rest far from the minimum
    sites: bool  # whether some contradict the others
    axes: Array | None  # whether the data determine a fit with these axes
    application: bool
    target: Array | None  # for that


class Conclusion:
    """The leader's view of a run that has ended."""

    def __init__(self, logger: Logger, endings: list[Ending]) -> None:
        self._logger, self._endings, self.ending = logger, endings, endings[0]
        self._plan, self._totals = logger.plan, logger.totals
        self.status = self.ending.status
        self._factors = np.concatenate([ending.factors.copy() for ending in endings])  # in C order
        if any(ending.status == "diverged" for ending in endings):
            self.status, self._factors = "diverged", logger.last_factors  # the last finite ones
        self.estimate = self._plan.honest(self._factors).mean(axis=0)

    def tests_due(self, parts: list[Goodness]) -> Due:
        """Given how well the estimate fits each process's data."""
        plan, totals, status = self._plan, self._totals, self.status
        self._goodness = Goodness.of_all(parts)
        quality, linear, axes = self._quality, plan.application.linear, None

        # A fit at rest with no column to spare may need more, unless its method has looked.
        level = self._logger.levelled_off and quality["misfit"] < _UNBEGUN
        resting = status == "converged" or (status == "iteration_limit" and level)
        full = quality["misfit"] > CLOSE_FIT and quality["effective_rank"] == quality["rank"]
        rank = resting and linear and full and not plan.method.searches

        rest = (
            status == "converged" and linear and plan.method.iterative and not plan.method.searches
        )

        # Synthetic sites all measure one truth. A run that was cut short on purpose is to be quick.
        ended = (
            resting or status == "stalled" or (status == "iteration_limit" and not plan.limit_named)
        )
        measured = not plan.experiment.data.synthetic and plan.topology.agents > 1
        met = self.ending.optimality == "global" and quality["misfit"] < _MET
        sites = ended and measured and plan.method.iterative and not met

        # Counts have a test of their own, and a ridge settles what the data leave open.
        open_after_a_loss = plan.lost and linear and not (totals.counted or self.ending.ridge)
        if (
            open_after_a_loss
            and status not in ("diverged", "interrupted")
            and quality["effective_rank"]
        ):
            axes = np.linalg.svd(self._roots, full_matrices=False).U[:, : quality["effective_rank"]]
        return Due(
            rank, rest, sites, axes, status != "diverged", plan.application.target(plan.truth)
        )

    def solution(self, findings: Any) -> Solution:
        goodness = self._goodness
        mean_square = goodness.squared_data / goodness.weight
        return Solution(
            self._totals, self.estimate, self._plan.truth, mean_square, goodness.events, findings
        )

    def outcome(
        self, answers: Answers, predictions: Answers, libraries: dict[str, str]
    ) -> result.Outcome:
        """`libraries` holds the versions of those that the backend uses: none, in one process."""
        plan, totals, logger = self._plan, self._totals, self._logger
        answers += self._of_the_entries() + predictions
        status = "stalled" if answers.refuted and self.status == "converged" else self.status
        warnings = [*self.ending.warnings]
        if status not in ("diverged", "interrupted"):
            warnings += answers.warnings
        warnings += self._warnings(status)
        if any(each.code == "site_contradicts" for each in warnings):  # which is the cause of these
            warnings = [each for each in warnings if each.code not in _SYMPTOMS]
        warnings = [with_conditions(warning, plan.experiment) for warning in warnings]
        for warning in warnings:
            logger.progress.warn(warning.message)

        summary: dict[str, Any] = {"format": result.FORMAT, "status": status}
        summary["optimality"] = self.ending.optimality
        summary["backend"] = "mpi" if libraries else "local"
        summary |= self._cost() | logger.lost.values() | self._quality
        summary["sites"] = [
            {"name": name, "measurements": count, "residual_rms": _finite(residual)}
            for name, (count, residual) in zip(
                plan.topology.names, self._goodness.sites, strict=True
            )
        ]
        summary["ridge"], summary["loss_scale"] = self.ending.ridge, self.ending.loss_scale
        if path := self.ending.ridge_path:
            summary["ridge_path"] = [{"ridge": ridge, "holdout_loss": loss} for ridge, loss in path]
        summary |= answers.values
        summary["files"] = sorted(answers.tables.keys() & result.LISTED) or None
        if plan.experiment.log.theory and logger.last_row:
            summary |= theory.landmarks(logger.record.metrics())
        summary["warnings"] = [each.message for each in (*totals.warnings, *warnings)]
        summary["warning_codes"] = [each.code for each in (*totals.warnings, *warnings)]
        summary["seconds_by_process"] = [ending.seconds for ending in self._endings]
        ours = {"dmsense_mpi": __version__, "python": platform.python_version()}
        summary["versions"] = ours | {"numpy": np.__version__} | libraries | plan.digests
        summary = {key: _finite(value) for key, value in summary.items() if value is not None}
        return result.Outcome(summary, self._factor_files() | answers.tables)

    def _factor_files(self) -> dict[str, Array]:
        low_rank = self._totals.model.low_rank
        return {result.ESTIMATE: low_rank(self.estimate), result.FACTORS: low_rank(self._factors)}

    def _of_the_entries(self) -> Answers:
        """What `Result.predict` needs."""
        plan, nodes, unmeasured = self._plan, self._totals.nodes, self._totals.unmeasured
        values: dict[str, Any] = {"index_base": nodes.index_base or None}
        values |= {k: float(v) for k, v in self._totals.model.values(self.estimate).items()}
        tables, warnings = dict[str, Any](), []
        sides = nodes.table or [nodes], SIDES, result.NAMES, unmeasured
        for side, what, file, places in zip(*sides, strict=False):
            values[f"unmeasured_{what}s"] = side.named_at(places) or None
            if side.names and "predict" in plan.application.kind.keys:
                tables[file] = {"name": np.array(side.names, object)}
        vanished = not (self._spectrum.any() or values.get("floor"))
        if plan.experiment.solver.ridge and vanished and self._goodness.squared_data:
            warnings.append(_SHRUNK)
        return Answers(values, tables, warnings)

    def _warnings(self, status: str) -> Iterator[Diagnostic]:
        totals, goodness, application = self._totals, self._goodness, self._plan.application
        solver, rank = self._plan.experiment.solver, self.estimate.shape[1]
        if status == "iteration_limit":
            yield from self._logger.lost.at_the_limit(self.ending.fitted.iteration)
        if solver.loss == "likelihood" and status in ("converged", "stalled"):
            freedom = max(totals.noise_left(self.estimate) * goodness.counts_tested, 1)
            yield from beyond_shot_noise(goodness.chi_squared, freedom)
        if solver.rank == "auto" and rank > 1:  # one column was checked before the run
            yield from application.underdetermined(totals, rank)
        if solver.rank == "auto" and self.ending.optimality == "local" and application.kind.indexed:
            yield from _not_the_nearest(totals, rank)

    def _cost(self) -> dict[str, Any]:
        plan, counters, endings = self._plan, self.ending.counters, self._endings
        first = self._logger.first_row
        return {
            "method": plan.experiment.solver.method,
            "operator": plan.experiment.data.operator,
            "agents": plan.topology.agents,
            "dimension": self._totals.dimension,
            "measurements": self._totals.measurements,
            "iterations": self.ending.fitted.iteration,
            "gradient_evaluations": result.as_count(counters.gradient_evaluations).item(),
            "gossip_rounds": counters.gossip_rounds,
            "bytes_sent": int(sum(np.sum(ending.counters.bytes_sent) for ending in endings)),
            "rho": plan.topology.rho,
            "gossip": plan.schedule.gossip,
            "rounds_per_mix": plan.schedule.rounds,
            "step_size": self.ending.step_size,
            "seconds": max(ending.counters.seconds for ending in endings),
            "simulated_seconds": counters.simulated_seconds,
            **{
                f"setup_{name}": result.as_count(first.get(name, 0)).item()
                for name in (_SET_UP if first.get("iteration") == 0 else ())
            },
            "faulty_agents": [plan.topology.names[agent] for agent in plan.faulty] or None,
        }

    @cached_property
    def _roots(self) -> Array:
        """A factor whose squared singular values are the spectrum to report."""
        model = self._totals.model
        return self._plan.application.comparable(model.roots(model.low_rank(self.estimate)))

    @cached_property
    def _spectrum(self) -> Array:
        return np.linalg.svd(self._roots, compute_uv=False) ** 2

    @cached_property
    def _quality(self) -> dict[str, Any]:
        experiment, goodness, row = self._plan.experiment, self._goodness, self._logger.last_row
        # A ridge has already taken off what noise would give.
        count = math.inf if experiment.solver.ridge else self._totals.independent
        eigenvalues = self._spectrum
        misfit = math.sqrt(goodness.squared_misfit / (goodness.squared_data or 1))
        agents = self._plan.topology.agents
        return {
            "loss": goodness.loss / agents,
            "holdout_loss": goodness.holdout_loss / agents if experiment.data.holdout else None,
            "misfit": misfit,
            **{key: row.get(key) for key in _ERRORS},
            "rank": self.estimate.shape[1],
            "eigenvalues": eigenvalues.tolist(),
            "effective_rank": _effective_rank(eigenvalues, misfit, self._totals.dimension, count),
        }


def predictor_of(application: Application, totals: Totals, estimate: Array) -> Predictor:
    floor = float(totals.model.values(estimate).get("floor", 0.0))
    return Predictor(*application.sides(totals, estimate), floor, totals.unmeasured)


def _effective_rank(eigenvalues: Array, misfit: float, dimension: int, measurements: float) -> int:
    """The number of eigenvalues that are neither negligible nor what noise alone would give.

    `misfit` is ‖predictions − y‖ / ‖y‖. Were all of it noise, a surplus column would fit it with
    an eigenvalue of up to about 2 misfit ‖Z‖_F sqrt(d/N), the edge of a random matrix's spectrum.
    """
    noise = _NOISE_MARGIN * misfit * np.sqrt(dimension / max(measurements, 1))
    negligible = np.clip(_SEEN * misfit, _ROUNDING, _NEGLIGIBLE)
    floor = max(negligible * eigenvalues[0], min(noise, 0.5) * np.linalg.norm(eigenvalues))
    return int((eigenvalues > floor).sum())


def _not_the_nearest(totals: Totals, rank: int) -> Iterator[Diagnostic]:
    """Whoever gives every entry, some of them exact, may want the nearest matrix of any rank."""
    highest = totals.model.highest_rank
    if totals.exact and totals.independent >= totals.model.unknowns(highest, totals.complex_valued):
        yield Diagnostic(
            "not_the_nearest",
            f"rank: auto chose rank {rank}, which best predicts entries that the fit has not "
            "seen. For the matrix that is nearest to the given one, set solver.rank: "
            f"{highest}.",
        )


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
