"""A results folder as plots and comparisons read it, even while its run is still going."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, suggestion
from dmsense_mpi.experiment.networks import load_topology
from dmsense_mpi.experiment.schema import read_experiment
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.results import result
from dmsense_mpi.settings import Experiment

PANEL_INCHES = 4.4, 3.3


@dataclass(frozen=True, eq=False)
class Run:
    """One results folder. Its files are read when first needed."""

    folder: Path
    labels: dict[str, str]  # what tells it from the others: a sweep's keys, or the folder's name

    @cached_property
    def metrics(self) -> dict[str, Array]:
        return result.read_columns(self.folder / result.METRICS)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Empty while the run is still going."""
        return result.read_summary(self.folder) if self.has(result.SUMMARY) else {}

    @cached_property
    def experiment(self) -> Experiment:
        return read_experiment(self.folder / result.CONFIG, {})

    def topology(self) -> Topology:
        return load_topology(self.experiment, self.folder / result.CONFIG)

    @property
    def diverged(self) -> bool:
        return self.summary.get("status") == "diverged"

    @property
    def at_rest(self) -> bool:
        return self.summary.get("status") in ("converged", "stalled")

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def copy_of(self, name: str) -> bytes:
        """An input that the folder keeps, if it has one."""
        return (self.folder / name).read_bytes() if self.has(name) else b""

    def column(self, name: str) -> Array:
        if name not in self.metrics:
            raise InputError(f"{self.folder} has no '{name}'. {suggestion(name, self.metrics)}")
        return self.metrics[name]

    def outcome(self, name: str) -> float:
        """A number in the summary; NaN if the run diverged."""
        if self.diverged:
            return float("nan")
        numbers = [key for key, value in self.summary.items() if isinstance(value, int | float)]
        if name not in numbers:
            raise InputError(f"{self.folder} has no final '{name}'. {suggestion(name, numbers)}")
        return float(self.summary[name])


class Panel(NamedTuple):
    """A picture of one run."""

    draw: Callable[[Any, Run], None]  # on a matplotlib `Axes`
    inches: tuple[float, float] = PANEL_INCHES  # the least width and height that it needs
