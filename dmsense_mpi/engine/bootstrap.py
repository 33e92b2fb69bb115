"""The stage that follows a fit under `uncertainty`. Each agent resamples its own data alone."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from dmsense_mpi.engine.problem import WORKING_BLOCKS, Problem
from dmsense_mpi.methods.auto.refits import Refits
from dmsense_mpi.methods.auto.search import Searching
from dmsense_mpi.methods.method import Method, Stage
from dmsense_mpi.results.facts import Totals
from dmsense_mpi.results.uncertainty import share_left
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.objective import Objective
from dmsense_mpi.settings import Solver

_WIDEST = 64  # refits under way
_AGENT_BYTES, _NETWORK_BYTES = 2**26, 2**29  # that they may take; one process may hold all agents
_ROW_BYTES = 48  # of a measurement in a resample's loss


def stage_after(last: Stage, state: Any, solver: Solver) -> Stage:
    """The fit's last stage, at its answer's rank, and with the gain that its descent found."""
    own = {"rank": last.arrays["answer"][0].shape[1], "tolerance": solver.tolerance}
    arrays = {**last.arrays, "gain": state.gain}
    return replace(last, settings={**last.settings, **own}, arrays=arrays, patience=None)


def batch_of(totals: Totals, block: int, resamples: int) -> tuple[int, int]:
    """How many refits of `block` bytes are under way, and the most that one takes on an agent."""
    sizes = _ROW_BYTES * np.array(totals.rows) + WORKING_BLOCKS * block
    width = min(resamples, _WIDEST, _AGENT_BYTES // sizes.max(), _NETWORK_BYTES // sizes.sum())
    return max(int(width), 1), int(sizes.max())


def refits_of(fit: Method[Any], stage: Stage, problem: Problem) -> Refits:
    """The method of that stage."""
    totals, wanted, objective = problem.totals, problem.plan.experiment.uncertainty, fit.objective
    estimate = np.stack(stage.arrays["answer"])
    predictions = objective.measure(estimate)
    left = share_left(totals, estimate[0])

    def resampled(number: int) -> Objective:
        losses = []
        own = zip(fit.mix.agents, problem.parts, objective.losses, predictions, strict=True)
        for agent, (share, _), loss, predicted in own:
            rng = stream(fit.seed, f"resample {number}", agent)
            y, weight = share.resampled(predicted, left**-0.5, rng)
            losses.append(replace(loss, observed=y, weights=weight * problem.weight_scale))
        return objective.with_losses(losses)

    count = wanted.resamples if wanted else 0
    return Refits(
        objective, fit.mix, fit.settings, fit.seed, cast(Searching[Any], fit), resampled,
        count, width=batch_of(totals, estimate[0].nbytes, count)[0],
        gain=np.array(stage.arrays["gain"]), absorbed=1 - left,
    )  # fmt: skip
