"""The one agent loop. Logging, stopping and checkpoints live here, for every method and backend."""

import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, cast

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine import bootstrap, states
from dmsense_mpi.engine.ballot import Ballot, Event, is_finite
from dmsense_mpi.engine.checkpoints import Checkpoints, Snapshot
from dmsense_mpi.engine.problem import Problem
from dmsense_mpi.engine.reports import Reporter, Signal
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.auto.refits import Refits, RefitState
from dmsense_mpi.methods.method import Conclusion, Method, Stage, State, step_size_of
from dmsense_mpi.methods.outer.handover import at_its_rank
from dmsense_mpi.methods.outer.turn import Move
from dmsense_mpi.results.facts import Counters, Ending, Refitted, Status

_REPORT_SECONDS = 0.25  # how stale the progress display and metrics.csv may get
_FIRST_SAVE = 1.0  # in seconds
_AT_RISK, _SPENT = 0.25, 0.01  # shares of the time so far: that a fault may undo, and saves take


class Loop:
    """Runs a method, stage after stage, for the agents in this process."""

    _method: Method[Any]  # that of the stage under way
    _stage: Stage

    def __init__(
        self,
        plan: Plan,
        problem: Problem,
        mix: Mix,
        reporter: Reporter,
        checkpoints: Checkpoints | None,
        stops: Sequence[Callable[[], bool]],  # each tells whether a stop has been asked for
    ) -> None:
        self._plan, self._problem, self._mix = plan, problem, mix
        self._reporter, self._checkpoints, self._stops = reporter, checkpoints, stops
        self._iteration, self._save_took = 0, 0.0
        self._saving = bool(checkpoints and plan.experiment.checkpoint.every != 0)
        self._conclusion: Conclusion | None = None
        self._fitted: Counters | None = None  # at the fit's end, once a bootstrap has begun
        self.terms = Stage()  # how the objective differs from the experiment's, in all stages
        self._enter(plan.method.first_stage(plan.experiment.solver), evaluations=0)
        self._began = self._reported = self._saved = time.perf_counter()

    @np.errstate(all="ignore")  # divergence is reported, once
    def run(self, saved: Snapshot | None) -> Ending:
        """Iterate from the start, or from a checkpoint, until there is a reason to stop."""
        experiment = self._plan.experiment
        save_every = experiment.checkpoint.every
        state = self._restore(saved) if saved else self._begin(self._problem.given)
        status: Status | None = None
        if saved and saved.converged and self.terms is saved.terms:
            state, status = self._end_stage(state, "converged")
        while status is None and self._within_the_limit():
            if self._iteration % experiment.log.every == 0 and not self._fitted:
                self._report(self._counters(), state)
            thorough = self._saving and not self._iteration  # a fault need not wait for a save
            before, state = states.stepped(self._method, state, thorough)
            self._iteration += 1
            save = bool(save_every and self._iteration % save_every == 0)
            if self._ballot.closed():
                events, converged = self._ballot.result()
                status = self._act_on(events, converged, state)
                save |= Event.CHECKPOINT in events
                self._ballot.open(before, state, self._events_due())
            if self._method.unanimous and self._ballot.settled(before, state):
                status = "converged"
            if status == "converged" or (status != "diverged" and self._iteration == self._due):
                state, status = self._end_stage(state, status)
            if save and status is None and self._within_the_limit():
                self._save(state)

        counters = self._counters()
        if status == "interrupted" or (status != "diverged" and save_every != 0):
            self._save(state)
        if "answer" in self._stage.arrays:
            factors = np.stack(self._stage.arrays["answer"])
            state = copy(state)
            vars(state).update(factor=factors, loss=self._problem.own(self.terms).value(factors))
        self._report(self._fitted or counters, state)
        self._reporter.signal(Signal.END)
        if status is None:
            doubts = self._problem.course.doubts_at_the_limit(self._method, self.terms, self._stage)
            self._conclusion = Conclusion(warnings=doubts)
        in_this_job = counters.seconds - (saved.counters.seconds if saved else 0)
        return self._ending(status or "iteration_limit", state, counters, in_this_job)

    def _within_the_limit(self) -> bool:
        """Each refit of a bootstrap has the same limit for itself."""
        return bool(self._fitted) or self._iteration < (
            self._plan.experiment.solver.iterations or 0
        )

    def _begin(self, given: Array | None) -> State:
        if move := self._problem.course.first(self._method, given):
            return self._follow(move)
        return states.started(self._method, given, self._saving)

    def _follow(self, move: Move) -> State:
        self.terms, stage = move.terms, cast(Stage, move.following)
        self._enter(stage, self._method.objective.evaluations, self._streams())
        return states.started(self._method, move.factors, self._saving)

    def _end_stage(self, state: State, status: Status | None) -> tuple[State, Status | None]:
        """Go on with the next stage, or stop at the method's conclusion."""
        at_rest, move = status == "converged", None
        if not self._conclusion:
            move = self._problem.course.after(self._method, self.terms, self._stage, state, at_rest)
        if move and isinstance(move.following, Conclusion):
            self._conclusion = move.following
            self._stage = self._stage.keeping(answer=[*move.factors])
        elif move:
            return self._follow(move), None if at_rest else status
        if self._conclusion and self._plan.experiment.uncertainty:
            state = state if self._fitted else self._begin_bootstrap(state)
            self._show_progress(state)
            if not self._method.settled(state, state):
                return state, None
        return state, self._conclusion.status if self._conclusion else status

    def _begin_bootstrap(self, state: State) -> State:
        self._fitted = self._counters()
        stage = bootstrap.stage_after(self._stage, state, self._plan.experiment.solver)
        return self._follow(Move(self.terms, stage, np.stack(stage.arrays["answer"])))

    def _show_progress(self, state: State) -> None:
        if isinstance(state, RefitState):
            self._reporter.signal(Signal.RESAMPLED, state.finished)

    def _enter(self, stage: Stage, evaluations: int, streams: Sequence[Any] = ()) -> None:
        """Each stage has a method, an objective and a ballot of its own. All else goes on."""
        experiment = self._plan.experiment
        objective = self._problem.objective_for(self.terms, stage)
        objective.evaluations = evaluations
        settings = replace(experiment.solver, **{**self.terms.settings, **stage.settings})
        self._method = self._plan.method(objective, self._mix, settings, experiment.seed)
        self._method.enter_stage(stage)
        if self._fitted:
            self._method = bootstrap.refits_of(self._method, stage, self._problem)
        self._stage, self._ballot = stage, Ballot(self._method)
        self._due = None if stage.patience is None else self._iteration + stage.patience
        for generator, saved in zip(self._generators(), streams, strict=False):
            generator.bit_generator.state = saved

    def _report(self, counters: Counters, state: State) -> None:
        own = states.own_columns(self._method, state) if self._method.log_columns else ()
        self._reporter.add((*counters, state.loss, *own), state.factor)

    def _generators(self) -> list[np.random.Generator]:
        return [self._method.shared_stream, *self._method.random_streams]

    def _streams(self) -> list[Any]:
        return [generator.bit_generator.state for generator in self._generators()]

    def _restore(self, saved: Snapshot) -> State:
        mix, counters = self._mix, saved.counters
        self._iteration, mix.rounds, evaluations, mix.transport.bytes_sent, seconds = counters
        self._began -= seconds
        if saved.inherited:
            return self._take_over(saved)
        self._conclusion, self._fitted, self.terms = saved.conclusion, saved.fitted, saved.terms
        self._enter(saved.stage, evaluations, saved.streams)
        if mix.coded:
            mix.coded.restore(saved.copies)
        self._ballot.restore(saved.header, saved.opened)
        state: Any = states.restored(self._method, saved.state)
        if self._problem.course.constrained and not self.terms.notes:  # the first release's
            self._conclusion = None
            return self._begin(state.factor)
        return self._method.with_room(state) if isinstance(self._method, Refits) else state

    def _take_over(self, saved: Snapshot) -> State:
        """With fewer agents, the stages begin again. What the old ones chose rested on all data."""
        self._iteration = (saved.fitted or saved.counters).iteration
        self._mix.rounds += -self._mix.rounds % len(self._plan.topology.rounds)  # a whole pass
        self._enter(self._stage, saved.counters.gradient_evaluations, saved.streams)
        factors = np.stack(saved.stage.arrays.get("answer", list(saved.state["factor"])))
        return self._begin(at_its_rank(self._method, factors))

    def _act_on(self, events: set[Event], converged: bool, state: State) -> Status | None:
        if self._checkpoints:
            self._checkpoints.ballot_closed(whole_up_to=self._ballot.opened)
        if Event.REPORT in events:
            self._reporter.flush()
            self._show_progress(state)
            self._reported = time.perf_counter()
        if Event.CHECKPOINT in events:
            self._saved = time.perf_counter()
        if Event.DIVERGED in events:
            return "diverged"
        if converged:
            return "converged"
        return "interrupted" if Event.INTERRUPTED in events else None

    def _events_due(self) -> list[Event]:
        now = time.perf_counter()
        due = {
            Event.INTERRUPTED: any(asked() for asked in self._stops),
            Event.REPORT: now - self._reported > _REPORT_SECONDS,
            Event.CHECKPOINT: now - self._saved > self._pause_between_saves(),
        }
        return [event for event in due if due[event]]

    def _pause_between_saves(self) -> float:
        """A run that is to outlive a fault saves early too, while that costs next to nothing."""
        experiment = self._plan.experiment
        if experiment.checkpoint.every is not None:
            return np.inf
        early = max(_FIRST_SAVE, _AT_RISK * (self._saved - self._began), self._save_took / _SPENT)
        return min(
            experiment.checkpoint.seconds, np.inf if experiment.on_failure == "stop" else early
        )

    def _counters(self) -> Counters:
        mix, seconds = self._mix, time.perf_counter() - self._began
        evaluations = self._method.objective.evaluations
        return Counters(self._iteration, mix.rounds, evaluations, mix.transport.bytes_sent, seconds)

    def _save(self, state: State) -> None:
        """The log is written first, so a checkpoint vouches for all the rows before it."""
        if self._checkpoints:
            began = time.perf_counter()
            states.checked(self._method, self._method.step, state, saving=True)
            self._reporter.signal(Signal.SYNC)
            stage = replace(self._stage, patience=self._due and self._due - self._iteration)
            snapshot = Snapshot(
                state=states.arrays_of(state), counters=self._counters(), header=self._mix.header,
                opened=self._ballot.opened, converged=bool(self._conclusion),
                conclusion=self._conclusion, fitted=self._fitted, stage=stage, terms=self.terms,
                streams=self._streams(), copies=self._mix.coded.saved() if self._mix.coded else {},
            )  # fmt: skip
            self._checkpoints.save(snapshot)
            self._saved = time.perf_counter()
            self._save_took = self._saved - began

    def _ending(self, status: Status, state: State, counters: Counters, seconds: float) -> Ending:
        mixing, waiting = self._mix.seconds, self._mix.transport.waiting_seconds
        shares = {"computing": seconds - mixing, "exchanging": mixing - waiting, "waiting": waiting}
        status = status if is_finite(state) else "diverged"
        refitted = None
        if isinstance(state, RefitState) and self._method.settled(state, state):
            refitted = Refitted(state.refits[0], state.unrested)
        return Ending(
            status=status, counters=counters, factors=state.factor, step_size=step_size_of(state),
            seconds=shares, conclusion=self._conclusion, fitted=self._fitted or counters,
            refitted=refitted, chosen=self._problem.course.chosen(self.terms),
        )  # fmt: skip
