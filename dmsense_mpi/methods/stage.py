"""A run is a sequence of stages of the one loop. Most runs have one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dmsense_mpi.arrays import Array


@dataclass(frozen=True, eq=False)
class Stage:
    """How a stage differs from the experiment. It is plain data, which a checkpoint records."""

    settings: Mapping[str, Any] = field(default_factory=dict)  # keys of `solver`, such as `rank`
    notes: Mapping[str, Any] = field(default_factory=dict)  # as JSON, and alike on all agents
    # One of any length for each agent held here. `y` and `weight` replace its measurements' own.
    arrays: Mapping[str, Sequence[Array]] = field(default_factory=dict)
