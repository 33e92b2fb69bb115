"""Rank 0's side of a run: it opens the results folder, logs into it, and concludes it."""

import json
import math
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.problem import Totals
from dmsense_mpi.engine.reports import Ending, Fit, Layout
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.formats.writing import replacing, write_text
from dmsense_mpi.formats.yaml_files import format_yaml
from dmsense_mpi.network.files import format_topology
from dmsense_mpi.results import rank, result, theory
from dmsense_mpi.results.destination import Destination
from dmsense_mpi.results.logger import Logger
from dmsense_mpi.results.metrics import Metrics
from dmsense_mpi.results.progress import Progress
from dmsense_mpi.sensing.answers import answers, comparable


class Recorder:
    """Everything that rank 0 writes. Its methods are called in their order here."""

    def __init__(
        self,
        plan: Plan,
        totals: Totals,
        layout: Layout,
        destination: Destination,
        progress: Progress,
    ) -> None:
        self._plan, self._totals = plan, totals
        self._destination, self._progress = destination, progress
        metrics = Metrics(plan)
        self.out = destination.create()
        self.logger = Logger(self.out / result.METRICS, layout, metrics, progress)

    def begin(self, checkpoint: int | None) -> None:
        """Make the folder ready for a run from the start, or from a checkpoint's iteration."""
        plan, totals, say = self._plan, self._totals, self._progress.say
        solver, schedule = plan.experiment.solver, plan.schedule
        if checkpoint is None and self._destination.resume and (self.out / result.SUMMARY).exists():
            raise InputError(
                f"cannot resume: {self.out} holds results, but no checkpoint that is whole for all "
                "agents. Start anew with --overwrite, or with another --out."
            )
        if checkpoint is not None:
            self.logger.require_same_columns()
            if checkpoint > (solver.iterations or 0):
                raise InputError(
                    f"cannot resume: the checkpoint is at iteration {checkpoint}, past "
                    f"solver.iterations = {solver.iterations}. Raise that."
                )
        self._destination.clear(self.out)
        self.logger.start(checkpoint or 0)
        self._write_config()

        say(
            f"{solver.method} on {plan.topology.agents} agent{'s' * (plan.topology.agents > 1)}: "
            f"d = {totals.dimension}, rank {solver.rank}, {totals.measurements:,} measurements, "
            f"rho = {plan.topology.rho:.4g}, K = {schedule.rounds} ({schedule.gossip} gossip)"
        )
        for warning in totals.warnings:
            say(f"warning: {warning}")
        if checkpoint is not None:
            say(f"resuming from iteration {checkpoint}")
        elif self._destination.resume:
            say(f"{self.out} has no checkpoint that is whole for all agents: starting anew")
        self._progress.start(checkpoint or 0, solver.iterations or 0)

    def estimate(self, endings: list[Ending]) -> Array:
        """The agents' mean; after divergence, that of their last finite iterates in the log."""
        self._progress.close()
        self._endings = endings
        diverged = any(ending.status == "diverged" for ending in endings)
        self._status = "diverged" if diverged else endings[0].status
        finals = np.concatenate([ending.factors for ending in endings])
        self._factors = self.logger.last_factors if diverged else finals
        return self._factors.mean(axis=0)

    def conclude(self, fits: list[Fit], backend: str) -> dict[str, Any]:
        """Write the results, the summary last, and return the summary."""
        plan, estimate = self._plan, self._factors.mean(axis=0)
        meaning = answers(plan.experiment.data.operator, estimate, plan.truth)
        quality = self._quality(estimate, Fit(*map(sum, zip(*fits, strict=True))))
        doubts = [] if self._status in ("diverged", "interrupted") else list(meaning.warnings)
        levelled_off = self._status == "iteration_limit" and self.logger.levelled_off
        if self._status == "converged" or levelled_off:  # else the misfit says nothing of the rank
            dimension, width = estimate.shape
            doubts += rank.too_low(width, quality["effective_rank"], quality["misfit"], dimension)
        for warning in doubts:
            self._progress.say(f"warning: {warning}")

        summary: dict[str, Any] = {"format": result.FORMAT, "status": self._status}
        summary |= {"backend": backend} | self._cost() | quality | meaning.values
        if plan.experiment.log.theory and self.logger.last_row:
            summary |= theory.landmarks(result.read_columns(self.out / result.METRICS))
        summary["warnings"] = [*self._totals.warnings, *doubts]
        summary["seconds_by_process"] = [ending.seconds for ending in self._endings]
        summary["versions"] = _versions(backend)
        summary = {key: _finite(value) for key, value in summary.items() if value is not None}

        tables = {result.ESTIMATE: estimate, result.FACTORS: self._factors, **meaning.tables}
        for name, table in tables.items():
            _write_table(self.out / name, table)
        write_text(self.out / result.SUMMARY, json.dumps(summary, indent=2) + "\n")
        return summary

    def _cost(self) -> dict[str, Any]:
        plan, counters = self._plan, self._endings[0].counters
        return {
            "method": plan.experiment.solver.method,
            "agents": plan.topology.agents,
            "dimension": self._totals.dimension,
            "measurements": self._totals.measurements,
            "iterations": counters.iteration,
            "gradient_evaluations": counters.gradient_evaluations,
            "gossip_rounds": counters.gossip_rounds,
            "bytes_sent": plan.topology.bytes_for(counters.numbers_sent),
            "rho": plan.topology.rho,
            "rounds_per_mix": plan.schedule.rounds,
            "step_size": self._endings[0].step_size,
            "seconds": max(ending.counters.seconds for ending in self._endings),
        }

    def _quality(self, estimate: Array, fit: Fit) -> dict[str, Any]:
        data, agents = self._plan.experiment.data, self._plan.topology.agents
        row = self.logger.last_row
        eigenvalues = np.linalg.svd(comparable(data.operator, estimate), compute_uv=False) ** 2
        misfit = math.sqrt(fit.squared_misfit / (fit.squared_data or 1))
        return {
            "loss": fit.loss / agents,
            "holdout_loss": fit.holdout_loss / agents if data.holdout else None,
            "misfit": misfit,
            **{key: row.get(key) for key in ("consensus_error", "relative_error", "distance")},
            "eigenvalues": eigenvalues.tolist(),
            "effective_rank": rank.effective_rank(
                eigenvalues, misfit, len(estimate), self._totals.independent
            ),
        }

    def _write_config(self) -> None:
        """The experiment in a form that repeats the run from inside the results folder."""
        plan, config = self._plan, asdict(self._plan.experiment)
        data, network = config["data"], config["network"]
        paths = [(data, "files"), *((data["truth"], key) for key in data["truth"] or ())]
        for section, key in paths:
            if section[key]:
                section[key] = str(plan.folder / section[key])
        if plan.given is not None:
            config["solver"]["init"] = result.START
            _write_table(self.out / result.START, plan.given)
        if not isinstance(network["topology"], dict):
            network["topology"], copy = result.TOPOLOGY, self.out / result.TOPOLOGY
            write_text(copy, format_topology(plan.topology, copy))
        write_text(self.out / result.CONFIG, format_yaml(config))


def _write_table(path: Path, table: Array) -> None:
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, table)
        else:
            axes = ["x", "y", "z", *(f"axis_{i + 1}" for i in range(3, table.shape[1]))]
            header = ",".join(axes[: table.shape[1]])
            np.savetxt(file, table, "%.17g", ",", header=header, comments="")


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _versions(backend: str) -> dict[str, str]:
    versions = {
        "dmsense_mpi": version("dmsense-mpi"),
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
    if backend == "mpi":
        from dmsense_mpi.mpi.library import library_name

        versions |= {"mpi4py": version("mpi4py"), "mpi": library_name()}
    return versions
