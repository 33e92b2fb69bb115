"""Decentralized gradient descent with two mixing steps: equation (3) of Maros and Scutari."""

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.gossip.schedule import Schedule, schedule_for
from dmsense_mpi.methods.method import Method, SteppedState
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.settings import Network, Solver


class Dgd2(Method[SteppedState]):
    """U <- W (W U − alpha grad f(W U)), where W is a whole mixing step."""

    fixed_step = True
    mixes = 2

    @classmethod
    def schedule(cls, topology: Topology, network: Network) -> Schedule:
        """Condition (12) as the paper's experiments read it, rho^K <= m^-6, with an even K."""
        return schedule_for(topology, network, accuracy=topology.agents**-6.0, even=True)

    @classmethod
    def diagnostics(cls, schedule: Schedule, settings: Solver) -> list[Diagnostic]:
        lowest = schedule.spectrum().min(initial=0)
        if lowest > -1e-12:
            return []
        return [
            Diagnostic(
                "mixing_not_psd",
                f"the mixing matrix for K = {schedule.rounds} is not positive semidefinite (it has "
                f"the eigenvalue {lowest:.2g}), against the paper's Assumption 1(iii). Plain "
                "gossip with an even network.rounds, or lazy_metropolis weights, would make it so.",
            )
        ]

    def start(self, given: Array | None) -> SteppedState:
        factor, step_size = self.start_and_step(given)
        return SteppedState(factor, self.objective.value(factor), step_size)

    def step(self, state: SteppedState) -> SteppedState:
        """Mix, descend on the local loss, mix again."""
        mixed = self.mix(state.factor)
        loss, gradient = self.objective.evaluate(mixed)
        return SteppedState(self.mix(mixed - state.step_size * gradient), loss, state.step_size)
