"""The one agent loop. Logging, stopping and checkpoints live here, for every method and backend."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.ballot import Ballot, Event
from dmsense_mpi.engine.checkpoints import Checkpoints, Snapshot
from dmsense_mpi.engine.reports import END, SYNC, Counters, Reporter, Status
from dmsense_mpi.experiment.schema import Experiment
from dmsense_mpi.methods.method import Method, State

_REPORT_SECONDS = 0.25  # how stale the progress display and metrics.csv may get


class Loop:
    """Runs a method for the agents in this process."""

    def __init__(
        self,
        method: Method[Any],
        experiment: Experiment,
        reporter: Reporter,
        checkpoints: Checkpoints,
        interrupted: Callable[[], bool],
    ) -> None:
        self._method, self._experiment = method, experiment
        self._reporter, self._checkpoints, self._interrupted = reporter, checkpoints, interrupted
        self._ballot = Ballot(method)
        self._iteration = 0
        self._began = self._reported = self._saved = time.perf_counter()

    def run(self, given: Array | None, saved: Snapshot | None) -> tuple[Status, State, Counters]:
        """Iterate from the start, or from a checkpoint, until there is a reason to stop."""
        experiment, ballot = self._experiment, self._ballot
        limit, save_every = experiment.solver.iterations or 0, experiment.checkpoint.every
        with np.errstate(all="ignore"):  # divergence is reported, once
            state = self._restore(saved) if saved else self._method.start(given)
            status: Status | None = "converged" if saved and saved.converged else None
            while status is None and self._iteration < limit:
                if self._iteration % experiment.log.every == 0:
                    self._reporter.add(self._counters(), state)
                before, state = state, self._method.step(state)
                self._iteration += 1
                save = bool(save_every and self._iteration % save_every == 0)
                if ballot.closed():
                    events, converged = ballot.result()
                    status = self._act_on(events, converged)
                    save |= Event.CHECKPOINT in events
                    ballot.open(before, state, self._events_due())
                if save and status is None and self._iteration < limit:
                    self._save(state, converged=False)

        counters = self._counters()
        if status == "interrupted" or (status != "diverged" and save_every != 0):
            self._save(state, converged=status == "converged")
        self._reporter.add(counters, state)
        self._reporter.finish(END)
        return status or "iteration_limit", state, counters

    def _act_on(self, events: set[Event], converged: bool) -> Status | None:
        self._checkpoints.ballot_closed(whole_up_to=self._ballot.opened)
        if Event.REPORT in events:
            self._reporter.flush()
            self._reported = time.perf_counter()
        if Event.CHECKPOINT in events:
            self._saved = time.perf_counter()
        if Event.DIVERGED in events:
            return "diverged"
        if converged:
            return "converged"
        return "interrupted" if Event.INTERRUPTED in events else None

    def _events_due(self) -> list[Event]:
        now, checkpoint = time.perf_counter(), self._experiment.checkpoint
        due = {
            Event.INTERRUPTED: self._interrupted(),
            Event.REPORT: now - self._reported > _REPORT_SECONDS,
            Event.CHECKPOINT: checkpoint.every is None and now - self._saved > checkpoint.seconds,
        }
        return [event for event in due if due[event]]

    def _counters(self) -> Counters:
        mix, seconds = self._method.mix, time.perf_counter() - self._began
        evaluations = self._method.objective.evaluations
        return Counters(self._iteration, mix.rounds, evaluations, mix.numbers_sent, seconds)

    def _save(self, state: State, converged: bool) -> None:
        """The log is written first, so a checkpoint vouches for all the rows before it."""
        self._reporter.finish(SYNC)
        header, opened = self._method.mix.header, self._ballot.opened
        self._checkpoints.save(Snapshot(vars(state), self._counters(), header, opened, converged))
        self._saved = time.perf_counter()

    def _restore(self, saved: Snapshot) -> State:
        mix, objective = self._method.mix, self._method.objective
        self._iteration, mix.rounds, objective.evaluations, mix.numbers_sent, _ = saved.counters
        self._began -= saved.counters.seconds
        self._ballot.restore(saved.header, saved.opened)
        return self._method.state_type(**saved.state)
