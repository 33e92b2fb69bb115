"""An experiment's settings, key by key. None stands for a default that depends on other keys.

These are plain dataclasses, so that every layer can read its section, and an agent can receive them
without importing the validator.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from dmsense_mpi import limits


class _Bounds:
    """What pydantic is to demand of a value, by the keys of its core schema."""

    def __init__(self, **bounds: float) -> None:
        self._bounds = bounds

    def __get_pydantic_core_schema__(self, source: Any, schema_of: Callable[[Any], Any]) -> Any:
        return schema_of(source) | self._bounds


Count = Annotated[int, _Bounds(ge=1, le=10**15)]
Natural = Annotated[int, _Bounds(ge=0, le=2**63 - 1)]
Positive = Annotated[float, _Bounds(gt=0)]
NonNegative = Annotated[float, _Bounds(ge=0)]
Probability = Annotated[float, _Bounds(ge=0, lt=1)]
Portion = Annotated[float, _Bounds(gt=0, le=1)]
ProperPortion = Annotated[float, _Bounds(gt=0, lt=1)]
Sizes = Annotated[list[Count], _Bounds(min_length=2, max_length=2)]
Files = str | dict[str | int, str]  # a pattern, or a file for each agent's name
WeightRule = Literal["metropolis", "lazy_metropolis", "max_degree", "fastest"]
GossipName = Literal["plain", "chebyshev", "relay"]
SequenceName = Literal["matchings", "one_peer"]
LossName = Literal["auto", "squared", "likelihood", "soft_l1"]
GeneratorName = Literal[
    "ring",
    "path",
    "star",
    "grid",
    "torus",
    "complete",
    "exponential",
    "barbell",
    "random_regular",
    "geometric",
    "erdos_renyi",
]


FILE_KEYS = "files", "readout", "predict"  # of `data`: paths, relative to the experiment's file
# The keys that a resumed run may change, or that are compared by the content that they stand for.
FREE_ON_RESUME = (
    "solver.iterations",
    "solver.options",
    "solver.coarse",
    "solver.init",
    "data.files",
    "data.truth",
    "data.anchors",
    "data.readout",
    "data.predict",
    "data.columns",
    "network.topology",
    "network.sequence",
    "network.compression",
    "network.faults",
    "log",
    "checkpoint",
    "timeout",
    "uncertainty",
    "on_failure",
    "restarts",
)


@dataclass(frozen=True)
class Shares:
    """How the agents' synthetic shares differ: by a list, or by the ratio of last to first."""

    size: Positive | list[Positive] | None = field(default=None, hash=False)
    noise: Positive | list[NonNegative] | None = field(default=None, hash=False)
    rows: Portion | None = None  # the share of Z's rows that each sees


@dataclass(frozen=True)
class Synthetic:
    """A random problem with a known truth."""

    dimension: Count
    rank: Count
    measurements: Count
    condition_number: Annotated[float, _Bounds(ge=1)] = 1.0
    noise: NonNegative = 0.0
    complex: bool = False
    shots: Count | None = None
    shares: Shares | None = None


@dataclass(frozen=True)
class Truth:
    """The file that holds the true answer, for the logger alone."""

    factor: str | None = None  # or a state's name, or `pooled`
    matrix: str | None = None


@dataclass(frozen=True)
class Data:
    """Where the measurements come from."""

    synthetic: Synthetic | None = None
    files: Files | None = field(default=None, hash=False)
    operator: str = "dense"
    dimension: Count | None = None
    index_base: Literal[0, 1] = 0
    holdout: Probability = 0.0
    truth: Truth | None = None
    balance: bool = False
    space: Literal[2, 3, "auto"] | None = None
    anchors: str | dict[Any, Any] | None = field(default=None, hash=False)  # positions by name
    readout: str | list[list[float]] | None = field(default=None, hash=False)  # rows by qubit
    shape: Sizes | Literal["auto"] | None = field(default=None, hash=False)
    rows: Literal["collected", "private"] | None = None  # None where every agent holds them all
    predict: Files | None = field(default=None, hash=False)
    columns: dict[str, Natural | str | None] | None = field(default=None, hash=False)

    @property
    def pooled_truth(self) -> bool:
        """Whether the fit of all the data stands for the truth."""
        return bool(self.truth and (self.truth.factor or "").lower() == "pooled")

    @property
    def sizes(self) -> list[int] | None:
        """`shape`, if that is two numbers."""
        return None if self.shape == "auto" else self.shape


@dataclass(frozen=True)
class Generated:
    """A topology given by its generator."""

    generator: GeneratorName
    agents: Annotated[int, _Bounds(ge=1, le=limits.AGENTS)]
    weights: WeightRule = "metropolis"
    probability: Portion | None = None
    degree: Count | None = None
    radius: Positive | None = None
    rows: Count | None = None
    seed: Natural | None = None
    directed: bool = False


@dataclass(frozen=True)
class Matrix:
    """A topology given by its gossip matrix W."""

    matrix: str
    directed: bool = False


@dataclass(frozen=True)
class Compression:
    """How a message is made short."""

    bits: Annotated[int, _Bounds(ge=1, le=32)] | None = None
    keep: Portion | None = None
    damping: Portion | None = None


@dataclass(frozen=True)
class Faults:
    """Agents that lie, by their names or numbers, and how."""

    agents: list[int | str] = field(hash=False)
    attack: str = "flip"
    scale: NonNegative = 1.0


@dataclass(frozen=True)
class Network:
    """Who talks to whom, and how much in one mixing step."""

    topology: str | Generated | Matrix | None = None
    rounds: Annotated[int, _Bounds(ge=1, le=limits.ROUNDS_PER_MIX)] | Literal["auto"] = "auto"
    gossip: GossipName | None = None
    target_rho: ProperPortion | None = None
    link_failure: Probability = 0.0
    sequence: SequenceName | Annotated[list[str], _Bounds(min_length=1)] | None = field(
        default=None, hash=False
    )
    compression: Compression | None = None
    latency: NonNegative = 0.0
    bandwidth: Positive | None = None
    gradient_seconds: NonNegative | list[NonNegative] = field(default=0.0, hash=False)
    activation: Portion = 1.0
    delay: Annotated[int, _Bounds(ge=0, le=limits.DELAY)] = 0
    faults: Faults | None = None

    @property
    def late(self) -> bool:
        """Whether agents may have to mix old messages."""
        return self.activation < 1 or self.delay > 0

    @property
    def unreliable(self) -> str:
        """The first key that makes agents sleep, messages late or agents lie, if any does."""
        faulty = self.faults and self.faults.agents
        keys = {"activation": self.activation < 1, "delay": self.delay, "faults": faulty}
        return next((f"network.{key}" for key, value in keys.items() if value), "")

    def faulty_among(self, names: Sequence[str]) -> list[int]:
        """The places of the agents that lie. A plan lists those by their names."""
        return [n for n, name in enumerate(names) if self.faults and name in self.faults.agents]


@dataclass(frozen=True)
class Solver:
    """The method and its parameters."""

    rank: Count | Literal["auto"] | None = None
    method: str | None = None
    loss: LossName | None = None
    loss_scale: Positive | Literal["auto"] | None = None
    step_size: Positive | Literal["auto"] = "auto"
    init: str | None = None
    init_scale: Positive | None = None
    init_iterations: Count = 300
    iterations: Natural | None = None
    tolerance: NonNegative = 1e-10
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # the method's own
    ridge: NonNegative | Literal["auto"] | None = None
    floor: bool = False
    coarse: bool | None = None

    @property
    def columns(self) -> int:
        """Those of U. `rank: auto` starts with one, and each of its descents names a number."""
        return self.rank if isinstance(self.rank, int) else 1

    @property
    def stated_scale(self) -> float | None:
        """`loss_scale`, if that is a number."""
        return None if self.loss_scale == "auto" else self.loss_scale


@dataclass(frozen=True)
class Log:
    """What goes into metrics.csv."""

    every: Count = 1
    theory: bool = False


@dataclass(frozen=True)
class Checkpoint:
    """When the agents save their state: by iterations (0 is never), or else by elapsed time."""

    every: Natural | None = None
    seconds: Positive = 300.0


@dataclass(frozen=True)
class Uncertainty:
    """A bootstrap after the fit."""

    resamples: Annotated[int, _Bounds(ge=2, le=limits.RESAMPLES)] = 200
    level: ProperPortion = 0.95


@dataclass(frozen=True)
class Experiment:
    """A whole experiment file."""

    solver: Solver = Solver()
    seed: Natural = 0
    data: Data = Data()
    network: Network = Network()
    log: Log = Log()
    checkpoint: Checkpoint = Checkpoint()
    timeout: Positive = 600.0
    uncertainty: Uncertainty | None = None
    on_failure: Literal["stop", "restart", "continue"] = "stop"
    restarts: Natural = 3

    def with_solver(self, **keys: Any) -> "Experiment":
        return replace(self, solver=replace(self.solver, **keys))


def flattened(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted keys, such as `solver.rank`."""
    flat: dict[str, Any] = {}
    for key, value in document.items():
        nested = isinstance(value, dict)
        flat |= flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat
