"""The logger, which measures the agents' reports for the observers. Nothing flows back from it."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results.facts import Counters, Reports, Totals
from dmsense_mpi.results.metrics import Metrics
from dmsense_mpi.results.observers import Observer
from dmsense_mpi.results.result import Outcome

_LARGEST = 1e60  # an iterate beyond this has diverged, and its fourth power is still finite
_LEVEL = 1e-4  # a loss that changes by less than this share per iteration has levelled off


class Logger:
    """Turns reports into rows, and remembers only the last."""

    def __init__(self, plan: Plan, totals: Totals, observers: Sequence[Observer]) -> None:
        self._plan, self._totals, self._observers = plan, totals, observers
        self._metrics = Metrics(plan)
        shape = (1, plan.topology.agents, totals.dimension, plan.experiment.solver.rank)
        zeros, factors = np.zeros(shape[:2]), np.zeros(shape, totals.dtype)
        blank = Reports(dict.fromkeys(Counters._fields, zeros), zeros, factors)
        self._header = ",".join(self._metrics.columns(blank)) + "\n"
        self.last_row: dict[str, float] = {}
        self.last_factors: Array = factors[0]  # the last that were finite
        self._last_losses: deque[tuple[int, float]] = deque(maxlen=2)

    @property
    def levelled_off(self) -> bool:
        """Whether more iterations would hardly lower the loss."""
        if len(self._last_losses) < 2:
            return False
        (then, before), (now, after) = self._last_losses
        return abs(after - before) <= _LEVEL * (now - then) * abs(after)

    def begin(self, checkpoint: int | None) -> None:
        """Announce a run from the start, or from a checkpoint's iteration."""
        plan, totals = self._plan, self._totals
        solver, schedule, agents = plan.experiment.solver, plan.schedule, plan.topology.agents
        for observer in self._observers:
            observer.begin(plan, self._header, checkpoint)
        self.say(
            f"{solver.method} on {agents} agent{'s' * (agents > 1)}: d = {totals.dimension}, "
            f"rank {solver.rank}, {totals.measurements:,} measurements, "
            f"rho = {plan.topology.rho:.4g}, K = {schedule.rounds} ({schedule.gossip} gossip)"
        )
        for warning in totals.warnings:
            self.say(f"warning: {warning}")
        if checkpoint is not None:
            self.say(f"resuming from iteration {checkpoint}")

    def say(self, message: str) -> None:
        for observer in self._observers:
            observer.say(message)

    def sync(self) -> None:
        for observer in self._observers:
            observer.sync()

    def log(self, reports: Reports) -> None:
        """A row for each iteration at which no agent had overflowed."""
        sizes = np.abs(reports.factors.view(np.float64)).max(axis=(1, 2, 3))
        sound = (sizes < _LARGEST) & np.isfinite(reports.losses).all(axis=1)
        if not sound.any():
            return
        if not sound.all():
            counters = {name: values[sound] for name, values in reports.counters.items()}
            reports = Reports(counters, reports.losses[sound], reports.factors[sound])
        with np.errstate(all="ignore"):
            columns = self._metrics.columns(reports)
        rows = list(zip(*(column.tolist() for column in columns.values()), strict=True))
        self.last_row = dict(zip(columns, rows[-1], strict=True))
        self._last_losses.extend(zip(columns["iteration"][-2:], columns["loss"][-2:], strict=True))
        self.last_factors = reports.factors[-1].copy()
        line = ",".join("%d" if v.dtype.kind == "i" else "%.10g" for v in columns.values()) + "\n"
        text = "".join(line % row for row in rows)
        for observer in self._observers:
            observer.log(text, self.last_row)

    def end(self, outcome: Outcome) -> None:
        for warning in outcome.summary["warnings"][len(self._totals.warnings) :]:
            self.say(f"warning: {warning}")
        for observer in self._observers:
            observer.end(outcome)
