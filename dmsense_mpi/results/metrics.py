"""The columns of metrics.csv, from the agents' reports."""

import numpy as np

from dmsense_mpi.arrays import Array, distance
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results import measures, theory
from dmsense_mpi.results.facts import Reports
from dmsense_mpi.results.result import COUNT_COLUMNS
from dmsense_mpi.sensing.synthetic import generate


class Metrics:
    """Measures iterates against each other and, where it is known, against the truth."""

    def __init__(self, plan: Plan) -> None:
        experiment, synthetic = plan.experiment, plan.experiment.data.synthetic
        self._rank, self._theory = experiment.solver.rank, experiment.log.theory
        self._comparable = plan.kind.comparable
        self._truth = None if plan.truth is None else self._comparable(plan.truth)
        self._subspace = None
        if self._theory and synthetic:
            (pooled,) = generate(plan.kind, synthetic, experiment.seed, [0], 1)
            self._subspace = theory.spectral_subspace(pooled, synthetic.rank)

    def columns(self, reports: Reports) -> dict[str, Array]:
        """One value of each metric for each report."""
        factors, counters = self._comparable(reports.factors), reports.counters
        columns = {name: counters[name][:, 0].astype(np.int64) for name in COUNT_COLUMNS}
        columns |= {
            "bytes_sent": counters["bytes_sent"].sum(axis=1).astype(np.int64),
            "seconds": counters["seconds"][:, 0],
            "loss": reports.losses.mean(axis=1),
            "consensus_error": measures.consensus_error(factors),
        }
        mean = factors.mean(axis=1)
        rank = mean.shape[-1]
        if self._truth is not None:
            mean, truth = measures.in_joint_basis(mean, self._truth)
            columns["relative_error"] = measures.relative_error(mean, truth)
            columns["distance"] = distance(mean, truth)
            mean = mean[:, :rank]  # the rest of a triangular factor is zero
        values = np.linalg.svd(mean, compute_uv=False).T
        count = min(self._rank, factors.shape[2])  # the columns stay, whatever a stage's rank
        values = np.concatenate([values, np.zeros((count, len(mean)))])[:count]
        columns |= {f"singular_value_{i}": column for i, column in enumerate(values, start=1)}
        if self._theory and self._truth is not None:
            columns |= theory.quantities(factors, self._truth, self._subspace)
        return columns
