"""The logger, which measures the agents' reports for the observers. Nothing flows back from it."""

from collections import deque
from typing import Any

import numpy as np

from dmsense_mpi.arrays import TINY, Array, distance, in_joint_basis, inner
from dmsense_mpi.errors import Diagnostic, InputError, listed, place_of
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.methods.method import Method
from dmsense_mpi.results import format1, theory
from dmsense_mpi.results.facts import Counters, Reports
from dmsense_mpi.results.membership import Lost
from dmsense_mpi.results.observers import Observer, Record
from dmsense_mpi.results.result import COUNT_COLUMNS, as_count
from dmsense_mpi.sensing.synthetic import pooled
from dmsense_mpi.sensing.totals import Totals

_LARGEST = 1e60  # an iterate beyond this has diverged, and its fourth power is still finite
_UNKNOWN_RANK = 10  # the singular values in a row under `rank: auto`
_LEVEL = 1e-4  # a loss that changes by less than this share per iteration has levelled off


class Logger:
    """Turns reports into rows, and remembers only the last."""

    def __init__(
        self, plan: Plan, totals: Totals, record: Record, progress: Observer, truth: Array | None
    ) -> None:
        self.plan, self.totals, self.record, self.progress = plan, totals, record, progress
        experiment, synthetic = plan.experiment, plan.experiment.data.synthetic
        self._comparable, self._subspace = plan.application.comparable, None
        self._truth = None if truth is None else self._comparable(totals.model.roots(truth))
        if experiment.log.theory and synthetic:
            whole = pooled(plan.application.kind, synthetic, experiment.seed, plan.founding.agents)
            self._subspace = theory.spectral_subspace(whole, synthetic.rank)
        shape = (1, plan.topology.agents, totals.logged.rows, experiment.solver.columns)
        rank = experiment.solver.rank
        self._values = min(totals.dimension, rank if isinstance(rank, int) else _UNKNOWN_RANK)
        zeros, factors = np.zeros(shape[:2]), np.zeros(shape, totals.dtype)
        blank = Reports(dict.fromkeys(Counters._fields, zeros), zeros, [], factors)
        names = [*self._columns(blank), *_own_names(plan.method)]
        if len(set(names)) < len(names):
            taken = max(names, key=names.count)
            raise InputError(f"{place_of(plan.method)} logs `{taken}`, but that column is taken")
        self._names, self._own = names, plan.method.log_columns
        self.first_row: dict[str, float] = {}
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

    def begin(
        self,
        plan: Plan,
        checkpoint: int | None,
        lost: dict[str, int],
        warnings: list[Diagnostic],
        damaged: list[str],
    ) -> None:
        """Announce a run of this final plan from the start, or from a checkpoint's iteration."""
        self.plan, totals, say = plan, self.totals, self.progress.say
        membership = self.record.membership = self.record.membership.updated(plan.lost, totals)
        self.lost = Lost(plan.founding, lost, totals.measurements, membership.measurements)
        warnings = [*self.lost.warnings(), *totals.warnings, *warnings]
        totals = self.totals = totals._replace(warnings=tuple(warnings))
        solver, schedule, agents = plan.experiment.solver, plan.schedule, plan.topology.agents
        self.first_row = {} if checkpoint is None else self.record.first_row()
        self._names = format1.columns_kept(self._names, self.first_row)
        for observer in self.record, self.progress:
            observer.begin(plan, ",".join(self._names) + "\n", checkpoint)
        say(
            f"{solver.method} on {agents} agent{'s' * (agents > 1)}: {totals.nodes.size}, "
            f"rank {solver.rank}, {totals.measurements:,} measurements, "
            f"rho = {plan.topology.rho:.4g}, K = {schedule.rounds} ({schedule.description})"
        )
        for warning in (*totals.warnings, *self.record.notices):
            self.progress.warn(str(warning))
        if damaged:
            say(f"passing over what is damaged or misnamed: {listed(damaged, 3)}")
        if checkpoint is not None:
            say(f"resuming from iteration {checkpoint}")
        elif self.record.resume:
            say("no checkpoint is whole for all agents: starting anew")

    def log(self, reports: Reports) -> None:
        """A row for each iteration at which no agent had overflowed."""
        sizes = np.abs(reports.factors.view(np.float64)).max(axis=(1, 2, 3))
        sound = (sizes < _LARGEST) & np.isfinite(reports.losses).all(axis=1)
        if not sound.any():
            return
        if not sound.all():
            counters = {name: values[sound] for name, values in reports.counters.items()}
            own = [values[sound] for values in reports.own]
            reports = Reports(counters, reports.losses[sound], own, reports.factors[sound])
        with np.errstate(all="ignore"):
            means = (values.mean(axis=1) for values in reports.own)
            columns = self._columns(reports) | dict(zip(self._own, means, strict=True))
        self.first_row = self.first_row or {name: v[0].item() for name, v in columns.items()}
        self.last_row = {name: values[-1].item() for name, values in columns.items()}
        logged = [columns[name] for name in self._names]
        rows = zip(*(column.tolist() for column in logged), strict=True)
        self._last_losses.extend(zip(columns["iteration"][-2:], columns["loss"][-2:], strict=True))
        self.last_factors = reports.factors[-1].copy()
        line = ",".join("%d" if v.dtype.kind == "i" else "%.10g" for v in logged) + "\n"
        text = "".join(line % row for row in rows)
        for observer in self.record, self.progress:
            observer.log(text, self.last_row)

    def _columns(self, reports: Reports) -> dict[str, Array]:
        """One value of each metric for each report."""
        model, counters = self.totals.logged, reports.counters
        factors = self._comparable(model.low_rank(self.plan.honest(reports.factors, axis=1)))
        columns = {name: as_count(counters[name][:, 0]) for name in COUNT_COLUMNS}
        columns |= {
            "bytes_sent": counters["bytes_sent"].sum(axis=1).astype(np.int64),
            "seconds": counters["seconds"][:, 0],
            "simulated_seconds": counters["simulated_seconds"][:, 0],
            "loss": reports.losses.mean(axis=1),
            "consensus_error": _consensus_error(factors),
        }
        whole = mean = model.roots(factors.mean(axis=1))
        rank = mean.shape[-1]
        if self._truth is not None:
            mean, truth = in_joint_basis(mean, self._truth)
            columns["relative_error"] = model.relative_error(whole, self._truth, (mean, truth))
            columns["distance"] = distance(mean, truth)
            columns["worst_error"] = columns["relative_error"]
            if not self.plan.method.unanimous:
                errors = model.relative_error(model.roots(factors), self._truth)
                columns["worst_error"] = errors.max(axis=1)
            mean = mean[:, :rank]  # the rest of a triangular factor is zero
        values = np.linalg.svd(mean, compute_uv=False).T
        # The log keeps its columns at any descent's rank.
        values = np.pad(values, ((0, self._values), (0, 0)))[: self._values]
        columns |= {f"singular_value_{i}": column for i, column in enumerate(values, start=1)}
        if self.plan.experiment.log.theory and self._truth is not None:
            columns |= theory.quantities(factors, self._truth, self._subspace)
        return columns


def _own_names(method: type[Method[Any]]) -> tuple[str, ...]:
    names = method.log_columns
    if not (isinstance(names, tuple | list) and all(str(name).isidentifier() for name in names)):
        raise InputError(f"{place_of(method)}.log_columns must list names, as in ('speed',)")
    return names


def _consensus_error(factors: Array) -> Array:
    """The root mean square of ‖U_i − mean‖_F over ‖mean‖_F, for factors (..., m, d, r)."""
    mean = factors.mean(axis=-3)
    deviations = factors - mean[..., None, :, :]
    spread = inner(deviations, deviations).mean(axis=-1)
    return np.sqrt(spread / np.maximum(inner(mean, mean), TINY))
