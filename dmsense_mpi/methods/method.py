"""What every method provides, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from dmsense_mpi.arrays import Array, adjoint, inner
from dmsense_mpi.errors import Diagnostic
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.gossip.schedule import Schedule, schedule_for
from dmsense_mpi.methods import starts
from dmsense_mpi.methods.subspace import estimate_scale
from dmsense_mpi.methods.survey.landmarks import first_map
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.objective import Objective
from dmsense_mpi.sensing.ranges import Ranges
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


@dataclass(frozen=True, eq=False)
class Stage:
    """How one stage of a run differs from the experiment: plain data, for a checkpoint.

    Each of the `arrays` holds one of any length for each agent held here. `y` and `weight` replace
    those of its loss. `answer` holds the factors that count if the run ends during this stage.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)  # keys of `solver`, such as `rank`
    notes: Mapping[str, Any] = field(default_factory=dict)  # as JSON, and alike on all agents
    arrays: Mapping[str, Sequence[Array]] = field(default_factory=dict)
    patience: int | None = None  # it ends after so many iterations, at rest or not
    released: bool = False  # whether anchors move like any other node

    def setting(self, **keys: Any) -> "Stage":
        return replace(self, settings={**self.settings, **keys})

    def noting(self, **notes: Any) -> "Stage":
        return replace(self, notes={**self.notes, **notes})

    def keeping(self, **arrays: Any) -> "Stage":
        """With these arrays of each agent. None drops one."""
        merged = {**self.arrays, **arrays}
        return replace(self, arrays={k: v for k, v in merged.items() if v is not None})


class Conclusion(NamedTuple):
    """What a method makes of the fit at which it stops: plain data, alike on all agents."""

    status: Literal["converged", "stalled"] = "converged"
    optimality: Literal["global", "local"] | None = None
    warnings: Sequence[Diagnostic] = ()


Next = tuple[Stage | Conclusion, Array]
StateT = TypeVar("StateT", bound=State)


@dataclass(frozen=True, eq=False)
class Method(ABC, Generic[StateT]):
    """An iteration over a stack of k agents: k is 1 on an MPI rank, and m in process."""

    objective: Objective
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
    # A method that examines its fit at rest may stop at U = 0, and takes `rank: auto`.
    examines_fit: ClassVar[bool] = False
    iterative: ClassVar[bool] = True  # whether it descends on `objective`, whatever that holds
    unanimous: ClassVar[bool] = False  # whether `settled` is alike on all, and so needs no vote
    directed: ClassVar[bool] = False  # whether it suits one-way links, where `mix` only pulls
    compressible: ClassVar[bool] = True  # whether its messages may be coded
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
        return [stream(self.seed, "method", agent) for agent in self.mix.agents]

    @cached_property
    def shared_stream(self) -> np.random.Generator:
        """The same on all agents, for choices that all must make alike, such as whether to mix."""
        return stream(self.seed, "method, shared")

    def start_and_step(self, given: Array | None) -> tuple[Array, Array]:
        """The factors of `solver.init`, and `solver.step_size` in shape (k, 1, 1). It may mix."""
        starts.require_a_step(self.settings)
        scale, step = None, self.settings.step_size
        if isinstance(self.objective.operators[0], Ranges):
            given, safe = first_map(self.objective, self.mix, self.seed, given)
            step = safe if step == "auto" else step
        if step == "auto":
            scale = estimate_scale(self.objective, self.mix, self.seed)
            step = starts.STEP / (scale.curvature + self.objective.ridge)
        if given is None:
            given = starts.named_start(self.objective, self.mix, self.seed, self.settings, scale)
        return given, np.full((len(given), 1, 1), step)

    def minibatch(self, factors: Array, size: int) -> tuple[Array, Array]:
        """Unbiased estimates of `objective.evaluate`, from `size` measurements of each agent."""
        return self.objective.sample(factors, size, self.random_streams)

    @classmethod
    def variant(cls, gossip: GossipName) -> "type[Method[Any]]":
        """The class that runs under this kind of gossip."""
        return cls

    @classmethod
    def on_ranges(cls) -> "type[Method[Any]]":
        """The class that runs under `data.space`."""
        return cls

    @classmethod
    def schedule(cls, topology: Topology, network: Network) -> Schedule:
        """The ordinary mixing step. A method overrides this to choose its `rounds: auto`."""
        return schedule_for(topology, network, accuracy=1e-2)

    @classmethod
    def doubts(cls, schedule: Schedule, settings: Solver) -> list[Diagnostic]:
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
        """Whether the agents held here would stop after this step. It must not communicate.

        U U^H must have changed by less than the tolerance, and no singular value of U may still be
        growing: a weak component that rises from a small start is invisible in U U^H for long.
        """
        tolerance = self.settings.tolerance
        if not (relative_change(before.factor, after.factor) <= tolerance).all():
            return False
        old, new = np.linalg.svd([before.factor, after.factor], compute_uv=False)
        rounding = 16 * np.finfo(float).eps * old[:, :1]
        return bool((new - old <= np.sqrt(tolerance) * old + rounding).all())

    @classmethod
    def first_stage(cls, settings: Solver) -> Stage:
        return Stage()

    def enter_stage(self, stage: Stage) -> None:
        """Each stage has a method of its own, which is told so before anything else."""

    def stage_from(self, settings: Solver, factor: Array) -> Stage:
        """A first stage that goes on from this common factor, at its rank. It may communicate."""
        stage = self.first_stage(replace(settings, rank=factor.shape[1]))
        return stage.setting(rank=factor.shape[1])

    def next_stage(self, stage: Stage, state: StateT, at_rest: bool) -> Next | None:
        """Once `stage` has ended: the next one or the conclusion, if any, each with its factors.

        It may communicate, and all agents must decide alike.
        """
        return None

    def doubts_at_the_limit(self, stage: Stage) -> Sequence[Diagnostic]:
        """The warnings for a run that `solver.iterations` ends in `stage`, with no conclusion."""
        return ()


def relative_change(before: Array, after: Array) -> Array:
    """‖V V^H − U U^H‖_F / ‖V V^H‖_F for each agent's factors U before and V after a step.

    With S = V + U and D = V − U the difference is (S D^H + D S^H)/2. Its norm comes from r×r
    products that are all as small as D, so it stays accurate down to rounding.
    """
    total, step = after + before, after - before
    cross, gram = adjoint(total) @ step, adjoint(after) @ after
    squared = inner(adjoint(total) @ total, adjoint(step) @ step) + inner(adjoint(cross), cross)
    return np.sqrt(np.abs(squared) / (2 * inner(gram, gram)))
