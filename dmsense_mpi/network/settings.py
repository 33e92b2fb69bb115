"""The keys that describe a topology."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le

from dmsense_mpi import limits
from dmsense_mpi.limits import Count, Natural, Positive

WeightRule = Literal["metropolis", "lazy_metropolis", "max_degree"]
GeneratorName = Literal[
    "ring", "path", "star", "grid", "torus", "complete", "exponential", "barbell",
    "random_regular", "geometric", "erdos_renyi",
]  # fmt: skip


@dataclass(frozen=True)
class Generated:
    """A topology given by its generator."""

    generator: GeneratorName
    agents: Annotated[int, Ge(1), Le(limits.AGENTS)]
    weights: WeightRule = "metropolis"
    probability: Annotated[float, Gt(0), Le(1)] | None = None
    degree: Count | None = None
    radius: Positive | None = None
    rows: Count | None = None
    seed: Natural | None = None
