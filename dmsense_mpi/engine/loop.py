"""The one agent loop. Logging, stopping and checkpoints live here, for every method and backend."""

import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine import states
from dmsense_mpi.engine.ballot import HEADER_WIDTH, Ballot, Event, is_finite
from dmsense_mpi.engine.checkpoints import Checkpoints, Snapshot
from dmsense_mpi.engine.journal import Entry, Origin, Position, replay, signature_of
from dmsense_mpi.engine.reports import Reporter, Signal
from dmsense_mpi.engine.setup import Holding
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.gossip.links import CLOCK
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.methods.method import Method, State, step_size_of
from dmsense_mpi.methods.strategies import Choices, Descent, Fit, Search, Strategy, Verdict
from dmsense_mpi.results.facts import Counters, Ending, Status
from dmsense_mpi.sensing.problem import Problem

_REPORT_SECONDS = 0.25  # how stale the progress display and metrics.csv may get
_FIRST_SAVE = 1.0  # in seconds
_AT_RISK, _SPENT = 0.25, 0.01  # shares of the time so far: that a fault may undo, and saves take

_BEHIND = Diagnostic(
    "search_restarted",
    "the resumed search had to choose its ridge or rank again, and has not finished that. This is "
    "the fit from before the resume. Raise solver.iterations, and resume.",
)

T = TypeVar("T")
# A strategy that follows the fit, given its problem, its factors and its last state. It has one
# descent, which is not logged, has no limit on iterations, and counts in `state.finished`.
Sequel = Callable[[Search, Problem, Array, State], Strategy[Any]]


class Loop:
    """Runs the descents that the strategies ask for, for the agents in this process."""

    search: Search
    answer: State  # once it has run
    _origin: Origin
    _descent: Descent  # the one under way, with its method, state and ballot
    _method: Method[Any]
    _state: State
    _ballot: Ballot

    def __init__(
        self,
        plan: Plan,
        holding: Holding,
        mix: Mix,
        reporter: Reporter,
        checkpoints: Checkpoints | None,
        stops: Sequence[Callable[[], bool]],  # each tells whether a stop has been asked for
    ) -> None:
        self._plan, self._holding, self._mix = plan, holding, mix
        self._reporter, self._stops = reporter, stops
        self._checkpoints = checkpoints
        self._saving = bool(checkpoints and plan.experiment.checkpoint.every != 0)
        self._iteration, self._save_due, self._save_took = 0, False, 0.0
        self._stopped: Status | None = None  # by a vote
        self._verdict: Verdict | None = None
        self._fit_ended: Counters | None = None  # at the fit's end, once a sequel has begun
        self._began = self._reported = self._saved = time.perf_counter()
        mix.header = np.zeros(HEADER_WIDTH)
        holding.problem.work.timer = mix.clock.compute if mix.clock else None

    @np.errstate(all="ignore")  # divergence is reported, once
    def run(self, saved: Snapshot | None, sequel: Sequel | None) -> Ending:
        """Iterate from the start, or from a checkpoint, until there is a reason to stop."""
        earlier = saved.counters.seconds if saved else 0
        self._began -= earlier
        if saved and saved.verdict and not saved.after_a_loss:
            self._take_up_verdict(saved)
        else:
            beginning = Origin(Position(0, None), Choices())
            self._verdict = self._follow(self._resume(saved) if saved else self._start(beginning))
            if self._verdict:
                self._begin_journal(Origin(Position.of(self.search), self.search.choices))
        status: Status | None = self._verdict.status if self._verdict else None
        found = None
        if self._verdict and sequel and status != "diverged":
            found = self._follow_sequel(sequel, self._verdict, saved)
            status = status if found else None
        status = status or self._stopped or "iteration_limit"

        counters = self._counters()
        moved = not saved or saved.after_a_loss or self._iteration > saved.counters.iteration
        if moved and (status == "interrupted" or (status != "diverged" and self._saving)):
            self._save()
        return self._end(status, counters, counters.seconds - earlier, found)

    # Following a strategy.

    def _fitting(self, origin: Origin) -> Strategy[Verdict]:
        """The strategy of the fit, at its top."""
        self._search_from(origin)
        return self._holding.strategy(self.search, origin.inherited)

    def _search_from(self, origin: Origin) -> None:
        experiment, geometry = self._plan.experiment, self._plan.application.geometry
        self._origin, choices = origin, deepcopy(origin.choices)
        self.search = Search(
            self._plan.method, geometry, self._mix, experiment.solver, experiment.seed, choices
        )
        origin.position.restore(self.search)

    def _start(self, origin: Origin) -> Strategy[Verdict]:
        self._begin_journal(origin)
        self._begin(next(strategy := self._fitting(origin)))
        return strategy

    def _follow(self, strategy: Strategy[T]) -> T | None:
        """From the descent under way to the strategy's result, unless the run stops before."""
        while (at_rest := self._descend()) is not None:
            # A copy lies in memory as the journal's does, so all that follows rounds alike.
            factors, step_size = self._state.factor.copy(), step_size_of(self._state)
            if self._checkpoints and not self._fit_ended:
                signature, position = signature_of(self._descent), Position.of(self.search)
                kept = states.arrays_of(self._state) if self._descent.remembered else {}
                entry = Entry(signature, factors, at_rest, step_size, position, kept)
                self._checkpoints.record(entry)
            fit = Fit(self.search, self._descent, factors, at_rest, step_size, self._state)
            try:
                descent = strategy.send(fit)
            except StopIteration as end:
                return end.value
            self._begin(descent)
        return None

    def _follow_sequel(self, sequel: Sequel, verdict: Verdict, saved: Snapshot | None) -> Any:
        under_way = saved if self._fit_ended else None
        self._fit_ended = self._fit_ended or self._counters()
        problem = self._holding.problem_under(self.search.choices)
        descent = next(strategy := sequel(self.search, problem, verdict.factors, self._state))
        if under_way:
            self._continue(descent, under_way)
        else:
            self._begin(descent)
        self._show_progress()
        found = self._follow(strategy)
        self._show_progress()
        return found

    def _begin_journal(self, origin: Origin) -> None:
        self._origin = origin
        if self._checkpoints:
            self._checkpoints.begin_journal()

    # Resuming.

    def _resume(self, saved: Snapshot) -> Strategy[Verdict]:
        """Replay the fit's strategy. If that fails, start it afresh with the best fit so far."""
        position, choices = Position(saved.counters.gossip_rounds, saved.streams), Choices()
        if not saved.after_a_loss:  # after one, what was chosen had rested on the lost data too
            strategy = self._fitting(saved.origin)
            alive = partial(self._reporter.signal, Signal.ALIVE)
            if descent := replay(strategy, self.search, saved.journal, saved.signature, alive):
                self._continue(descent, saved)
                return strategy
            self._reporter.signal(Signal.AFRESH)
            position = position._replace(streams=saved.origin.position.streams)
            choices = saved.choices if saved.choices.ridge_chosen else choices

        self._count_from(saved)
        self._iteration = (saved.fitted or saved.counters).iteration
        passes = -position.rounds % len(self._plan.topology.rounds)  # to a whole pass of a sequence
        best = saved.verdict.factors if saved.verdict else saved.best
        best = saved.state["factor"] if best is None else best
        return self._start(
            Origin(position._replace(rounds=position.rounds + passes), choices, best)
        )

    def _take_up_verdict(self, saved: Snapshot) -> None:
        self._verdict, self._fit_ended = saved.verdict, saved.fitted
        self._search_from(saved.origin)
        self._count_from(saved)
        if saved.fitted:
            self._state = State(saved.state["factor"], saved.state["loss"])
        else:
            self._state = self._holding.last_state(saved.state)

    def _continue(self, descent: Descent, saved: Snapshot) -> None:
        self._count_from(saved)
        Position(saved.counters.gossip_rounds, saved.streams).restore(self.search)
        self._enter(descent, saved.patience)
        self._mix.links.restore(saved.copies)
        self._ballot.restore(saved.header, saved.opened)
        self._state = states.restored(type(self._method), saved.state)

    def _count_from(self, saved: Snapshot) -> None:
        mix, work, counters = self._mix, self._holding.problem.work, saved.counters
        self._iteration, mix.rounds, work.evaluations, mix.transport.bytes_sent, *_ = counters
        if mix.clock and saved.after_a_loss:  # the others go on together
            mix.clock.now = np.full_like(mix.clock.now, counters.simulated_seconds)
        elif mix.clock:
            mix.clock.now = saved.copies[CLOCK][0]

    # One descent.

    def _begin(self, descent: Descent) -> None:
        self._enter(descent, descent.patience)
        self._mix.links.iteration = self._iteration
        self._state = states.started(self._method, descent.start, self._saving)

    def _enter(self, descent: Descent, patience: int | None) -> None:
        self._descent, self._method = descent, self.search.method_for(descent)
        self._holding.require_memory(self._method.settings.columns)
        self._ballot = Ballot(self._method)
        self._mix.links.begin_descent()
        self._due = None if patience is None else self._iteration + patience

    def _descend(self) -> bool | None:
        """Whether the descent has ended at rest. None if the run stops before it ends."""
        experiment, method, ballot = self._plan.experiment, self._method, self._ballot
        limit, save_every = experiment.solver.iterations or 0, experiment.checkpoint.every
        if self._fit_ended and method.settled(self._state, self._state):
            return True
        while not self._stopped and (self._fit_ended or self._iteration < limit):
            if self._save_due:
                self._save()
            if self._iteration % experiment.log.every == 0 and not self._fit_ended:
                self._report(self._counters(), self._state)
            thorough = self._saving and not self._iteration  # a fault need not wait for a save
            self._mix.links.iteration = self._iteration
            before, self._state = states.stepped(method, self._state, thorough)
            self._iteration += 1
            self._save_due = bool(save_every and self._iteration % save_every == 0)
            converged = False
            if ballot.closed():
                events, converged = ballot.result()
                self._act_on(events)
                ballot.open(before, self._state, self._events_due())
                converged = converged and ballot.borne_out(before, self._state)
            converged = converged or (method.unanimous and ballot.settled(before, self._state))
            if self._stopped != "diverged" and (converged or self._iteration == self._due):
                return converged
        return None

    def _act_on(self, events: set[Event]) -> None:
        if self._checkpoints:
            self._checkpoints.ballot_closed(whole_up_to=self._ballot.opened)
        if Event.REPORT in events:
            self._reporter.flush()
            self._show_progress()
            self._reported = time.perf_counter()
        if Event.CHECKPOINT in events:
            self._save_due, self._saved = True, time.perf_counter()
        if Event.DIVERGED in events:
            self._stopped = "diverged"
        elif Event.INTERRUPTED in events:
            self._stopped = "interrupted"

    def _events_due(self) -> list[Event]:
        now = time.perf_counter()
        due = {
            Event.INTERRUPTED: any(asked() for asked in self._stops),
            Event.REPORT: now - self._reported > _REPORT_SECONDS,
            Event.CHECKPOINT: now - self._saved > self._pause_between_saves(),
        }
        return [event for event in due if due[event]]

    # Logging and saving.

    def _counters(self) -> Counters:
        mix, seconds = self._mix, time.perf_counter() - self._began
        evaluations = self._holding.problem.work.evaluations
        counts = self._iteration, mix.rounds, evaluations, mix.transport.bytes_sent
        return Counters(*counts, seconds, float(mix.clock.now.max()) if mix.clock else 0.0)

    def _report(self, counters: Counters, state: State) -> None:
        method = self.search.method
        own = states.own_columns(method, state) if method.log_columns else ()
        self._reporter.add((*counters, state.loss, *own), self._holding.report(state, self._mix))

    def _show_progress(self) -> None:
        if self._fit_ended:
            self._reporter.signal(Signal.PROGRESS, cast(Any, self._state).finished)

    def _pause_between_saves(self) -> float:
        """A run that is to outlive a fault saves early too, while that costs next to nothing."""
        experiment = self._plan.experiment
        if experiment.checkpoint.every is not None:
            return np.inf
        early = max(_FIRST_SAVE, _AT_RISK * (self._saved - self._began), self._save_took / _SPENT)
        return min(
            experiment.checkpoint.seconds, np.inf if experiment.on_failure == "stop" else early
        )

    def _save(self) -> None:
        """The log is written first, so a checkpoint vouches for all the rows before it."""
        self._save_due = False
        if not self._checkpoints:
            return
        began, mix = time.perf_counter(), self._mix
        states.checked(self._method, self._method.step, self._state, saving=True)
        self._reporter.signal(Signal.SYNC)
        snapshot = Snapshot(
            counters=self._counters(),
            origin=self._origin,
            choices=self.search.choices,
            verdict=self._verdict,
            fitted=self._fit_ended,
            signature=signature_of(self._descent),
            best=self._best(),
            patience=self._due and self._due - self._iteration,
            state=states.arrays_of(self._state),
            streams=Position.of(self.search).streams,
            header=mix.header,
            opened=self._ballot.opened,
            copies=mix.links.saved(),
        )
        self._checkpoints.save(snapshot)
        self._saved = time.perf_counter()
        self._save_took = self._saved - began

    def _best(self) -> Array | None:
        """The factors that count if the run ends now, unless they are the descent's own."""
        earlier = self.search.earlier_fit
        return self._descent.best if earlier is None else earlier

    def _end(self, status: Status, counters: Counters, seconds: float, found: Any) -> Ending:
        """Log the answer as the last row. `seconds` are those of this job."""
        state, verdict, choices = self._state, self._verdict, self.search.choices
        behind = not verdict and self.search.earlier_fit is not None
        if behind and not choices.ridge_chosen:
            choices.ridge = choices.ridge_path = None  # which are not those of the answer
        factors = verdict.factors if verdict else self._best()
        state = self.answer = self._holding.state_at(factors, state, self.search)
        self._report(self._fit_ended or counters, state)
        self._reporter.signal(Signal.END)

        unfinished: Sequence[Diagnostic] = ()
        if status == "iteration_limit":
            unfinished = [_BEHIND] if behind else self._descent.unfinished
        ridge = self.search.settings.ridge
        mixing, waiting = self._mix.seconds, self._mix.transport.waiting_seconds
        return Ending(
            status=status if is_finite(state) else "diverged",
            optimality=verdict.optimality if verdict else None,
            warnings=verdict.warnings if verdict else unfinished,
            factors=state.factor,
            step_size=step_size_of(state),
            ridge=choices.ridge if ridge == "auto" else ridge,
            ridge_path=choices.ridge_path,
            loss_scale=choices.loss_scale,
            counters=counters,
            fitted=self._fit_ended or counters,
            seconds={
                "computing": seconds - mixing,
                "exchanging": mixing - waiting,
                "waiting": waiting,
            },
            sequel=found,
        )
