"""Shi, Ling, Wu and Yin, "EXTRA: an exact first-order algorithm for decentralized consensus
optimization", SIAM Journal on Optimization 25, 2015."""

from dataclasses import dataclass

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.method import Method, SteppedState


@dataclass(frozen=True, eq=False)
class ExtraState(SteppedState):
    correction: Array  # (k, d, r): C, whose mean is 0


class Extra(Method[ExtraState]):
    """U' = W U − alpha grad f(U) + C and C' = C + (W U − U) / 2, from C = 0.

    This is the paper's recursion with its second matrix (I + W) / 2, summed over the iterations.
    """

    fixed_step = True
    iterations = 5000

    def start(self, given: Array | None) -> ExtraState:
        factor, step_size = self.start_and_step(given)
        return ExtraState(factor, self.objective.value(factor), step_size, 0 * factor)

    def step(self, state: ExtraState) -> ExtraState:
        mixed, (loss, gradient) = self.mix(state.factor), self.objective.evaluate(state.factor)
        factor = mixed - state.step_size * gradient + state.correction
        correction = state.correction + (mixed - state.factor) / 2
        return ExtraState(factor, loss, state.step_size, correction)
