"""The problems, as experiments for the product and as full matrices for its peers."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.sensing.kinds import shipped
from dmsense_mpi.sensing.kinds.dense.operator import Dense
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.synthetic import generate, true_factor
from dmsense_mpi.settings import Synthetic

SEED = 0


@dataclass(frozen=True)
class Problem:
    """Synthetic data, which every contender generates from the same seed, and the rank to fit."""

    synthetic: Synthetic
    rank: int
    operator: str = "dense"

    def experiment(self, agents: int, **solver: Any) -> dict[str, Any]:
        """An experiment on a ring, with every other key at its default."""
        return {
            "seed": SEED,
            "data": {"synthetic": asdict(self.synthetic), "operator": self.operator},
            "network": {"topology": {"generator": "ring", "agents": agents}},
            "solver": {"rank": self.rank, **solver},
        }

    def true_factor(self) -> Array:
        return true_factor(shipped()[self.operator], self.synthetic, SEED)

    def truth(self) -> Array:
        """The d×d matrix Z*."""
        factor = self.true_factor()
        return factor @ factor.conj().T

    def share(self, agent: int = 0, agents: int = 1) -> Measurements:
        """One agent's measurements; by default, all of them."""
        return generate(shipped()[self.operator], self.synthetic, SEED, [agent], agents)[0]

    def in_full(self, agent: int = 0, agents: int = 1) -> "FullMatrices":
        share = self.share(agent, agents)
        assert isinstance(share.operator, Dense)
        return FullMatrices(share.operator.packed.take(share.operator.packing.source, 1), share.y)


@dataclass(frozen=True, eq=False)
class FullMatrices:
    """Real measurements as one holds them with NumPy alone: each pass is one BLAS call."""

    rows: Array  # (n, d^2)
    y: Array

    def measure(self, matrix: Array) -> Array:
        return self.rows @ matrix.ravel()

    def average(self, weights: Array) -> Array:
        """(1/n) sum_j w_j A_j."""
        total = weights @ self.rows / len(weights)
        return total.reshape(int(np.sqrt(len(total))), -1)

    def loss_and_gradient(self, factor: Array) -> tuple[float, Array]:
        residual = self.measure(factor @ factor.T) - self.y
        return float(residual @ residual) / (4 * len(residual)), self.average(residual) @ factor


PAPER = Problem(Synthetic(dimension=50, rank=2, measurements=1000), rank=4)


def large(condition_number: float = 1.0, measurements: int = 4000) -> Problem:
    """160 MB or more when packed, so that the data lie in no cache."""
    return Problem(Synthetic(100, 5, measurements, condition_number), rank=5)
