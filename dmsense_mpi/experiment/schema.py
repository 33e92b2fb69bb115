"""An experiment's settings. Each layer's settings.py holds the section that it reads.

They are plain dataclasses, so that an agent can receive them without importing the validator.
None stands for a default that depends on other keys.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dmsense_mpi.gossip.settings import Network
from dmsense_mpi.limits import Count, Natural, Positive
from dmsense_mpi.methods.settings import Solver
from dmsense_mpi.sensing.settings import Data


@dataclass(frozen=True)
class Log:
    """What goes into metrics.csv."""

    every: Count = 1
    theory: bool = False


@dataclass(frozen=True)
class Checkpoint:
    """When the agents save their state: by iterations (0 is never), or else by elapsed time."""

    every: Natural | None = None
    seconds: Positive = 300.0


@dataclass(frozen=True)
class Experiment:
    """A whole experiment file."""

    solver: Solver
    seed: Natural = 0
    data: Data = field(default_factory=Data)
    network: Network = field(default_factory=Network)
    log: Log = Log()
    checkpoint: Checkpoint = Checkpoint()
    timeout: Positive = 600.0


def flattened(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted keys, such as `solver.rank`."""
    flat: dict[str, Any] = {}
    for key, value in document.items():
        nested = isinstance(value, dict)
        flat |= flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat
