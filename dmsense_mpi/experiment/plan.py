"""What the leader tells every process before a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmsense_mpi.arrays import Array
from dmsense_mpi.experiment.lookup import Code
from dmsense_mpi.experiment.schema import Experiment
from dmsense_mpi.gossip.schedule import Schedule
from dmsense_mpi.methods.method import Method
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.sensing.kind import Kind
from dmsense_mpi.sensing.kinds import shipped


@dataclass(frozen=True, eq=False)
class Plan:
    """An experiment with its defaults filled in, and all that its files say but the data."""

    experiment: Experiment
    code: dict[str, Code]  # of the "method", and of the "operator" unless the data are in memory
    schedule: Schedule
    folder: Path  # that the experiment's paths are relative to
    given: Array | None  # the start, (d, r) or (m, d, r), if `init` names a file
    truth: Array | None  # a factor; never sent to other ranks

    @property
    def topology(self) -> Topology:
        return self.schedule.topology

    @property
    def method(self) -> type[Method[Any]]:
        return self.code["method"].load()

    @property
    def kind(self) -> Kind:
        if "operator" in self.code:
            return self.code["operator"].load()
        name = self.experiment.data.operator
        return shipped().get(name, Kind(name))
