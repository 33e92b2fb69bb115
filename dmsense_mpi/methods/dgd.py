"""Decentralized gradient descent: Nedić and Ozdaglar, "Distributed subgradient methods for
multi-agent optimization", IEEE Transactions on Automatic Control 54, 2009."""

from dataclasses import dataclass

from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.method import Method, State


@dataclass(frozen=True, eq=False)
class DgdState(State):
    step_size: Array  # (k, 1, 1)


class Dgd(Method[DgdState]):
    """U' = W U − alpha grad f(U). On noisy data the agents stay about alpha from the pooled fit."""

    fixed_step = True

    def start(self, given: Array | None) -> DgdState:
        factor, step_size = self.start_and_step(given)
        return DgdState(factor, self.objective.value(factor), step_size)

    def step(self, state: DgdState) -> DgdState:
        loss, gradient = self.objective.evaluate(state.factor)
        return DgdState(self.mix(state.factor) - state.step_size * gradient, loss, state.step_size)
