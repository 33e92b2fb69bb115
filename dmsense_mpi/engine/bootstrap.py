"""The stage that follows a fit under `uncertainty`. Each agent resamples its own data alone."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.problem import WORKING_BLOCKS, Problem
from dmsense_mpi.methods.auto.refits import Refits, RefitState
from dmsense_mpi.methods.auto.search import Searching
from dmsense_mpi.methods.method import Method, Stage
from dmsense_mpi.results.uncertainty import spare_measurements
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.objective import Objective

_WIDEST = 64  # refits under way
_AGENT_BYTES, _NETWORK_BYTES = 2**26, 2**29  # that they may take; one process may hold all agents
_ROW_BYTES = 48  # of a measurement in a resample's loss


class Bootstrap:
    """For a `fit` that has concluded in `stage`, with the estimate as that stage's answer."""

    def __init__(self, problem: Problem, fit: Method[Any], stage: Stage) -> None:
        self._problem, self._fit, self._stage = problem, fit, stage
        self._estimate = np.stack(stage.arrays["answer"])
        totals, wanted = problem.totals, problem.plan.experiment.uncertainty
        self._spare = max(spare_measurements(totals, self._estimate[0]), 1)
        sizes = _ROW_BYTES * np.array(totals.rows) + WORKING_BLOCKS * self._estimate[0].nbytes
        width = min(_WIDEST, _AGENT_BYTES // sizes.max(), _NETWORK_BYTES // sizes.sum())
        self.method = Refits(
            fit.objective, fit.mix, fit.settings, fit.seed,
            cast(Searching[Any], fit), self._resampled, wanted.resamples if wanted else 0,
            max(int(width), 1),
        )  # fmt: skip

    def start(self, gain: Array) -> RefitState:
        """`gain` is the inverse curvature that the fit's last descent found."""
        mix, count = self._fit.mix, self._problem.totals.independent
        pairs = zip(self._fit.objective.losses, self._predicted, strict=True)
        own = [(f.weights @ (p - f.observed) ** 2, f.weights @ f.observed**2) for f, p in pairs]
        sums, gain, estimate = mix.total(np.array(own), gain, self._estimate)
        (residuals, values), agents = sums[0], mix.schedule.topology.agents
        noise = (residuals / (values or 1) * (1 - self._spare / (count + 1))) ** 0.5
        return self.method.after(estimate / agents, gain / agents, noise)

    @cached_property
    def _predicted(self) -> list[Array]:
        return self._fit.objective.measure(self._estimate)

    def _resampled(self, number: int) -> Objective:
        problem, fit = self._problem, self._fit
        inflation, losses = (problem.totals.independent / self._spare) ** 0.5, []
        for agent, (share, _), loss, predicted in zip(
            fit.mix.agents, problem.parts, fit.objective.losses, self._predicted, strict=True
        ):
            rng = stream(fit.seed, f"resample {number}", agent)
            y, weight = share.resampled(predicted, inflation, rng)
            losses.append(replace(loss, observed=y, weights=weight * problem.weight_scale))
        return fit.objective.with_losses(losses)
