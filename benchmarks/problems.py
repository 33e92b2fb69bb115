"""The problems, as experiments for the product and as full matrices for its peers."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import dmsense_mpi as dm

SEED = 0


@dataclass(frozen=True)
class Synthetic:
    """Keys of `data.synthetic`."""

    dimension: int
    rank: int
    measurements: int
    condition_number: float = 1.0
    shots: int | None = None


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

    def true_factor(self) -> np.ndarray:
        few = asdict(self.synthetic) | {"measurements": 1}  # the truth does not depend on them
        return dm.synthetic(self.operator, seed=SEED, **few)[1]

    def truth(self) -> np.ndarray:
        """The d×d matrix Z*."""
        factor = self.true_factor()
        return factor @ factor.conj().T

    def share(self, agent: int = 0, agents: int = 1) -> dm.Measurements:
        """One agent's measurements; by default, all of them."""
        shares, _ = dm.synthetic(self.operator, agents=agents, seed=SEED, **asdict(self.synthetic))
        return shares[agent]

    def in_full(self, agent: int = 0, agents: int = 1) -> "FullMatrices":
        share = self.share(agent, agents)
        return FullMatrices(share.operator.packed.take(share.operator.packing.source, 1), share.y)


@dataclass(frozen=True, eq=False)
class FullMatrices:
    """Real measurements as one holds them with NumPy alone: each pass is one BLAS call."""

    rows: np.ndarray  # (n, d^2)
    y: np.ndarray

    def measure(self, matrix: np.ndarray) -> np.ndarray:
        return self.rows @ matrix.ravel()

    def average(self, weights: np.ndarray) -> np.ndarray:
        """(1/n) sum_j w_j A_j."""
        total = weights @ self.rows / len(weights)
        return total.reshape(int(np.sqrt(len(total))), -1)

    def loss_and_gradient(self, factor: np.ndarray) -> tuple[float, np.ndarray]:
        residual = self.measure(factor @ factor.T) - self.y
        return float(residual @ residual) / (4 * len(residual)), self.average(residual) @ factor


PAPER = Problem(Synthetic(dimension=50, rank=2, measurements=1000), rank=4)


def large(condition_number: float = 1.0, measurements: int = 4000) -> Problem:
    """160 MB or more when packed, so that the data lie in no cache."""
    return Problem(Synthetic(100, 5, measurements, condition_number), rank=5)
