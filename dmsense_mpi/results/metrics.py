"""The columns of metrics.csv, from the agents' reports."""

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.reports import Reports
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.results import measures, theory
from dmsense_mpi.sensing.answers import comparable
from dmsense_mpi.sensing.synthetic import generate


class Metrics:
    """Measures iterates against each other and, where it is known, against the truth."""

    def __init__(self, plan: Plan) -> None:
        experiment, data = plan.experiment, plan.experiment.data
        self._operator, self._theory = data.operator, experiment.log.theory
        self._truth = None if plan.truth is None else comparable(data.operator, plan.truth)
        self._topology = plan.topology
        self._subspace = None
        if self._theory and plan.truth is None:
            raise InputError("log.theory needs a truth: synthetic data, or data.truth")
        if self._theory and data.synthetic:
            (pooled,) = generate(data, experiment.seed, [0], 1)
            self._subspace = theory.spectral_subspace(pooled, data.synthetic.rank)

    def columns(self, reports: Reports) -> dict[str, Array]:
        """One value of each metric for each report."""
        iteration, rounds, evaluations, numbers = reports.counters[:, :-1].astype(np.int64).T
        factors = comparable(self._operator, reports.factors)
        columns = {
            "iteration": iteration,
            "gossip_rounds": rounds,
            "gradient_evaluations": evaluations,
            "bytes_sent": self._topology.bytes_for(numbers),
            "seconds": reports.counters[:, -1],
            "loss": reports.losses.mean(axis=1),
            "consensus_error": measures.consensus_error(factors),
        }
        mean = factors.mean(axis=1)
        rank = mean.shape[-1]
        if self._truth is not None:
            mean, truth = measures.in_joint_basis(mean, self._truth)
            columns["relative_error"] = measures.relative_error(mean, truth)
            columns["distance"] = measures.distance(mean, truth)
            mean = mean[:, :rank]  # the rest of a triangular factor is zero
        values = np.linalg.svd(mean, compute_uv=False).T
        columns |= {f"singular_value_{i}": column for i, column in enumerate(values, start=1)}
        if self._theory and self._truth is not None:
            columns |= theory.quantities(factors, self._truth, self._subspace)
        return columns
