"""Decentralized gradient descent: Nedić and Ozdaglar, "Distributed subgradient methods for
multi-agent optimization", IEEE Transactions on Automatic Control 54, 2009."""

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.method import Method, SteppedState


class Dgd(Method[SteppedState]):
    """U' = W U − alpha grad f(U). On noisy data the agents stay about alpha from the pooled fit."""

    fixed_step = True

    def start(self, given: Array | None) -> SteppedState:
        factor, step_size = self.start_and_step(given)
        return SteppedState(factor, self.objective.value(factor), step_size)

    def step(self, state: SteppedState) -> SteppedState:
        loss, gradient = self.objective.evaluate(state.factor)
        factor = self.mix(state.factor) - state.step_size * gradient
        return SteppedState(factor, loss, state.step_size)
