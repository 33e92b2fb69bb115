"""The convex baseline of Stöger and Zhu's talk, through CVXPY. It is not decentralized."""

from importlib.util import find_spec

import numpy as np

from dmsense_mpi import limits
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.gossip.schedule import Schedule
from dmsense_mpi.methods.method import Method, State
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.settings import Network

_ACCURACY = 1e-7  # SCS's own default, 1e-4, would blur the line between success and failure
_COPIES = 40  # of the full matrices, about what CVXPY and SCS hold at their peak


class NuclearNorm(Method[State]):
    """min ‖Z‖_* subject to <A_j, Z> = y_j, solved at the start and cut to the top r eigenpairs.

    For a Hermitian Z = P − Q with P and Q positive semidefinite, that is min trace(P + Q).
    """

    mixes = 0
    iterative = False

    @classmethod
    def schedule(cls, topology: Topology, network: Network) -> Schedule:
        if topology.agents > 1:
            raise InputError(
                "nuclear_norm is the centralized baseline, and needs all data on one agent. "
                "Use network.topology: {generator: complete, agents: 1}."
            )
        if find_spec("cvxpy") is None:
            raise InputError("nuclear_norm needs the extra `convex`: pip install cvxpy")
        return super().schedule(topology, network)

    @classmethod
    def on_ranges(cls) -> type[Method[State]]:
        raise InputError(
            "nuclear_norm does not go with data.space or data.anchors: lengths are not linear in Z."
        )

    def start(self, given: Array | None) -> State:
        eigenvalues, vectors = np.linalg.eigh(self._minimize())
        rank = self.settings.columns
        factor = (vectors * np.sqrt(eigenvalues.clip(0)))[None, :, : -rank - 1 : -1]
        factor = np.pad(factor, ((0, 0), (0, 0), (0, rank - factor.shape[2])))
        return State(factor, self.objective.value(factor))

    def step(self, state: State) -> State:
        return state

    def _minimize(self) -> Array:
        import cvxpy as cp

        (operator,), (loss,) = self.objective.operators, self.objective.losses
        size, dtype = self.objective.dimension, self.objective.dtype
        limits.require_memory(_COPIES * 8.0 * operator.count * size**2, "the convex program")
        used, identity = np.flatnonzero(loss.weights), np.eye(size, dtype=dtype)
        picks = (np.eye(1, operator.count, int(j))[0] for j in used)
        rows = np.stack([operator.product(pick, identity).conj().ravel() for pick in picks])
        y = loss.observed[used]
        gain, level = np.linalg.norm(rows), np.linalg.norm(y) or 1.0  # SCS's accuracy is absolute
        rows, y = rows * (size / gain), y / level

        form = {"hermitian": True} if dtype.kind == "c" else {"symmetric": True}
        plus, minus = cp.Variable((size, size), **form), cp.Variable((size, size), **form)
        real = cp.real if dtype.kind == "c" else lambda expression: expression
        problem = cp.Problem(
            cp.Minimize(real(cp.trace(plus + minus))),
            [plus >> 0, minus >> 0, real(rows @ cp.vec(plus - minus, order="C")) == y],
        )
        problem.solve(solver=cp.SCS, eps=_ACCURACY)
        if plus.value is None or minus.value is None:
            raise InputError(
                "no matrix fits the measurements exactly, as nuclear_norm demands. With noise, "
                "use solver.method: auto."
            )
        return (plus.value - minus.value) * (level * size / gain)
