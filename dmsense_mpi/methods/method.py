"""What every method provides, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar, get_args

import numpy as np
from numpy.random import Generator

from dmsense_mpi.arrays import Array, adjoint, inner
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.gossip.schedule import Schedule, schedule_for
from dmsense_mpi.methods.geometry import Geometry
from dmsense_mpi.methods.starts import require_a_step
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.problem import Problem
from dmsense_mpi.settings import GossipName, Network, Solver


@dataclass(frozen=True, eq=False)
class State:
    """All that k agents carry from one iteration to the next, and so all that is checkpointed.

    A method adds fields by subclassing. Each is an array of fixed shape whose first axis is k.
    """

    factor: Array  # (k, d, r)
    loss: Array  # (k,): each agent's f_i where it last evaluated it, for the log


@dataclass(frozen=True, eq=False)
class SteppedState(State):
    step_size: Array  # (k, 1, 1)


def step_size_of(state: State) -> float | None:
    """Any state may have that field, for the summary and for the multipliers."""
    return float(np.ravel(state.step_size)[0]) if hasattr(state, "step_size") else None


StateT = TypeVar("StateT", bound=State)


@dataclass(frozen=True, eq=False)
class Method(ABC, Generic[StateT]):
    """An iteration over a stack of k agents: k is 1 on an MPI rank, and m in process."""

    objective: Problem
    mix: Mix
    settings: Solver
    seed: int

    state_type: ClassVar[type[State]] = State  # or the one in `Method[...]`
    Options: ClassVar[Any] = object  # a nested dataclass, whose fields `solver.options` sets
    log_columns: ClassVar[tuple[str, ...]] = ()  # of the state, shape (k,), for metrics.csv
    # The method's own choices, for the keys that an experiment leaves out.
    gossip: ClassVar[GossipName] = "plain"
    init: ClassVar[str] = "small_random"
    iterations: ClassVar[int] = 1000
    fixed_step: ClassVar[bool] = False  # whether it takes `step_size`, which limits its losses
    # Whether it searches among minima. If so it may stop at U = 0, and takes `rank: auto`.
    searches: ClassVar[bool] = False
    iterative: ClassVar[bool] = True  # whether it descends on `objective`, whatever that holds
    unanimous: ClassVar[bool] = False  # whether `settled` is alike on all, and so needs no vote
    directed: ClassVar[bool] = False  # whether it suits one-way links, where `mix` only pulls
    compressible: ClassVar[bool] = True  # whether its messages may be coded
    asynchronous: ClassVar[bool] = True  # whether agents may sleep, and messages come late
    coarsens: ClassVar[bool] = False  # whether it takes `solver.coarse`
    # For `dmsense check`: the mixing steps in an iteration, and the d×r blocks in a message.
    mixes: ClassVar[int] = 1
    blocks: ClassVar[int] = 1

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        named = [kind for base in vars(cls).get("__orig_bases__", ()) for kind in get_args(base)]
        if named and type(named[0]) is type and "state_type" not in vars(cls):
            cls.state_type = named[0]

    @cached_property
    def options(self) -> Any:
        """The `Options` that the experiment sets."""
        if not self.settings.options:
            return self.Options()
        from pydantic import TypeAdapter

        return TypeAdapter(self.Options).validate_python(self.settings.options)

    @cached_property
    def random_streams(self) -> list[np.random.Generator]:
        """One for each agent held here. They follow from the seed, and go on after a resume."""
        return streams_of(self.seed, self.mix.agents)[1]

    @cached_property
    def shared_stream(self) -> np.random.Generator:
        """The same on all agents, for choices that all must make alike, such as whether to mix."""
        return streams_of(self.seed, ())[0]

    @cached_property
    def measurements(self) -> list[Measurements]:
        """Those of each agent held here, with the values and weights that `objective` has."""
        pairs = zip(self.objective.operators, self.objective.losses, strict=True)
        return [Measurements(operator, loss.observed, loss.weights) for operator, loss in pairs]

    @property
    def iteration(self) -> int:
        """The number of iterations that the run has finished: 0 in the first `step`."""
        return self.mix.links.iteration

    @cached_property
    def geometry(self) -> Geometry:
        """The application's starts and preconditioner."""
        return Geometry(self.objective, self.mix, self.settings, self.seed)

    def start_and_step(self, given: Array | None) -> tuple[Array, Array]:
        """The factors of `solver.init`, and `solver.step_size` in shape (k, 1, 1). It may mix."""
        require_a_step(self.settings)
        factors, step = self.geometry.start_and_step(given)
        return factors, np.full((len(factors), 1, 1), step)

    def minibatch(self, factors: Array, size: int) -> tuple[Array, Array]:
        """Unbiased estimates of `objective.evaluate`, from `size` measurements of each agent."""
        return self.objective.sample(factors, size, self.random_streams)

    @classmethod
    def variant(cls, gossip: GossipName) -> "type[Method[Any]]":
        """The class that runs under this kind of gossip."""
        return cls

    @classmethod
    def schedule(cls, topology: Topology, network: Network) -> Schedule:
        """The ordinary mixing step. A method overrides this to choose its `rounds: auto`."""
        return schedule_for(topology, network, accuracy=1e-2)

    @classmethod
    def diagnostics(cls, schedule: Schedule, settings: Solver) -> list[Diagnostic]:
        """Warnings, where the experiment does not suit the method."""
        return []

    @abstractmethod
    def start(self, given: Array | None) -> StateT:
        """The state at iteration 0. `given` holds the factors, if `init` names a file."""

    @abstractmethod
    def step(self, state: StateT) -> StateT:
        """One iteration, which mixes at least once. It leaves `state` as it is.

        A diverging run takes a few more steps until all agents know, so NaN must not raise.
        """

    def settled(self, before: StateT, after: StateT) -> bool:
        """Whether the agents held here would stop after this step. It must not communicate."""
        return unmoved(before.factor, after.factor, self.settings.tolerance)


def streams_of(seed: int, agents: Iterable[int]) -> tuple[Generator, list[Generator]]:
    """A method's shared random stream, and those of these agents."""
    return stream(seed, "method, shared"), [stream(seed, "method", agent) for agent in agents]


def unmoved(before: Array, after: Array, tolerance: float) -> bool:
    """Whether U U^H has changed by less than the tolerance, and no singular value of U has grown.

    A weak component that rises from a small start is invisible in U U^H for long.
    """
    if not (relative_change(before, after) <= tolerance).all():
        return False
    old, new = np.linalg.svd([before, after], compute_uv=False)
    rounding = 16 * np.finfo(float).eps * old[:, :1]
    return bool((new - old <= np.sqrt(tolerance) * old + rounding).all())


def relative_change(before: Array, after: Array) -> Array:
    """‖V V^H − U U^H‖_F / ‖V V^H‖_F for each agent's factors U before and V after a step.

    With S = V + U and D = V − U the difference is (S D^H + D S^H)/2. Its norm comes from r×r
    products that are all as small as D, so it stays accurate down to rounding.
    """
    total, step = after + before, after - before
    cross, gram = adjoint(total) @ step, adjoint(after) @ after
    squared = inner(adjoint(total) @ total, adjoint(step) @ step) + inner(adjoint(cross), cross)
    return np.sqrt(np.abs(squared) / (2 * inner(gram, gram)))
