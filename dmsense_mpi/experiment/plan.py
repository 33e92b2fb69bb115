"""What the leader tells every process before a run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dmsense_mpi import settings
from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import blaming, located
from dmsense_mpi.experiment.application import Application, chosen_by
from dmsense_mpi.experiment.lookup import Code
from dmsense_mpi.experiment.truth import in_order_of, ket_named, name_of
from dmsense_mpi.formats.writing import replacing
from dmsense_mpi.gossip.mix import Mix
from dmsense_mpi.gossip.schedule import Schedule
from dmsense_mpi.gossip.transport import Transport
from dmsense_mpi.methods.method import Method
from dmsense_mpi.network.topology import Round, Topology, Tree
from dmsense_mpi.sensing.kind import Kind, shipped
from dmsense_mpi.sensing.nodes import Nodes
from dmsense_mpi.sensing.own import own_kind

_MAKER = "dmsense type"
_SECTIONS: list[Any] = [each for each in vars(settings).values() if is_dataclass(each)]


@dataclass(frozen=True, eq=False)
class Plan:
    """An experiment with its defaults filled in, and all that its files say but the data."""

    experiment: settings.Experiment
    code: dict[str, Code]  # of the "method", any "attack", and the "operator" of data in files
    schedule: Schedule
    folder: Path  # that the experiment's paths are relative to
    given: Array | None  # the start, (d, r) or (m, d, r), if `init` names an array
    truth: Array | None  # a factor; never sent to other ranks
    gossip_named: bool  # by the experiment, and not left to the method
    limit_named: bool  # likewise, of the iterations
    unnamed: Sequence[str] = ()  # keys of `solver` that are left to the data, or to a stored run
    truth_names: list[str] | None = None  # of the truth's rows, if it is a table: [] for no names
    first: Topology | None = None  # the experiment's own, once the schedule's has fewer agents
    earlier: Any = None  # the `Result` to start from, or its folder; never sent to other ranks

    @property
    def topology(self) -> Topology:
        return self.schedule.topology

    @property
    def founding(self) -> Topology:
        """With every agent, lost or not."""
        return self.first or self.topology

    @property
    def lost(self) -> list[str]:
        """The names of the agents that are left out."""
        members = set(self.topology.names)
        return [name for name in self.founding.names if name not in members]

    @property
    def faulty(self) -> list[int]:
        """The agents that lie, among those that are left."""
        return self.experiment.network.faulty_among(self.topology.names)

    def honest(self, values: Array, axis: int = 0) -> Array:
        """Without the faulty agents' part, where that axis has all m agents."""
        return np.delete(values, faulty, axis) if (faulty := self.faulty) else values

    @property
    def method(self) -> type[Method[Any]]:
        """The form of the experiment's method that suits its gossip."""
        return self.code["method"].load().variant(self.experiment.network.gossip)

    @property
    def application(self) -> Application:
        return application_of(self.code, self.experiment)

    @property
    def digests(self) -> dict[str, str]:
        """The version of each class that is named in a user's file or module."""
        return {code.label: code.digest for code in self.code.values() if code.file}

    def mix_over(self, transport: Transport) -> Mix:
        """With all that the section `network` simulates."""
        attack = [self.code["attack"].load()] if "attack" in self.code else []
        return Mix(transport, self.experiment.network, *attack)

    def for_other_ranks(self) -> "Plan":
        """Without the truth and the start, which may hold rows that are not theirs to know."""
        return replace(self, truth=None, truth_names=None, given=None, earlier=None)

    def with_experiment(self, experiment: settings.Experiment) -> "Plan":
        return replace(self, experiment=experiment)

    def with_solver(self, **keys: Any) -> "Plan":
        return replace(self, experiment=self.experiment.with_solver(**keys))

    def with_defaults(self, values: Mapping[str, Any]) -> "Plan":
        """With those of these keys of `solver` that are still open."""
        values = {key: value for key, value in values.items() if key in self.unnamed}
        unnamed = [key for key in self.unnamed if key not in values]
        return replace(self.with_solver(**values), unnamed=unnamed)

    def after_a_loss_at(self, iteration: int) -> "Plan":
        """A limit that the user has set stands. The method's own counts from the last loss."""
        limit = self.experiment.solver.iterations or 0
        return self.with_solver(iterations=limit + (0 if self.limit_named else iteration))

    def for_nodes(self, nodes: Nodes) -> "Plan":
        """The plan with its truth in the order of these nodes."""
        if self.truth is None:
            name = name_of(self.experiment.data.truth)
            with located("data.truth"):
                return replace(self, truth=ket_named(name, nodes.dimension)) if name else self
        spatial = not self.application.linear
        truth = in_order_of(nodes, self.truth, self.truth_names, spatial)
        return replace(self, truth=truth, truth_names=None)

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """Load the code in this process. Inside, a mistake in the user's is bad input."""
        for code in self.code.values():
            code.load()
        with blaming(*(code.file for code in self.code.values())):
            yield

    def save(self, path: Path) -> None:
        """As JSON and arrays, for the rank 0 that this process starts."""
        arrays: list[Any] = []

        def encode(value: Any) -> Any:
            if is_dataclass(value):
                return {_MAKER: type(value).__name__, **vars(value)}
            if isinstance(value, Path):
                return {_MAKER: "path", "text": str(value)}
            arrays.append(value)
            return {_MAKER: "array", "name": f"arr_{len(arrays) - 1}"}

        text = json.dumps(self, default=encode)
        with replacing(path) as file:
            np.savez(file, *arrays, plan=text)

    @staticmethod
    def load(path: Path) -> "Plan":
        with np.load(path) as archive:
            known = [Plan, Code, Schedule, Topology, Round, Tree, *_SECTIONS]
            makers: dict[str, Any] = {kind.__name__: kind for kind in known}
            makers |= {"path": lambda text: Path(text), "array": lambda name: archive[name][()]}

            def decode(keys: dict[str, Any]) -> Any:
                return makers[keys.pop(_MAKER)](**keys) if _MAKER in keys else keys

            return json.loads(archive["plan"].item(), object_hook=decode)


def application_of(code: dict[str, Code], experiment: settings.Experiment) -> Application:
    """That of the experiment's data, be they in files or in memory."""
    name, operator = experiment.data.operator, code.get("operator")
    # Operators in memory refuse these keys for themselves.
    in_memory = Kind(name, keys=("shape", "rows", *Kind.keys))
    kind = kind_of(operator) if operator else shipped().get(name, in_memory)
    like = operator.load().kind if operator and operator.file else name
    return chosen_by(experiment.data, like)(kind, experiment)


def kind_of(code: Code) -> Kind:
    """The kind that `data.operator` names: a shipped one, or that of a user's `Operator`."""
    return own_kind(code.load(), code.label) if code.file else code.load().KIND
