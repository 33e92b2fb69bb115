"""A method of one's own, which heavy_ball.yaml names: Polyak's heavy ball over a network."""

from dataclasses import dataclass

import numpy as np

import dmsense_mpi as dm


@dataclass(frozen=True, eq=False)
class Moving(dm.State):  # every array has the k agents of this process on its first axis
    velocity: np.ndarray
    step_size: np.ndarray
    speed: np.ndarray


class HeavyBall(dm.Method[Moving]):
    """V' = W (momentum V − alpha grad f(U)) and U' = W U + V', both in one message."""

    @dataclass(frozen=True)
    class Options:
        momentum: float = 0.5

    log_columns = ("speed",)

    def start(self, given: np.ndarray | None) -> Moving:
        factor, step_size = self.start_and_step(given)
        loss = self.objective.value(factor)
        return Moving(factor, loss, np.zeros_like(factor), step_size, np.zeros_like(loss))

    def step(self, state: Moving) -> Moving:
        loss, gradient = self.objective.evaluate(state.factor)
        velocity = self.options.momentum * state.velocity - state.step_size * gradient
        factor, velocity = self.mix(state.factor, velocity)
        speed = np.linalg.norm(velocity, axis=(1, 2))
        return Moving(factor + velocity, loss, velocity, state.step_size, speed)
