"""What rank 0 tells every agent before a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmsense_mpi.arrays import Array
from dmsense_mpi.experiment.schema import Experiment
from dmsense_mpi.gossip.schedule import Schedule
from dmsense_mpi.methods.method import Method
from dmsense_mpi.network.topology import Topology


@dataclass(frozen=True, eq=False)
class Plan:
    """An experiment with its defaults filled in, and all that its files say but the data."""

    experiment: Experiment
    method: type[Method[Any]]
    schedule: Schedule
    folder: Path  # that the experiment's paths are relative to
    given: Array | None  # the start, (d, r) or (m, d, r), if `init` names a file
    truth: Array | None  # a factor; never sent to other ranks

    @property
    def topology(self) -> Topology:
        return self.schedule.topology
