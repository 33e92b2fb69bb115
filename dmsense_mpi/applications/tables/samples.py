"""`operator: table`: each site's plain file of samples by features."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from dmsense_mpi.applications.tables import TableCompletion
from dmsense_mpi.applications.tables.sheets import Samples, read_samples, wanted_in
from dmsense_mpi.errors import InputError, refuse_first
from dmsense_mpi.methods.method import Method
from dmsense_mpi.results import result
from dmsense_mpi.sensing.kind import Kind, Reader
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.settings import Experiment


class JointPca(TableCompletion):
    """The principal components of all sites' features, and each site's filled table."""

    KIND = Kind(
        "table",
        reader=Reader(wanted_in, read_samples),
        indexed=True,
        keys=("shape", "rows", "predict"),
    )
    files: ClassVar = result.RIGHT, result.COMPONENTS
    eliminating: ClassVar = "dmsense_mpi.applications.tables.pca:Analysis"
    plots = "dmsense_mpi.applications.tables.plots"

    @property
    def unmeasured(self) -> str:
        return "left empty in a column, and get its mean in a row"

    @classmethod
    def implied(cls, experiment: Experiment) -> Experiment:
        data = replace(experiment.data, rows=experiment.data.rows or "private")
        return super().implied(replace(experiment, data=data))

    def planned(self, method: type[Method[Any]], folder: Path) -> Experiment:
        data, solver = self.experiment.data, self.experiment.solver
        others = {
            "a number in solver.ridge, as its fit is the Bayesian one": solver.ridge
            not in (None, "auto"),
            "numbers in data.shape, which its files tell": data.sizes,
        }
        refuse_first(
            *((used, f"operator: table does not go with {k}.") for k, used in others.items())
        )
        return super().planned(method, folder)

    def _whole(self, cause: str, ridge: Any) -> Experiment:
        raise InputError(f"operator: table does not go with {cause}.")

    def dealt(self, pooled: Measurements, agents: int) -> list[Measurements]:
        assert isinstance(pooled, Samples)
        return [pooled.sheet.only(np.s_[agent::agents]).samples() for agent in range(agents)]
