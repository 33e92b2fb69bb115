"""One run from start to end, as every process of a team goes through it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.ballot import is_finite
from dmsense_mpi.engine.checkpoints import Checkpoints, Snapshot, whole_generations
from dmsense_mpi.engine.loop import Loop
from dmsense_mpi.engine.problem import Problem, Totals, assemble
from dmsense_mpi.engine.reports import Ending, Fit, Layout, Reporter
from dmsense_mpi.engine.team import Team
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results.destination import Destination
from dmsense_mpi.results.progress import Progress
from dmsense_mpi.sensing import source
from dmsense_mpi.sensing.measurements import Measurements

if TYPE_CHECKING:
    from dmsense_mpi.results.summary import Recorder

Loader = Callable[[Plan, Sequence[int]], Sequence[Measurements]]


def load_shares(plan: Plan, agents: Sequence[int]) -> Sequence[Measurements]:
    """These agents' measurements, from the experiment's files or generator."""
    if not agents:
        return []
    experiment = plan.experiment
    return source.load(experiment.data, experiment.seed, agents, plan.topology.names, plan.folder)


class Job:
    """Set-up, the agents' loop, and the final collection. Only the leader has a `Recorder`."""

    _plan: Plan
    _recorder: "Recorder"

    def __init__(
        self,
        team: Team,
        destination: Destination,
        progress: Progress | None = None,
        interrupted: Callable[[], bool] = lambda: False,
    ) -> None:
        self._team, self._destination, self._interrupted = team, destination, interrupted
        self._progress = progress or Progress()

    def run(
        self, make_plan: Callable[[], Plan], load: Loader = load_shares
    ) -> tuple[Path, dict[str, Any]]:
        """The results folder and its summary. Only the leader calls `make_plan`."""
        team = self._team
        self._share_plan(make_plan)
        plan = self._plan
        team.assign(plan)
        totals, problem = assemble(team, plan, team.together(lambda: load(plan, team.agents)))
        layout = Layout(
            plan.topology.agents, totals.dimension, plan.experiment.solver.rank, totals.dtype
        )

        # Nothing on disk changes until the input has proved sound.
        out = team.lead(lambda: self._make_recorder(totals, layout))
        checkpoints = Checkpoints(out, plan, team.agents, problem.fingerprints if problem else [])
        saved = self._go_back_to_checkpoint(checkpoints)

        channel = team.channel(layout.length, lambda batch: self._recorder.logger.deliver(batch))
        with team.running(plan):
            if problem:
                reporter = Reporter(channel, layout, len(team.agents))
                ending = self._iterate(problem, reporter, checkpoints, saved)
            else:
                team.serve()
            estimate = team.decide(
                [ending] if problem else [], lambda e: self._recorder.estimate(e)
            )
            fits = [_fit(problem, estimate)] if problem else []
            return out, team.decide(fits, lambda fits: self._recorder.conclude(fits, team.backend))

    def _share_plan(self, make_plan: Callable[[], Plan]) -> None:
        def plan_without_truth() -> Plan:
            self._plan = make_plan()
            self._destination.require_free()
            return replace(self._plan, truth=None)

        shared = self._team.lead(plan_without_truth)
        if not self._team.leads:
            self._plan = shared

    def _make_recorder(self, totals: Totals, layout: Layout) -> Path:
        from dmsense_mpi.results.summary import Recorder  # other ranks need none of its imports

        self._recorder = Recorder(self._plan, totals, layout, self._destination, self._progress)
        return self._recorder.out

    def _go_back_to_checkpoint(self, checkpoints: Checkpoints) -> Snapshot | None:
        """Take the folder back to the newest generation that all agents have, or to the start."""
        team, resume = self._team, self._destination.resume
        own = team.together(checkpoints.readable if resume else lambda: [set[int]()])
        whole = team.decide(own, lambda sets: whole_generations(sets, self._plan.topology))
        team.lead(lambda: self._recorder.begin(whole[-1] if whole else None))
        team.together(lambda: checkpoints.keep_only(whole))
        return checkpoints.load(whole[-1]) if whole and team.agents else None

    def _iterate(
        self, problem: Problem, reporter: Reporter, checkpoints: Checkpoints, saved: Snapshot | None
    ) -> Ending:
        experiment, mix = self._plan.experiment, self._team.connect(self._plan)
        method = self._plan.method(problem.objective, mix, experiment.solver, experiment.seed)
        loop = Loop(method, experiment, reporter, checkpoints, self._interrupted)
        status, state, counters = loop.run(problem.given, saved)
        in_this_job = counters.seconds - (saved.counters.seconds if saved else 0)
        seconds = {
            "computing": in_this_job - mix.seconds,
            "exchanging": mix.seconds - mix.waiting_seconds,
            "waiting": mix.waiting_seconds,
        }
        step_size = float(state.step_size.flat[0]) if hasattr(state, "step_size") else None
        return Ending(
            status if is_finite(state) else "diverged", counters, state.factor, step_size, seconds
        )


def _fit(problem: Problem, estimate: Array) -> Fit:
    objective, held_out = problem.objective, problem.held_out
    factors = np.broadcast_to(estimate, (len(objective.losses), *estimate.shape))
    with np.errstate(all="ignore"):
        pairs = list(zip(objective.losses, objective.measure(factors), strict=True))
        return Fit(
            sum(loss(predicted)[0] for loss, predicted in pairs),
            float(held_out.value(factors).sum()) if held_out else 0.0,
            float(
                sum(loss.weights @ (predicted - loss.observed) ** 2 for loss, predicted in pairs)
            ),
            float(sum(loss.weights @ loss.observed**2 for loss, _ in pairs)),
        )
