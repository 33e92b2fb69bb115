"""The section `solver` of an experiment."""

from dataclasses import dataclass
from typing import Literal

from dmsense_mpi.limits import Count, Natural, NonNegative, Positive
from dmsense_mpi.sensing.losses import LossName


@dataclass(frozen=True)
class Solver:
    """The method and its parameters."""

    rank: Count
    method: str = "dgd2"
    loss: LossName = "squared"
    loss_scale: Positive | None = None
    step_size: Positive | Literal["auto"] = "auto"
    init: str | None = None
    init_scale: Positive | None = None
    init_iterations: Count = 300
    iterations: Natural | None = None
    tolerance: NonNegative = 1e-10
