"""Decentralized ADMM, which admm.yaml names. Each link has its own multiplier and message."""

from dataclasses import dataclass

import numpy as np

import dmsense_mpi as dm


@dataclass(frozen=True, eq=False)
class Split(dm.State):
    duals: np.ndarray  # (k, D, d, r): Z_ij, in the slots of mix.neighbours
    step_size: np.ndarray


class Admm(dm.Method[Split]):
    """U_i' minimizes f_i(U) + sum_j (rho/2 ‖U‖^2 − <Z_ij, U>), roughly, by gradient steps.

    Then i sends Q_ij = 2 rho U_i' − Z_ij to j, and Z_ij' = (Z_ij + Q_ji) / 2. In this form a
    message that is late or lost leaves the fixed points as they are.
    """

    @dataclass(frozen=True)
    class Options:
        penalty: float = 0.25  # rho, times the step size
        inner_steps: int = 2

    iterations = 5000

    def start(self, given: np.ndarray | None) -> Split:
        factor, step_size = self.start_and_step(given)
        linked = self.mix.neighbours[..., None, None] >= 0
        duals = linked * (self.options.penalty / step_size * factor)[:, None]
        return Split(factor, self.objective.value(factor), duals, step_size)

    def step(self, state: Split) -> Split:
        rho, factor = self.options.penalty / state.step_size, state.factor
        pull = rho * (self.mix.neighbours >= 0).sum(axis=1)[:, None, None]
        for _ in range(self.options.inner_steps):
            loss, gradient = self.objective.evaluate(factor)
            gradient += pull * factor - state.duals.sum(axis=1)
            factor = factor - gradient / (1 / state.step_size + pull)
        heard = self.mix.exchange(2 * (rho * factor)[:, None] - state.duals)
        return Split(factor, loss, (state.duals + heard) / 2, state.step_size)
