"""The section `data` of an experiment."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge

from dmsense_mpi.limits import Count, NonNegative, Probability


@dataclass(frozen=True)
class Synthetic:
    """A random problem with a known truth."""

    dimension: Count
    rank: Count
    measurements: Count
    condition_number: Annotated[float, Ge(1)] = 1.0
    noise: NonNegative = 0.0
    complex: bool = False
    shots: Count | None = None


@dataclass(frozen=True)
class Truth:
    """The file that holds the true answer, for the logger alone."""

    factor: str | None = None
    matrix: str | None = None


@dataclass(frozen=True)
class Data:
    """Where the measurements come from."""

    synthetic: Synthetic | None = None
    files: str | None = None
    operator: str = "dense"
    dimension: Count | None = None
    index_base: Literal[0, 1] = 0
    holdout: Probability = 0.0
    truth: Truth | None = None
