"""What a faulty agent sends in place of its messages."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from dmsense_mpi.arrays import Array, gaussian, number_type


@dataclass(frozen=True, eq=False)
class Attack(ABC):
    """That of one faulty agent. It is made anew for every round, and so has nothing to save."""

    agent: int
    iteration: int
    scale: float  # `network.faults.scale`
    random: np.random.Generator  # which follows from the seed, the agent and the round

    @abstractmethod
    def forge(self, message: Array, neighbour: int) -> Array:
        """What this neighbour gets in place of one array of the agent's, in the same shape."""


class Flip(Attack):
    """The message with the other sign, times the scale."""

    def forge(self, message: Array, neighbour: int) -> Array:
        return -self.scale * message


class Noise(Attack):
    """Each neighbour gets Gaussian noise of its own, `scale` times as large as the message."""

    def forge(self, message: Array, neighbour: int) -> Array:
        size = np.linalg.norm(message) / np.sqrt(message.size)
        noise = gaussian(self.random, message.shape, number_type(np.iscomplexobj(message)))
        return message + self.scale * size * noise
